/* One request and its reply, between a connection and a job. It knows no socket: it is given bytes, and fills a
 * buffer. */
#ifndef HR_APP_SERVER_HTTP_EXCHANGE_H
#define HR_APP_SERVER_HTTP_EXCHANGE_H

#include <event2/buffer.h>

#include "server/http/loop.h"
#include "server/table.h"

typedef enum hr_phase {
    HR_AT_HEAD,
    HR_AT_BODY,
    HR_AT_WORK,
    HR_AT_END, /* the whole reply is in the output */
} hr_phase;

typedef struct hr_exchange {
    /* Set by the connection. The rest starts as zeros. */
    hr_loop *loop;
    struct evbuffer *output;
    void *owner;     /* for its job */
    bool is_surplus; /* the connection is beyond the limit */
    bool is_last;    /* the connection closes after the reply */
    double began;    /* when its first byte came, or 0 */

    hr_phase phase;
    size_t searched; /* as in hr_http_head_length */
    hr_bytes head, content;
    hr_http_request request;
    hr_http_body body;
    size_t held; /* its part of the metrics' body_bytes */
    const hr_endpoint *endpoint;
    size_t operand;
    bool is_shared; /* with a page, whose Origin is allowed */

    hr_job *job;
    bool has_news;  /* the worker has more to write */
    bool is_open;   /* a stream's head is in the output */
    bool is_broken; /* memory ran out, and the output has a gap */
    char id[sizeof((hr_job *)0)->id];
    hr_outcome outcome;
} hr_exchange;

/* Reads as much of the request as `data` holds, and gives the bytes used. */
size_t hr_exchange_read(hr_exchange *exchange, const char *data, size_t length);
/* Answers with a fault, in the form of the API that was asked. */
void hr_exchange_refuse(hr_exchange *exchange, int status, const char *format, ...) HR_PRINTF(3);
/* Moves the job's news to the output, as far as a stream may run ahead of its reader. */
void hr_exchange_write(hr_exchange *exchange);
/* For a job that has been silent for a while. A stream gets a comment, and nothing else needs one. */
void hr_exchange_keep_alive(hr_exchange *exchange);
/* Logs and counts it, if it began, and frees what it holds. `status`, unless 0, says why the reply was not all sent. */
void hr_exchange_end(hr_exchange *exchange, int status);

#endif
