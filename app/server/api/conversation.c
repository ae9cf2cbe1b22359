/* The one chat request: its peers' spellings made one, then rendered to a prompt and read for the reply's form. */
#include "server/api/conversation.h"

#include <string.h>

#include "base/json_out.h"
#include "base/numbers.h"
#include "server/api/fields.h"
#include "server/api/partial.h"

static const char use_schema[] = "give a JSON Schema in response_format";
static const char use_tools[] = "use tools, tool_choice and tool_calls, which replaced it";

/* The library's messages name a field as "the request's messages[2].content", or start with its name. */
static bool fail_in(hr_job *job, const char *fallback, const hr_error *error)
{
    static const char lead[] = "the request's ";
    static const char *const starts[] = {"tools", "tool_choice", "parallel_tool_calls", "response_format"};
    const char *name = strstr(error->message, lead);
    name = name != NULL ? name + strlen(lead) : NULL;
    for (size_t i = 0; i < HR_COUNT(starts); i++)
        if (strncmp(error->message, starts[i], strlen(starts[i])) == 0)
            name = error->message;
    if (name == NULL)
        return hr_job_fail(job, fallback, error);
    const size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_.[]");
    return hr_job_fail(job, hr_field_path("%.*s", (int)length, name).text, error);
}

/* Messages */

/* An agent sends back a call that was cut short as it got it, and could never go on if that were refused. Any other
 * fault is the library's to name. */
static void put_call(hr_bytes *out, const hr_json *call)
{
    const hr_json *function = hr_json_get(call, "function"), *text = hr_json_get(function, "arguments"), *parsed = NULL;
    hr_arena arena = {0};
    hr_status status = HR_OK;
    if (hr_json_is(text, HR_JSON_STRING))
        status = hr_json_parse(&arena, text->string, text->count, "", &parsed, NULL);
    const bool is_cut = status == HR_ERROR_FORMAT;
    if (is_cut)
        status = hr_partial_parse(&arena, text->string, text->count, "", &parsed, NULL);
    out->failed |= status == HR_ERROR_MEMORY;
    if (is_cut && status == HR_OK) {
        hr_bytes closed = {0};
        hr_json_put_value(&closed, parsed);
        hr_bytes_append_byte(out, '{');
        hr_json_put_members(out, call, "function");
        hr_json_put_raw(out, "function", "{");
        hr_json_put_members(out, function, "arguments");
        hr_json_put_string(out, "arguments", closed.data, closed.length);
        hr_bytes_append_text(out, "}}");
        out->failed |= closed.failed;
        hr_bytes_free(&closed);
    } else {
        hr_json_put_value(out, call);
    }
    hr_arena_free(&arena);
}

static bool put_message(hr_job *job, hr_bytes *out, const hr_json *message, size_t index)
{
    static const hr_unsupported unsupported[] = {
        {"audio", NULL, "the model reads only text"},
        {"images", "[]", "the model reads only text"},
        {"function_call", NULL, use_tools},
    };
    for (const hr_unsupported *field = unsupported; field < unsupported + HR_COUNT(unsupported); field++) {
        if (hr_json_get(message, field->name) == NULL)
            continue;
        const hr_field_name name = hr_field_path("messages[%zu].%s", index, field->name);
        if (!hr_fields_unsupported(job, message, &(hr_unsupported){name.text, field->neutral, field->remedy}, 1))
            return false;
    }
    const hr_json *calls = hr_json_get(message, "tool_calls");
    hr_json_put_item(out);
    if (!hr_json_is(calls, HR_JSON_ARRAY)) {
        hr_json_put_value(out, message);
        return true;
    }
    hr_bytes_append_byte(out, '{');
    hr_json_put_members(out, message, "tool_calls");
    hr_json_put_raw(out, "tool_calls", "[");
    for (size_t i = 0; i < calls->count; i++) {
        hr_json_put_item(out);
        put_call(out, &calls->items[i]);
    }
    hr_bytes_append_text(out, "]}");
    return true;
}

static bool put_messages(hr_job *job, hr_bytes *out, const hr_json *request)
{
    const hr_json *messages = NULL;
    if (!hr_field_need(job, request, "messages", HR_JSON_ARRAY, &messages))
        return false;
    hr_json_put_raw(out, "messages", "[");
    for (size_t i = 0; i < messages->count; i++)
        if (!put_message(job, out, &messages->items[i], i))
            return false;
    hr_bytes_append_byte(out, ']');
    return true;
}

/* Variables */

static bool is_set_by_effort(const hr_json *key)
{
    return hr_json_equals(key, "enable_thinking") || hr_json_equals(key, "thinking") ||
           hr_json_equals(key, "reasoning_effort");
}

/* A variable goes over what the effort sets, so the server's switch for thinking gives way to a request's effort. */
static void put_defaults(hr_bytes *out, const hr_json *defaults, bool has_effort)
{
    for (size_t i = 0; defaults != NULL && i < defaults->count; i++) {
        const hr_json_member *member = &defaults->members[i];
        if (!has_effort || !is_set_by_effort(&member->key))
            hr_json_put_members(out, &(hr_json){.kind = HR_JSON_OBJECT, .count = 1, .members = member}, NULL);
    }
}

/* Of repeated keys the last counts, so the request's own go over the server's. */
static bool put_variables(hr_job *job, hr_bytes *out, const hr_json *request)
{
    static const char efforts[] = "none|minimal|low|medium|high|xhigh|max";
    const hr_json *own = NULL, *reasoning = NULL;
    const char *effort = NULL;
    if (!hr_field(job, request, "chat_template_kwargs", HR_JSON_OBJECT, &own) ||
        !hr_field(job, request, "reasoning", HR_JSON_OBJECT, &reasoning) ||
        !hr_field_word(job, reasoning, "reasoning.effort", efforts, &effort) ||
        !hr_field_word(job, request, "reasoning_effort", efforts, &effort))
        return false;
    hr_json_put_text(out, "reasoning_effort", effort);
    hr_json_put_raw(out, "chat_template_kwargs", "{");
    put_defaults(out, job->service->variables, effort != NULL);
    hr_json_put_members(out, own, NULL);
    hr_bytes_append_byte(out, '}');
    return true;
}

/* The format of the answer */

static bool refuse_other_formats(hr_job *job, const hr_json *request, const hr_json *outputs)
{
    static const hr_unsupported loose[] = {
        {"grammar", "\"\"", use_schema},     {"guided_grammar", NULL, use_schema}, {"guided_regex", NULL, use_schema},
        {"guided_choice", NULL, use_schema}, {"structural_tag", NULL, use_schema},
    };
    static const hr_unsupported nested[] = {
        {"structured_outputs.grammar", NULL, use_schema},
        {"structured_outputs.regex", NULL, use_schema},
        {"structured_outputs.choice", NULL, use_schema},
        {"structured_outputs.structural_tag", NULL, use_schema},
    };
    return hr_fields_unsupported(job, request, loose, HR_COUNT(loose)) &&
           hr_fields_unsupported(job, outputs, nested, HR_COUNT(nested));
}

/* vLLM takes a schema as a string of JSON too. */
static bool put_schema(hr_job *job, hr_bytes *out, const hr_json *schema, const char *name)
{
    hr_error error;
    if (schema->kind == HR_JSON_STRING &&
        hr_json_parse(&job->arena, schema->string, schema->count, name, &schema, &error) != HR_OK)
        return hr_job_fail(job, name, &error);
    if (!hr_field_check(job, schema, name, HR_JSON_OBJECT))
        return false;
    hr_json_put_raw(out, "response_format", "{\"type\": \"json_schema\", \"json_schema\": {\"name\": \"answer\"");
    hr_json_put_given(out, "schema", schema);
    hr_bytes_append_text(out, "}}");
    return true;
}

/* Writes response_format, from whichever field asks for one. */
static bool put_format(hr_job *job, hr_bytes *out, const hr_json *request)
{
    const hr_json *format = NULL, *outputs = NULL;
    bool wants_object = false;
    if (!hr_field(job, request, "response_format", HR_JSON_OBJECT, &format) ||
        !hr_field(job, request, "structured_outputs", HR_JSON_OBJECT, &outputs) ||
        !hr_field_bool(job, outputs, "structured_outputs.json_object", &wants_object) ||
        !refuse_other_formats(job, request, outputs))
        return false;
    const hr_json *standard = hr_json_get(format, "json_schema");
    const struct {
        const char *name;
        const hr_json *schema;
    } places[] = {
        {"response_format.json_schema", standard},
        {"response_format.schema", hr_json_get(format, "schema")},
        {"json_schema", hr_json_get(request, "json_schema")},
        {"guided_json", hr_json_get(request, "guided_json")},
        {"structured_outputs.json", hr_json_get(outputs, "json")},
    };
    const char *name = NULL;
    const hr_json *schema = NULL;
    for (size_t i = 0; i < HR_COUNT(places); i++) {
        if (places[i].schema == NULL)
            continue;
        if (name != NULL)
            return hr_job_refuse(job, 400, places[i].name, "%s and %s both give a schema; keep one", name,
                                 places[i].name);
        name = places[i].name;
        schema = places[i].schema;
    }
    if (schema != NULL && standard == NULL)
        return put_schema(job, out, schema, name);
    if (wants_object && standard == NULL)
        hr_json_put_raw(out, "response_format", "{\"type\": \"json_object\"}");
    else
        hr_json_put_given(out, "response_format", format);
    return true;
}

/* The whole */

/* The request but for its messages, which are most of it and which the reply's form does not need. */
static bool write_settings(hr_job *job, const hr_json *request, hr_bytes *out)
{
    static const char *const as_they_are[] = {"tools",     "tool_choice",           "parallel_tool_calls",
                                              "documents", "add_generation_prompt", "continue_final_message"};
    hr_bytes_append_byte(out, '{');
    if (!put_variables(job, out, request) || !put_format(job, out, request))
        return false;
    for (size_t i = 0; i < HR_COUNT(as_they_are); i++)
        hr_json_put_given(out, as_they_are[i], hr_json_get(request, as_they_are[i]));
    hr_json_put_bool(out, "adapt", true);
    hr_bytes_append_byte(out, '}');
    return !out->failed || hr_job_fail_memory(job);
}

static bool write_request(hr_job *job, const hr_json *request, hr_bytes *out, hr_bytes *settings)
{
    static const hr_unsupported unsupported[] = {
        {"functions", "[]", use_tools},
        {"function_call", "\"none\"|\"auto\"", use_tools},
        {"add_special_tokens", "false", "the chat template decides on them"},
        {"chat_template", NULL, "the template is chosen when the server starts, with --chat-template"},
    };
    if (job->service->chat == NULL)
        return hr_job_refuse(job, 400, "messages", "%s, or send a prompt to /v1/completions", job->service->no_chat);
    hr_bytes_append_byte(out, '{');
    if (!hr_fields_unsupported(job, request, unsupported, HR_COUNT(unsupported)) || !put_messages(job, out, request) ||
        !write_settings(job, request, settings))
        return false;
    hr_json_put_item(out);
    hr_bytes_append(out, settings->data + 1, settings->length - 1);
    return !out->failed || hr_job_fail_memory(job);
}

static bool render(hr_job *job, const hr_bytes *text, hr_api_prompt *prompt)
{
    const hr_service *service = job->service;
    hr_prompt *made = NULL;
    hr_error error;
    if (hr_prompt_from_request(service->tokenizer, service->chat, text->data, text->length, &made, &error) != HR_OK)
        return fail_in(job, "messages", &error);
    return hr_api_prompt_take(job, made, prompt);
}

/* A template may leave much of a request out, so only what it writes counts. */
static bool may_fit(hr_job *job, const hr_bytes *text)
{
    enum { LEAST_BYTES = 1 << 20 }; /* a shorter request is not worth rendering twice */
    if (text->length < LEAST_BYTES)
        return true;
    hr_prompt *made = NULL;
    hr_error error;
    if (hr_prompt_from_request(NULL, job->service->chat, text->data, text->length, &made, &error) != HR_OK)
        return fail_in(job, "messages", &error);
    size_t length = 0;
    const char *rendered = hr_prompt_text(made, &length);
    const bool fits = hr_api_may_fit(job, rendered, length, "messages");
    hr_prompt_destroy(made);
    return fits;
}

static bool make_form(hr_job *job, const hr_template *chat, const hr_bytes *text)
{
    hr_error error;
    if (text->failed)
        return hr_job_fail_memory(job);
    return hr_reply_form_from_request(job->service->tokenizer, chat, text->data, text->length, &job->form, &error) ==
               HR_OK ||
           fail_in(job, NULL, &error);
}

bool hr_api_chat_prompt(hr_job *job, const hr_json *request, hr_api_prompt *prompt)
{
    hr_bytes text = {0}, settings = {0};
    const bool is_made = write_request(job, request, &text, &settings) && render(job, &text, prompt);
    hr_bytes_free(&text);
    hr_bytes_free(&settings);
    return is_made;
}

bool hr_api_chat(hr_job *job, const hr_json *request, const hr_sampling *sampling, size_t n)
{
    hr_bytes text = {0}, settings = {0};
    hr_api_prompt prompt = {0};
    /* The form is read first, since a template's own words on a faulty tool say little. */
    const bool is_made = hr_api_need_task(job, "generate") && write_request(job, request, &text, &settings) &&
                         make_form(job, job->service->chat, &settings) && may_fit(job, &text) &&
                         render(job, &text, &prompt);
    hr_bytes_free(&text);
    hr_bytes_free(&settings);
    return is_made && hr_api_choices(job, &prompt, 1, "messages", sampling, n);
}

bool hr_api_plain_form(hr_job *job)
{
    hr_bytes text = {0};
    hr_bytes_append_byte(&text, '{');
    const bool is_read = put_format(job, &text, job->body), has_format = text.length > 1;
    hr_bytes_append_byte(&text, '}');
    const bool is_made = is_read && (!(has_format || text.failed) || make_form(job, NULL, &text));
    hr_bytes_free(&text);
    return is_made;
}
