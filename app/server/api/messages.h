/* What the request and the reply of Anthropic's Messages share. */
#ifndef HR_APP_SERVER_API_MESSAGES_H
#define HR_APP_SERVER_API_MESSAGES_H

#include "server/job.h"

/* The signature of a thinking block. Thinking that is omitted from its block follows this, so that it comes back. */
#define HR_MESSAGES_SIGNATURE "headrace:"

typedef enum hr_thinking { HR_THINKING_SHOWN, HR_THINKING_OMITTED, HR_THINKING_DISABLED } hr_thinking;

/* Gives the job its choice. */
bool hr_messages_read(hr_job *job, hr_thinking *thinking);
/* The tokens of the request's prompt, however many they are. */
bool hr_messages_count(hr_job *job, size_t *count);

#endif
