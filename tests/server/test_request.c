/* The reading of a request wherever it is cut or spoilt, and the names that the guard takes for the server's own. */
#include "support/testing.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "server/http/guard.h"

static const char chunks[] = "2;x=\"y\"\r\nab\r\n00C \r\n\r\n0\r\n\r\ncdefg\r\n0\r\nA: b\r\n\r\n";

/* A copy with nothing after it, so that ASan sees a read past the end. */
static char *exact_copy(const char *text, size_t length)
{
    char *copy = malloc(hr_max(length, 1));
    assert_non_null(copy);
    return memcpy(copy, text, length);
}

/* Feeds it `step` bytes at a time. Gives the bytes used, or 0 if it was refused or is not whole. */
static size_t read_chunks(const char *text, size_t length, size_t step, hr_bytes *content)
{
    hr_http_body body = hr_http_body_of(&(hr_http_request){.is_chunked = true});
    size_t start = 0;
    for (size_t end = 0; end < length && body.next != HR_BODY_WHOLE;) {
        end = hr_min(end + step, length);
        char *part = exact_copy(text + start, end - start);
        size_t used = 0;
        const hr_refusal refusal = hr_http_read_body(&body, part, end - start, &used, content);
        free(part);
        if (refusal.status != 0)
            return 0;
        start += used;
    }
    return body.next == HR_BODY_WHOLE ? start : 0;
}

static void spoil(char *text, size_t length, uint64_t *seed)
{
    static const char marks[] = "\r\n\r\n :;/?%01f\t\xff"; /* and the NUL */
    for (size_t n = random_bits(seed) % 3 + 1; n > 0; n--)
        text[random_bits(seed) % length] = marks[random_bits(seed) % sizeof marks];
}

static void chunks_read_the_same_wherever_they_are_cut(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (size_t round = 0; round < 3000; round++) {
        char text[sizeof chunks];
        memcpy(text, chunks, sizeof text);
        if (round >= sizeof text)
            spoil(text, sizeof text, &seed);
        hr_bytes whole = {0}, cut = {0};
        const size_t used = read_chunks(text, sizeof text, sizeof text, &whole);
        assert_int_equal(read_chunks(text, sizeof text, round % sizeof text + 1, &cut), used);
        assert_int_equal(cut.length, whole.length);
        assert_memory_equal(cut.data, whole.data, whole.length);
        if (round < sizeof text) {
            assert_int_equal(used, sizeof text - 1);
            assert_string_equal(cut.data, "ab\r\n0\r\n\r\ncdefg");
        }
        hr_bytes_free(&whole);
        hr_bytes_free(&cut);
    }
}

static void a_spoilt_head_is_refused_or_has_nothing_that_could_end_a_line(void **state)
{
    (void)state;
    static const char head[] = "POST http://a:1/b%41?c HTTP/1.1\r\nHost: a\r\nOrigin: http://long.example\r\n"
                               "Access-Control-Request-Headers: a, b, c\r\nContent-Length: 10\r\n\r\n";
    uint64_t seed = 2;
    size_t accepted = 0;
    for (size_t round = 0; round < 20000; round++) {
        char text[sizeof head];
        memcpy(text, head, sizeof text);
        spoil(text, sizeof text, &seed);
        const size_t length = hr_http_head_length(text, sizeof text, 0);
        for (size_t seen = 0; seen < length; seen += 7)
            assert_int_equal(hr_http_head_length(text, sizeof text, seen), length);
        char *copy = exact_copy(text, length);
        hr_http_request request = {0};
        if (length > 0 && hr_http_parse_head(copy, length, &request).status == 0) {
            accepted++;
            assert_int_equal(request.path[0], '/');
            const char *const echoed[] = {request.origin, request.asked_headers};
            for (size_t i = 0; i < HR_COUNT(echoed); i++)
                assert_true(echoed[i] == NULL || strpbrk(echoed[i], "\r\n") == NULL);
            (void)hr_http_decode(request.path);
        }
        free(copy);
    }
    assert_in_range(accepted, 1000, 19000);
}

static void names_that_a_stranger_could_point_at_us_are_foreign(void **state)
{
    (void)state;
    static const struct {
        const char *host;
        bool on_loopback, exposed;
    } rows[] = {
        {"LocalHost.:8080", true, true},
        {"app.localhost", true, true},
        {"192.168.1.7:80", true, true},
        {"[::1]:8080", true, true},
        {"host.docker.internal:8080", true, true},
        {"given.example", true, true},
        {"a.b.allowed.example:443", true, true},
        {"llm:8080", false, true},
        {"desk.local", false, true},
        {"notallowed.example", false, false},
        {"localhost.example", false, false},
        {"127.0.0.1.example", false, false},
        {"localhost:80@a.example", false, false},
        {"[::1", false, false},
        {"", false, false},
    };
    const char *allowed[] = {"*.allowed.example"};
    hr_guard guard = {.hosts = {allowed, 1}, .listens_as = "given.example"};
    for (size_t i = 0; i < HR_COUNT(rows) * 2; i++) {
        guard.is_exposed = i % 2;
        const bool wanted = guard.is_exposed ? rows[i / 2].exposed : rows[i / 2].on_loopback;
        if (hr_guard_host(&guard, &(hr_http_request){.host = rows[i / 2].host}) != wanted)
            fail_msg("%s, exposed: %d", rows[i / 2].host, guard.is_exposed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_read_the_same_wherever_they_are_cut),
        cmocka_unit_test(a_spoilt_head_is_refused_or_has_nothing_that_could_end_a_line),
        cmocka_unit_test(names_that_a_stranger_could_point_at_us_are_foreign),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
