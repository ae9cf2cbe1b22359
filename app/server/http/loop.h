/* What the parts of the transport share. Only the loop's thread uses it. */
#ifndef HR_APP_SERVER_HTTP_LOOP_H
#define HR_APP_SERVER_HTTP_LOOP_H

#include <event2/event.h>
#include <sys/queue.h>

#include "server/http/log.h"
#include "server/http/metrics.h"
#include "server/server.h"

typedef struct hr_loop {
    hr_server_options options;
    hr_guard guard;
    struct event_base *base;
    hr_log *log;
    hr_metrics metrics;
    const hr_service *service; /* these two are NULL while the model loads */
    hr_worker *worker;
    TAILQ_HEAD(, hr_connection) connections; /* oldest first */
    struct event *vacancy;                   /* made active when one closes */
    bool is_stopping;
} hr_loop;

#endif
