/* What the files of OpenAI's Responses share. */
#ifndef HR_APP_SERVER_API_RESPONSES_H
#define HR_APP_SERVER_API_RESPONSES_H

#include "server/api/translation.h"

/* A tool that the model knows as a plain function, and the client as something else. */
typedef struct hr_alias {
    const struct hr_alias *next;
    const char *function;
    const char *space, *name; /* its namespace or NULL, and its name there */
    bool is_custom;           /* it takes text, which is the function's one argument */
} hr_alias;
#define HR_CUSTOM_ARGUMENT "input"

/* What the reply needs of the request. It is all in the job's arena. */
typedef struct hr_responses_request {
    const hr_alias *aliases;
    bool is_stored;
    const char *previous; /* or NULL */
    /* The items before this request and its own, as the store keeps them: each is JSON and a comma. */
    hr_bytes earlier, input;
} hr_responses_request;

/* Gives the job its choice. */
bool hr_responses_read(hr_job *job, hr_responses_request *request);
/* Reads the instructions, the earlier items and the input. */
bool hr_responses_read_input(hr_translation *t, hr_responses_request *request);
/* Reads the array of tools that is the field `name`. */
bool hr_responses_read_tools(hr_translation *t, const hr_json *tools, const char *name, hr_responses_request *request);
bool hr_responses_read_choice(hr_translation *t);
/* What the model calls the tool that `object` names, by `name` and `namespace`. NULL, with a fault, if that is wrong.
 */
const char *hr_responses_function(hr_job *job, const hr_json *object, const char *place);

/* The reply */

/* An item's id is a prefix with "_", the job's id and the item's index in hex, so it leads to its stored response. */
#define HR_RESPONSE_ID "resp_%s"
#define HR_ITEM_ID "%s_%s%04zx"

#define HR_STORE_REMEDY                                                                                      \
    "It was not stored, was deleted, made room for newer ones, or is from before a restart; send the items " \
    "themselves."

/* One item of the output: a block of the reply. */
typedef struct hr_item {
    struct hr_item *next;
    size_t index;
    size_t call;           /* how many calls come before it */
    const hr_alias *alias; /* of its tool, or NULL */
    const char *status;
    size_t first_note, end_note; /* its log probabilities, in the choice's notes */
} hr_item;

typedef enum hr_item_form {
    HR_ITEM_EMPTY, /* as a stream starts it */
    HR_ITEM_PLAIN, /* as input, with no log probabilities */
    HR_ITEM_WHOLE,
} hr_item_form;

bool hr_item_is_custom(const hr_item *item);
void hr_item_put_id(const hr_job *job, hr_bytes *out, const char *key, const hr_item *item);
void hr_item_write(hr_job *job, hr_bytes *out, const hr_item *item, hr_item_form form);
/* The one part of a message or of reasoning. */
void hr_item_write_part(const hr_job *job, hr_bytes *out, const hr_item *item, hr_item_form form);
/* Writes the log probabilities between two places in the notes. */
void hr_item_put_logprobs(const hr_job *job, hr_bytes *out, size_t first, size_t end);
/* The text that a call of a custom tool holds. */
void hr_item_put_input(hr_job *job, hr_bytes *out, const char *key, const hr_item *item);

/* Writes the response as far as it has come. `items` is the first of its output, or NULL. */
void hr_response_write(hr_job *job, hr_bytes *out, const hr_item *items, bool is_stored);
/* "in_progress", "completed", "incomplete" or "failed". */
const char *hr_response_status(const hr_job *job);

#endif
