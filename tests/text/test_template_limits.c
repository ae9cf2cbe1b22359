/* A runaway template meets a limit, and an ordinary large job does not. The limits count work and memory, so a job
 * that fits them has scaled linearly. */
#include "text/rendering.h"

#define SMALL "{'messages': [{'role': 'user', 'content': 'a'}]}"
#define FOREVER(body) "{% for i in range(100000) %}{% for j in range(100000) %}" body "{% endfor %}{% endfor %}"
#define BIG "{% set big = 'é' * 1000 * 1000 %}"
#define NESTED(value) \
    "{% set n = namespace(a=1, b=1) %}{% for i in range(9999) %}{% set n.a, n.b = " value " %}{% endfor %}"

static void check_limit(const char *folder, const char *source, const char *part)
{
    hr_error error;
    hr_rendered out = {0};
    assert_fails(render_source(folder, source, SMALL, &out, &error), HR_ERROR_LIMIT, part);
    free_rendered(&out);
}

static void test_work_is_limited(void **state)
{
    check_limit(*state, FOREVER(""), "line 1: the template passed its limit of");
    check_limit(*state, BIG FOREVER("{% if 'x' in big %}{% endif %}"), "steps");
    check_limit(*state, BIG FOREVER("{% set x = big + big %}"), "steps");
    check_limit(*state, BIG FOREVER("{% set x = big[500000] %}"), "steps");
    check_limit(*state, BIG "{{ big.rfind(big[:500000] + 'x') }}", "steps");
    check_limit(
        *state,
        "{% set n = namespace(a=1) %}{% for i in range(60) %}{% set n.a = [n.a, n.a] %}{% endfor %}{{ n.a == n.a }}",
        "steps");
    check_limit(*state, "{{ range(100001) }}", "100000 items");
}

static void test_output_and_memory_are_limited(void **state)
{
    check_limit(*state, BIG FOREVER("{{ big }}"), "64 MiB");
    check_limit(*state, "{{ 'ab' * 9223372036854775807 }}", "64 MiB");
    check_limit(*state, "{{ '%99999999999999999999d' % 1 }}", "64 MiB");
    check_limit(*state, "{{ [1]|tojson(indent=4000000000) }}", "64 MiB");
    check_limit(*state, "{{ [1, 2] * 9223372036854775807 }}", "memory limit of 512 MiB");
    check_limit(*state, "{{ [0] * 100000000 }}", "memory limit of 512 MiB");
}

static void test_recursion_is_limited(void **state)
{
    check_limit(*state, "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "depth limit");
    check_limit(*state, "{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "depth limit");
    check_limit(*state, "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "depth limit");
    check_limit(*state, "{% set n = namespace() %}{% set n.a = n %}{{ n }}", "depth limit");
    check_limit(*state, "{% macro m() %}{% call m() %}{% endcall %}{{ caller }}{% endmacro %}{{ m() }}", "depth limit");
    check_limit(*state, NESTED("[n.a], 1") "{{ n.a|map(*(['map'] * 2000)) }}", "depth limit");
    check_limit(*state, NESTED("[n.a], 1") "{{ n.a|tojson }}", "depth limit");
    check_limit(*state, NESTED("[n.a], [n.b]") "{{ n.a < n.b }}", "depth limit");
    check_limit(*state, NESTED("(n.a,), 1") "{{ {n.a: 1} }}", "depth limit");
}

static void test_nesting_in_the_source_is_limited(void **state)
{
    static const char *const cases[][3] = {
        {"{{ ", "(", "1 }}"},  {"{{ ", "[{1:", "1 }}"}, {"{{ ", "-", "1 }}"},     {"{{ ", "not ", "1 }}"},
        {"{{ ", "1+", "1 }}"}, {"{{ a", ".b", " }}"},   {"{{ a", "|trim", " }}"}, {"{{ ", "1 if 1 else ", "1 }}"},
        {"{{ ", "f(", " }}"},  {"", "{% if 1 %}", ""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        hr_bytes source = {0};
        hr_bytes_append_text(&source, cases[i][0]);
        for (int copy = 0; copy < 50000; copy++)
            hr_bytes_append_text(&source, cases[i][1]);
        hr_bytes_append_text(&source, cases[i][2]);
        check_limit(*state, source.data, "depth limit");
        hr_bytes_free(&source);
    }
}

/* Renders `count` messages, each of `size` bytes that are not all ASCII. */
static void check_fits(const char *folder, const char *source, size_t count, size_t size, size_t wanted_length)
{
    hr_bytes request = {0};
    hr_bytes_append_text(&request, "{'messages': [");
    for (size_t i = 0; i < count; i++) {
        hr_bytes_append_text(&request, i ? ", {'role': 'user', 'content': '" : "{'role': 'user', 'content': '");
        for (size_t written = 0; written < size; written += 10)
            hr_bytes_append_text(&request, "café, thx");
        hr_bytes_append_text(&request, "'}");
    }
    hr_bytes_append_text(&request, "]}");
    hr_error error;
    hr_rendered out = {0};
    assert_ok(render_source(folder, source, request.data, &out, &error));
    assert_int_equal(out.text.length, wanted_length);
    free_rendered(&out);
    hr_bytes_free(&request);
}

#define GATHER(start, step, end)                                                                                      \
    "{% set n = namespace(out=" start ") %}{% for m in messages %}{% set n.out = " step " %}{% endfor %}{{ n.out" end \
    " }}"

static void test_large_jobs_fit(void **state)
{
    const size_t count = 20000, size = 200;
    check_fits(*state, GATHER("''", "n.out + '<' + m.content|trim + '>'", ""), count, size, count * (size + 2));
    check_fits(*state, GATHER("''", "m.content ~ n.out", ""), count, size, count * size);
    check_fits(*state, GATHER("''", "'(' + n.out + m.content + ')'", ""), count, size, count * (size + 2));
    check_fits(*state, GATHER("''", "n.out.rstrip() + m.content if n.out|length < 1e9 and not n.out.endswith('!')", ""),
               count, size, count * size);
    check_fits(*state, GATHER("[]", "n.out + [m.content]", "|join"), count, size, count * size);
    check_fits(*state, "{% for m in messages %}{{ messages[loop.index:]|length > 0 and 'x' or 'y' }}{% endfor %}",
               count, 10, count);
    check_fits(*state, "{{ messages[0].content.split(',')|join(';')|upper|replace('É', 'EE')|tojson }}", 1, 2000000,
               2000002);
    /* Together the passes make more than the memory limit, but none keeps what it made. */
    check_fits(*state, BIG "{% for m in messages %}{% set x = m.content + big %}.{% endfor %}", 200, 10, 200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_work_is_limited),      scratch_test(test_output_and_memory_are_limited),
        scratch_test(test_recursion_is_limited), scratch_test(test_nesting_in_the_source_is_limited),
        scratch_test(test_large_jobs_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
