/* Reading an HTTP/1.1 request: its head, and the framing of its body. Whatever two readers could take in two ways is
 * refused. */
#ifndef HR_APP_SERVER_HTTP_PARSE_H
#define HR_APP_SERVER_HTTP_PARSE_H

#include "base/bytes.h"

enum { HR_HTTP_MAX_HEAD = 64 << 10 };

/* Why the transport turns a request away. With a status of 0 it does not. */
typedef struct hr_refusal {
    int status;
    const char *message;
} hr_refusal;

/* The texts point into the head. One that was not sent is NULL. */
typedef struct hr_http_request {
    const char *method;
    char *path; /* with no query, and not decoded */
    const char *host, *origin, *authorization, *api_key;
    const char *asked_headers; /* in a preflight */
    const char *anthropic_version;
    uint64_t length; /* of a body that is not chunked */
    bool is_old;     /* HTTP/1.0 */
    bool is_chunked, expects_continue, keeps_alive;
} hr_http_request;

/* The length of the head that `data` starts with, or 0 if it is not whole. `searched` bytes are known not to end it. */
size_t hr_http_head_length(const char *data, size_t length, size_t searched);
/* Cuts a whole head into texts, in place. A refused request still has its path, if that could be read. */
hr_refusal hr_http_parse_head(char *head, size_t length, hr_http_request *request);
/* Undoes percent escapes in place. False if one is malformed, or the result is not text. */
bool hr_http_decode(char *text);

typedef struct hr_http_body {
    enum { HR_BODY_WHOLE, HR_BODY_PLAIN, HR_BODY_SIZE, HR_BODY_CHUNK, HR_BODY_CHUNK_END, HR_BODY_TRAILER } next;
    uint64_t left; /* bytes announced and still to come */
} hr_http_body;

hr_http_body hr_http_body_of(const hr_http_request *request);
/* Appends the content of as much of `data` as it can, and sets `*used`. */
hr_refusal hr_http_read_body(hr_http_body *body, const char *data, size_t length, size_t *used, hr_bytes *content);

#endif
