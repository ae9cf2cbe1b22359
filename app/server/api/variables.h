/* The variables of the chat template: the server's, those that a reasoning effort sets, and the request's own. */
#ifndef HR_APP_SERVER_API_VARIABLES_H
#define HR_APP_SERVER_API_VARIABLES_H

#include "server/job.h"

/* Writes them as the members reasoning_effort and chat_template_kwargs. `request` is a chat-completions body. */
bool hr_api_put_variables(hr_job *job, hr_bytes *out, const hr_json *request);

#endif
