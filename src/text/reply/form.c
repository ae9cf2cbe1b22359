/* Making the form of a request's replies. */
#include "text/reply/form.h"

#include <stdlib.h>

hr_status hr_form_create(const hr_tokenizer *tokenizer, const hr_template *chat, const hr_json *request,
                         hr_reply_form **form, hr_error *error)
{
    (void)chat;
    if (!hr_json_is(request, HR_JSON_OBJECT))
        return hr_fail(error, HR_ERROR_FORMAT, "the request must be a JSON object");
    *form = calloc(1, sizeof **form);
    if (*form == NULL)
        return hr_fail_memory(error);
    (*form)->tokenizer = tokenizer;
    return HR_OK;
}

void hr_form_free(hr_reply_form *form)
{
    free(form);
}
