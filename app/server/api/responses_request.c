/* The settings of a request of OpenAI's Responses, translated to the one chat request. */
#include <string.h>

#include "base/json_out.h"
#include "base/numbers.h"
#include "server/api/fields.h"
#include "server/api/responses.h"
#include "server/api/sampling.h"

static const hr_unsupported unsupported[] = {
    {"background", "false", "a response is made while its request waits; use stream"},
    {"conversation", NULL, "use previous_response_id, or send the items"},
    {"prompt", NULL, "the server keeps no prompts; use instructions"},
    {"context_management", "[]", "a conversation is never compacted here; shorten it"},
    {"moderation", NULL, "the server has no model for it; leave it out"},
    {"service_tier", "\"auto\"|\"default\"", "there is one tier; leave it out"},
    {"response_format", NULL, "this API has it as text.format"},
    {"max_tokens", NULL, "this API has it as max_output_tokens"},
};

static bool read_logprobs(hr_job *job, hr_sampling *sampling)
{
    const hr_json *include = NULL;
    if (!hr_field(job, job->body, "include", HR_JSON_ARRAY, &include) ||
        !hr_field_count(job, job->body, "top_logprobs", 0, HR_API_MAX_TOP_LOGPROBS, &sampling->top_logprobs))
        return false;
    /* The others ask for fields of items that are never here, or for reasoning, which comes as plain text. */
    sampling->logprobs = sampling->top_logprobs > 0;
    for (size_t i = 0; include != NULL && i < include->count; i++) {
        if (!hr_field_check(job, &include->items[i], hr_field_path("include[%zu]", i).text, HR_JSON_STRING))
            return false;
        sampling->logprobs |= hr_json_equals(&include->items[i], "message.output_text.logprobs");
    }
    return true;
}

static bool read_format(hr_translation *t)
{
    static const hr_unsupported verbosity = {"text.verbosity", "\"medium\"",
                                             "say how long the answer should be in the instructions"};
    hr_job *job = t->job;
    const hr_json *text = NULL, *format = NULL, *found = NULL;
    const char *type = "text";
    if (!hr_field(job, job->body, "text", HR_JSON_OBJECT, &text) || !hr_fields_unsupported(job, text, &verbosity, 1) ||
        !hr_field(job, text, "text.format", HR_JSON_OBJECT, &format) ||
        (format != NULL && !hr_field_need(job, format, "text.format.type", HR_JSON_STRING, &found)) ||
        !hr_field_word(job, format, "text.format.type", "text|json_object|json_schema", &type))
        return false;
    if (strcmp(type, "json_object") == 0)
        hr_json_put_raw(&t->settings, "response_format", "{\"type\": \"json_object\"}");
    if (strcmp(type, "json_schema") != 0)
        return true;
    if (!hr_field(job, format, "text.format.name", HR_JSON_STRING, &found) ||
        !hr_field_need(job, format, "text.format.schema", HR_JSON_OBJECT, &found))
        return false;
    hr_translate_schema(t, format);
    return true;
}

static bool read_metadata(hr_job *job)
{
    const hr_json *metadata = NULL;
    if (!hr_field(job, job->body, "metadata", HR_JSON_OBJECT, &metadata))
        return false;
    for (size_t i = 0; metadata != NULL && i < metadata->count; i++)
        if (metadata->members[i].value.kind != HR_JSON_STRING)
            return hr_job_refuse(job, 400, "metadata", "metadata has a value that is not a string; quote it");
    return true;
}

static bool translate(hr_translation *t, hr_responses_request *request)
{
    hr_job *job = t->job;
    const hr_json *tools = NULL, *reasoning = NULL, *parallel = NULL;
    if (!hr_field(job, job->body, "tools", HR_JSON_ARRAY, &tools) ||
        !hr_field(job, job->body, "reasoning", HR_JSON_OBJECT, &reasoning) ||
        !hr_field(job, job->body, "parallel_tool_calls", HR_JSON_BOOL, &parallel))
        return false;
    hr_json_put_given(&t->settings, "reasoning", reasoning);
    hr_json_put_given(&t->settings, "parallel_tool_calls", parallel);
    return read_format(t) && (tools == NULL || hr_responses_read_tools(t, tools, "tools", request)) &&
           hr_responses_read_choice(t) && hr_responses_read_input(t, request);
}

bool hr_responses_read(hr_job *job, hr_responses_request *request)
{
    hr_translation t = {.job = job,
                        .dialect = {.messages = "input", .parameters = "parameters", .format = "text.format"}};
    hr_sampling sampling;
    const char *truncation = "disabled";
    request->is_stored = true;
    const bool is_read = hr_fields_unsupported(job, job->body, unsupported, HR_COUNT(unsupported)) &&
                         hr_field_bool(job, job->body, "stream", &job->is_stream) &&
                         hr_field_bool(job, job->body, "store", &request->is_stored) &&
                         hr_field_word(job, job->body, "truncation", "auto|disabled", &truncation) &&
                         read_metadata(job) && hr_api_sampling(job, &sampling) &&
                         hr_api_max_tokens(job, "max_output_tokens", &sampling) &&
                         hr_api_stops(job, "stop", &sampling) && read_logprobs(job, &sampling) &&
                         translate(&t, request) && hr_translation_chat(&t, &sampling);
    hr_translation_free(&t);
    if (!is_read && job->fault.prompt_count > 0 && strcmp(truncation, "auto") == 0)
        return hr_job_refuse(job, 400, "truncation",
                             "truncation is auto, but a prompt is never cut here: the model's maximum context length "
                             "is %zu tokens, and the prompt has %zu tokens; shorten it",
                             job->service->info.context, job->fault.prompt_count);
    return is_read;
}
