/* The schema compiler as a program, for the Python tests: `schema_probe TOKENIZER`. Each line in is a job, with
 * `schema`, and optionally `texts` to try, a number of `samples` to draw through the masks, a `seed`, and the flags
 * `lenient`, `gemma` and `tags`. Each line out has `status` and `error`, or `accepted`, `samples` and `properties`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_out.h"
#include "headrace.h"
#include "support/testing.h"
#include "text/schema/schema.h"

enum { MOST_TOKENS = 512, LONGEST_SAMPLE = 2000, CLOSING_AFTER = 60 };

typedef struct vocabulary {
    hr_tokenizer *tokenizer;
    size_t count;
    char *bytes[MOST_TOKENS];
    size_t lengths[MOST_TOKENS];
} vocabulary;

static void write_properties(const hr_schema_properties *properties, hr_bytes *out)
{
    hr_json_put_count(out, "other_types", properties->other_types);
    hr_json_put_raw(out, "properties", "[");
    for (size_t i = 0; i < properties->count; i++) {
        const hr_schema_property *property = &properties->items[i];
        hr_json_put_item(out);
        hr_bytes_append_byte(out, '[');
        hr_json_write_string(out, property->name, property->length);
        hr_bytes_printf(out, ", %u, %s]", property->types, property->required ? "true" : "false");
    }
    hr_bytes_append_byte(out, ']');
}

static hr_status compile(hr_grammar *grammar, const hr_json *job, hr_expr *expr, hr_bytes *out, hr_error *error)
{
    hr_schema_options options = {.lenient = hr_json_bool(hr_json_get(job, "lenient"), false)};
    if (hr_json_bool(hr_json_get(job, "gemma"), false)) {
        options.sorted_keys = options.bare_keys = true;
        options.quote = options.banned = hr_expr_text(grammar, "<|\"|>");
    }
    if (!hr_json_bool(hr_json_get(job, "tags"), false))
        return hr_schema_compile(grammar, hr_json_get(job, "schema"), &options, expr, error);

    const hr_schema_tags tags = {hr_expr_text(grammar, "<p="), hr_expr_text(grammar, ">"),
                                 hr_expr_text(grammar, "</p>")};
    options.only_objects = true;
    options.banned = tags.after_value;
    hr_schema *schema = NULL;
    hr_schema_properties properties;
    HR_TRY(hr_schema_open(grammar, hr_json_get(job, "schema"), &options, &schema, error));
    hr_status status = hr_schema_tagged(schema, &tags, expr, error);
    if (status == HR_OK)
        status = hr_schema_list_properties(schema, &properties, error);
    if (status == HR_OK)
        write_properties(&properties, out);
    hr_schema_close(schema);
    return status;
}

/* Any allowed token, or -1. Those that close something grow likelier, so that texts end. */
static int32_t choose(const vocabulary *words, const uint64_t *mask, size_t position, uint64_t *random)
{
    int32_t allowed[MOST_TOKENS];
    int32_t closing[MOST_TOKENS];
    size_t count = 0;
    size_t closing_count = 0;
    for (size_t token = 0; token < words->count; token++) {
        if (!(mask[token / 64] >> token % 64 & 1) || hr_tokenizer_is_end(words->tokenizer, (int32_t)token))
            continue;
        allowed[count++] = (int32_t)token;
        if (words->lengths[token] == 1 && strchr("\"]},:@", words->bytes[token][0]))
            closing[closing_count++] = (int32_t)token;
    }
    if (closing_count > 0 && random_bits(random) % 8 < (position > CLOSING_AFTER ? 5 : 1))
        return closing[random_bits(random) % closing_count];
    return count > 0 ? allowed[random_bits(random) % count] : -1;
}

/* Writes a whole text, or null if it grew too long. */
static hr_status sample(const vocabulary *words, hr_matcher matcher, uint64_t *random, hr_bytes *out, hr_error *error)
{
    hr_bytes text = {0};
    hr_bytes_append_text(&text, "");
    hr_status status = HR_OK;
    size_t position = 0;
    for (; status == HR_OK && position < LONGEST_SAMPLE; position++) {
        if (hr_matcher_must_end(&matcher) || (hr_matcher_may_end(&matcher) && random_bits(random) % 4 == 0))
            break;
        uint64_t mask[MOST_TOKENS / 64] = {0};
        bool accepted = false;
        status = hr_matcher_mask(&matcher, mask, MOST_TOKENS / 64, error);
        const int32_t token = choose(words, mask, position, random);
        if (status == HR_OK && token >= 0)
            status = hr_matcher_accept(&matcher, token, &accepted, error);
        if (accepted)
            hr_bytes_append(&text, words->bytes[token], words->lengths[token]);
        else if (status == HR_OK)
            status = hr_fail(error, HR_ERROR_NUMERIC, "a dead end after %s", text.data);
    }
    if (position < LONGEST_SAMPLE)
        hr_json_write_string(out, text.data, text.length);
    else
        hr_bytes_append_text(out, "null");
    hr_bytes_free(&text);
    return status;
}

static hr_status run(const vocabulary *words, hr_grammar *grammar, const hr_json *job, hr_bytes *out, hr_error *error)
{
    hr_expr expr = HR_NOTHING;
    const int64_t samples = hr_json_integer(hr_json_get(job, "samples"), 0);
    HR_TRY(compile(grammar, job, &expr, out, error));
    HR_TRY(hr_grammar_finish(grammar, samples > 0 ? words->tokenizer : NULL, error));
    const hr_json *texts = hr_json_get(job, "texts");
    hr_json_put_raw(out, "accepted", "[");
    for (size_t i = 0; texts && i < texts->count; i++) {
        hr_matcher matcher = hr_matcher_start(grammar, expr, false);
        bool accepted = false;
        HR_TRY(hr_matcher_accept_bytes(&matcher, texts->items[i].string, texts->items[i].count, &accepted, error));
        hr_json_put_item(out);
        hr_bytes_append_text(out, accepted && hr_matcher_may_end(&matcher) ? "true" : "false");
    }
    hr_bytes_append_byte(out, ']');
    uint64_t random = (uint64_t)hr_json_integer(hr_json_get(job, "seed"), 1);
    hr_json_put_raw(out, "samples", "[");
    for (int64_t i = 0; i < samples; i++) {
        hr_json_put_item(out);
        HR_TRY(sample(words, hr_matcher_start(grammar, expr, false), &random, out, error));
    }
    hr_bytes_append_byte(out, ']');
    return HR_OK;
}

static void answer(const vocabulary *words, const char *line)
{
    hr_arena arena = {0};
    hr_bytes out = {0};
    hr_error error;
    hr_grammar *grammar = NULL;
    const hr_json *job = NULL;
    hr_bytes_append_byte(&out, '{');
    if (hr_json_parse(&arena, line, strlen(line), "job", &job, &error) != HR_OK ||
        hr_grammar_create(&grammar, &error) != HR_OK || run(words, grammar, job, &out, &error) != HR_OK) {
        hr_bytes_truncate(&out, 1);
        hr_json_put_count(&out, "status", error.status);
        hr_json_put_text(&out, "error", error.message);
    }
    printf("%s}\n", out.data);
    fflush(stdout);
    hr_grammar_destroy(grammar);
    hr_bytes_free(&out);
    hr_arena_free(&arena);
}

int main(int argc, char **argv)
{
    vocabulary words = {0};
    if (argc != 2 || hr_tokenizer_open(argv[1], &words.tokenizer, NULL) != HR_OK)
        return 2;
    while (words.count < MOST_TOKENS && words.count < hr_tokenizer_size(words.tokenizer) &&
           hr_tokenizer_bytes(words.tokenizer, (int32_t)words.count, &words.bytes[words.count],
                              &words.lengths[words.count], NULL) == HR_OK)
        words.count++;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0)
        answer(&words, line);
    free(line);
    for (size_t i = 0; i < words.count; i++)
        hr_free(words.bytes[i]);
    hr_tokenizer_close(words.tokenizer);
    return 0;
}
