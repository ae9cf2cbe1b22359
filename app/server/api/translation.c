/* Builds the one chat request from another dialect's, and gives its faults the names that the client used. */
#include "server/api/translation.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_out.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "server/api/conversation.h"

/* Turns */

static const char *const roles[] = {[HR_ROLE_SYSTEM] = "system",
                                    [HR_ROLE_DEVELOPER] = "developer",
                                    [HR_ROLE_USER] = "user",
                                    [HR_ROLE_ASSISTANT] = "assistant",
                                    [HR_ROLE_TOOL] = "tool"};

hr_role hr_role_named(const hr_json *name)
{
    for (hr_role role = HR_ROLE_SYSTEM; role <= HR_ROLE_TOOL; role++)
        if (hr_json_equals(name, roles[role]))
            return role;
    return HR_ROLE_NONE;
}

static void put_text(hr_bytes *out, const char *key, const hr_bytes *text)
{
    hr_json_put_string(out, key, text->data, text->length);
}

static void put_array(hr_bytes *out, const char *key, const hr_bytes *items)
{
    if (items->length > 0) {
        hr_json_put_raw(out, key, "[");
        hr_bytes_append(out, items->data, items->length);
        hr_bytes_append_byte(out, ']');
    }
    out->failed |= items->failed;
}

static void close_turn(hr_translation *t)
{
    hr_bytes *out = &t->messages;
    if (t->role == HR_ROLE_NONE)
        return;
    hr_json_put_item(out);
    hr_bytes_printf(out, "{\"role\": \"%s\"", roles[t->role]);
    hr_json_put_given(out, "tool_call_id", t->call_id);
    if (t->text.length > 0 || t->calls.length == 0)
        put_text(out, "content", &t->text);
    if (t->reasoning.length > 0)
        put_text(out, "reasoning_content", &t->reasoning);
    put_array(out, "tool_calls", &t->calls);
    hr_bytes_append_byte(out, '}');
    out->failed |= t->text.failed || t->reasoning.failed;
    hr_bytes_free(&t->text);
    hr_bytes_free(&t->reasoning);
    hr_bytes_free(&t->calls);
    t->role = HR_ROLE_NONE;
    t->call_id = NULL;
}

void hr_translate_message(hr_translation *t, hr_role role)
{
    const bool joins =
        role == t->role && (role == HR_ROLE_ASSISTANT || (role == HR_ROLE_USER && t->dialect.joins_users));
    if (!joins) {
        close_turn(t);
        t->role = role;
    }
    t->is_new_message = true;
}

void hr_translate_result(hr_translation *t, const hr_json *call_id)
{
    close_turn(t);
    t->role = HR_ROLE_TOOL;
    t->call_id = call_id;
    t->is_new_message = false;
}

void hr_translate_text(hr_translation *t, const char *text, size_t length)
{
    if (t->text.length > 0 && length > 0)
        hr_bytes_append_text(&t->text, t->is_new_message ? "\n\n" : "\n");
    hr_bytes_append(&t->text, text, length);
    t->is_new_message &= length == 0;
}

void hr_translate_reasoning(hr_translation *t, const char *text, size_t length)
{
    if (t->reasoning.length > 0 && length > 0)
        hr_bytes_append_byte(&t->reasoning, '\n');
    hr_bytes_append(&t->reasoning, text, length);
}

void hr_translate_call(hr_translation *t, const hr_json *id, const char *name, const hr_json *arguments)
{
    hr_bytes *out = &t->calls, text = {0};
    hr_json_put_value(&text, arguments);
    hr_json_put_item(out);
    hr_bytes_append_byte(out, '{');
    hr_json_put_given(out, "id", id);
    hr_json_put_text(out, "type", "function");
    hr_json_put_raw(out, "function", "{");
    hr_json_put_text(out, "name", name);
    put_text(out, "arguments", &text);
    hr_bytes_append_text(out, "}}");
    out->failed |= text.failed;
    hr_bytes_free(&text);
}

void hr_translate_prefill(hr_translation *t)
{
    if (t->role != HR_ROLE_ASSISTANT || t->calls.length > 0)
        return;
    if (t->text.length > 0)
        hr_json_put_bool(&t->settings, "continue_final_message", true);
    else /* there is nothing to go on from, so the model starts the turn */
        t->role = HR_ROLE_NONE;
}

/* Tools and formats */

void hr_translate_tool(hr_translation *t, const hr_function *function, const hr_bytes *note)
{
    hr_bytes *out = &t->tools, description = {0};
    if (function->description != NULL)
        hr_bytes_append(&description, function->description->string, function->description->count);
    if (note->length > 0) {
        hr_bytes_append_text(&description, description.length > 0 ? "\n\n" : "");
        hr_bytes_append(&description, note->data, note->length);
    }
    hr_json_put_item(out);
    hr_bytes_append_text(out, "{\"type\": \"function\", \"function\": {");
    hr_json_put_text(out, "name", function->name);
    if (description.data != NULL)
        put_text(out, "description", &description);
    hr_json_put_given(out, "parameters", function->parameters);
    hr_json_put_given(out, "strict", function->strict);
    hr_bytes_append_text(out, "}}");
    hr_bytes_append(&t->places, function->place, strlen(function->place) + 1);
    out->failed |= t->places.failed || description.failed || note->failed;
    hr_bytes_free(&description);
}

void hr_translate_chosen(hr_bytes *out, const char *name)
{
    hr_bytes_append_text(out, "{\"type\": \"function\", \"function\": {");
    hr_json_put_text(out, "name", name);
    hr_bytes_append_text(out, "}}");
}

void hr_translate_schema(hr_translation *t, const hr_json *format)
{
    hr_json_put_raw(&t->settings, "response_format", "{\"type\": \"json_schema\", \"json_schema\": {");
    hr_json_put_text(&t->settings, "name", "answer");
    hr_json_put_members(&t->settings, format, "type");
    hr_bytes_append_text(&t->settings, "}}");
}

/* Faults */

static bool skip(const char **text, const char *start)
{
    const bool is_there = strncmp(*text, start, strlen(start)) == 0;
    *text += is_there ? strlen(start) : 0;
    return is_there;
}

/* `*text` follows "tools[". */
static void rename_tool(const hr_translation *t, const char **text, hr_bytes *out)
{
    const size_t index = strtoul(*text, NULL, 10);
    size_t at = 0;
    for (size_t i = 0; i < index && at < t->places.length; i++)
        at += strlen(t->places.data + at) + 1;
    hr_bytes_append_text(out, at < t->places.length ? t->places.data + at : "tools");
    *text += strspn(*text, "0123456789]");
    skip(text, ".function");
    if (skip(text, ".parameters"))
        hr_bytes_printf(out, ".%s", t->dialect.parameters);
}

/* Writes the client's name for a field that starts at `*text`, and steps over it. */
static void rename_field(const hr_translation *t, const char **text, hr_bytes *out)
{
    if (skip(text, "tools[")) {
        rename_tool(t, text, out);
    } else if (skip(text, "messages[")) { /* the turns are not the client's messages, so an index would mislead */
        hr_bytes_append_text(out, t->dialect.messages);
        *text += strcspn(*text, " :,;");
    } else if (skip(text, "response_format")) {
        hr_bytes_append_text(out, t->dialect.format);
        skip(text, ".json_schema");
    } else if (skip(text, "tool_choice.function") || skip(text, "tool_choice.allowed_tools")) {
        hr_bytes_append_text(out, "tool_choice");
    } else if (skip(text, "continue_final_message")) {
        hr_bytes_append_text(out, "a prefill");
    }
}

static void rename_fields(const hr_translation *t, char *text, size_t size)
{
    hr_bytes out = {0};
    for (const char *word = text; *word != '\0';) {
        rename_field(t, &word, &out);
        const size_t length = strcspn(word, " "), rest = length + (word[length] == ' ');
        hr_bytes_append(&out, word, rest);
        word += rest;
    }
    if (out.length > 0 && !out.failed)
        snprintf(text, size, "%.*s", (int)hr_utf8_valid_length(out.data, hr_min(out.length, size - 1)), out.data);
    hr_bytes_free(&out);
}

static bool rename_fault(const hr_translation *t)
{
    hr_fault *fault = &t->job->fault;
    if (strcmp(fault->param, "messages") == 0)
        snprintf(fault->param, sizeof fault->param, "%s", t->dialect.messages);
    if (strcmp(fault->param, "logprobs") == 0)
        snprintf(fault->param, sizeof fault->param, "top_logprobs");
    rename_fields(t, fault->param, sizeof fault->param);
    rename_fields(t, fault->message, sizeof fault->message);
    return false;
}

/* The whole */

/* NULL, with a fault, if there is none. */
static const hr_json *finish(hr_translation *t)
{
    hr_job *job = t->job;
    hr_bytes text = {0};
    const hr_json *request = NULL;
    hr_error error;
    close_turn(t);
    if (t->messages.length == 0 && !t->messages.failed) {
        hr_job_refuse(job, 400, t->dialect.messages, "%s has no message; give at least one", t->dialect.messages);
        return NULL;
    }
    hr_bytes_append_byte(&text, '{');
    if (t->settings.length > 0)
        hr_bytes_append(&text, t->settings.data, t->settings.length);
    hr_json_put_given(&text, "chat_template_kwargs", hr_json_get(job->body, "chat_template_kwargs"));
    put_array(&text, "messages", &t->messages);
    put_array(&text, "tools", &t->tools);
    hr_bytes_append_byte(&text, '}');
    const hr_status status = text.failed || t->settings.failed
                                 ? hr_fail_memory(&error)
                                 : hr_json_parse(&job->arena, text.data, text.length, "the request", &request, &error);
    hr_bytes_free(&text);
    if (status != HR_OK)
        hr_job_fail(job, NULL, &error);
    return status == HR_OK ? request : NULL;
}

bool hr_translation_chat(hr_translation *t, const hr_sampling *sampling)
{
    const hr_json *request = finish(t);
    return request != NULL && (hr_api_chat(t->job, request, sampling, 1) || rename_fault(t));
}

bool hr_translation_prompt(hr_translation *t, hr_api_prompt *prompt)
{
    const hr_json *request = finish(t);
    return request != NULL && (hr_api_chat_prompt(t->job, request, prompt) || rename_fault(t));
}

void hr_translation_free(hr_translation *t)
{
    hr_bytes_free(&t->settings);
    hr_bytes_free(&t->messages);
    hr_bytes_free(&t->tools);
    hr_bytes_free(&t->places);
    hr_bytes_free(&t->text);
    hr_bytes_free(&t->reasoning);
    hr_bytes_free(&t->calls);
}
