/* What every request may know of the server. It never changes once the server is ready, so threads share it. */
#ifndef HR_APP_SERVER_SERVICE_H
#define HR_APP_SERVER_SERVICE_H

#include "base/json.h"
#include "headrace.h"

typedef struct hr_service {
    const char *name;        /* the model's id */
    const char *fingerprint; /* replies with the same one have the same bits */
    int64_t started;         /* Unix time */
    /* For hr_fault_from_error to hide. The second is NULL unless the template is a file of its own. */
    const char *model_path, *template_path;
    hr_model_info info;
    const hr_tokenizer *tokenizer;
    const hr_template *chat; /* or NULL, and then `no_chat` says why */
    const char *no_chat;
    hr_sampling sampling;     /* the model's defaults, under the command line's */
    const hr_json *variables; /* chat_template_kwargs that a request's own are laid over, or NULL */
    struct hr_store *store;   /* of responses; it has a lock of its own */
} hr_service;

#endif
