/* What chat completions and legacy completions share: their common fields, and all of a reply but its choices. */
#include "server/api/envelope.h"

#include <string.h>

#include "base/json_out.h"
#include "base/numbers.h"
#include "server/api/choices.h"
#include "server/api/events.h"
#include "server/api/fields.h"
#include "server/api/sampling.h"

static bool read_stream(hr_job *job, hr_envelope *envelope)
{
    const hr_json *options = NULL;
    if (!hr_field_bool(job, job->body, "stream", &job->is_stream) ||
        !hr_field(job, job->body, "stream_options", HR_JSON_OBJECT, &options) ||
        !hr_field_bool(job, options, "stream_options.include_usage", &envelope->has_usage) ||
        !hr_field_bool(job, options, "stream_options.continuous_usage_stats", &envelope->has_running_usage))
        return false;
    envelope->has_usage |= envelope->has_running_usage;
    return true;
}

/* The last that is given counts. 0 makes sense only where the prompt is echoed. */
static bool read_length(hr_job *job, hr_envelope *envelope, hr_sampling *sampling)
{
    static const char *const names[] = {"n_predict", "max_tokens", "max_completion_tokens"};
    for (size_t i = 0; i < HR_COUNT(names); i++) {
        const hr_json *value = hr_json_get(job->body, names[i]);
        if (value == NULL)
            continue;
        envelope->is_empty = envelope->echoes && hr_json_number(value, 1) == 0;
        if (envelope->is_empty)
            sampling->max_tokens = 1;
        else if (!hr_api_max_tokens(job, names[i], sampling))
            return false;
    }
    return true;
}

bool hr_envelope_read(hr_job *job, hr_envelope *envelope, hr_sampling *sampling)
{
    static const hr_unsupported unsupported[] = {
        {"skip_special_tokens", "true", "control tokens give no text; use return_token_ids"},
    };
    const hr_json *body = job->body;
    job->state = envelope;
    envelope->n = 1;
    if (!hr_api_need_task(job, "generate") || !hr_fields_unsupported(job, body, unsupported, HR_COUNT(unsupported)) ||
        !read_stream(job, envelope) || !hr_api_sampling(job, sampling) || !hr_api_stops(job, "stop", sampling) ||
        !read_length(job, envelope, sampling) || !hr_field_count(job, body, "n", 1, HR_API_MAX_CHOICES, &envelope->n) ||
        !hr_field_bool(job, body, "return_token_ids", &envelope->has_token_ids))
        return false;
    size_t best_of = envelope->n;
    if (!hr_field_count(job, body, "best_of", 1, SIZE_MAX, &best_of))
        return false;
    const hr_unsupported ranking = {"best_of", NULL, "every reply is returned; leave it out, or make it equal n"};
    return best_of <= envelope->n || hr_fields_unsupported(job, body, &ranking, 1);
}

/* Totals */

typedef struct totals {
    size_t prompt, cached, generated, reasoning, running;
} totals;

/* A prompt counts once, however many choices share it. */
static totals add_up(const hr_job *job)
{
    const hr_envelope *envelope = job->state;
    totals sum = {0};
    for (size_t i = 0; i < job->choice_count; i++) {
        const hr_choice *choice = &job->choices[i];
        sum.prompt += i % envelope->n == 0 ? choice->prompt_count : 0;
        sum.cached += i % envelope->n == 0 ? choice->cached_count : 0;
        sum.generated += choice->token_count;
        sum.reasoning += choice->reasoning_count;
        sum.running += choice->finish == HR_RUNNING;
    }
    return sum;
}

static void put_usage(hr_bytes *out, const totals *sum)
{
    hr_bytes_printf(out,
                    ", \"usage\": {\"prompt_tokens\": %zu, \"completion_tokens\": %zu, \"total_tokens\": %zu, "
                    "\"prompt_tokens_details\": {\"cached_tokens\": %zu}, "
                    "\"completion_tokens_details\": {\"reasoning_tokens\": %zu}}",
                    sum->prompt, sum->generated, sum->prompt + sum->generated, sum->cached, sum->reasoning);
}

/* `timed` is how many of the `count` tokens took those seconds. */
static void put_speed(hr_bytes *out, const char *stage, size_t count, size_t timed, double seconds)
{
    const bool is_known = timed > 0 && seconds > 0;
    hr_bytes_printf(out, ", \"%s_n\": %zu, \"%s_ms\": %.3f, \"%s_per_token_ms\": %.4f, \"%s_per_second\": %.3f", stage,
                    count, stage, seconds * 1000, stage, is_known ? seconds * 1000 / (double)timed : 0, stage,
                    is_known ? (double)timed / seconds : 0);
}

/* As llama.cpp has them. The first token comes out of the prompt's last step, so its time is the prompt's. */
static void put_timings(hr_job *job, const totals *sum)
{
    const size_t computed = sum->prompt - sum->cached;
    hr_json_put_raw(&job->out, "timings", "{");
    hr_json_put_count(&job->out, "cache_n", sum->cached);
    put_speed(&job->out, "prompt", computed, computed, job->first_token - job->admitted);
    put_speed(&job->out, "predicted", sum->generated, hr_max(sum->generated, 1) - 1,
              job->last_token - job->first_token);
    hr_bytes_append_byte(&job->out, '}');
}

/* Writing */

void hr_envelope_open(hr_job *job, const hr_choice *first)
{
    const hr_envelope *envelope = job->state;
    const hr_sampling *sampling = &job->choices[0].sampling;
    hr_bytes *out = &job->out;
    if (job->is_stream)
        hr_event_open(out, NULL);
    else
        hr_bytes_append_byte(out, '{');
    hr_bytes_printf(out, "\"id\": \"%s%s\", \"object\": \"%s\", \"created\": %lld", envelope->prefix, job->id,
                    job->is_stream ? envelope->chunk : envelope->whole, (long long)job->created);
    hr_json_put_text(out, "model", job->service->name);
    hr_json_put_text(out, "system_fingerprint", job->service->fingerprint);
    /* A seed that had no say would only make two equal replies look different. */
    if (sampling->temperature > 0)
        hr_json_put_count(out, "seed", sampling->seed);
    if (first != NULL && envelope->has_token_ids)
        hr_json_put_tokens(out, "prompt_token_ids", first->prompt, first->prompt_count);
    hr_json_put_raw(out, "choices", "[");
}

static void close_with(hr_job *job, bool has_usage, bool may_be_last)
{
    const hr_envelope *envelope = job->state;
    const totals sum = has_usage || may_be_last ? add_up(job) : (totals){0};
    hr_bytes *out = &job->out;
    hr_bytes_append_byte(out, ']');
    if (has_usage)
        put_usage(out, &sum);
    else if (envelope->has_usage)
        hr_json_put_raw(out, "usage", "null");
    if (may_be_last && sum.running == 0)
        put_timings(job, &sum);
    if (job->is_stream)
        hr_event_close(out);
    else
        hr_bytes_append_byte(out, '}');
}

void hr_envelope_close(hr_job *job, bool is_final)
{
    const hr_envelope *envelope = job->state;
    if (job->is_stream)
        close_with(job, envelope->has_running_usage, is_final && !envelope->has_usage);
    else
        close_with(job, true, true);
}

void hr_envelope_end_stream(hr_job *job)
{
    const hr_envelope *envelope = job->state;
    if (envelope->has_usage) {
        hr_envelope_open(job, NULL);
        close_with(job, true, true);
    }
    hr_bytes_append_text(&job->out, "data: [DONE]\n\n");
}

const char *hr_envelope_finish_reason(const hr_choice *choice)
{
    if (choice->finish == HR_RUNNING)
        return NULL;
    return choice->finish == HR_FINISH_END || choice->finish == HR_FINISH_STOP ? "stop" : "length";
}

void hr_envelope_put_column(hr_bytes *out, const char *key, const hr_bytes *notes, size_t column)
{
    hr_json_put_raw(out, key, "[");
    for (size_t at = 0, here = 0; at < notes->length && !notes->failed;) {
        const size_t length = strcspn(notes->data + at, "\t\n");
        if (here == column && length > 0) {
            hr_json_put_item(out);
            hr_bytes_append(out, notes->data + at, length);
        }
        here = notes->data[at + length] == '\t' ? here + 1 : 0;
        at += length + 1;
    }
    hr_bytes_append_byte(out, ']');
}
