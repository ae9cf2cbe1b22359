/* What only the tokenizer's inner interface shows: the literal mask, end tokens and streaming. */
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "headrace.h"
#include "support/testing.h"
#include "text/tokenizer.h"

enum { UNK, BOS, EOS, MARK, A, LESS, S, MORE, LESS_S, MARK_A, XE2, X82, XAC, MORE_A, THINK, TURN, STOP, IM_END, COUNT };

static const char tokenizer_json[] =
    "{'added_tokens': [{'id': 1, 'content': '<s>', 'special': true}, {'id': 14, 'content': '<a>'},"
    "   {'id': 15, 'content': '>s<', 'special': true, 'lstrip': true}, {'id': 17, 'content': '<|im_end|>'}],"
    " 'normalizer': {'type': 'NFC'},"
    " 'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': ["
    "   {'type': 'Metaspace', 'replacement': '_', 'prepend_scheme': 'first', 'split': false},"
    "   {'type': 'Split', 'pattern': {'Regex': '_?[^_]+|_{1,2}+'}, 'behavior': 'Isolated'}]},"
    " 'post_processor': {'type': 'BertProcessing', 'cls': ['<s>', 1], 'sep': ['</s>', 2]},"
    " 'decoder': {'type': 'Sequence', 'decoders': [{'type': 'Replace', 'pattern': {'String': '_'}, 'content': ' '},"
    "   {'type': 'ByteFallback'}, {'type': 'Fuse'}, {'type': 'Strip', 'content': ' ', 'start': 1, 'stop': 0}]},"
    " 'model': {'type': 'BPE', 'unk_token': '<unk>', 'byte_fallback': true,"
    "   'vocab': {'<unk>': 0, '<s>': 1, '</s>': 2, '_': 3, 'a': 4, '<': 5, 's': 6, '>': 7, '<s': 8, '_a': 9,"
    "     '<0xE2>': 10, '<0x82>': 11, '<0xAC>': 12, '>a': 13},"
    "   'merges': ['< s', '<s >', '_ a', '> a']}}";

static void write_json(const char *folder, const char *name, const char *text)
{
    char *quoted = strdup(text);
    assert_non_null(quoted);
    for (char *at = strchr(quoted, '\''); at != NULL; at = strchr(at, '\''))
        *at = '"';
    scratch_write_text(folder, name, quoted);
    free(quoted);
}

static int open_tokenizer(void **state)
{
    void *folder = NULL;
    assert_int_equal(scratch_setup(&folder), 0);
    write_json(folder, "tokenizer.json", tokenizer_json);
    write_json(folder, "tokenizer_config.json",
               "{'eos_token': {'content': '</s>'}, 'added_tokens_decoder': {'16': {'content': '!', 'special': true}}}");
    write_json(folder, "config.json", "{'eos_token_id': 99999, 'text_config': {'eos_token_id': 15}}");
    write_json(folder, "generation_config.json", "{'eos_token_id': [2, 16]}");
    hr_error error;
    hr_tokenizer *tokenizer = NULL;
    assert_ok(hr_tokenizer_open(folder, &tokenizer, &error));
    *state = tokenizer;
    return scratch_teardown(&folder);
}

static int close_tokenizer(void **state)
{
    hr_tokenizer_close(*state);
    return 0;
}

/* `marks` has ^ under each byte that came from a message. */
static void check_tokens(const hr_tokenizer *tokenizer, const char *text, const char *marks, bool add_special,
                         const int32_t *wanted, size_t count)
{
    uint8_t literal[32] = {0};
    for (size_t i = 0; marks[i] != '\0'; i++)
        literal[i] = marks[i] == '^';
    hr_error error;
    hr_tokens tokens = {0};
    const hr_encode_options options = {.add_special = add_special, .parse_special = true, .literal = literal};
    assert_ok(hr_tokenizer_encode(tokenizer, text, strlen(text), &options, &tokens, &error));
    assert_int_equal(tokens.count, count);
    assert_memory_equal(tokens.ids, wanted, count * sizeof *wanted);
    free(tokens.ids);
}

#define assert_tokens(text, marks, add_special, ...)                         \
    check_tokens(*state, text, marks, add_special, (int32_t[]){__VA_ARGS__}, \
                 sizeof(int32_t[]){__VA_ARGS__} / sizeof(int32_t))

static void one_literal_byte_keeps_a_control_token_text(void **state)
{
    assert_tokens("<s>a", "    ", false, BOS, A);
    /* The merge of "<s" and ">" is passed over, and the one across the message's edge is made. */
    assert_tokens("<s>a", "^^^ ", false, MARK, LESS_S, MORE_A);
    assert_tokens("<s>a", "^   ", false, MARK, LESS_S, MORE_A);
    assert_tokens("<s>a", "  ^ ", false, MARK, LESS_S, MORE_A);
    assert_tokens("<s>a", "   ^", false, BOS, A);
}

static void a_literal_spelling_hides_no_token_of_the_template(void **state)
{
    assert_tokens(">s<s>", "     ", false, TURN, S, MORE);
    assert_tokens(">s<s>", "^^   ", false, MARK, MORE, S, BOS);
    assert_tokens("a  >s<", "^^^   ", false, MARK_A, TURN);
}

static void plain_added_tokens_are_matched_in_messages(void **state)
{
    assert_tokens("<a>", "^^^", false, THINK);
}

static void special_tokens_are_added_only_where_missing(void **state)
{
    assert_tokens("", "", true, BOS, EOS);
    assert_tokens("a", "", true, BOS, MARK_A, EOS);
    assert_tokens("<s>a</s>", "", true, BOS, A, EOS);
}

static void ends_come_from_every_config_and_from_spelling(void **state)
{
    assert_int_equal(hr_tokenizer_count(*state), COUNT);
    for (int32_t id = -1; id <= COUNT; id++) {
        const bool is_end = id == EOS || id == TURN || id == STOP || id == IM_END;
        assert_int_equal(hr_tokenizer_is_end(*state, id), is_end);
        assert_int_equal(hr_tokenizer_is_control(*state, id), is_end || id == BOS);
    }
}

static void a_split_character_is_held_back_until_whole(void **state)
{
    static const struct {
        int32_t token;
        const char *text;
    } steps[] = {
        {BOS, ""},       {MARK_A, "a"},        {XE2, ""},       {X82, ""},      {COUNT, ""}, {XAC, "€"}, {XE2, ""},
        {XE2, "\ufffd"}, {MARK_A, "\ufffd a"}, {XAC, "\ufffd"}, {THINK, "<a>"}, {XE2, ""}};
    hr_decoder decoder = {.at_start = true};
    hr_bytes out = {0};
    hr_bytes_append_text(&out, "");
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        hr_decoder_push(&decoder, *state, steps[i].token, &out);
        assert_string_equal(out.data, steps[i].text);
        hr_bytes_truncate(&out, 0);
    }
    hr_decoder_finish(&decoder, &out);
    assert_string_equal(out.data, "\ufffd");
    hr_bytes_free(&out);
}

static void any_stream_is_valid_after_every_token(void **state)
{
    uint64_t seed = 1;
    hr_decoder decoder = {.show_control = true};
    hr_bytes out = {0};
    hr_bytes_append_text(&out, "");
    for (int i = 0; i < 10000; i++) {
        hr_decoder_push(&decoder, *state, MARK_A + (int32_t)(random_bits(&seed) % 4), &out);
        assert_int_equal(hr_utf8_valid_length(out.data, out.length), out.length);
        hr_bytes_truncate(&out, 0);
    }
    hr_bytes_free(&out);
}

static void wrong_calls_are_errors(void **state)
{
    hr_error error;
    hr_prompt *prompt = NULL;
    char *text = NULL;
    assert_fails(hr_prompt_from_text(*state, "caf\xe9", 4, 0, &prompt, &error), HR_ERROR_FORMAT, "0xE9 at offset 3");
    assert_fails(hr_prompt_from_text(*state, "a", 1, 4, &prompt, &error), HR_ERROR_ARGUMENT, "flags");
    assert_fails(hr_prompt_from_text(NULL, "a", 1, 0, &prompt, &error), HR_ERROR_ARGUMENT, "NULL");
    assert_fails(hr_tokenizer_decode(*state, (int32_t[]){A, -1}, 2, &text, NULL, &error), HR_ERROR_ARGUMENT, "-1");
    assert_null(prompt);
    assert_null(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_literal_byte_keeps_a_control_token_text),
        cmocka_unit_test(a_literal_spelling_hides_no_token_of_the_template),
        cmocka_unit_test(plain_added_tokens_are_matched_in_messages),
        cmocka_unit_test(special_tokens_are_added_only_where_missing),
        cmocka_unit_test(ends_come_from_every_config_and_from_spelling),
        cmocka_unit_test(a_split_character_is_held_back_until_whole),
        cmocka_unit_test(any_stream_is_valid_after_every_token),
        cmocka_unit_test(wrong_calls_are_errors),
    };
    return cmocka_run_group_tests(tests, open_tokenizer, close_tokenizer);
}
