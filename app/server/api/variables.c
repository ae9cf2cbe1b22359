/* The variables of the chat template, and the reasoning effort, which the library puts in the template's words. */
#include "server/api/variables.h"

#include "base/json_out.h"
#include "server/api/fields.h"

static const char effort_words[] = "none|minimal|low|medium|high|xhigh|max";

bool hr_api_put_variables(hr_job *job, hr_bytes *out, const hr_json *request)
{
    const hr_json *own = NULL, *reasoning = NULL;
    const char *effort = NULL;
    if (!hr_field(job, request, "chat_template_kwargs", HR_JSON_OBJECT, &own) ||
        !hr_field(job, request, "reasoning", HR_JSON_OBJECT, &reasoning) ||
        !hr_field_word(job, reasoning, "reasoning.effort", effort_words, &effort) ||
        !hr_field_word(job, request, "reasoning_effort", effort_words, &effort))
        return false;
    hr_json_put_text(out, "reasoning_effort", effort);
    hr_json_put_raw(out, "chat_template_kwargs", "{");
    /* The server's variables are its switch for thinking, which would go over the request's effort. */
    hr_json_put_members(out, effort == NULL ? job->service->variables : NULL, NULL);
    hr_json_put_members(out, own, NULL);
    hr_bytes_append_byte(out, '}');
    return true;
}
