/* Builds the one chat request from another dialect's, a piece at a time.
 *
 * The dialect checks each piece first, under its own name for it. If memory runs out, the last step says so. */
#ifndef HR_APP_SERVER_API_TRANSLATION_H
#define HR_APP_SERVER_API_TRANSLATION_H

#include "server/api/choices.h"

typedef enum hr_role {
    HR_ROLE_NONE,
    HR_ROLE_SYSTEM,
    HR_ROLE_DEVELOPER,
    HR_ROLE_USER,
    HR_ROLE_ASSISTANT,
    HR_ROLE_TOOL
} hr_role;
/* HR_ROLE_NONE for any other value, or NULL. */
hr_role hr_role_named(const hr_json *name);

/* A dialect's names for what the chat request calls otherwise, for errors. */
typedef struct hr_dialect {
    const char *messages;
    const char *parameters; /* of a tool */
    const char *format;
    bool joins_users; /* neighbouring user messages are one turn */
} hr_dialect;

/* Set `job` and `dialect`, and leave the rest zero. */
typedef struct hr_translation {
    hr_job *job;
    hr_dialect dialect;
    hr_bytes settings; /* members of the chat request, such as reasoning_effort; the dialect may add to them */
    hr_bytes messages, tools;
    hr_bytes places; /* where each tool was given, each ending in NUL */

    /* The turn that is still open. */
    hr_role role;
    const hr_json *call_id;
    hr_bytes text, reasoning, calls;
    bool is_new_message;
} hr_translation;

/* Starts a message. It joins the open turn if both are the assistant's, or as `joins_users` says. */
void hr_translate_message(hr_translation *t, hr_role role);
/* Starts a tool's result. */
void hr_translate_result(hr_translation *t, const hr_json *call_id);
/* These add to the message. Its parts are joined by newlines, as those of a chat message are. */
void hr_translate_text(hr_translation *t, const char *text, size_t length);
void hr_translate_reasoning(hr_translation *t, const char *text, size_t length);
void hr_translate_call(hr_translation *t, const hr_json *id, const char *name, const hr_json *arguments);
/* Has the model go on with the last message, if that is the assistant's and calls nothing. */
void hr_translate_prefill(hr_translation *t);

typedef struct hr_function {
    const char *place; /* in the client's request */
    const char *name;
    const hr_json *description, *parameters, *strict; /* or NULL */
} hr_function;
/* `note` is a last paragraph for the description, or empty. */
void hr_translate_tool(hr_translation *t, const hr_function *function, const hr_bytes *note);
/* Writes a function as tool_choice names it. */
void hr_translate_chosen(hr_bytes *out, const char *name);
/* Holds the answer to the `schema` in `format`. */
void hr_translate_schema(hr_translation *t, const hr_json *format);

/* The last step: hr_api_chat for one reply, or hr_api_chat_prompt. */
bool hr_translation_chat(hr_translation *t, const hr_sampling *sampling);
bool hr_translation_prompt(hr_translation *t, hr_api_prompt *prompt);
void hr_translation_free(hr_translation *t);

#endif
