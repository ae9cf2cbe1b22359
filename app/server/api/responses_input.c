/* The items of OpenAI's Responses, from the request and from the store, translated to the turns of a chat. */
#include <stdlib.h>
#include <string.h>

#include "base/json_out.h"
#include "base/numbers.h"
#include "server/api/fields.h"
#include "server/api/partial.h"
#include "server/api/responses.h"
#include "server/api/store.h"

/* A small request can name a great deal of what is stored. */
enum { MOST_FETCHED_BYTES = 32 << 20 };

typedef struct reader {
    hr_translation *t;
    hr_responses_request *request;
    size_t fetched;
    /* The output that the last reference led to; the next most likely leads there too. */
    hr_field_name source;
    const hr_json *outputs;
} reader;

/* Content */

typedef void add_text(hr_translation *t, const char *text, size_t length);

static bool read_content(hr_translation *t, const hr_json *item, const char *place, const char *key, add_text *add)
{
    const hr_json *content = hr_json_get(item, key);
    const hr_field_name name = hr_field_path("%s.%s", place, key);
    if (hr_json_is(content, HR_JSON_STRING)) {
        add(t, content->string, content->count);
        return true;
    }
    if (content == NULL || content->kind != HR_JSON_ARRAY)
        return hr_field_refuse(t->job, content, name.text, "a string or an array of parts");
    for (size_t i = 0; i < content->count; i++) {
        const hr_json *part = &content->items[i], *text = NULL;
        const hr_field_name at = hr_field_path("%s[%zu]", name.text, i);
        const char *type = "text";
        if (!hr_field_check(t->job, part, at.text, HR_JSON_OBJECT))
            return false;
        if (!hr_field_word(t->job, part, hr_field_path("%s.type", at.text).text,
                           "input_text|output_text|text|refusal|reasoning_text|summary_text", &type))
            return hr_field_refuse(t->job, hr_json_get(part, "type"), hr_field_path("%s.type", at.text).text,
                                   "input_text or output_text, since the model reads only text");
        const char *field = strcmp(type, "refusal") == 0 ? "refusal" : "text";
        if (!hr_field_need(t->job, part, hr_field_path("%s.%s", at.text, field).text, HR_JSON_STRING, &text))
            return false;
        add(t, text->string, text->count);
    }
    return true;
}

/* Items */

static bool read_message(reader *r, const hr_json *item, const char *place)
{
    const hr_role role = hr_role_named(hr_json_get(item, "role"));
    if (role == HR_ROLE_NONE || role == HR_ROLE_TOOL)
        return hr_field_refuse(r->t->job, hr_json_get(item, "role"), hr_field_path("%s.role", place).text,
                               "user, assistant, system or developer");
    hr_translate_message(r->t, role);
    return read_content(r->t, item, place, "content", hr_translate_text);
}

static bool has_content(const hr_json *item, const char *key)
{
    const hr_json *content = hr_json_get(item, key);
    return content != NULL && (content->kind != HR_JSON_ARRAY || content->count > 0);
}

/* Some clients keep only a summary. What is only encrypted is another server's, and says nothing here. */
static bool read_reasoning(reader *r, const hr_json *item, const char *place)
{
    const char *key = has_content(item, "content") ? "content" : "summary";
    if (!has_content(item, key))
        return true;
    hr_translate_message(r->t, HR_ROLE_ASSISTANT);
    return read_content(r->t, item, place, key, hr_translate_reasoning);
}

static bool add_call(reader *r, const hr_json *item, const char *place, const hr_json *arguments)
{
    const hr_json *id = NULL;
    const char *name = hr_responses_function(r->t->job, item, place);
    if (name == NULL || !hr_field_need(r->t->job, item, hr_field_path("%s.call_id", place).text, HR_JSON_STRING, &id))
        return false;
    hr_translate_message(r->t, HR_ROLE_ASSISTANT);
    hr_translate_call(r->t, id, name, arguments);
    return true;
}

/* An agent sends back a call that was cut short as it got it, and could never go on if that were refused. */
static bool read_call(reader *r, const hr_json *item, const char *place)
{
    hr_job *job = r->t->job;
    const hr_field_name name = hr_field_path("%s.arguments", place);
    const hr_json *text = NULL, *arguments = NULL;
    hr_error error;
    if (!hr_field_need(job, item, name.text, HR_JSON_STRING, &text))
        return false;
    if (hr_partial_parse(&job->arena, text->string, text->count, name.text, &arguments, &error) != HR_OK)
        return hr_job_fail(job, name.text, &error);
    return add_call(r, item, place, arguments);
}

static bool read_custom_call(reader *r, const hr_json *item, const char *place)
{
    const hr_json *text = NULL;
    if (!hr_field_need(r->t->job, item, hr_field_path("%s.input", place).text, HR_JSON_STRING, &text))
        return false;
    const hr_json_member member = {
        {.kind = HR_JSON_STRING, .count = sizeof HR_CUSTOM_ARGUMENT - 1, .string = HR_CUSTOM_ARGUMENT}, *text};
    return add_call(r, item, place, &(hr_json){.kind = HR_JSON_OBJECT, .count = 1, .members = &member});
}

static bool read_result(reader *r, const hr_json *item, const char *place)
{
    const hr_json *id = NULL;
    if (!hr_field_need(r->t->job, item, hr_field_path("%s.call_id", place).text, HR_JSON_STRING, &id))
        return false;
    hr_translate_result(r->t, id);
    return read_content(r->t, item, place, "output", hr_translate_text);
}

static bool read_more_tools(reader *r, const hr_json *item, const char *place)
{
    const hr_field_name name = hr_field_path("%s.tools", place);
    const hr_json *tools = NULL;
    return hr_field_need(r->t->job, item, name.text, HR_JSON_ARRAY, &tools) &&
           hr_responses_read_tools(r->t, tools, name.text, r->request);
}

static bool read_item(reader *r, const hr_json *item, const char *place)
{
    static const struct {
        const char *type;
        bool (*read)(reader *r, const hr_json *item, const char *place);
    } kinds[] = {
        {"message", read_message},
        {"reasoning", read_reasoning},
        {"function_call", read_call},
        {"function_call_output", read_result},
        {"custom_tool_call", read_custom_call},
        {"custom_tool_call_output", read_result},
        {"additional_tools", read_more_tools},
    };
    const hr_json *type = hr_json_get(item, "type");
    if (!hr_field_check(r->t->job, item, place, HR_JSON_OBJECT))
        return false;
    for (size_t i = 0; i < HR_COUNT(kinds); i++)
        if (type == NULL || hr_json_equals(type, kinds[i].type))
            return kinds[i].read(r, item, place);
    return hr_field_refuse(r->t->job, type, hr_field_path("%s.type", place).text,
                           "a message, reasoning, a call of a function or custom tool, its output, or a reference; "
                           "leave this one out");
}

/* The store */

/* Moves `text` into the arena, since nothing else lasts as long as the job. */
static bool keep(hr_job *job, hr_bytes *text, hr_bytes *kept)
{
    char *copy = text->failed ? NULL : hr_arena_string(&job->arena, text->data, text->length);
    *kept = (hr_bytes){.data = copy, .length = copy != NULL ? text->length : 0};
    hr_bytes_free(text);
    return copy != NULL || hr_job_fail_memory(job);
}

static bool charge(reader *r, size_t bytes, const char *name)
{
    r->fetched += bytes;
    return r->fetched <= MOST_FETCHED_BYTES ||
           hr_job_refuse(r->t->job, 400, name,
                         "%s takes the request past %d MiB of stored items; start anew with fewer", name,
                         MOST_FETCHED_BYTES >> 20);
}

/* Gives the stored items as an array with a null at its end, or NULL if the response is not there. */
static bool fetch(reader *r, const char *id, hr_stored what, const char *name, hr_bytes *kept, const hr_json **items)
{
    hr_job *job = r->t->job;
    hr_bytes text = {0};
    hr_error error;
    *items = NULL;
    hr_bytes_append_byte(&text, '[');
    const bool is_there = hr_store_get(job->service->store, id, what, &text);
    const size_t length = text.length - 1;
    hr_bytes_append_text(&text, "null]");
    if (!is_there || (!text.failed && !charge(r, length, name))) {
        hr_bytes_free(&text);
        return !is_there;
    }
    if (!keep(job, &text, kept))
        return false;
    if (hr_json_parse(&job->arena, kept->data, kept->length, name, items, &error) != HR_OK)
        return hr_job_fail(job, name, &error);
    *kept = (hr_bytes){.data = kept->data + 1, .length = length};
    return true;
}

static bool read_earlier(reader *r)
{
    static const char name[] = "previous_response_id";
    hr_job *job = r->t->job;
    const hr_json *items = NULL;
    if (!fetch(r, r->request->previous, HR_STORED_CONVERSATION, name, &r->request->earlier, &items))
        return false;
    if (items == NULL) {
        job->fault.code = "previous_response_not_found";
        return hr_job_refuse(job, 400, name, "Previous response with id '%.100s' not found. " HR_STORE_REMEDY,
                             r->request->previous);
    }
    for (size_t i = 0; i + 1 < items->count; i++)
        if (!read_item(r, &items->items[i], name))
            return false;
    return true;
}

static bool is_reference(const hr_json *item)
{
    const hr_json *type = hr_json_get(item, "type");
    return type != NULL ? hr_json_equals(type, "item_reference")
                        : hr_json_get(item, "id") != NULL && hr_json_get(item, "role") == NULL;
}

/* Puts the output item that `*item` names in its place. */
static bool resolve(reader *r, const hr_json **item, const char *place)
{
    hr_job *job = r->t->job;
    const size_t digits = sizeof job->id - 1;
    const hr_field_name name = hr_field_path("%s.id", place);
    const hr_json *id = NULL;
    if (!hr_field_need(job, *item, name.text, HR_JSON_STRING, &id))
        return false;
    const char *mark = strchr(id->string, '_');
    if (mark != NULL && strlen(++mark) > digits) {
        const hr_field_name source = hr_field_path(HR_RESPONSE_ID, hr_field_path("%.*s", (int)digits, mark).text);
        hr_bytes text = {0};
        if (strcmp(source.text, r->source.text) != 0 &&
            !fetch(r, source.text, HR_STORED_OUTPUT, name.text, &text, &r->outputs))
            return false;
        r->source = source;
        const size_t index = strtoul(mark + digits, NULL, 16);
        *item = r->outputs != NULL && index < r->outputs->count ? &r->outputs->items[index] : NULL;
        if (hr_json_equals(hr_json_get(*item, "id"), id->string))
            return true;
    }
    return hr_job_refuse(job, 404, name.text, "Item with id '%.100s' not found. " HR_STORE_REMEDY, id->string);
}

/* The input */

static bool read_items(reader *r, const hr_json *items, hr_bytes *text)
{
    for (size_t i = 0; i < items->count; i++) {
        const hr_json *item = &items->items[i];
        const hr_field_name place = hr_field_path("input[%zu]", i);
        const bool is_stored = is_reference(item);
        if (is_stored && !resolve(r, &item, place.text))
            return false;
        const size_t start = text->length;
        if (is_stored || r->request->is_stored) {
            hr_json_put_value(text, item);
            hr_bytes_append_byte(text, ',');
        }
        if ((is_stored && !charge(r, text->length - start, place.text)) || !read_item(r, item, place.text))
            return false;
    }
    return true;
}

static bool read_own(reader *r, hr_bytes *text)
{
    const hr_json *input = hr_json_get(r->t->job->body, "input");
    if (input == NULL && r->t->role != HR_ROLE_NONE)
        return true;
    if (input == NULL || (input->kind != HR_JSON_ARRAY && input->kind != HR_JSON_STRING))
        return hr_field_refuse(r->t->job, input, "input", "a string or an array of items");
    if (input->kind == HR_JSON_ARRAY)
        return read_items(r, input, text);
    hr_translate_message(r->t, HR_ROLE_USER);
    hr_translate_text(r->t, input->string, input->count);
    hr_bytes_append_text(text, "{\"role\": \"user\"");
    hr_json_put_given(text, "content", input);
    hr_bytes_append_text(text, "},");
    return true;
}

bool hr_responses_read_input(hr_translation *t, hr_responses_request *request)
{
    hr_job *job = t->job;
    reader r = {.t = t, .request = request};
    const hr_json *instructions = NULL;
    if (!hr_field(job, job->body, "instructions", HR_JSON_STRING, &instructions) ||
        !hr_field_text(job, job->body, "previous_response_id", &request->previous))
        return false;
    if (instructions != NULL && instructions->count > 0) {
        hr_translate_message(t, HR_ROLE_SYSTEM);
        hr_translate_text(t, instructions->string, instructions->count);
    }
    hr_bytes text = {0};
    const bool is_read =
        (request->previous == NULL || read_earlier(&r)) && read_own(&r, &text) && keep(job, &text, &request->input);
    hr_bytes_free(&text);
    return is_read;
}
