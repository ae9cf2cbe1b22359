/* The text of a reply: whole characters, stop strings, and how it ends. */
#include "base/numbers.h"
#include "base/utf8.h"
#include "engine/fixture.h"
#include "engine/stops.h"

#define STOPS(...) \
    .stops = (const char *[]){__VA_ARGS__}, .stop_count = sizeof((const char *[]){__VA_ARGS__}) / sizeof(const char *)

/* Has the model say `script` after its first token, and compares the pieces, each followed by a bar. */
static void expect(fixture *f, const int32_t *script, hr_sampling sampling, const char *wanted, hr_finish finish)
{
    hr_error error;
    hr_bytes found = {0};
    const hr_piece *piece = NULL;
    f->fake.script = script;
    sampling.size = sizeof sampling;
    assert_ok(hr_sequence_start(f->sequences[0], script, 1, &sampling, &error));
    do {
        assert_ok(hr_sequence_next(f->sequences[0], &piece, &error));
        assert_int_equal(piece->token, *++script);
        assert_int_equal(hr_utf8_valid_length(piece->text, piece->length), piece->length);
        assert_int_equal(strlen(piece->text), piece->length);
        hr_bytes_printf(&found, "%s|", piece->text);
    } while (piece->finish == HR_RUNNING);
    assert_int_equal(piece->finish, finish);
    assert_string_equal(found.data, wanted);
    assert_ok(hr_sequence_next(f->sequences[0], &piece, &error));
    assert_null(piece);
    hr_bytes_free(&found);
}

static void each_way_to_end_is_named(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.context = 6});
    const int32_t script[] = {'>', 'x', FAKE_AB, FAKE_END, 'y', 'z'};
    expect(f, script, (hr_sampling){0}, "x|ab||", HR_FINISH_END);
    expect(f, script, (hr_sampling){.max_tokens = 2}, "x|ab|", HR_FINISH_LENGTH);
    expect(f, script, (hr_sampling){.max_tokens = 3}, "x|ab||", HR_FINISH_END);
    expect(f, script, (hr_sampling){.ignore_end = true}, "x|ab||y|z|", HR_FINISH_CONTEXT);
    expect(f, script, (hr_sampling){STOPS("b"), .max_tokens = 2}, "x|a|", HR_FINISH_STOP);
}

static void a_split_character_is_held_until_whole(void **state)
{
    fixture *f = fixture_open(state, (fake_model){0});
    const int32_t euro[] = {'>', 0xe2, 0x82, 0xac, FAKE_END};
    expect(f, euro, (hr_sampling){0}, "||€||", HR_FINISH_END);
    expect(f, euro, (hr_sampling){.max_tokens = 2}, "|\uFFFD|", HR_FINISH_LENGTH);
    expect(f, euro, (hr_sampling){STOPS("€")}, "|||", HR_FINISH_STOP);
    expect(f, euro, (hr_sampling){STOPS("₭")}, "||€||", HR_FINISH_END); /* which starts with the same two bytes */
    expect(f, (int32_t[]){'>', 0xe2, 'x', 0xff, 0xe2, FAKE_END}, (hr_sampling){0}, "|\uFFFDx|\uFFFD||\uFFFD|",
           HR_FINISH_END);
}

static void a_split_stop_string_is_held_and_never_shown(void **state)
{
    fixture *f = fixture_open(state, (fake_model){0});
    const int32_t script[] = {'>', 'x', FAKE_AB, FAKE_AB, FAKE_ABC, 'y', FAKE_END};
    expect(f, script, (hr_sampling){STOPS("babc")}, "x|a||ba|", HR_FINISH_STOP);
    expect(f, script, (hr_sampling){STOPS("abx")}, "x||ab|ababc|y||", HR_FINISH_END);
    expect(f, script, (hr_sampling){STOPS("never", "cyz")}, "x|ab|ab|ab||cy|", HR_FINISH_END);
    expect(f, script, (hr_sampling){STOPS("xabx"), .max_tokens = 2}, "|xab|", HR_FINISH_LENGTH);
    expect(f, script, (hr_sampling){STOPS(">x")}, "x|ab|ab|abc|y||", HR_FINISH_END); /* the prompt does not count */
}

static void control_tokens_and_padding_give_no_text(void **state)
{
    fixture *f = fixture_open(state, (fake_model){0});
    const int32_t script[] = {'>', '<', FAKE_START, FAKE_VOCABULARY - 1, 'y', FAKE_END};
    expect(f, script, (hr_sampling){0}, "<|||y||", HR_FINISH_END);
    expect(f, script, (hr_sampling){STOPS("<|im_start|>")}, "|<|", HR_FINISH_STOP);
}

static void bad_stop_strings_are_refused(void **state)
{
    hr_error error;
    fixture *f = fixture_open(state, (fake_model){0});
    assert_fails(hr_sequence_start(f->sequences[0], f->texts[0], 1, &HR_INIT(hr_sampling, STOPS("a", "")), &error),
                 HR_ERROR_ARGUMENT, "stop string 2 is empty");
    assert_fails(hr_sequence_start(f->sequences[0], f->texts[0], 1, &HR_INIT(hr_sampling, STOPS("\xe2")), &error),
                 HR_ERROR_ARGUMENT, "not UTF-8");
}

static void random_text(char *text, size_t length, uint64_t *random)
{
    for (size_t i = 0; i < length; i++)
        text[i] = (char)('a' + random_bits(random) % 2);
    text[length] = '\0';
}

/* Where the stop string that ends first starts, by strstr; or SIZE_MAX. */
static size_t first_stop(const char *text, const char *const *strings, size_t count)
{
    size_t start = SIZE_MAX;
    size_t end = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        const char *found = strstr(text, strings[i]);
        const size_t at = found != NULL ? (size_t)(found - text) : 0;
        if (found != NULL && (at + strlen(strings[i]) < end || (at + strlen(strings[i]) == end && at < start))) {
            start = at;
            end = at + strlen(strings[i]);
        }
    }
    return start;
}

static void stops_agree_with_strstr_however_the_text_is_split(void **state)
{
    (void)state;
    hr_error error;
    uint64_t random = 5;
    for (size_t round = 0; round < 3000; round++) {
        char text[41];
        char words[3][10];
        const char *const strings[] = {words[0], words[1], words[2]};
        random_text(text, 40, &random);
        for (size_t i = 0; i < 3; i++)
            random_text(words[i], 3 + random_bits(&random) % 7, &random);
        hr_arena arena = {0};
        hr_stops stops;
        assert_ok(hr_stops_init(&stops, &arena, strings, 3, &error));
        size_t shown = 0;
        bool stopped = false;
        for (size_t seen = 0, length = 0; seen < 40 && !stopped; seen = length) {
            size_t safe = 0;
            length = hr_min(seen + random_bits(&random) % 6, 40);
            stopped = hr_stops_scan(&stops, text + shown, seen - shown, length - shown, &safe);
            assert_in_range(safe, 0, length - shown);
            shown += safe;
        }
        assert_int_equal(stopped ? shown : SIZE_MAX, first_stop(text, strings, 3));
        hr_arena_free(&arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fixture_test(each_way_to_end_is_named),
        fixture_test(a_split_character_is_held_until_whole),
        fixture_test(a_split_stop_string_is_held_and_never_shown),
        fixture_test(control_tokens_and_padding_give_no_text),
        fixture_test(bad_stop_strings_are_refused),
        cmocka_unit_test(stops_agree_with_strstr_however_the_text_is_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
