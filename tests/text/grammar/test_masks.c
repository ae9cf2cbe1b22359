/* Masks against a check of each token's bytes, on random vocabularies of both families. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "headrace.h"
#include "support/testing.h"
#include "text/grammar/nodes.h"
#include "text/grammar/random_grammar.h"
#include "text/tokenizer/unicode.h"

enum { FIRST_PIECE = 256, SPACED_WORD = FIRST_PIECE, END = 1500, CONTROL, THINK, COUNT, WORDS = COUNT / 64 + 2 };

typedef struct vocabulary {
    hr_tokenizer *tokenizer;
    bool marks_spaces; /* as SentencePiece does, with the first space of a text dropped */
    hr_bytes bytes[COUNT];
} vocabulary;

static void draw_piece(uint64_t *seed, bool is_whole, hr_bytes *out)
{
    static const char *const parts[] = {"a", "b",  "q",  "é", "a",      "q",      " ",      "z",   "Q",
                                        "7", "\"", "\\", "n", "\n",     "<",      ">",      "/",   "@",
                                        ".", ",",  "中", "😀", "\u2028", "\u3000", "\u00a0", "\x7f"};
    const size_t choices = 1 + random_bits(seed) % HR_COUNT(parts);
    hr_bytes_append_text(out, random_bits(seed) % 4 == 0 ? " " : "");
    for (size_t left = 2 + random_bits(seed) % (random_bits(seed) % 8 == 0 ? 45 : 5); left > 0; left--)
        hr_bytes_append_text(out, parts[random_bits(seed) % choices]);
    if (!is_whole && random_bits(seed) % 4 == 0)
        hr_bytes_truncate(out, out->length - 1);
    if (!is_whole && random_bits(seed) % 4 == 0 && out->length > 1)
        memmove(out->data, out->data + 1, out->length--);
}

static void fill_bytes(vocabulary *v, uint64_t seed)
{
    for (size_t token = 0; token < FIRST_PIECE; token++)
        hr_bytes_append_byte(&v->bytes[token], (char)token);
    hr_bytes_append_text(&v->bytes[SPACED_WORD], " ab");
    for (size_t token = SPACED_WORD + 1; token < END;) {
        hr_bytes *piece = &v->bytes[token];
        if (v->marks_spaces && token < SPACED_WORD + 4) /* twins of byte tokens */
            hr_bytes_append_byte(piece, " aq"[token % 3]);
        else
            draw_piece(&seed, v->marks_spaces, piece);
        bool is_new = true;
        for (size_t i = v->marks_spaces ? FIRST_PIECE : 0; i < token; i++)
            is_new &= strcmp(v->bytes[i].data, piece->data) != 0;
        if (is_new)
            token++;
        else
            hr_bytes_truncate(piece, 0);
    }
    hr_bytes_append_text(&v->bytes[THINK], "<think>");
}

static void write_token(const vocabulary *v, size_t token, hr_bytes *json)
{
    hr_bytes spelling = {0};
    const hr_bytes *bytes = &v->bytes[token];
    for (size_t i = 0; i < bytes->length; i++) {
        if (!v->marks_spaces)
            hr_utf8_append(&spelling, hr_byte_to_printable((uint8_t)bytes->data[i]));
        else if (token < FIRST_PIECE)
            hr_bytes_printf(&spelling, "<0x%02zX>", token);
        else if (bytes->data[i] == ' ')
            hr_bytes_append_text(&spelling, "▁");
        else
            hr_bytes_append_byte(&spelling, bytes->data[i]);
    }
    hr_json_write_string(json, spelling.data, spelling.length);
    hr_bytes_printf(json, ": %zu%s", token, token + 1 < END ? ", " : "}}}");
    hr_bytes_free(&spelling);
}

static void open_vocabulary(vocabulary *v, const char *folder, bool marks_spaces)
{
    v->marks_spaces = marks_spaces;
    fill_bytes(v, 1 + marks_spaces);
    hr_bytes json = {0};
    hr_bytes_printf(&json,
                    "{'added_tokens': [{'id': %d, 'content': '<a/>', 'special': true}, {'id': %d, 'content': '<b/>', "
                    "'special': true}, {'id': %d, 'content': '<think>'}], %s, 'model': {'type': 'BPE', "
                    "'byte_fallback': %s, 'merges': [], 'vocab': {",
                    END, CONTROL, THINK,
                    marks_spaces
                        ? "'decoder': {'type': 'Sequence', 'decoders': [{'type': 'Replace', 'pattern': {'String': '▁'},"
                          "'content': ' '}, {'type': 'ByteFallback'}, {'type': 'Fuse'},"
                          "{'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}]}"
                        : "'pre_tokenizer': {'type': 'ByteLevel'}, 'decoder': {'type': 'ByteLevel'}",
                    marks_spaces ? "true" : "false");
    for (char *at = strchr(json.data, '\''); at != NULL; at = strchr(at, '\''))
        *at = '"';
    for (size_t token = 0; token < END; token++)
        write_token(v, token, &json);
    scratch_write_text(folder, "tokenizer.json", json.data);
    scratch_write_text(folder, "tokenizer_config.json", "{\"eos_token\": \"<a/>\"}");
    hr_bytes_free(&json);
    hr_error error;
    assert_ok(hr_tokenizer_open(folder, &v->tokenizer, &error));
}

static int open_vocabularies(void **state)
{
    void *folder = NULL;
    assert_int_equal(scratch_setup(&folder), 0);
    vocabulary *both = *state = calloc(2, sizeof *both);
    assert_non_null(both);
    open_vocabulary(&both[0], folder, false);
    open_vocabulary(&both[1], folder, true);
    return scratch_teardown(&folder);
}

static int close_vocabularies(void **state)
{
    vocabulary *both = *state;
    for (vocabulary *v = both; v < both + 2; v++) {
        hr_tokenizer_close(v->tokenizer);
        for (size_t token = 0; token < COUNT; token++)
            hr_bytes_free(&v->bytes[token]);
    }
    free(both);
    return 0;
}

static bool allows(const hr_matcher *matcher, int32_t token)
{
    uint64_t mask[WORDS];
    hr_error error;
    assert_ok(hr_matcher_mask(matcher, mask, WORDS, &error));
    return mask[token / 64] >> token % 64 & 1;
}

static bool takes(hr_matcher *matcher, int32_t token)
{
    hr_error error;
    bool accepted = false;
    assert_ok(hr_matcher_accept(matcher, token, &accepted, &error));
    return accepted;
}

static bool takes_bytes_of(const vocabulary *v, hr_matcher *oracle, int32_t token)
{
    if (token >= COUNT || v->bytes[token].length == 0)
        return token == END && hr_matcher_may_end(oracle);
    const hr_bytes *bytes = &v->bytes[token];
    const size_t dropped = v->marks_spaces && oracle->at_start && bytes->data[0] == ' ';
    hr_error error;
    bool accepted = false;
    if (bytes->length > dropped)
        assert_ok(hr_matcher_accept_bytes(oracle, bytes->data + dropped, bytes->length - dropped, &accepted, &error));
    return accepted;
}

/* Takes random tokens. The oracle is a second copy of the grammar, which has no tokenizer and so no cache of masks. */
static void check_walk(const vocabulary *v, hr_matcher matcher, hr_matcher oracle, uint64_t *seed, size_t steps)
{
    hr_error error;
    hr_bytes text = {0};
    for (int32_t chosen = 0; steps > 0 && chosen >= 0; steps--) {
        uint64_t mask[WORDS];
        memset(mask, 0x55, sizeof mask);
        if (random_bits(seed) % 8 == 0) /* all caches are dropped, and all states that were never entered */
            matcher.grammar->collect_at = 0;
        assert_ok(hr_matcher_mask(&matcher, mask, WORDS, &error));
        chosen = -1;
        for (int32_t token = 0, allowed = 0; token < WORDS * 64; token++) {
            hr_matcher by_bytes = oracle, by_token = matcher;
            const bool wanted = takes_bytes_of(v, &by_bytes, token);
            if ((mask[token / 64] >> token % 64 & 1) != wanted || takes(&by_token, token) != wanted)
                fail_msg("token %d after \"%s\" should be %d", token, text.length > 0 ? text.data : "", wanted);
            if (wanted && token != END && random_bits(seed) % (uint64_t)++allowed == 0)
                chosen = token;
        }
        if (hr_matcher_may_end(&matcher))
            assert_int_equal(hr_utf8_valid_length(text.data, text.length), text.length);
        if (chosen >= 0) {
            assert_true(takes(&matcher, chosen) && takes_bytes_of(v, &oracle, chosen));
            hr_bytes_append(&text, v->bytes[chosen].data, v->bytes[chosen].length);
        }
    }
    hr_bytes_free(&text);
}

/* Destroys the grammars. */
static void check_walks(const vocabulary *v, hr_grammar *const grammars[2], const hr_expr starts[2], uint64_t seed,
                        size_t walks)
{
    hr_error error;
    assert_ok(hr_grammar_finish(grammars[0], v->tokenizer, &error));
    assert_ok(hr_grammar_finish(grammars[1], NULL, &error));
    for (size_t i = 0; i < walks; i++)
        check_walk(v, hr_matcher_start(grammars[0], starts[0], i % 2), hr_matcher_start(grammars[1], starts[1], i % 2),
                   &seed, 12);
    hr_grammar_destroy(grammars[0]);
    hr_grammar_destroy(grammars[1]);
}

static void masks_of_random_grammars_hold_each_token_that_fits(void **state)
{
    for (uint64_t seed = 1; seed <= 80; seed++) {
        random_grammar made[2];
        random_grammar_make(&made[0], seed);
        random_grammar_make(&made[1], seed);
        check_walks((vocabulary *)*state + seed % 2, (hr_grammar *[]){made[0].grammar, made[1].grammar},
                    (hr_expr[]){made[0].start, made[1].start}, seed, 2);
    }
}

static hr_expr draw_strings(hr_grammar *g, const char *pattern, uint64_t seed)
{
    const hr_spelling spelling = random_bits(&seed) % 3;
    hr_error error;
    hr_expr text = HR_NOTHING;
    assert_ok(hr_expr_pattern(g, pattern, strlen(pattern), spelling, HR_READ_ECMA, &text, &error));
    const uint32_t min = random_bits(&seed) % 4, max = min + random_bits(&seed) % 50;
    if (random_bits(&seed) % 2)
        text = hr_expr_both(g, text, hr_expr_repeat(g, hr_expr_any_char(g, spelling), min, max));
    if (random_bits(&seed) % 4 == 0)
        text = hr_expr_except(g, text, hr_expr_spelled(g, "aqa", 3, spelling));
    if (random_bits(&seed) % 4 == 0)
        text = hr_expr_both(g, text, hr_expr_without(g, hr_expr_text(g, random_bits(&seed) % 2 ? "ab" : "<a")));
    return hr_expr_repeat(g, HR_SEQUENCE(g, text, hr_expr_text(g, "\"")), 1, 1 + random_bits(&seed) % 3);
}

/* These are the states in which a slice of the vocabulary is taken whole, or nearly can be. */
static void masks_inside_strings_hold_each_token_that_fits(void **state)
{
    static const char *const patterns[] = {"",
                                           "^[^]{0,40}$",
                                           "^.*$",
                                           "^\\S{1,9}$",
                                           "^[a-z]+$",
                                           "^[ -~]{3}$",
                                           "7",
                                           "^[^@]+@\\w+$",
                                           "^\\p{L}+$",
                                           "^(\\w+ ?){1,4}$",
                                           "q.{3}$",
                                           "^(q*|[a-z]{5})$",
                                           "^[a-z](.|q+)$",
                                           "^[^é]{31,33}$",
                                           "^[a-z]+( [a-z]+)*$",
                                           "^[a-z]* ?[a-z]{0,6}$",
                                           "^\\S.*\\S$"};
    for (uint64_t seed = 0; seed < 8 * HR_COUNT(patterns); seed++) {
        hr_grammar *grammars[2];
        hr_expr starts[2];
        for (size_t i = 0; i < 2; i++) {
            hr_error error;
            assert_ok(hr_grammar_create(&grammars[i], &error));
            starts[i] = draw_strings(grammars[i], patterns[seed / 8], seed);
        }
        check_walks((vocabulary *)*state + seed % 2, grammars, starts, seed, 2);
    }
}

/* Each character brings new states, millions in all. */
static void a_long_counted_text_stays_within_memory_and_can_be_rolled_back(void **state)
{
    enum { LENGTH = 9000, WIDTH = 40 };
    hr_error error;
    hr_grammar *g = NULL;
    assert_ok(hr_grammar_create(&g, &error));
    const hr_expr counted = hr_expr_repeat(g, hr_expr_any_char(g, HR_SPELL_PLAIN), 0, LENGTH);
    const hr_expr text = hr_expr_both(g, counted, hr_expr_without(g, hr_expr_text(g, "</parameter>")));
    hr_matcher matcher = hr_matcher_start(g, HR_SEQUENCE(g, text, hr_expr_token(g, CONTROL)), false), early = matcher;
    assert_ok(hr_grammar_finish(g, ((vocabulary *)*state)->tokenizer, &error));
    uint64_t first[WORDS], mask[WORDS];
    for (size_t i = 0; i < LENGTH; i++) {
        assert_true(takes(&matcher, "x</param"[i % 8]));
        if (i % WIDTH != 0)
            continue;
        assert_ok(hr_matcher_mask(&matcher, i == 0 ? first : mask, WORDS, &error));
        if (i == 0)
            early = matcher;
        else if (i + 2 * WIDTH < LENGTH)
            assert_memory_equal(mask, first, sizeof mask);
    }
    assert_true(!allows(&matcher, 'x') && allows(&matcher, CONTROL));
    assert_ok(hr_matcher_mask(&early, mask, WORDS, &error));
    assert_memory_equal(mask, first, sizeof mask);
    assert_true(g->node_count < 1 << 20 && g->free_count > 0);
    hr_grammar_destroy(g);
}

/* Gives the tokens that were taken before a mask met the limit. */
static size_t tokens_before_the_limit(const hr_grammar *g, hr_expr start)
{
    hr_error error;
    hr_grammar *copy = NULL;
    assert_ok(hr_grammar_copy(g, &copy, &error));
    copy->work_left = (size_t)8 * HR_GRAMMAR_MEAN_WORK; /* which saves this test time */
    hr_matcher matcher = hr_matcher_start(copy, start, false);
    uint64_t mask[WORDS], seed = 1;
    size_t count = 0;
    for (; hr_matcher_mask(&matcher, mask, WORDS, &error) == HR_OK; count++)
        assert_true(count < 1000 && takes(&matcher, "abq"[random_bits(&seed) % 3]));
    assert_fails(error.status, HR_ERROR_LIMIT, "for each of many");
    hr_grammar_destroy(copy);
    return count;
}

static void masks_that_stay_costly_meet_a_limit_at_one_place_in_every_copy(void **state)
{
    static const char costly[] = "[ab].{60}x";
    hr_error error;
    hr_grammar *g = NULL;
    hr_expr start = HR_NOTHING;
    assert_ok(hr_grammar_create(&g, &error));
    assert_ok(hr_expr_pattern(g, costly, strlen(costly), HR_SPELL_PLAIN, HR_READ_ECMA, &start, &error));
    assert_ok(hr_grammar_finish(g, ((vocabulary *)*state)->tokenizer, &error));
    const size_t count = tokens_before_the_limit(g, start);
    assert_true(count > 0);
    assert_int_equal(tokens_before_the_limit(g, start), count);
    hr_grammar_destroy(g);
}

static void control_tokens_match_only_by_id_and_added_ones_as_bytes_too(void **state)
{
    hr_error error;
    hr_grammar *g = NULL;
    assert_ok(hr_grammar_create(&g, &error));
    const hr_expr spelled = HR_CHOICE(g, hr_expr_text(g, "<a/>"), hr_expr_text(g, "<b/>"));
    const hr_expr named = HR_SEQUENCE(g, hr_expr_token(g, CONTROL), hr_expr_token(g, END), hr_expr_text(g, "a"));
    const hr_expr by_id = HR_SEQUENCE(g, hr_expr_token(g, THINK), hr_expr_text(g, "a"));
    const hr_expr either = HR_CHOICE(g, by_id, hr_expr_text(g, "<think>b"));
    assert_ok(hr_grammar_finish(g, ((vocabulary *)*state)->tokenizer, &error));
    hr_matcher matcher = hr_matcher_start(g, spelled, false);
    assert_true(allows(&matcher, '<') && !allows(&matcher, END) && !allows(&matcher, CONTROL));
    matcher = hr_matcher_start(g, named, false);
    assert_true(!allows(&matcher, '<') && !takes(&matcher, END) && allows(&matcher, CONTROL));
    assert_true(takes(&matcher, CONTROL) && allows(&matcher, END) && takes(&matcher, END));
    assert_true(!allows(&matcher, END) && takes(&matcher, 'a') && allows(&matcher, END));
    matcher = hr_matcher_start(g, by_id, false);
    assert_true(allows(&matcher, THINK) && !allows(&matcher, '<'));
    matcher = hr_matcher_start(g, either, false);
    assert_true(takes(&matcher, THINK) && allows(&matcher, 'a') && allows(&matcher, 'b'));
    assert_false(takes(&matcher, -1));
    assert_fails(hr_matcher_mask(&matcher, (uint64_t[1]){0}, 1, &error), HR_ERROR_ARGUMENT, "a bit for each");
    hr_grammar_destroy(g);
}

static void a_token_outside_the_vocabulary_is_refused(void **state)
{
    hr_error error;
    hr_grammar *g = NULL;
    assert_ok(hr_grammar_create(&g, &error));
    hr_expr_token(g, COUNT);
    assert_fails(hr_grammar_finish(g, ((vocabulary *)*state)->tokenizer, &error), HR_ERROR_ARGUMENT, "token 1503");
    hr_grammar_destroy(g);
}

typedef struct first_mask {
    const hr_tokenizer *tokenizer;
    uint64_t mask[WORDS];
} first_mask;

static void *make_first_mask(void *argument)
{
    first_mask *job = argument;
    hr_grammar *g = NULL;
    if (hr_grammar_create(&g, NULL) != HR_OK)
        return NULL;
    const hr_matcher matcher = hr_matcher_start(g, hr_expr_text(g, "ab"), true);
    if (hr_grammar_finish(g, job->tokenizer, NULL) == HR_OK)
        hr_matcher_mask(&matcher, job->mask, WORDS, NULL);
    hr_grammar_destroy(g);
    return NULL;
}

/* It runs first, while the tokenizer has no index. */
static void threads_share_one_index_and_the_first_space_is_dropped(void **state)
{
    first_mask jobs[4];
    pthread_t threads[HR_COUNT(jobs)];
    for (size_t i = 0; i < HR_COUNT(jobs); i++) {
        jobs[i] = (first_mask){((vocabulary *)*state)[1].tokenizer};
        assert_int_equal(pthread_create(&threads[i], NULL, make_first_mask, &jobs[i]), 0);
    }
    for (size_t i = 0; i < HR_COUNT(jobs); i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_true(jobs[i].mask[SPACED_WORD / 64] >> SPACED_WORD % 64 & 1);
        assert_memory_equal(jobs[i].mask, jobs[0].mask, sizeof jobs[0].mask);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_one_index_and_the_first_space_is_dropped),
        cmocka_unit_test(masks_of_random_grammars_hold_each_token_that_fits),
        cmocka_unit_test(masks_inside_strings_hold_each_token_that_fits),
        cmocka_unit_test(a_long_counted_text_stays_within_memory_and_can_be_rolled_back),
        cmocka_unit_test(masks_that_stay_costly_meet_a_limit_at_one_place_in_every_copy),
        cmocka_unit_test(control_tokens_match_only_by_id_and_added_ones_as_bytes_too),
        cmocka_unit_test(a_token_outside_the_vocabulary_is_refused),
    };
    return cmocka_run_group_tests(tests, open_vocabularies, close_vocabularies);
}
