/* The part of masks.py that times headrace, which has no public call for one mask.
 *
 *     bench_masks MODEL          prints the vocabulary, and the seconds that its index takes
 *     bench_masks MODEL CASES    for each {"schema", "text"} of a JSON array, prints the tokens and their seconds */
#include <stdio.h>
#include <stdlib.h>

#include "base/json_out.h"
#include "base/numbers.h"
#include "base/os.h"
#include "headrace.h"
#include "text/grammar/token_index.h"
#include "text/schema/schema.h"

enum { MAX_CASES_BYTES = 64 << 20 };

/* A token that matches as no bytes has an empty string. */
static void put_vocabulary(const hr_tokenizer *tokenizer, const hr_token_index *index, hr_bytes *out)
{
    hr_json_put_tokens(out, "ends", index->ends.ids, index->ends.count);
    hr_json_put_raw(out, "hex", "[");
    for (int32_t token = 0; (size_t)token < hr_tokenizer_count(tokenizer); token++) {
        hr_bytes bytes = {0};
        hr_token_append_bytes(tokenizer, token, false, &bytes);
        hr_json_put_item(out);
        hr_bytes_append_byte(out, '"');
        for (size_t i = 0; i < bytes.length; i++)
            hr_bytes_printf(out, "%02x", (uint8_t)bytes.data[i]);
        hr_bytes_append_byte(out, '"');
        hr_bytes_free(&bytes);
    }
    hr_bytes_append_byte(out, ']');
}

static hr_status time_tokens(hr_matcher matcher, const hr_tokens *tokens, uint64_t *mask, size_t words, hr_bytes *out,
                             hr_error *error)
{
    hr_json_put_tokens(out, "tokens", tokens->ids, tokens->count);
    hr_json_put_raw(out, "steps", "[");
    for (size_t i = 0; i < tokens->count; i++) {
        const int32_t token = tokens->ids[i];
        bool accepted = false;
        const double start = hr_seconds();
        HR_TRY(hr_matcher_mask(&matcher, mask, words, error));
        HR_TRY(hr_matcher_accept(&matcher, token, &accepted, error));
        const double seconds = hr_seconds() - start;
        if (!accepted || (mask[token / 64] >> token % 64 & 1) == 0)
            return hr_fail(error, HR_ERROR_FORMAT, "token %zu of a text does not fit its schema", i);
        hr_json_put_item(out);
        hr_json_write_number(out, seconds);
    }
    hr_bytes_append_byte(out, ']');
    return HR_OK;
}

/* The clock covers the parsing of the schema, as the peer's does. */
static hr_status compile(const hr_tokenizer *tokenizer, const hr_json *text, hr_grammar **grammar, hr_expr *start,
                         hr_error *error)
{
    HR_TRY(hr_grammar_create(grammar, error));
    hr_arena arena = {0};
    const hr_json *schema = NULL;
    hr_status status = hr_json_parse(&arena, text->string, text->count, "schema", &schema, error);
    if (status == HR_OK)
        status = hr_schema_compile(*grammar, schema, &(hr_schema_options){0}, start, error);
    hr_arena_free(&arena);
    return status == HR_OK ? hr_grammar_finish(*grammar, tokenizer, error) : status;
}

static hr_status time_case(const hr_tokenizer *tokenizer, const hr_json *item, uint64_t *mask, size_t words,
                           hr_bytes *out, hr_error *error)
{
    const hr_json *schema = hr_json_get(item, "schema"), *text = hr_json_get(item, "text");
    if (!hr_json_is(schema, HR_JSON_STRING) || !hr_json_is(text, HR_JSON_STRING))
        return hr_fail(error, HR_ERROR_FORMAT, "a case needs a schema and a text, as strings");
    hr_grammar *grammar = NULL;
    hr_expr expr = HR_NOTHING;
    hr_tokens tokens = {0};
    const double start = hr_seconds();
    hr_status status = compile(tokenizer, schema, &grammar, &expr, error);
    hr_json_put_number(out, "compile", hr_seconds() - start);
    if (status == HR_OK)
        status = hr_tokenizer_encode(tokenizer, text->string, text->count, &(hr_encode_options){0}, &tokens, error);
    if (status == HR_OK)
        status = time_tokens(hr_matcher_start(grammar, expr, true), &tokens, mask, words, out, error);
    free(tokens.ids);
    hr_grammar_destroy(grammar);
    return status;
}

static hr_status run(const hr_tokenizer *tokenizer, const char *path, hr_arena *arena, hr_bytes *out, hr_error *error)
{
    const hr_token_index *index = NULL;
    const double start = hr_seconds();
    HR_TRY(hr_token_index_of(tokenizer, &index, error));
    hr_json_put_number(out, "index", hr_seconds() - start);
    if (path == NULL) {
        put_vocabulary(tokenizer, index, out);
        return HR_OK;
    }
    const hr_json *cases = NULL;
    HR_TRY(hr_json_load(arena, path, MAX_CASES_BYTES, &cases, error));
    uint64_t *mask = hr_arena_alloc(arena, index->words, sizeof *mask);
    if (mask == NULL)
        return hr_fail_memory(error);
    hr_json_put_raw(out, "cases", "[");
    for (size_t i = 0; cases->kind == HR_JSON_ARRAY && i < cases->count; i++) {
        hr_json_put_item(out);
        hr_bytes_append_byte(out, '{');
        HR_TRY(time_case(tokenizer, &cases->items[i], mask, index->words, out, error));
        hr_bytes_append_byte(out, '}');
    }
    hr_bytes_append_byte(out, ']');
    return HR_OK;
}

int main(int count, char **arguments)
{
    if (count != 2 && count != 3) {
        fputs("usage: bench_masks MODEL [CASES]\n", stderr);
        return 2;
    }
    hr_error error;
    hr_tokenizer *tokenizer = NULL;
    hr_arena arena = {0};
    hr_bytes out = {0};
    hr_bytes_append_byte(&out, '{');
    const bool is_done = hr_tokenizer_open(arguments[1], &tokenizer, &error) == HR_OK &&
                         run(tokenizer, arguments[2], &arena, &out, &error) == HR_OK &&
                         hr_bytes_status(&out, &error) == HR_OK;
    if (is_done)
        printf("%s}\n", out.data);
    else
        fprintf(stderr, "bench_masks: %s\n", error.message);
    hr_bytes_free(&out);
    hr_arena_free(&arena);
    hr_tokenizer_close(tokenizer);
    return is_done ? 0 : 1;
}
