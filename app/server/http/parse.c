/* The syntax of a request, after RFC 9112. */
#include "server/http/parse.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "base/utf8.h"

enum { MAX_CHUNK_LINE = 4096 };

static const hr_refusal accepted = {0};

/* The head */

size_t hr_http_head_length(const char *data, size_t length, size_t searched)
{
    for (size_t at = hr_max(searched, 2); at < length; at++)
        if (data[at] == '\n' && (data[at - 1] == '\n' || (data[at - 1] == '\r' && data[at - 2] == '\n')))
            return at + 1;
    return 0;
}

static size_t token_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("!#$%&'*+-.^_`|~", text[length])))
        length++;
    return length;
}

/* Ends the line at `*rest` with a NUL, and moves on to the next. NULL if it holds a control character. */
static char *take_line(char **rest, const char *end)
{
    char *line = *rest, *last = memchr(line, '\n', (size_t)(end - line));
    if (last == NULL)
        return NULL;
    *rest = last + 1;
    last -= last > line && last[-1] == '\r';
    *last = '\0';
    for (const char *at = line; at < last; at++)
        if (iscntrl((unsigned char)*at) && *at != '\t')
            return NULL;
    return line;
}

/* A proxy sends the whole URL. Its host is moved back over the "//", to make room for a NUL. */
static char *split_url(char *target, const char **host)
{
    if (strncasecmp(target, "http://", 7) != 0 && strncasecmp(target, "https://", 8) != 0)
        return target;
    char *start = strchr(target, '/');
    const size_t length = strcspn(start + 2, "/");
    memmove(start, start + 2, length);
    start[length] = '\0';
    *host = start;
    char *path = start + 2 + length;
    if (*path == '\0')
        *--path = '/';
    return path;
}

static hr_refusal parse_first_line(char *line, hr_http_request *request, const char **url_host)
{
    const hr_refusal malformed = {400, "the request does not start with METHOD /path HTTP/1.1"};
    const size_t length = line != NULL ? token_length(line) : 0;
    if (length == 0 || line[length] != ' ')
        return malformed;
    char *target = line + length + 1, *version = strchr(target, ' ');
    if (version == NULL || strncmp(version, " HTTP/", 6) != 0)
        return malformed;
    line[length] = *version++ = '\0';
    target[strcspn(target, "?#")] = '\0';
    char *path = split_url(target, url_host);
    if (*path != '/')
        return malformed;
    request->method = line;
    request->path = path;
    request->is_old = strcmp(version, "HTTP/1.0") == 0;
    if (!request->is_old && strcmp(version, "HTTP/1.1") != 0)
        return (hr_refusal){505, "this server speaks HTTP/1.1 and HTTP/1.0"};
    request->keeps_alive = !request->is_old;
    return accepted;
}

static bool lists(const char *list, const char *word)
{
    for (const char *at = list; *at; at += strspn(at, ", \t")) {
        const size_t length = strcspn(at, ", \t");
        if (length == strlen(word) && strncasecmp(at, word, length) == 0)
            return true;
        at += length;
    }
    return false;
}

/* The headers that are read once all have come. */
typedef struct framing {
    const char *length, *transfer, *encoding, *expect;
} framing;

static hr_refusal parse_header(char *line, hr_http_request *request, framing *frame)
{
    const size_t length = line != NULL ? token_length(line) : 0;
    if (length == 0 || line[length] != ':')
        return (hr_refusal){400, "a header is not of the form Name: value, on one line"};
    line[length] = '\0';
    char *value = line + length + 1;
    value += strspn(value, " \t");
    for (char *end = value + strlen(value); end > value && isblank((unsigned char)end[-1]);)
        *--end = '\0';

    if (strcasecmp(line, "connection") == 0 && lists(value, "close"))
        request->keeps_alive = false;
    const struct {
        const char *name, **value;
    } known[] = {
        {"host", &request->host},
        {"origin", &request->origin},
        {"authorization", &request->authorization},
        {"x-api-key", &request->api_key},
        {"access-control-request-headers", &request->asked_headers},
        {"anthropic-version", &request->anthropic_version},
        {"content-length", &frame->length},
        {"transfer-encoding", &frame->transfer},
        {"content-encoding", &frame->encoding},
        {"expect", &frame->expect},
    };
    for (size_t i = 0; i < HR_COUNT(known); i++) {
        if (strcasecmp(line, known[i].name) != 0)
            continue;
        if (*known[i].value != NULL && (strcmp(*known[i].value, value) != 0 || known[i].value == &frame->transfer))
            return (hr_refusal){400, "a header that takes one value, such as Host or Content-Length, was sent twice"};
        *known[i].value = value;
    }
    return accepted;
}

static hr_refusal read_framing(const framing *frame, hr_http_request *request)
{
    if (frame->transfer != NULL && (frame->length != NULL || request->is_old))
        return (hr_refusal){400, "Transfer-Encoding cannot go with Content-Length, nor with HTTP/1.0"};
    if (frame->transfer != NULL && strcasecmp(frame->transfer, "chunked") != 0)
        return (hr_refusal){501, "Transfer-Encoding can only be chunked"};
    if (frame->length != NULL && (!*frame->length || frame->length[strspn(frame->length, "0123456789")]))
        return (hr_refusal){400, "Content-Length must be a whole number"};
    if (frame->encoding != NULL && *frame->encoding && strcasecmp(frame->encoding, "identity") != 0)
        return (hr_refusal){415, "Content-Encoding is not supported; send the body uncompressed"};
    if (frame->expect != NULL && *frame->expect && strcasecmp(frame->expect, "100-continue") != 0)
        return (hr_refusal){417, "Expect can only be 100-continue"};
    request->is_chunked = frame->transfer != NULL;
    request->length = frame->length != NULL ? strtoull(frame->length, NULL, 10) : 0; /* which saturates */
    request->expects_continue = frame->expect != NULL && *frame->expect && !request->is_old;
    return accepted;
}

hr_refusal hr_http_parse_head(char *head, size_t length, hr_http_request *request)
{
    const char *end = head + length, *url_host = NULL;
    framing frame = {0};
    hr_refusal refusal = parse_first_line(take_line(&head, end), request, &url_host);
    while (refusal.status == 0) {
        char *line = take_line(&head, end);
        if (line != NULL && *line == '\0')
            break;
        refusal = parse_header(line, request, &frame);
    }
    if (refusal.status != 0)
        return refusal;
    if (request->host == NULL && !request->is_old)
        return (hr_refusal){400, "the Host header is missing"};
    if (url_host != NULL)
        request->host = url_host;
    return read_framing(&frame, request);
}

bool hr_http_decode(char *text)
{
    size_t length = 0;
    for (const char *at = text; *at; at++) {
        char byte = *at;
        if (byte == '%') {
            if (!isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
                return false;
            byte = (char)strtol((const char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
        text[length++] = byte;
    }
    text[length] = '\0';
    return strlen(text) == length && hr_utf8_valid_length(text, length) == length;
}

/* The body */

hr_http_body hr_http_body_of(const hr_http_request *request)
{
    if (request->is_chunked)
        return (hr_http_body){HR_BODY_SIZE};
    return (hr_http_body){request->length > 0 ? HR_BODY_PLAIN : HR_BODY_WHOLE, request->length};
}

/* `length` leaves out the CRLF, which is there to stop each scan. */
static bool read_chunk_line(hr_http_body *body, const char *line, size_t length)
{
    if (memchr(line, '\r', length) != NULL)
        return false;
    if (body->next == HR_BODY_CHUNK_END) {
        body->next = HR_BODY_SIZE;
        return length == 0;
    }
    if (body->next == HR_BODY_TRAILER) {
        body->next = length == 0 ? HR_BODY_WHOLE : HR_BODY_TRAILER;
        return true;
    }
    const size_t digits = strspn(line, "0123456789abcdefABCDEF");
    const char after = line[digits + strspn(line + digits, " \t")];
    if (digits == 0 || (after != '\r' && after != ';'))
        return false;
    body->left = strtoull(line, NULL, 16);
    body->next = body->left > 0 ? HR_BODY_CHUNK : HR_BODY_TRAILER;
    return true;
}

hr_refusal hr_http_read_body(hr_http_body *body, const char *data, size_t length, size_t *used, hr_bytes *content)
{
    for (*used = 0; *used < length && body->next != HR_BODY_WHOLE;) {
        const char *rest = data + *used;
        const size_t available = length - *used;
        if (body->next == HR_BODY_PLAIN || body->next == HR_BODY_CHUNK) {
            const size_t count = body->left < available ? (size_t)body->left : available;
            hr_bytes_append(content, rest, count);
            *used += count;
            body->left -= count;
            if (body->left == 0)
                body->next = body->next == HR_BODY_PLAIN ? HR_BODY_WHOLE : HR_BODY_CHUNK_END;
            continue;
        }
        const char *end = memchr(rest, '\n', hr_min(available, MAX_CHUNK_LINE));
        if (end == NULL && available < MAX_CHUNK_LINE)
            break;
        if (end == NULL || end == rest || end[-1] != '\r' || !read_chunk_line(body, rest, (size_t)(end - rest) - 1))
            return (hr_refusal){400, "the body's chunks are malformed"};
        *used += (size_t)(end - rest) + 1;
    }
    return accepted;
}
