/* Turning a chat-completions body into the variables of a template. */
#ifndef HR_TEXT_CHAT_REQUEST_H
#define HR_TEXT_CHAT_REQUEST_H

#include "text/jinja/jinja.h"

/* Shapes that the API allows and some templates fail on, as bits. Each can be mended for a second try. */
enum {
    HR_MEND_EMPTY = 1,     /* absent content becomes "", and an empty list of tool calls is dropped */
    HR_MEND_ARGUMENTS = 2, /* arguments that were given as a string stay one */
};

/* Follows the last message's text when that message is to be continued, to show where the prompt must end. */
#define HR_CHAT_END_MARK "HEADRACE_END_OF_MESSAGE "

typedef struct hr_chat_request {
    const hr_json *body;
    const hr_json *tokens; /* an object of special tokens */
    const hr_jinja *jinja;
    unsigned probed, takes_parts; /* what is known of the template, with a bit for each role */
    unsigned mend;

    /* Set by hr_chat_variables. */
    unsigned mendable;
    bool continues;
    hr_arena arena; /* parsed arguments. The caller frees it */
} hr_chat_request;

/* A jinja_provider, whose data is an hr_chat_request. */
void hr_chat_variables(jinja_run *run, jinja_dict *variables, void *data);

/* chat_probe.c: whether the template reads a list of parts in a message of this role. If not, it is given a string. */
bool hr_chat_takes_parts(hr_chat_request *request, const char *role);

#endif
