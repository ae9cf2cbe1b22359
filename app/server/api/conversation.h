/* The one chat request that every dialect is translated to.
 *
 * `request` is a chat-completions body. These of its fields count: messages, tools, tool_choice, parallel_tool_calls,
 * response_format, reasoning_effort, chat_template_kwargs, documents, add_generation_prompt and
 * continue_final_message. */
#ifndef HR_APP_SERVER_API_CONVERSATION_H
#define HR_APP_SERVER_API_CONVERSATION_H

#include "server/api/choices.h"

/* Gives the job its form, and `n` choices that reply to the conversation. */
bool hr_api_chat(hr_job *job, const hr_json *request, const hr_sampling *sampling, size_t n);
/* Only the prompt, however long it is. */
bool hr_api_chat_prompt(hr_job *job, const hr_json *request, hr_api_prompt *prompt);

/* For a reply to plain text: gives the job a form if its body asks for JSON. */
bool hr_api_plain_form(hr_job *job);

#endif
