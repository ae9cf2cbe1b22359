/* The form of the replies to one request: how they are written, and what they are held to. */
#ifndef HR_TEXT_REPLY_FORM_H
#define HR_TEXT_REPLY_FORM_H

#include "text/chat.h"
#include "text/tokenizer.h"

typedef struct hr_reply_form {
    const hr_tokenizer *tokenizer;
} hr_reply_form;

/* `chat` may be NULL. Nothing of it or of `request` is kept. */
hr_status hr_form_create(const hr_tokenizer *tokenizer, const hr_template *chat, const hr_json *request,
                         hr_reply_form **form, hr_error *error);
void hr_form_free(hr_reply_form *form);

#endif
