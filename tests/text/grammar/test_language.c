/* What grammars match, that they have no dead ends, and their limits. */
#include <stdlib.h>
#include <string.h>

#include "support/testing.h"
#include "text/grammar/nodes.h"
#include "text/grammar/random_grammar.h"

static int open_grammar(void **state)
{
    return hr_grammar_create((hr_grammar **)state, NULL) != HR_OK;
}

static int close_grammar(void **state)
{
    hr_grammar_destroy(*state);
    return 0;
}

static bool takes(hr_matcher *matcher, const char *text)
{
    hr_error error;
    bool accepted = false;
    assert_ok(hr_matcher_accept_bytes(matcher, text, strlen(text), &accepted, &error));
    return accepted;
}

static bool matches(hr_grammar *g, hr_expr expr, const char *text)
{
    return hr_expr_matches(g, expr, text, strlen(text));
}

static hr_expr pattern(hr_grammar *g, const char *text)
{
    hr_error error;
    hr_expr expr = HR_NOTHING;
    assert_ok(hr_expr_pattern(g, text, strlen(text), HR_SPELL_PLAIN, HR_READ_ECMA, &expr, &error));
    return expr;
}

static hr_matcher finish(hr_grammar *g, hr_expr start)
{
    hr_error error;
    assert_ok(hr_grammar_finish(g, NULL, &error));
    return hr_matcher_start(g, start, false);
}

/* A search in breadth for a way to the end, which the oracle has to agree with. */
static void check_completion(const random_grammar *made, hr_matcher matcher, const uint8_t *letters, size_t count)
{
    enum { ROOM = 4096 };
    static struct {
        hr_matcher matcher;
        uint8_t letters[MAX_LETTERS];
        size_t count;
    } queue[ROOM];
    queue[0].matcher = matcher;
    queue[0].count = count;
    memcpy(queue[0].letters, letters, count);
    size_t at = 0;
    for (size_t end = 1; !hr_matcher_may_end(&queue[at].matcher); at++) {
        for (size_t letter = 0; letter < LETTER_COUNT; letter++) {
            assert_true(end < ROOM && queue[at].count < MAX_LETTERS);
            queue[end] = queue[at];
            queue[end].letters[queue[end].count++] = (uint8_t)letter;
            bool is_new = takes(&queue[end].matcher, letter_texts[letter]);
            for (size_t i = 0; i < end; i++)
                is_new &= queue[i].matcher.rest != queue[end].matcher.rest;
            end += is_new;
        }
        assert_true(at + 1 < end);
    }
    assert_true(random_grammar_matches(made, queue[at].letters, queue[at].count));
}

/* Gives the number of texts that match. `matcher` is NULL once it has refused a letter. */
static size_t check_texts(const random_grammar *made, const hr_matcher *matcher, uint8_t *letters, size_t count)
{
    size_t found = matcher != NULL && hr_matcher_may_end(matcher);
    assert_int_equal(found, random_grammar_matches(made, letters, count));
    if (matcher != NULL && found == 0)
        check_completion(made, *matcher, letters, count);
    for (size_t letter = 0; letter < LETTER_COUNT && count < 5; letter++) {
        hr_matcher next = matcher == NULL ? (hr_matcher){0} : *matcher;
        letters[count] = (uint8_t)letter;
        const bool goes_on = matcher != NULL && takes(&next, letter_texts[letter]);
        found += check_texts(made, goes_on ? &next : NULL, letters, count + 1);
    }
    return found;
}

static void random_grammars_match_as_their_trees_and_have_no_dead_ends(void **state)
{
    (void)state;
    size_t found = 0;
    for (uint64_t seed = 1; seed <= 400; seed++) {
        random_grammar made;
        random_grammar_make(&made, seed);
        const hr_matcher matcher = finish(made.grammar, made.start);
        uint8_t letters[MAX_LETTERS] = {0};
        found += check_texts(&made, hr_expr_is_empty(made.grammar, made.start) ? NULL : &matcher, letters, 0);
        hr_grammar_destroy(made.grammar);
    }
    assert_true(found > 5000);
}

static void large_counts_are_held_exactly(void **state)
{
    hr_grammar *g = *state;
    const hr_expr text = hr_expr_repeat(g, hr_expr_any_char(g, HR_SPELL_JSON), 99999, 100000);
    hr_matcher matcher = finish(g, text);
    for (size_t i = 0; i < 100000; i++) {
        assert_int_equal(hr_matcher_may_end(&matcher), i == 99999);
        assert_true(takes(&matcher, i % 1000 == 0 ? "\\ud83d\\uDE00" : "x"));
    }
    assert_true(hr_matcher_must_end(&matcher));
}

static void an_intersection_refuses_what_cannot_be_completed(void **state)
{
    hr_grammar *g = *state;
    const hr_expr any = hr_expr_any_char(g, HR_SPELL_PLAIN), pairs = pattern(g, "^(aa)*$");
    assert_int_equal(hr_expr_both(g, pairs, hr_expr_repeat(g, any, 999, 999)), HR_NOTHING);
    assert_int_not_equal(hr_expr_both(g, pattern(g, "@.*\\.org"), hr_expr_repeat(g, any, 200, 100000)), HR_NOTHING);
    hr_matcher matcher = finish(g, hr_expr_both(g, pattern(g, "foo"), hr_expr_repeat(g, any, 0, 5)));
    assert_true(takes(&matcher, "xf"));
    assert_false(takes(&matcher, "x"));
    assert_false(takes(&matcher, "\xc3"));
    assert_true(takes(&matcher, "foo"));
    assert_true(hr_matcher_must_end(&matcher));
}

static void markers_end_a_text(void **state)
{
    hr_grammar *g = *state;
    const hr_expr marker = HR_CHOICE(g, hr_expr_text(g, "aab"), hr_expr_text(g, "</é>"));
    assert_true(matches(g, hr_expr_through(g, marker), "xaaab"));
    assert_false(matches(g, hr_expr_through(g, marker), "aab</é>"));
    assert_true(matches(g, hr_expr_without(g, marker), "ab</é aa"));
    assert_false(matches(g, hr_expr_without(g, marker), "<</é>x"));
    assert_false(matches(g, hr_expr_without(g, marker), "\xff"));
}

static void an_automaton_counts_remainders(void **state)
{
    hr_grammar *g = *state;
    enum { MODULUS = 7, TRAP = MODULUS };
    hr_automaton_edge edges[MODULUS * 10 + 1] = {[MODULUS * 10] = {0, TRAP, hr_expr_text(g, "!")}};
    for (uint32_t i = 0; i < MODULUS * 10; i++)
        edges[i] = (hr_automaton_edge){i / 10, i % MODULUS, hr_expr_byte_range(g, '0' + i % 10, '0' + i % 10)};
    const hr_expr multiples =
        hr_expr_automaton(g, (const bool[MODULUS + 1]){true}, MODULUS + 1, edges, MODULUS * 10 + 1);
    const hr_expr small = hr_expr_both(g, multiples, pattern(g, "^\\d{3}$"));
    hr_matcher matcher = finish(g, multiples);
    assert_false(takes(&matcher, "7!"));
    for (int i = 0; i < 1000; i++) {
        const char text[] = {(char)('0' + i / 100), (char)('0' + i / 10 % 10), (char)('0' + i % 10), '\0'};
        assert_int_equal(matches(g, small, text), i % MODULUS == 0);
    }
}

/* Each bracket doubles the number of ways to read the text. */
static void ambiguity_costs_little(void **state)
{
    hr_grammar *g = *state;
    const hr_expr a = hr_expr_rule(g), b = hr_expr_rule(g), open = hr_expr_text(g, "[");
    const hr_expr inner = hr_expr_optional(g, HR_CHOICE(g, a, b));
    hr_expr_define(g, a, HR_SEQUENCE(g, open, inner, hr_expr_byte_set(g, "]x")));
    hr_expr_define(g, b, HR_SEQUENCE(g, open, hr_expr_repeat(g, HR_CHOICE(g, a, b), 0, 2), hr_expr_byte_set(g, "]y")));
    const hr_expr c = hr_expr_rule(g), d = hr_expr_rule(g);
    hr_expr_define(g, c, HR_SEQUENCE(g, open, hr_expr_optional(g, c), hr_expr_optional(g, d)));
    hr_expr_define(g, d, HR_SEQUENCE(g, open, hr_expr_optional(g, d), hr_expr_optional(g, c)));
    hr_matcher closed = finish(g, inner), open_ended = hr_matcher_start(g, c, false);
    for (size_t i = 0; i < 100; i++)
        assert_true(takes(&closed, "[") && takes(&open_ended, "["));
    for (size_t i = 0; i < 100; i++)
        assert_true(!hr_matcher_may_end(&closed) && takes(&closed, i % 3 == 0 ? "y" : "]"));
    assert_true(hr_matcher_must_end(&closed));
}

/* Any letter may start a word, so the text has been any number of words. */
static void ambiguous_counts_cost_little(void **state)
{
    hr_grammar *g = *state;
    hr_matcher matcher = finish(g, pattern(g, "^(\\S+\\s*){10,500}$"));
    for (size_t i = 0; i < 500; i++) {
        assert_true(takes(&matcher, "a\u00e9 "));
        assert_int_equal(hr_matcher_may_end(&matcher), i >= 4);
    }
    assert_false(takes(&matcher, "a"));
    assert_true(g->member_count < (size_t)500 * 100); /* and not by the square of the words */
}

/* Two alternatives with two counts each are one only where no text is gained. */
static void alternatives_that_differ_in_counts_keep_their_texts(void **state)
{
    hr_grammar *g = *state;
    const hr_expr a = hr_expr_text(g, "a"), b = hr_expr_text(g, "b");
    uint64_t seed = 1;
    for (size_t round = 0; round < 300; round++) {
        bool wanted[8][8] = {{false}};
        hr_expr either = HR_NOTHING;
        for (size_t i = 0; i < 3; i++) {
            const uint32_t few_a = random_bits(&seed) % 4, most_a = few_a + random_bits(&seed) % 4;
            const uint32_t few_b = random_bits(&seed) % 4, most_b = few_b + random_bits(&seed) % 4;
            either = HR_CHOICE(
                g, either, HR_SEQUENCE(g, hr_expr_repeat(g, a, few_a, most_a), hr_expr_repeat(g, b, few_b, most_b)));
            for (size_t x = few_a; x <= most_a; x++)
                memset(&wanted[x][few_b], true, most_b - few_b + 1);
        }
        for (size_t x = 0; x < 8; x++)
            for (size_t y = 0; y < 8; y++)
                assert_int_equal(hr_expr_matches(g, either, &"aaaaaaabbbbbbb"[7 - x], x + y), wanted[x][y]);
    }
}

static void deep_texts_and_long_runs_of_options_need_no_recursion(void **state)
{
    hr_grammar *g = *state;
    const hr_expr list = hr_expr_rule(g);
    hr_expr_define(g, list, HR_SEQUENCE(g, hr_expr_text(g, "["), hr_expr_optional(g, list), hr_expr_text(g, "]")));
    const hr_expr options = hr_expr_rule(g);
    hr_expr run = list;
    for (int32_t code = 0x4e00; code < 0x4e00 + 5000; code++)
        run =
            HR_SEQUENCE(g, hr_expr_optional(g, hr_expr_chars(g, &(hr_code_range){code, code}, 1, HR_SPELL_PLAIN)), run);
    hr_expr_define(g, options, run);
    hr_matcher matcher = finish(g, options);
    assert_true(takes(&matcher, "丁一"));
    for (size_t i = 0; i < 40000; i++)
        assert_true(takes(&matcher, i < 20000 ? "[" : "]"));
    assert_true(hr_matcher_must_end(&matcher));
}

static void a_rule_that_never_ends_is_empty(void **state)
{
    hr_grammar *g = *state;
    const hr_expr endless = hr_expr_rule(g);
    hr_expr_define(g, endless, HR_SEQUENCE(g, hr_expr_text(g, "a"), endless));
    hr_matcher matcher = finish(g, HR_CHOICE(g, endless, hr_expr_text(g, "b")));
    assert_true(hr_expr_is_empty(g, endless));
    assert_false(takes(&matcher, "a"));
    assert_true(takes(&matcher, "b"));
}

static void left_recursion_is_refused(void **state)
{
    hr_grammar *g = *state;
    const hr_expr a = hr_expr_rule(g), b = hr_expr_rule(g), x = hr_expr_text(g, "x");
    hr_expr_define(g, a, HR_CHOICE(g, x, HR_SEQUENCE(g, b, b, a, x)));
    hr_expr_define(g, b, hr_expr_optional(g, x));
    hr_error error;
    assert_fails(hr_grammar_finish(g, NULL, &error), HR_ERROR_UNSUPPORTED, "left-recursive");
}

static void a_rule_needs_its_body(void **state)
{
    hr_expr_rule(*state);
    hr_error error;
    assert_fails(hr_grammar_finish(*state, NULL, &error), HR_ERROR_ARGUMENT, "never defined");
}

static void the_first_failure_is_kept(void **state)
{
    hr_grammar *g = *state;
    assert_int_equal(hr_expr_both(g, hr_expr_rule(g), HR_EPSILON), HR_NOTHING);
    assert_int_equal(hr_expr_text(g, "a"), HR_NOTHING);
    hr_error error;
    assert_fails(hr_grammar_finish(g, NULL, &error), HR_ERROR_UNSUPPORTED, "regular");
}

static void nesting_has_a_limit(void **state)
{
    hr_grammar *g = *state;
    hr_expr nested = hr_expr_text(g, "a");
    for (size_t i = 0; i < 100000; i++)
        nested = HR_SEQUENCE(g, hr_expr_optional(g, nested), hr_expr_text(g, "b"));
    hr_error error;
    assert_fails(hr_grammar_finish(g, NULL, &error), HR_ERROR_LIMIT, "nests more than 1000");
}

/* That the two differ nowhere shows only after 2^40 states. */
static void building_has_a_limit(void **state)
{
    hr_grammar *g = *state;
    g->work_left = HR_GRAMMAR_BUILD_WORK / 64; /* which saves this test time */
    hr_expr_except(g, pattern(g, "^[ab]*a[ab]{40}$"), pattern(g, "^[abc]*a[abc]{40}$"));
    hr_error error;
    assert_fails(hr_grammar_status(g, &error), HR_ERROR_LIMIT, "steps to build");
}

static void a_token_past_the_limit_harms_no_other_matcher(void **state)
{
    hr_grammar *g = *state;
    const hr_expr same = hr_expr_except(g, pattern(g, "^(x|y[ab]*a[ab]{40})$"), pattern(g, "^y[abc]*a[abc]{40}$"));
    hr_matcher hard = finish(g, same), easy = hr_matcher_start(g, HR_EPSILON, false);
    hr_error error;
    bool accepted = true;
    assert_fails(hr_matcher_accept_bytes(&hard, "y", 1, &accepted, &error), HR_ERROR_LIMIT, "steps for one token");
    assert_false(accepted);
    assert_int_equal(hard.rest, same);
    assert_true(takes(&easy, ""));
}

#define grammar_test(test) cmocka_unit_test_setup_teardown(test, open_grammar, close_grammar)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_grammars_match_as_their_trees_and_have_no_dead_ends),
        grammar_test(large_counts_are_held_exactly),
        grammar_test(an_intersection_refuses_what_cannot_be_completed),
        grammar_test(markers_end_a_text),
        grammar_test(an_automaton_counts_remainders),
        grammar_test(ambiguity_costs_little),
        grammar_test(ambiguous_counts_cost_little),
        grammar_test(alternatives_that_differ_in_counts_keep_their_texts),
        grammar_test(deep_texts_and_long_runs_of_options_need_no_recursion),
        grammar_test(a_rule_that_never_ends_is_empty),
        grammar_test(left_recursion_is_refused),
        grammar_test(a_rule_needs_its_body),
        grammar_test(the_first_failure_is_kept),
        grammar_test(nesting_has_a_limit),
        grammar_test(building_has_a_limit),
        grammar_test(a_token_past_the_limit_harms_no_other_matcher),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
