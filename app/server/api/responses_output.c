/* A response and its items as JSON. */
#include <time.h>

#include "base/json_out.h"
#include "base/numbers.h"
#include "server/api/events.h"
#include "server/api/fields.h"
#include "server/api/partial.h"
#include "server/api/responses.h"

/* Items */

static const hr_block *block_of(const hr_job *job, const hr_item *item)
{
    return &job->choices->blocks[item->index];
}

bool hr_item_is_custom(const hr_item *item)
{
    return item->alias != NULL && item->alias->is_custom;
}

void hr_item_put_id(const hr_job *job, hr_bytes *out, const char *key, const hr_item *item)
{
    static const char *const prefixes[] = {[HR_PART_ANSWER] = "msg", [HR_PART_REASONING] = "rs", [HR_PART_CALL] = "fc"};
    hr_json_put_key(out, key);
    hr_bytes_printf(out, "\"" HR_ITEM_ID "\"", hr_item_is_custom(item) ? "ctc" : prefixes[block_of(job, item)->kind],
                    job->id, item->index);
}

/* Each entry of the notes follows a comma. */
void hr_item_put_logprobs(const hr_job *job, hr_bytes *out, size_t first, size_t end)
{
    hr_json_put_raw(out, "logprobs", "[");
    if (first < end)
        hr_bytes_append(out, job->choices->notes.data + first + 1, end - first - 1);
    hr_bytes_append_byte(out, ']');
}

void hr_item_put_input(hr_job *job, hr_bytes *out, const char *key, const hr_item *item)
{
    const hr_bytes *text = &block_of(job, item)->text;
    const hr_json *arguments = NULL;
    hr_arena arena = {0};
    const hr_status status = hr_partial_parse(&arena, text->data, text->length, key, &arguments, NULL);
    const hr_json *input = status == HR_OK ? hr_json_get(arguments, HR_CUSTOM_ARGUMENT) : NULL;
    if (hr_json_is(input, HR_JSON_STRING))
        hr_json_put_given(out, key, input);
    else
        hr_json_put_text(out, key, "");
    out->failed |= status == HR_ERROR_MEMORY;
    hr_arena_free(&arena);
}

void hr_item_write_part(const hr_job *job, hr_bytes *out, const hr_item *item, hr_item_form form)
{
    const hr_block *block = block_of(job, item);
    hr_bytes_append_byte(out, '{');
    hr_json_put_text(out, "type", block->kind == HR_PART_ANSWER ? "output_text" : "reasoning_text");
    hr_json_put_string(out, "text", block->text.data, form == HR_ITEM_EMPTY ? 0 : block->text.length);
    if (block->kind == HR_PART_ANSWER) {
        hr_json_put_raw(out, "annotations", "[]");
        hr_item_put_logprobs(job, out, item->first_note, form == HR_ITEM_WHOLE ? item->end_note : 0);
    }
    hr_bytes_append_byte(out, '}');
}

static void put_call(hr_job *job, hr_bytes *out, const hr_item *item, hr_item_form form)
{
    const hr_block *block = block_of(job, item);
    hr_json_put_text(out, "type", hr_item_is_custom(item) ? "custom_tool_call" : "function_call");
    hr_json_put_text(out, "call_id", hr_api_call_id(job, 0, item->call).text);
    hr_json_put_text(out, "name", item->alias != NULL ? item->alias->name : block->name);
    if (item->alias != NULL && item->alias->space != NULL)
        hr_json_put_text(out, "namespace", item->alias->space);
    if (form == HR_ITEM_EMPTY)
        hr_json_put_text(out, hr_item_is_custom(item) ? "input" : "arguments", "");
    else if (hr_item_is_custom(item))
        hr_item_put_input(job, out, "input", item);
    else
        hr_json_put_string(out, "arguments", block->text.data, block->text.length);
}

void hr_item_write(hr_job *job, hr_bytes *out, const hr_item *item, hr_item_form form)
{
    const hr_part_kind kind = block_of(job, item)->kind;
    hr_bytes_append_byte(out, '{');
    hr_item_put_id(job, out, "id", item);
    if (kind == HR_PART_CALL) {
        put_call(job, out, item, form);
    } else {
        hr_json_put_raw(out, "type",
                        kind == HR_PART_ANSWER ? "\"message\", \"role\": \"assistant\""
                                               : "\"reasoning\", \"summary\": []");
        hr_json_put_raw(out, "content", "[");
        if (form != HR_ITEM_EMPTY)
            hr_item_write_part(job, out, item, form);
        hr_bytes_append_byte(out, ']');
    }
    hr_json_put_text(out, "status", item->status);
    hr_bytes_append_byte(out, '}');
}

/* The response */

static bool is_cut_short(const hr_job *job)
{
    return job->choices->finish == HR_FINISH_LENGTH || job->choices->finish == HR_FINISH_CONTEXT;
}

const char *hr_response_status(const hr_job *job)
{
    if (job->fault.status != 0)
        return "failed";
    return job->choices->finish == HR_RUNNING ? "in_progress" : is_cut_short(job) ? "incomplete" : "completed";
}

static void put_outcome(const hr_job *job, hr_bytes *out)
{
    const bool has_failed = job->fault.status != 0;
    hr_json_put_text(out, "status", hr_response_status(job));
    hr_json_put_raw(out, "error", has_failed ? "{\"code\": \"server_error\"" : "null");
    if (has_failed) {
        hr_json_put_text(out, "message", job->fault.message);
        hr_bytes_append_byte(out, '}');
    }
    hr_json_put_raw(out, "incomplete_details",
                    !has_failed && is_cut_short(job) ? "{\"reason\": \"max_output_tokens\"}" : "null");
    if (!has_failed && job->choices->finish != HR_RUNNING && !is_cut_short(job))
        hr_json_put_count(out, "completed_at", (uint64_t)time(NULL));
}

/* The request's own value, or else the JSON in `fallback`. */
static void repeat(const hr_job *job, hr_bytes *out, const char *key, const char *fallback)
{
    const hr_json *value = hr_json_get(job->body, key);
    if (value != NULL)
        hr_json_put_given(out, key, value);
    else
        hr_json_put_raw(out, key, fallback);
}

static void put_settings(const hr_job *job, hr_bytes *out)
{
    static const struct {
        const char *key, *fallback;
    } repeated[] = {
        {"instructions", "null"},
        {"previous_response_id", "null"},
        {"tools", "[]"},
        {"tool_choice", "\"auto\""},
        {"parallel_tool_calls", "true"},
        {"text", "{\"format\": {\"type\": \"text\"}}"},
        {"reasoning", "null"},
        {"max_output_tokens", "null"},
        {"top_logprobs", "0"},
        {"truncation", "\"disabled\""},
        {"background", "false"},
        {"metadata", "{}"},
    };
    const hr_sampling *sampling = &job->choices->sampling;
    for (size_t i = 0; i < HR_COUNT(repeated); i++)
        repeat(job, out, repeated[i].key, repeated[i].fallback);
    repeat(job, out, "temperature", hr_field_path("%g", sampling->temperature).text);
    repeat(job, out, "top_p",
           hr_field_path("%g", sampling->top_p > 0 || sampling->use_top_p ? sampling->top_p : 1).text);
    if (sampling->temperature > 0) /* as in chat */
        hr_json_put_count(out, "seed", sampling->seed);
}

static void put_usage(hr_bytes *out, const hr_choice *choice)
{
    hr_json_put_raw(out, "usage", "{");
    hr_json_put_count(out, "input_tokens", choice->prompt_count);
    hr_json_put_raw(out, "input_tokens_details", "{");
    hr_json_put_count(out, "cached_tokens", choice->cached_count);
    hr_bytes_append_text(out, ", \"cache_write_tokens\": 0}");
    hr_json_put_count(out, "output_tokens", choice->token_count);
    hr_json_put_raw(out, "output_tokens_details", "{");
    hr_json_put_count(out, "reasoning_tokens", choice->reasoning_count);
    hr_bytes_append_byte(out, '}');
    hr_json_put_count(out, "total_tokens", choice->prompt_count + choice->token_count);
    hr_bytes_append_byte(out, '}');
}

void hr_response_write(hr_job *job, hr_bytes *out, const hr_item *items, bool is_stored)
{
    hr_bytes_printf(out, "{\"id\": \"" HR_RESPONSE_ID "\", \"object\": \"response\"", job->id);
    hr_json_put_count(out, "created_at", (uint64_t)job->created);
    hr_json_put_text(out, "model", job->service->name);
    put_outcome(job, out);
    hr_json_put_raw(out, "output", "[");
    for (const hr_item *item = items; item != NULL; item = item->next) {
        hr_json_put_item(out);
        hr_item_write(job, out, item, HR_ITEM_WHOLE);
    }
    hr_bytes_append_byte(out, ']');
    if (job->choices->token_count > 0)
        put_usage(out, job->choices);
    else
        hr_json_put_raw(out, "usage", "null");
    put_settings(job, out);
    hr_json_put_bool(out, "store", is_stored);
    hr_bytes_append_byte(out, '}');
}
