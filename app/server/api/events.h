/* What the replies of every API share: server-sent events, and the ids of calls. */
#ifndef HR_APP_SERVER_API_EVENTS_H
#define HR_APP_SERVER_API_EVENTS_H

#include "server/job.h"

/* These go round the members of one event's JSON object. With a `type`, the event has that name, and the object starts
 * with it as its "type". */
void hr_event_open(hr_bytes *out, const char *type);
void hr_event_close(hr_bytes *out);

/* The id of a choice's call, counted from 0; the same each time. It is nine letters and digits, since Mistral's
 * templates take no other back. */
typedef struct hr_call_id {
    char text[10];
} hr_call_id;
hr_call_id hr_api_call_id(const hr_job *job, size_t choice, size_t call);

#endif
