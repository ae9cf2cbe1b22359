/* The routes of Anthropic's Messages: the reply, whole or as events, and that API's form of error. */
#include "server/api/messages.h"

#include "base/json_out.h"
#include "server/api/events.h"
#include "server/api/partial.h"
#include "server/routes.h"

typedef struct reply {
    hr_thinking thinking;
    size_t started; /* blocks of the stream */
    bool is_inside; /* the last of them is not yet stopped */
} reply;

static bool read_request(hr_job *job)
{
    reply *state = job->state = hr_arena_alloc(&job->arena, 1, sizeof *state);
    return state != NULL ? hr_messages_read(job, &state->thinking) : hr_job_fail_memory(job);
}

/* Blocks */

/* Some models reason though they are told not to, and a client that disabled thinking expects none. */
static bool is_hidden(const hr_job *job, const hr_block *block)
{
    return block->kind == HR_PART_REASONING && ((const reply *)job->state)->thinking == HR_THINKING_DISABLED;
}

static bool is_omitted(const hr_job *job, const hr_block *block)
{
    return block->kind == HR_PART_REASONING && ((const reply *)job->state)->thinking == HR_THINKING_OMITTED;
}

static void put_signature(hr_job *job, const hr_block *block)
{
    hr_bytes signature = {0};
    hr_bytes_append_text(&signature, HR_MESSAGES_SIGNATURE);
    if (is_omitted(job, block))
        hr_bytes_append(&signature, block->text.data, block->text.length);
    hr_json_put_string(&job->out, "signature", signature.data, signature.length);
    job->out.failed |= signature.failed;
    hr_bytes_free(&signature);
}

static void put_input(hr_job *job, const hr_bytes *arguments)
{
    const hr_json *input = &(hr_json){.kind = HR_JSON_OBJECT}, *parsed = NULL;
    const hr_status status = hr_partial_parse(&job->arena, arguments->data, arguments->length, "input", &parsed, NULL);
    hr_json_put_key(&job->out, "input");
    hr_json_put_value(&job->out, status == HR_OK ? parsed : input);
    job->out.failed |= status == HR_ERROR_MEMORY;
}

/* `call` counts the calls before it. In a stream, a block starts empty. */
static void write_block(hr_job *job, const hr_block *block, size_t call)
{
    hr_bytes *out = &job->out;
    const hr_bytes text = job->is_stream || is_omitted(job, block) ? (hr_bytes){0} : block->text;
    hr_bytes_append_byte(out, '{');
    if (block->kind == HR_PART_CALL) {
        hr_json_put_text(out, "type", "tool_use");
        hr_json_put_text(out, "id", hr_api_call_id(job, 0, call).text);
        hr_json_put_text(out, "name", block->name);
        put_input(job, &text);
    } else if (block->kind == HR_PART_REASONING) {
        hr_json_put_text(out, "type", "thinking");
        hr_json_put_string(out, "thinking", text.data, text.length);
        if (job->is_stream)
            hr_json_put_text(out, "signature", "");
        else
            put_signature(job, block);
    } else {
        hr_json_put_text(out, "type", "text");
        hr_json_put_string(out, "text", text.data, text.length);
    }
    hr_bytes_append_byte(out, '}');
}

/* The message */

static void put_stop(hr_bytes *out, const hr_choice *choice)
{
    static const char *const reasons[] = {[HR_RUNNING] = NULL,
                                          [HR_FINISH_END] = "end_turn",
                                          [HR_FINISH_STOP] = "stop_sequence",
                                          [HR_FINISH_LENGTH] = "max_tokens",
                                          [HR_FINISH_CONTEXT] = "model_context_window_exceeded"};
    const bool has_called =
        choice->call_count > 0 && (choice->finish == HR_FINISH_END || choice->finish == HR_FINISH_STOP);
    hr_json_put_text(out, "stop_reason", has_called ? "tool_use" : reasons[choice->finish]);
    hr_json_put_text(out, "stop_sequence",
                     choice->finish == HR_FINISH_STOP && !has_called ? choice->sampling.stops[choice->stop] : NULL);
}

/* The three counts of input add up to the prompt. */
static void put_usage(hr_bytes *out, const hr_choice *choice)
{
    hr_json_put_raw(out, "usage", "{");
    hr_json_put_count(out, "input_tokens", choice->prompt_count - choice->cached_count);
    hr_json_put_count(out, "cache_creation_input_tokens", 0);
    hr_json_put_count(out, "cache_read_input_tokens", choice->cached_count);
    hr_json_put_count(out, "output_tokens", choice->token_count);
    hr_json_put_raw(out, "output_tokens_details", "{");
    hr_json_put_count(out, "thinking_tokens", choice->reasoning_count);
    hr_bytes_append_text(out, "}}");
}

/* As far as it has come. */
static void write_message(hr_job *job)
{
    hr_bytes *out = &job->out;
    const hr_choice *choice = job->choices;
    hr_bytes_printf(out, "{\"id\": \"msg_%s\", \"type\": \"message\", \"role\": \"assistant\"", job->id);
    hr_json_put_text(out, "model", job->service->name);
    hr_json_put_raw(out, "content", "[");
    for (size_t i = 0, calls = 0; i < choice->block_count; i++) {
        if (is_hidden(job, &choice->blocks[i]))
            continue;
        hr_json_put_item(out);
        write_block(job, &choice->blocks[i], calls);
        calls += choice->blocks[i].kind == HR_PART_CALL;
    }
    hr_bytes_append_byte(out, ']');
    put_stop(out, choice);
    put_usage(out, choice);
    hr_bytes_append_byte(out, '}');
}

/* Events */

static void open_stream(hr_job *job)
{
    hr_event_open(&job->out, "message_start");
    hr_json_put_key(&job->out, "message");
    write_message(job);
    hr_event_close(&job->out);
}

static void open_block_event(hr_job *job, const char *type)
{
    hr_event_open(&job->out, type);
    hr_json_put_count(&job->out, "index", ((const reply *)job->state)->started - 1);
}

static void open_delta(hr_job *job, const char *type)
{
    open_block_event(job, "content_block_delta");
    hr_json_put_raw(&job->out, "delta", "{");
    hr_json_put_text(&job->out, "type", type);
}

static void close_delta(hr_job *job)
{
    hr_bytes_append_byte(&job->out, '}');
    hr_event_close(&job->out);
}

/* Ends the block before the one at `next`, if it was started. */
static void stop_block(hr_job *job, size_t next)
{
    reply *state = job->state;
    if (!state->is_inside)
        return;
    state->is_inside = false;
    const hr_block *block = &job->choices->blocks[next - 1];
    if (block->kind == HR_PART_REASONING) {
        open_delta(job, "signature_delta");
        put_signature(job, block);
        close_delta(job);
    }
    open_block_event(job, "content_block_stop");
    hr_event_close(&job->out);
}

static void write_part(hr_job *job, size_t index, const hr_part *part, bool is_new)
{
    static const struct {
        const char *type, *key;
    } deltas[] = {[HR_PART_ANSWER] = {"text_delta", "text"},
                  [HR_PART_REASONING] = {"thinking_delta", "thinking"},
                  [HR_PART_ARGUMENTS] = {"input_json_delta", "partial_json"}};
    reply *state = job->state;
    const hr_choice *choice = &job->choices[index];
    const hr_block *block = &choice->blocks[choice->block_count - 1];
    if (is_new)
        stop_block(job, choice->block_count - 1);
    if (!job->is_stream || is_hidden(job, block))
        return;
    if (is_new) {
        state->started++;
        state->is_inside = true;
        open_block_event(job, "content_block_start");
        hr_json_put_key(&job->out, "content_block");
        write_block(job, block, choice->call_count - 1);
        hr_event_close(&job->out);
    }
    if (part->kind == HR_PART_CALL || is_omitted(job, block))
        return;
    open_delta(job, deltas[part->kind].type);
    hr_json_put_string(&job->out, deltas[part->kind].key, part->text, part->length);
    close_delta(job);
}

/* A client takes a long silence for a lost connection, and thinking that is not shown can be long. */
static void keep_alive(hr_job *job, size_t index, const hr_piece *piece)
{
    enum { TOKENS_APART = 32 };
    const reply *state = job->state;
    if (job->is_stream && piece->is_reasoning && state->thinking != HR_THINKING_SHOWN &&
        job->choices[index].reasoning_count % TOKENS_APART == 0) {
        hr_event_open(&job->out, "ping");
        hr_event_close(&job->out);
    }
}

static void finish(hr_job *job)
{
    hr_bytes *out = &job->out;
    if (!job->is_stream) {
        write_message(job);
        return;
    }
    stop_block(job, job->choices->block_count);
    hr_event_open(out, "message_delta");
    hr_json_put_raw(out, "delta", "{");
    put_stop(out, job->choices);
    hr_bytes_append_byte(out, '}');
    put_usage(out, job->choices);
    hr_event_close(out);
    hr_event_open(out, "message_stop");
    hr_event_close(out);
}

/* Errors */

static const char *error_type(int status)
{
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 429:
        return "rate_limit_error";
    case 503:
        return "overloaded_error";
    default:
        return status < 500 ? "invalid_request_error" : "api_error";
    }
}

static void fail(hr_job *job)
{
    hr_bytes *out = &job->out;
    if (job->is_open) {
        hr_event_open(out, "error");
    } else {
        hr_bytes_free(out);
        hr_bytes_append_text(out, "{\"type\": \"error\"");
    }
    hr_json_put_raw(out, "error", "{");
    hr_json_put_text(out, "type", error_type(job->fault.status));
    hr_json_put_text(out, "message", job->fault.message);
    hr_bytes_printf(out, "}, \"request_id\": \"req_%s\"", job->id);
    if (job->is_open)
        hr_event_close(out);
    else
        hr_bytes_append_byte(out, '}');
}

static bool count_tokens(hr_job *job)
{
    size_t count = 0;
    if (!hr_messages_count(job, &count))
        return false;
    hr_bytes_printf(&job->out, "{\"input_tokens\": %zu}", count);
    return true;
}

const hr_route hr_route_messages = {
    .read = read_request, .open = open_stream, .part = write_part, .token = keep_alive, .finish = finish, .fail = fail};
const hr_route hr_route_count_tokens = {.read = count_tokens, .fail = fail};
