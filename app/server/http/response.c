/* Status lines, headers and the framing of bodies. */
#include "server/http/response.h"

#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

#include "base/numbers.h"

static const char *reason_of(int status)
{
    static const struct {
        int status;
        const char *reason;
    } reasons[] = {
        {200, "OK"},
        {204, "No Content"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {413, "Content Too Large"},
        {415, "Unsupported Media Type"},
        {417, "Expectation Failed"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {501, "Not Implemented"},
        {503, "Service Unavailable"},
        {505, "HTTP Version Not Supported"},
    };
    for (size_t i = 0; i < HR_COUNT(reasons); i++)
        if (reasons[i].status == status)
            return reasons[i].reason;
    return "Error";
}

static void put(hr_exchange *exchange, const char *format, ...) HR_PRINTF(2);
static void put(hr_exchange *exchange, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    exchange->is_broken |= evbuffer_add_vprintf(exchange->output, format, values) < 0;
    va_end(values);
}

static void put_methods(hr_exchange *exchange, const char *header)
{
    hr_bytes methods = {0};
    hr_endpoint_methods(exchange->request.path, &methods);
    if (!methods.failed)
        put(exchange, "%s: %s\r\n", header, methods.data);
    hr_bytes_free(&methods);
}

/* All that does not depend on the body. The parser let no line end into a header that is sent back. */
static void start_head(hr_exchange *exchange, int status)
{
    char date[40];
    evutil_date_rfc1123(date, sizeof date, gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    exchange->outcome.status = status;
    exchange->is_last |=
        !exchange->request.keeps_alive || exchange->body.next != HR_BODY_WHOLE || exchange->loop->is_stopping;
    put(exchange,
        "HTTP/1.1 %d %s\r\nDate: %s\r\nServer: headrace\r\nCache-Control: no-store\r\n"
        "X-Content-Type-Options: nosniff\r\n%s",
        status, reason_of(status), date, exchange->is_last ? "Connection: close\r\n" : "");
    if (exchange->id[0] != '\0')
        put(exchange, "X-Request-Id: %s\r\n", exchange->id);
    if (exchange->id[0] != '\0' && exchange->request.anthropic_version != NULL) /* where its clients look */
        put(exchange, "Request-Id: req_%s\r\n", exchange->id);
    if (exchange->is_shared)
        put(exchange,
            "Access-Control-Allow-Origin: %s\r\nAccess-Control-Expose-Headers: Retry-After, X-Request-Id\r\n"
            "Vary: Origin\r\n",
            exchange->request.origin);
    if (status == 401)
        put(exchange, "WWW-Authenticate: Bearer\r\n");
    if (status == 405)
        put_methods(exchange, "Allow");
    if (status == 429 || status == 503)
        put(exchange, "Retry-After: 1\r\n");
}

/* Gives whether the body is to follow. */
static bool end_head(hr_exchange *exchange, const char *type, size_t length)
{
    put(exchange, "Content-Type: %s\r\nContent-Length: %zu\r\n\r\n", type, length);
    exchange->phase = HR_AT_END;
    return length > 0 && (exchange->request.method == NULL || strcmp(exchange->request.method, "HEAD") != 0);
}

static void free_body(const void *data, size_t length, void *memory)
{
    (void)data, (void)length;
    free(memory);
}

void hr_respond(hr_exchange *exchange, int status, const char *type, hr_bytes *body)
{
    start_head(exchange, body->failed ? 503 : status);
    if (end_head(exchange, type, body->failed ? 0 : body->length)) {
        if (evbuffer_add_reference(exchange->output, body->data, body->length, free_body, body->data) == 0)
            body->data = NULL;
        else
            exchange->is_broken = true;
    }
    hr_bytes_free(body);
}

void hr_respond_file(hr_exchange *exchange, const hr_served_file *file)
{
    start_head(exchange, 200);
    if (file->headers != NULL)
        put(exchange, "%s", file->headers);
    if (end_head(exchange, file->type, file->size))
        exchange->is_broken |= evbuffer_add_reference(exchange->output, file->data, file->size, NULL, NULL) != 0;
}

void hr_respond_options(hr_exchange *exchange)
{
    start_head(exchange, 204);
    put_methods(exchange, "Allow");
    if (exchange->is_shared) {
        put_methods(exchange, "Access-Control-Allow-Methods");
        put(exchange, "Access-Control-Allow-Private-Network: true\r\nAccess-Control-Max-Age: 600\r\n");
        if (exchange->request.asked_headers != NULL)
            put(exchange, "Access-Control-Allow-Headers: %s\r\n", exchange->request.asked_headers);
    }
    put(exchange, "\r\n");
    exchange->phase = HR_AT_END;
}

void hr_respond_continue(hr_exchange *exchange)
{
    put(exchange, "HTTP/1.1 100 Continue\r\n\r\n");
}

void hr_respond_events(hr_exchange *exchange, const char *text, size_t length, bool is_end)
{
    /* HTTP/1.0, which nginx speaks by default, has no chunks: the stream ends when the connection does. */
    const bool is_chunked = !exchange->request.is_old;
    if (!exchange->is_open) {
        start_head(exchange, 200);
        put(exchange, "Content-Type: text/event-stream; charset=utf-8\r\nX-Accel-Buffering: no\r\n%s\r\n",
            is_chunked ? "Transfer-Encoding: chunked\r\n" : "");
        exchange->is_open = true;
    }
    if (length > 0) {
        if (is_chunked)
            put(exchange, "%zx\r\n", length);
        exchange->is_broken |= evbuffer_add(exchange->output, text, length) != 0;
        if (is_chunked)
            put(exchange, "\r\n");
    }
    if (is_end && is_chunked)
        put(exchange, "0\r\n\r\n");
    if (is_end)
        exchange->phase = HR_AT_END;
}
