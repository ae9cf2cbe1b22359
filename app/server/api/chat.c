/* POST /v1/chat/completions. */
#include "base/json_out.h"
#include "base/numbers.h"
#include "server/api/conversation.h"
#include "server/api/envelope.h"
#include "server/api/events.h"
#include "server/api/fields.h"
#include "server/api/logprobs.h"
#include "server/api/sampling.h"
#include "server/routes.h"

enum { ID_COLUMN, LOGPROB_COLUMN };

static const char use_effort[] = "reasoning is never cut short; use reasoning_effort";

static const hr_unsupported unsupported[] = {
    {"modalities", "[\"text\"]|[]", "the model writes only text"},
    {"audio", NULL, "the model writes only text"},
    {"prediction", NULL, "leave it out; the reply is the same without it"},
    {"web_search_options", NULL, "the server fetches nothing; offer a search as a function in tools"},
    {"moderation", NULL, "the server has no model for it; leave it out"},
    {"store", "false", "chat completions are not kept; leave it out, or use /v1/responses"},
    {"verbosity", "\"medium\"", "say how long the answer should be in a message"},
    {"service_tier", "\"auto\"|\"default\"", "there is one tier; leave it out"},
    {"echo", "false", "only /v1/completions repeats the prompt"},
    {"reasoning_budget_tokens", "-1", use_effort},
    {"thinking_budget_tokens", "-1", use_effort},
    {"thinking_token_budget", "-1", use_effort},
    {"include_reasoning", "true", "reasoning always comes in its own field, which a client may drop"},
    {"reasoning_format", "\"auto\"|\"deepseek\"", "reasoning always comes in its own field"},
};

static bool read_logprobs(hr_job *job, hr_sampling *sampling)
{
    if (!hr_field_count(job, job->body, "top_logprobs", 0, HR_API_MAX_TOP_LOGPROBS, &sampling->top_logprobs))
        return false;
    sampling->logprobs = sampling->top_logprobs > 0;
    if (!hr_field_bool(job, job->body, "logprobs", &sampling->logprobs))
        return false;
    return sampling->logprobs || sampling->top_logprobs == 0 ||
           hr_job_refuse(job, 400, "top_logprobs", "top_logprobs is set, but logprobs is false; make it true");
}

static bool read_chat(hr_job *job)
{
    hr_envelope *envelope = hr_arena_alloc(&job->arena, 1, sizeof *envelope);
    if (envelope == NULL)
        return hr_job_fail_memory(job);
    *envelope = (hr_envelope){.prefix = "chatcmpl-", .whole = "chat.completion", .chunk = "chat.completion.chunk"};
    hr_sampling sampling;
    return hr_envelope_read(job, envelope, &sampling) &&
           hr_fields_unsupported(job, job->body, unsupported, HR_COUNT(unsupported)) && read_logprobs(job, &sampling) &&
           hr_api_chat(job, job->body, &sampling, envelope->n);
}

/* What a message and a delta share */

static void open_choice(hr_job *job, size_t index, const char *key)
{
    hr_json_put_item(&job->out);
    hr_bytes_printf(&job->out, "{\"index\": %zu, \"%s\": {", index, key);
}

/* Writes and forgets the tokens that the notes hold. */
static void close_choice(hr_job *job, size_t index, bool is_final)
{
    const hr_envelope *envelope = job->state;
    hr_choice *choice = &job->choices[index];
    hr_bytes *out = &job->out;
    const bool has_logprobs = choice->sampling.logprobs && choice->notes.length > 0;
    hr_bytes_append_byte(out, '}');
    hr_json_put_raw(out, "logprobs", has_logprobs ? "{" : "null");
    if (has_logprobs) {
        hr_envelope_put_column(out, "content", &choice->notes, LOGPROB_COLUMN);
        hr_bytes_append_text(out, ", \"refusal\": null}");
    }
    if (envelope->has_token_ids && choice->notes.length > 0)
        hr_envelope_put_column(out, "token_ids", &choice->notes, ID_COLUMN);
    hr_bytes_truncate(&choice->notes, 0);
    const bool waits_for_tools = choice->call_count > 0 && choice->finish <= HR_FINISH_STOP;
    hr_json_put_text(out, "finish_reason",
                     !is_final         ? NULL
                     : waits_for_tools ? "tool_calls"
                                       : hr_envelope_finish_reason(choice));
    hr_bytes_append_byte(out, '}');
}

/* llama.cpp has the first name, and vLLM and Ollama the second. */
static void put_reasoning(hr_bytes *out, const char *text, size_t length)
{
    hr_json_put_string(out, "reasoning_content", text, length);
    hr_json_put_string(out, "reasoning", text, length);
}

static void put_call(hr_job *job, size_t index, size_t call, const char *name, const hr_bytes *arguments)
{
    hr_bytes *out = &job->out;
    hr_json_put_text(out, "id", hr_api_call_id(job, index, call).text);
    hr_json_put_raw(out, "type", "\"function\", \"function\": {");
    hr_json_put_text(out, "name", name);
    hr_json_put_string(out, "arguments", arguments->data, arguments->length);
    hr_bytes_append_byte(out, '}');
}

static bool has_block(const hr_choice *choice, hr_part_kind kind)
{
    for (size_t i = 0; i < choice->block_count; i++)
        if (choice->blocks[i].kind == kind)
            return true;
    return false;
}

/* Streams */

static void open_delta(hr_job *job, size_t index)
{
    hr_envelope_open(job, NULL);
    open_choice(job, index, "delta");
}

static void close_delta(hr_job *job, size_t index, bool is_final)
{
    close_choice(job, index, is_final);
    hr_envelope_close(job, is_final);
}

/* Clients make their list of choices in the order that they first hear of them. */
static void open_stream(hr_job *job)
{
    for (size_t i = 0; i < job->choice_count; i++) {
        hr_envelope_open(job, i == 0 ? &job->choices[0] : NULL);
        open_choice(job, i, "delta");
        hr_bytes_append_text(&job->out, "\"role\": \"assistant\", \"content\": null");
        close_delta(job, i, false);
    }
}

/* `calls` is how many have started, this part's included. */
static void put_part(hr_job *job, size_t index, const hr_part *part, size_t calls)
{
    hr_bytes *out = &job->out;
    if (part->kind == HR_PART_ANSWER) {
        hr_json_put_string(out, "content", part->text, part->length);
    } else if (part->kind == HR_PART_REASONING) {
        put_reasoning(out, part->text, part->length);
    } else {
        hr_bytes_printf(out, "\"tool_calls\": [{\"index\": %zu", calls - 1);
        if (part->kind == HR_PART_CALL) {
            put_call(job, index, calls - 1, part->text, &(hr_bytes){0});
        } else {
            hr_json_put_raw(out, "function", "{");
            hr_json_put_string(out, "arguments", part->text, part->length);
            hr_bytes_append_byte(out, '}');
        }
        hr_bytes_append_text(out, "}]");
    }
}

/* A chunk for each part, since some clients read only one field of a delta. */
static void stream_token(hr_job *job, size_t index, const hr_piece *piece)
{
    const hr_choice *choice = &job->choices[index];
    size_t calls = choice->call_count;
    for (const hr_part *part = piece->parts; part != NULL; part = part->next)
        calls -= part->kind == HR_PART_CALL;
    for (const hr_part *part = piece->parts; part != NULL; part = part->next) {
        calls += part->kind == HR_PART_CALL;
        open_delta(job, index);
        put_part(job, index, part, calls);
        close_delta(job, index, false);
    }
    const bool is_final = choice->finish != HR_RUNNING;
    if (!is_final && choice->notes.length == 0)
        return;
    open_delta(job, index);
    if (is_final && choice->call_count == 0 && !has_block(choice, HR_PART_ANSWER))
        hr_json_put_text(&job->out, "content", "");
    close_delta(job, index, is_final);
}

static void take_token(hr_job *job, size_t index, const hr_piece *piece)
{
    const hr_envelope *envelope = job->state;
    hr_choice *choice = &job->choices[index];
    if (choice->sampling.logprobs || envelope->has_token_ids) {
        hr_bytes_printf(&choice->notes, "%d\t", (int)piece->token);
        if (choice->sampling.logprobs)
            hr_api_write_entry(job, &choice->notes, piece);
        hr_bytes_append_byte(&choice->notes, '\n');
    }
    if (job->is_stream)
        stream_token(job, index, piece);
}

/* The whole reply */

static void put_blocks(hr_bytes *out, const hr_choice *choice, hr_part_kind kind)
{
    hr_bytes text = {0};
    for (const hr_block *block = choice->blocks; block != NULL && block < choice->blocks + choice->block_count; block++)
        if (block->kind == kind)
            hr_bytes_append(&text, block->text.data, block->text.length);
    if (kind == HR_PART_ANSWER && text.length == 0 && choice->call_count > 0)
        hr_json_put_text(out, "content", NULL);
    else if (kind == HR_PART_ANSWER)
        hr_json_put_string(out, "content", text.data, text.length);
    else if (text.length > 0)
        put_reasoning(out, text.data, text.length);
    out->failed |= text.failed;
    hr_bytes_free(&text);
}

static void put_message(hr_job *job, size_t index)
{
    const hr_choice *choice = &job->choices[index];
    hr_bytes *out = &job->out;
    hr_json_put_text(out, "role", "assistant");
    put_blocks(out, choice, HR_PART_ANSWER);
    put_blocks(out, choice, HR_PART_REASONING);
    hr_json_put_text(out, "refusal", NULL);
    if (choice->call_count == 0)
        return;
    hr_json_put_raw(out, "tool_calls", "[");
    for (size_t i = 0, call = 0; i < choice->block_count; i++) {
        if (choice->blocks[i].kind != HR_PART_CALL)
            continue;
        hr_json_put_item(out);
        hr_bytes_append_byte(out, '{');
        put_call(job, index, call++, choice->blocks[i].name, &choice->blocks[i].text);
        hr_bytes_append_byte(out, '}');
    }
    hr_bytes_append_byte(out, ']');
}

static void finish_chat(hr_job *job)
{
    if (job->is_stream) {
        hr_envelope_end_stream(job);
        return;
    }
    hr_envelope_open(job, &job->choices[0]);
    for (size_t i = 0; i < job->choice_count; i++) {
        open_choice(job, i, "message");
        put_message(job, i);
        close_choice(job, i, true);
        hr_bytes_free(&job->choices[i].notes);
    }
    hr_envelope_close(job, true);
}

const hr_route hr_route_chat = {
    .read = read_chat, .open = open_stream, .token = take_token, .finish = finish_chat, .fail = hr_openai_fail};
