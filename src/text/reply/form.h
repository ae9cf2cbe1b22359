/* The form of the replies to one request: how they are written, and what they are held to. */
#ifndef HR_TEXT_REPLY_FORM_H
#define HR_TEXT_REPLY_FORM_H

#include "text/chat.h"
#include "text/reply/syntax.h"
#include "text/schema/schema.h"

enum { HR_MAX_TOOLS = 1024, HR_MAX_TOOL_NAME = 256 };

/* Where in the grammar a reply may start to be bound. */
typedef struct hr_roots {
    hr_expr calls;                      /* at the trigger of the first call */
    hr_expr opening, reasoning, answer; /* with `binds_all`: in that place, after the prompt */
} hr_roots;

typedef struct hr_reply_form {
    const hr_tokenizer *tokenizer;
    hr_arena arena;
    hr_dialect dialect;               /* it has no syntax if no call may be made */
    hr_names tools;                   /* those that may be called */
    hr_schema_properties *parameters; /* of each, if the notation needs their types */

    bool continues;         /* the prompt ends inside the reply's message */
    bool prompt_may_reason; /* the template spells the markers of reasoning */
    bool owes_call;
    bool owes_json; /* if there is an answer */
    bool is_loose;  /* no schema is strict, so a call whose tokens pass the grammar's limits goes on free */
    bool binds_all; /* the grammar holds from the first token, and not just from a trigger */

    hr_grammar *grammar; /* or NULL */
    hr_roots roots;
    uint64_t *without_calls; /* the mask of a reply that may be anything but a call, or NULL */
    size_t mask_words;
} hr_reply_form;

/* `chat` may be NULL. Nothing of it or of `request` is kept. */
hr_status hr_form_create(const hr_tokenizer *tokenizer, const hr_template *chat, const hr_json *request,
                         hr_reply_form **form, hr_error *error);
void hr_form_free(hr_reply_form *form);

#endif
