/* Writing a reply into an exchange's output. */
#ifndef HR_APP_SERVER_HTTP_RESPONSE_H
#define HR_APP_SERVER_HTTP_RESPONSE_H

#include "server/http/exchange.h"

#define HR_JSON_TYPE "application/json"

/* These three write a whole reply. The first takes `body` over, and leaves it empty. */
void hr_respond(hr_exchange *exchange, int status, const char *type, hr_bytes *body);
void hr_respond_file(hr_exchange *exchange, const hr_served_file *file);
void hr_respond_options(hr_exchange *exchange);

void hr_respond_continue(hr_exchange *exchange);
/* Server-sent events. The first call opens the stream. */
void hr_respond_events(hr_exchange *exchange, const char *text, size_t length, bool is_end);

#endif
