/* A request's way: the checks on its head, its body, its job, and its line in the log. */
#include "server/http/exchange.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "base/numbers.h"
#include "base/os.h"
#include "server/http/response.h"
#include "server/routes.h"

enum {
    STREAM_ROOM = 32 << 10, /* how far a stream is written ahead of its reader */
    HELD_BODIES = 8,        /* all bodies together may be this many times the largest */
    SMALL_BODY = 64 << 10,  /* one this small is always taken, so that a few large ones cannot shut out the rest */
};

/* Refusals */

static const hr_route *route_of_fault(const hr_exchange *exchange)
{
    static const hr_route plain = {.fail = hr_openai_fail};
    const hr_endpoint *endpoint = exchange->endpoint;
    size_t operand = 0;
    if ((endpoint == NULL || endpoint->route == NULL) && exchange->request.anthropic_version != NULL)
        endpoint = hr_endpoint_find("POST", "/v1/messages", &operand);
    return endpoint != NULL && endpoint->route != NULL ? endpoint->route : &plain;
}

/* For a job that the worker has not taken. */
static void respond_fault(hr_exchange *exchange, hr_job *job)
{
    memcpy(exchange->id, job->id, sizeof exchange->id);
    job->route->fail(job);
    hr_respond(exchange, job->fault.status, HR_JSON_TYPE, &job->out);
    hr_job_destroy(job);
}

void hr_exchange_refuse(hr_exchange *exchange, int status, const char *format, ...)
{
    static const hr_service unloaded = {.name = "", .fingerprint = ""};
    const hr_service *service = exchange->loop->service;
    hr_job *job = hr_job_create(service != NULL ? service : &unloaded, route_of_fault(exchange));
    exchange->is_last |= exchange->phase == HR_AT_HEAD; /* where the next request starts is not known */
    if (job == NULL) {
        hr_respond(exchange, status, HR_JSON_TYPE, &(hr_bytes){0});
        return;
    }
    job->fault = (hr_fault){.status = status, .code = status == 401 ? "invalid_api_key" : NULL};
    va_list values;
    va_start(values, format);
    vsnprintf(job->fault.message, sizeof job->fault.message, format, values);
    va_end(values);
    respond_fault(exchange, job);
}

/* Gives false, for the checks to return. */
#define REFUSE(exchange, ...) (hr_exchange_refuse((exchange), __VA_ARGS__), false)

static bool check_sender(hr_exchange *exchange)
{
    const hr_guard *guard = &exchange->loop->guard;
    const hr_http_request *request = &exchange->request;
    if (!hr_guard_host(guard, request))
        return REFUSE(exchange, 403, "Host '%.256s' is not this server's name; to allow it, start with --allow-host",
                      request->host);
    if (!hr_guard_origin(guard, request))
        return REFUSE(exchange, 403, "Origin '%.256s' is foreign; to allow it, start with --allow-origin",
                      request->origin);
    exchange->is_shared = request->origin != NULL;
    return true;
}

static const char *remedy_for_path(const char *path)
{
    if (strncmp(path, "/api/", 5) == 0)
        return "Ollama's own API is not here, so set the client to OpenAI's, with a base URL that ends in /v1";
    if (strcmp(path, "/completion") == 0 || strcmp(path, "/embedding") == 0)
        return "llama.cpp's own API is not here, so use /v1/completions or /v1/embeddings";
    if (strncmp(path, "/v1/", 4) == 0 && strncmp(path, "/v1/v1/", 7) != 0)
        return "docs/api.md and docs/agents.md list the routes";
    return "a base URL ends in /v1 for OpenAI's clients, and not for Anthropic's";
}

static bool check_target(hr_exchange *exchange)
{
    const hr_loop *loop = exchange->loop;
    const hr_http_request *request = &exchange->request;
    const hr_endpoint *endpoint = exchange->endpoint;
    if (strcmp(request->method, "OPTIONS") == 0) /* a preflight has no key, and must pass for a 404 to be read */
        return true;
    const bool is_open = endpoint != NULL && (endpoint->is_health || endpoint->file != NULL);
    if (!is_open && !hr_guard_key(&loop->guard, request))
        return REFUSE(exchange, 401, "the API key is %s; send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'",
                      request->authorization != NULL || request->api_key != NULL ? "wrong" : "missing");
    if (endpoint == NULL)
        return REFUSE(exchange, 404, "there is no route '%.32s %.256s'; %s", request->method, request->path,
                      remedy_for_path(request->path));
    if (!hr_endpoint_takes(endpoint, request->method))
        return REFUSE(exchange, 405, "%s takes %s, not %.32s", endpoint->path, endpoint->method, request->method);
    if (exchange->operand > 0 && !hr_http_decode(request->path + exchange->operand))
        return REFUSE(exchange, 400, "the path's percent escapes are malformed, or are not UTF-8");
    if (loop->worker == NULL && endpoint->file == NULL)
        return REFUSE(exchange, 503, "the model is loading; try again shortly");
    if (exchange->is_surplus && endpoint->route != NULL)
        return REFUSE(exchange, 503,
                      "the server has %zu connections; try again, or start it with more --max-connections",
                      loop->options.max_connections);
    return true;
}

/* A body counts against the limit on all of them as it comes, since it costs nothing to announce one. */
static bool check_size(hr_exchange *exchange)
{
    hr_loop *loop = exchange->loop;
    const size_t length = exchange->content.length, most = loop->options.max_body;
    loop->metrics.body_bytes += length - exchange->held;
    exchange->held = length;
    if (length > most || exchange->body.left > most - length)
        return REFUSE(exchange, 413, "the body is over %zu bytes; send less, or start the server with more --max-body",
                      most);
    if (exchange->content.failed || (length > SMALL_BODY && loop->metrics.body_bytes > hr_size_mul(most, HELD_BODIES)))
        return REFUSE(exchange, 503, "the server holds too many large requests; try again shortly");
    return true;
}

/* Answers */

static void submit(hr_exchange *exchange)
{
    const hr_endpoint *endpoint = exchange->endpoint;
    const char *operand = exchange->request.path + exchange->operand;
    hr_job *job = hr_job_create(exchange->loop->service, endpoint->route);
    if (job == NULL) {
        hr_respond(exchange, 503, HR_JSON_TYPE, &(hr_bytes){0});
        return;
    }
    job->owner = exchange->owner;
    job->has_body = strcmp(endpoint->method, "POST") == 0;
    job->input = exchange->content;
    exchange->content = (hr_bytes){0};
    memcpy(exchange->id, job->id, sizeof exchange->id);
    if (exchange->operand > 0 && (job->operand = hr_arena_string(&job->arena, operand, strlen(operand))) == NULL) {
        hr_job_fail_memory(job);
    } else if (hr_worker_submit(exchange->loop->worker, job, endpoint->is_light)) {
        exchange->job = job;
        exchange->phase = HR_AT_WORK;
        return;
    }
    respond_fault(exchange, job);
}

static void answer(hr_exchange *exchange)
{
    hr_bytes body = {0};
    if (strcmp(exchange->request.method, "OPTIONS") == 0) {
        hr_respond_options(exchange);
    } else if (exchange->endpoint->route != NULL) {
        submit(exchange);
    } else if (exchange->endpoint->file != NULL) {
        hr_respond_file(exchange, exchange->endpoint->file);
    } else if (exchange->endpoint->is_metrics) {
        const hr_worker_counts counts = hr_worker_count(exchange->loop->worker);
        hr_metrics_write(&exchange->loop->metrics, &counts, &body);
        hr_respond(exchange, 200, "text/plain; version=0.0.4; charset=utf-8", &body);
    } else {
        hr_bytes_append_text(&body, "{\"status\":\"ok\"}");
        hr_respond(exchange, 200, HR_JSON_TYPE, &body);
    }
}

/* Reading */

static bool take_head(hr_exchange *exchange, const char *data, size_t length)
{
    hr_http_request *request = &exchange->request;
    hr_bytes_append(&exchange->head, data, length);
    if (exchange->head.failed)
        return REFUSE(exchange, 503, "the server is out of memory; try again");
    const hr_refusal refusal = hr_http_parse_head(exchange->head.data, length, request);
    if (refusal.status == 0 || request->path != NULL) /* a refusal takes the form of its route, if that is known */
        exchange->endpoint = hr_endpoint_find(request->method, request->path, &exchange->operand);
    if (refusal.status != 0)
        return REFUSE(exchange, refusal.status, "%s", refusal.message);
    exchange->phase = HR_AT_BODY;
    exchange->body = hr_http_body_of(request);
    return check_sender(exchange) && check_target(exchange) && check_size(exchange);
}

static size_t read_head(hr_exchange *exchange, const char *data, size_t length)
{
    size_t blank = 0; /* some clients end a body with a line end that they do not count */
    while (blank < length && (data[blank] == '\r' || data[blank] == '\n'))
        blank++;
    if (blank > 0 || length == 0)
        return blank;
    if (exchange->began == 0)
        exchange->began = hr_seconds();
    const size_t head = hr_http_head_length(data, hr_min(length, HR_HTTP_MAX_HEAD), exchange->searched);
    exchange->searched = length;
    if (!isalpha((unsigned char)data[0]))
        hr_exchange_refuse(exchange, 400, "this is not HTTP; the server's URL starts with http://, not https://");
    else if (head == 0 && length >= HR_HTTP_MAX_HEAD)
        hr_exchange_refuse(exchange, 431, "the path and headers are over %d bytes; send fewer", HR_HTTP_MAX_HEAD);
    else if (head > 0 && take_head(exchange, data, head) && exchange->request.expects_continue)
        hr_respond_continue(exchange);
    return head;
}

static size_t read_body(hr_exchange *exchange, const char *data, size_t length)
{
    size_t used = 0;
    const hr_refusal refusal = hr_http_read_body(&exchange->body, data, length, &used, &exchange->content);
    if (refusal.status != 0)
        hr_exchange_refuse(exchange, refusal.status, "%s", refusal.message);
    else if (check_size(exchange) && exchange->body.next == HR_BODY_WHOLE)
        answer(exchange);
    return used;
}

size_t hr_exchange_read(hr_exchange *exchange, const char *data, size_t length)
{
    size_t used = 0;
    for (size_t step = 1; step > 0 && exchange->phase == HR_AT_HEAD; used += step)
        step = read_head(exchange, data + used, length - used);
    return exchange->phase == HR_AT_BODY ? used + read_body(exchange, data + used, length - used) : used;
}

/* The job */

static void count_work(const hr_job *job, hr_outcome *outcome)
{
    outcome->has_run = true;
    outcome->queue_seconds = job->admitted - job->arrived;
    outcome->first_token_seconds = job->first_token - job->arrived;
    for (size_t i = 0; i < job->choice_count; i++) {
        const hr_choice *choice = &job->choices[i];
        outcome->generated_tokens += choice->token_count;
        if (i == 0 || choice->prompt != job->choices[i - 1].prompt) {
            outcome->prompt_tokens += choice->prompt_count;
            outcome->cached_tokens += choice->cached_count;
        }
    }
    const size_t *counts = job->batch.options.token_counts;
    for (size_t i = 0; counts != NULL && i < job->batch.count; i++)
        outcome->prompt_tokens += counts[i];
}

/* Frees the body, or the job that has it. */
static void let_go(hr_exchange *exchange)
{
    hr_job *job = exchange->job;
    if (job != NULL) {
        /* Only hr_worker_write sets this, after news, so no other thread is still filling the job. */
        if (job->admitted > 0)
            count_work(job, &exchange->outcome);
        hr_worker_release(exchange->loop->worker, job);
    }
    exchange->job = NULL;
    exchange->has_news = false;
    hr_bytes_free(&exchange->content);
    exchange->loop->metrics.body_bytes -= exchange->held;
    exchange->held = 0;
}

/* Clients and proxies give up on a head that takes minutes, as it may behind a queue or a long prompt. So a silent
 * stream opens before its route does. */
void hr_exchange_keep_alive(hr_exchange *exchange)
{
    static const char comment[] = ": keep-alive\n\n";
    if (hr_worker_has_read(exchange->loop->worker, exchange->job) && exchange->job->is_stream)
        hr_respond_events(exchange, comment, sizeof comment - 1, false);
}

/* A route that never opened wrote its fault as a body. Every API's clients take that as the data of this event. */
static void respond_late_fault(hr_exchange *exchange, const hr_bytes *body)
{
    static const char start[] = "event: error\ndata: ";
    hr_respond_events(exchange, start, sizeof start - 1, false);
    hr_respond_events(exchange, body->data, body->length, false);
    hr_respond_events(exchange, "\n\n", 2, true);
}

void hr_exchange_write(hr_exchange *exchange)
{
    hr_job *job = exchange->job;
    if (!exchange->has_news || evbuffer_get_length(exchange->output) >= STREAM_ROOM)
        return;
    const bool is_whole = hr_worker_write(exchange->loop->worker, job, STREAM_ROOM);
    exchange->has_news = job->is_open && job->out.length >= STREAM_ROOM;
    if (job->is_open) {
        exchange->is_broken |= job->out.failed;
        hr_respond_events(exchange, job->out.data, job->out.length, is_whole);
        hr_bytes_truncate(&job->out, 0);
    } else if (is_whole && exchange->is_open) {
        respond_late_fault(exchange, &job->out);
    } else if (is_whole) {
        hr_respond(exchange, job->fault.status != 0 ? job->fault.status : 200, HR_JSON_TYPE, &job->out);
    }
    if (is_whole && job->fault.status != 0) /* for the log, though a stream has had its 200 */
        exchange->outcome.status = job->fault.status;
    if (is_whole)
        let_go(exchange);
}

/* The end */

static const char *known_method(const char *method)
{
    static const char *const methods[] = {"GET", "HEAD", "POST", "DELETE", "OPTIONS"};
    for (size_t i = 0; method != NULL && i < HR_COUNT(methods); i++)
        if (strcmp(method, methods[i]) == 0)
            return methods[i];
    return "other";
}

static void log_outcome(const hr_exchange *exchange)
{
    const hr_outcome *outcome = &exchange->outcome;
    char now[32], work[160] = "", first[48] = "";
    strftime(now, sizeof now, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    if (outcome->has_run)
        snprintf(work, sizeof work, " prompt=%zu cached=%zu generated=%zu queue=%.3fs", outcome->prompt_tokens,
                 outcome->cached_tokens, outcome->generated_tokens, outcome->queue_seconds);
    if (outcome->generated_tokens > 0)
        snprintf(first, sizeof first, " first=%.3fs", outcome->first_token_seconds);
    hr_log_line(exchange->loop->log, "%s %s %s %d%s%s total=%.3fs%s%s", now, known_method(exchange->request.method),
                outcome->route, outcome->status, work, first, outcome->seconds, exchange->id[0] ? " id=" : "",
                exchange->id);
}

void hr_exchange_end(hr_exchange *exchange, int status)
{
    hr_outcome *outcome = &exchange->outcome;
    let_go(exchange);
    if (exchange->began > 0) {
        outcome->route = exchange->endpoint != NULL ? exchange->endpoint->path : "other";
        outcome->status = status != 0 ? status : outcome->status;
        outcome->seconds = hr_seconds() - exchange->began;
        hr_metrics_add(&exchange->loop->metrics, outcome);
        log_outcome(exchange);
    }
    hr_bytes_free(&exchange->head);
    exchange->began = 0;
}
