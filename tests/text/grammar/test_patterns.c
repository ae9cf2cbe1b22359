/* Patterns against PCRE2, and the spellings of characters. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "base/json.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "support/testing.h"
#include "text/grammar/grammar.h"

#define PICK(seed, array) ((array)[random_bits(seed) % HR_COUNT(array)])

/* PCRE2 has other meanings for \s, the dot and [^], and they differ on none of these. */
static const int32_t letters[] = {'a', 'a', 'b', 'b', 'Z', '7', '-', ' ', '\n', '"', '\\', '/', 0xe9, 0x4e2d, 0x1f600};

static void draw_pattern(uint64_t *seed, unsigned depth, hr_bytes *out)
{
    static const char *const atoms[] = {"a",      "b",       "a",         ".",          "[ab]",    "[^a]",    "\\d",
                                        "\\W",    "\\s",     "[\\S\\n]",  "[^\\D\\w-]", "é",       "\\u4e2d", "😀",
                                        "\\p{L}", "\\P{Ll}", "[\\x20-Z]", "\"",         "[\\\\/]", "\\-",     "[à-😀]"};
    static const char *const counts[] = {"", "", "", "", "?", "*", "+", "+?", "{2}", "{0,2}", "{1,3}?", "{2,}", "{0}"};
    static const char *const others[] = {"^", "$", "|"}, *const groups[] = {"(", "(?:"};
    for (size_t left = 1 + random_bits(seed) % 4; left > 0; left--) {
        const uint64_t kind = random_bits(seed) % 8;
        if (kind < 2) {
            hr_bytes_append_text(out, PICK(seed, others));
            continue;
        }
        if (kind < 4 && depth > 0) {
            hr_bytes_append_text(out, PICK(seed, groups));
            draw_pattern(seed, depth - 1, out);
            hr_bytes_append_text(out, ")");
        } else {
            hr_bytes_append_text(out, PICK(seed, atoms));
        }
        hr_bytes_append_text(out, PICK(seed, counts));
    }
}

static void append_escape(hr_bytes *out, int32_t code)
{
    if (code < 0x10000)
        hr_bytes_printf(out, "\\u%04x", code);
    else
        hr_bytes_printf(out, "\\u%04X\\u%04x", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
}

/* One text in each spelling. */
static void draw_text(uint64_t *seed, hr_bytes spelled[3])
{
    for (size_t i = 0; i < 3; i++) {
        hr_bytes_truncate(&spelled[i], 0);
        hr_bytes_append_text(&spelled[i], "");
    }
    const size_t choices = 1 + random_bits(seed) % HR_COUNT(letters);
    for (size_t left = random_bits(seed) % 6; left > 0; left--) {
        const int32_t code = letters[random_bits(seed) % choices];
        char plain[4];
        hr_bytes quoted = {0};
        hr_json_write_string(&quoted, plain, hr_utf8_encode(code, plain));
        hr_utf8_append(&spelled[HR_SPELL_PLAIN], code);
        hr_bytes_append(&spelled[HR_SPELL_JSON_SHORT], quoted.data + 1, quoted.length - 2);
        if (random_bits(seed) % 2)
            append_escape(&spelled[HR_SPELL_JSON], code);
        else
            hr_bytes_append(&spelled[HR_SPELL_JSON], quoted.data + 1, quoted.length - 2);
        hr_bytes_free(&quoted);
    }
}

/* Gives the number of texts with a match. */
static size_t check_pattern(hr_grammar *g, const hr_bytes *pattern, hr_spelling spelling, uint64_t *seed)
{
    int code = 0;
    PCRE2_SIZE offset = 0;
    const uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_BSUX | PCRE2_NO_START_OPTIMIZE |
                             PCRE2_NO_AUTO_POSSESS | PCRE2_NO_DOTSTAR_ANCHOR;
    hr_bytes spelled[3] = {{0}};
    pcre2_code *oracle = pcre2_compile((PCRE2_SPTR)pattern->data, pattern->length, options, &code, &offset, NULL);
    assert_non_null(oracle);
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    hr_error error;
    hr_expr expr = HR_NOTHING;
    assert_ok(hr_expr_pattern(g, pattern->data, pattern->length, spelling, HR_READ_ECMA, &expr, &error));
    size_t found = 0;
    for (size_t i = 0; i < 40; i++) {
        draw_text(seed, spelled);
        const bool wanted = pcre2_match(oracle, (PCRE2_SPTR)spelled->data, spelled->length, 0, 0, data, NULL) >= 0;
        if (hr_expr_matches(g, expr, spelled[spelling].data, spelled[spelling].length) != wanted)
            fail_msg("/%s/ on \"%s\" should give %d", pattern->data, spelled[spelling].data, wanted);
        found += wanted;
    }
    for (size_t i = 0; i < 3; i++)
        hr_bytes_free(&spelled[i]);
    pcre2_match_data_free(data);
    pcre2_code_free(oracle);
    return found;
}

static void random_patterns_agree_with_pcre2(void **state)
{
    (void)state;
    uint64_t seed = 1;
    size_t found = 0;
    for (size_t batch = 0; batch < 9; batch++) {
        hr_error error;
        hr_grammar *g = NULL;
        assert_ok(hr_grammar_create(&g, &error));
        for (size_t i = 0; i < 100; i++) {
            hr_bytes pattern = {0};
            draw_pattern(&seed, 2, &pattern);
            found += check_pattern(g, &pattern, batch % 3, &seed);
            hr_bytes_free(&pattern);
        }
        hr_grammar_destroy(g);
    }
    assert_in_range(found, 9000, 27000);
}

static void what_differs_from_pcre2_is_as_ecma_262_has_it(void **state)
{
    static const struct {
        const char *pattern, *match, *other;
    } cases[] = {
        {"^.$", "\xc2\x85", "\u2028"},
        {"^.$", "\t", "\r"},
        {"^\\s+$", "\v\u00a0\ufeff\u3000", "\xc2\x85"},
        {"^\\p{White_Space}$", "\xc2\x85", "\ufeff"},
        {"^[^]$|[]", "\n", "ab"},
        {"^abc$", "abc", "abc\n"},
        {"^\\u{1F600}\\uD83D\\uDE00$", "😀😀", "😀"},
        {"^\\cJ[\\b]\\0?\\v$", "\n\b\v", "\n"},
        {"^\\p{Letter}\\p{gc=digit}\\p{LC}$", "中৪é", "中৪中"},
        {"^(?<year>\\d)[\\w-.]{a}]$", "1-{a}]", "1,{a}]"},
        {"^a{2,99999999999999999999}$", "aaa", "a"},
    };
    (void)state;
    hr_error error;
    hr_grammar *g = NULL;
    assert_ok(hr_grammar_create(&g, &error));
    for (size_t i = 0; i < HR_COUNT(cases); i++) {
        hr_expr expr = HR_NOTHING;
        assert_ok(hr_expr_pattern(g, cases[i].pattern, strlen(cases[i].pattern), HR_SPELL_PLAIN, HR_READ_ECMA, &expr,
                                  &error));
        if (!hr_expr_matches(g, expr, cases[i].match, strlen(cases[i].match)) ||
            hr_expr_matches(g, expr, cases[i].other, strlen(cases[i].other)))
            fail_msg("/%s/", cases[i].pattern);
    }
    hr_grammar_destroy(g);
}

static void faults_are_named_and_leave_the_grammar_usable(void **state)
{
    static const char *const unsupported[][2] = {{"a(?=b)", "look-ahead"},
                                                 {"(?!b)", "look-ahead"},
                                                 {"(?<!a)b", "look-behind"},
                                                 {"(a)\\1", "back-reference"},
                                                 {"(?<n>a)\\k<n>", "back-reference"},
                                                 {"\\bx", "word boundary"},
                                                 {"(?i)a", "flags"},
                                                 {"\\p{Script=Han}", "Script=Han"}};
    static const char *const faulty[][2] = {{"(a", "not closed"},   {"a)", "closes nothing"},  {"[a-", "not closed"},
                                            {"[b-a]", "backwards"}, {"a{3,2}", "backwards"},   {"a**", "to repeat"},
                                            {"^*", "to repeat"},    {"a\\", "escape"},         {"\\G", "escape"},
                                            {"\\u12", "escape"},    {"\\u{110000}", "escape"}, {"\\pL", "braces"},
                                            {"a{,3}", "{0,"},       {"\xff", "UTF-8"},         {"(?<a", "name"}};
    (void)state;
    hr_error error;
    hr_grammar *g = NULL;
    assert_ok(hr_grammar_create(&g, &error));
    hr_expr expr = HR_NOTHING;
    for (size_t i = 0; i < HR_COUNT(unsupported); i++)
        assert_fails(hr_expr_pattern(g, unsupported[i][0], strlen(unsupported[i][0]), HR_SPELL_JSON, HR_READ_ECMA,
                                     &expr, &error),
                     HR_ERROR_UNSUPPORTED, unsupported[i][1]);
    for (size_t i = 0; i < HR_COUNT(faulty); i++)
        assert_fails(hr_expr_pattern(g, faulty[i][0], strlen(faulty[i][0]), HR_SPELL_JSON, HR_READ_ECMA, &expr, &error),
                     HR_ERROR_FORMAT, faulty[i][1]);
    char groups[5000];
    memset(groups, '(', sizeof groups);
    assert_fails(hr_expr_pattern(g, groups, sizeof groups, HR_SPELL_JSON, HR_READ_ECMA, &expr, &error), HR_ERROR_LIMIT,
                 "100 deep");
    assert_ok(hr_grammar_finish(g, NULL, &error));
    hr_grammar_destroy(g);
}

/* Near a place where the bytes or the digits of a character roll over. */
static int32_t draw_code(uint64_t *seed)
{
    const int32_t code = (int32_t)(random_bits(seed) % 0x110000 >> random_bits(seed) % 14);
    const unsigned low_bits = random_bits(seed) % 13;
    return (code >> low_bits << low_bits) + (int32_t)(random_bits(seed) % 3) - 1;
}

static void a_range_holds_its_characters_in_each_spelling(void **state)
{
    (void)state;
    hr_error error;
    hr_grammar *g = NULL;
    assert_ok(hr_grammar_create(&g, &error));
    uint64_t seed = 1;
    for (size_t i = 0; i < 500; i++) {
        const hr_code_range range = {draw_code(&seed), draw_code(&seed)};
        const hr_expr plain = hr_expr_chars(g, &range, 1, HR_SPELL_PLAIN);
        const hr_expr json = hr_expr_chars(g, &range, 1, HR_SPELL_JSON);
        for (int32_t j = 0; j < 100; j++) {
            const int32_t code = j < 3 ? range.first + j - 1 : j < 6 ? range.last + j - 4 : draw_code(&seed);
            if (code < 0 || code > 0x10ffff)
                continue;
            const bool is_char = code < 0xd800 || code > 0xdfff;
            const bool wanted = is_char && range.first <= code && code <= range.last;
            char bytes[4];
            hr_bytes escape = {0};
            append_escape(&escape, code);
            assert_true(!is_char || hr_expr_matches(g, plain, bytes, hr_utf8_encode(code, bytes)) == wanted);
            assert_int_equal(hr_expr_matches(g, json, escape.data, escape.length), wanted);
            hr_bytes_free(&escape);
        }
    }
    static const char *const invalid[] = {"\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe0\x9f\xbf", "\n",
                                          "\"",       "\\a"};
    for (size_t i = 0; i < HR_COUNT(invalid); i++)
        assert_false(hr_expr_matches(g, hr_expr_any_text(g, HR_SPELL_JSON), invalid[i], strlen(invalid[i])));
    assert_true(hr_expr_matches(g, hr_expr_spelled(g, "/é", 3, HR_SPELL_JSON), "\\/\\u00E9", 8));
    assert_false(hr_expr_matches(g, hr_expr_any_char(g, HR_SPELL_JSON_SHORT), "\\u0061", 6));
    assert_ok(hr_grammar_status(g, &error));
    hr_grammar_destroy(g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_patterns_agree_with_pcre2),
        cmocka_unit_test(what_differs_from_pcre2_is_as_ecma_262_has_it),
        cmocka_unit_test(faults_are_named_and_leave_the_grammar_usable),
        cmocka_unit_test(a_range_holds_its_characters_in_each_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
