/* The variables of the chat template, and the reasoning effort in words that the template takes. */
#include "server/api/variables.h"

#include <string.h>

#include "base/json_out.h"
#include "base/numbers.h"
#include "server/api/fields.h"

static const char effort_words[] = "none|minimal|low|medium|high|xhigh|max";
static const char *const efforts[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};

/* Of repeated keys the last counts. `effort` and `own` may be NULL. */
static void put_all(hr_bytes *out, const hr_service *service, const char *effort, const hr_json *own)
{
    hr_json_put_raw(out, "chat_template_kwargs", "{");
    hr_json_put_members(out, service->variables, NULL);
    if (effort != NULL) {
        hr_json_put_text(out, "reasoning_effort", effort);
        hr_json_put_bool(out, "enable_thinking", strcmp(effort, "none") != 0);
        hr_json_put_bool(out, "thinking", strcmp(effort, "none") != 0);
    }
    hr_json_put_members(out, own, NULL);
    hr_bytes_append_byte(out, '}');
}

static bool takes_effort(const hr_service *service, const char *effort)
{
    hr_bytes request = {0};
    hr_prompt *prompt = NULL;
    hr_bytes_append_text(&request, "{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}]");
    put_all(&request, service, effort, NULL);
    hr_bytes_append_byte(&request, '}');
    const bool is_taken = !request.failed && hr_prompt_from_request(NULL, service->chat, request.data, request.length,
                                                                    &prompt, NULL) == HR_OK;
    hr_prompt_destroy(prompt);
    hr_bytes_free(&request);
    return is_taken;
}

/* Many templates raise an error on all but two or three efforts, and agents send theirs whatever the model. Of two that
 * are as near, the greater counts, and no wish to reason becomes "none". */
static const char *nearest_effort(const hr_service *service, const char *wanted)
{
    size_t at = 0;
    while (at + 1 < HR_COUNT(efforts) && strcmp(efforts[at], wanted) != 0)
        at++;
    for (size_t distance = 0; distance < HR_COUNT(efforts); distance++) {
        if (at + distance < HR_COUNT(efforts) && takes_effort(service, efforts[at + distance]))
            return efforts[at + distance];
        if (distance > 0 && distance < at && takes_effort(service, efforts[at - distance]))
            return efforts[at - distance];
    }
    return wanted;
}

bool hr_api_put_variables(hr_job *job, hr_bytes *out, const hr_json *request)
{
    const hr_json *own = NULL, *reasoning = NULL;
    const char *effort = NULL;
    if (!hr_field(job, request, "chat_template_kwargs", HR_JSON_OBJECT, &own) ||
        !hr_field(job, request, "reasoning", HR_JSON_OBJECT, &reasoning) ||
        !hr_field_word(job, reasoning, "reasoning.effort", effort_words, &effort) ||
        !hr_field_word(job, request, "reasoning_effort", effort_words, &effort))
        return false;
    put_all(out, job->service, effort != NULL ? nearest_effort(job->service, effort) : NULL, own);
    return true;
}
