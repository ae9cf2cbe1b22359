/* A request of Anthropic's Messages, translated to the one chat request. */
#include <string.h>

#include "base/json_out.h"
#include "base/numbers.h"
#include "server/api/fields.h"
#include "server/api/messages.h"
#include "server/api/sampling.h"
#include "server/api/translation.h"

static const hr_dialect dialect = {
    .messages = "messages", .parameters = "input_schema", .format = "output_config.format", .joins_users = true};

static bool need_string(hr_job *job, const hr_json *object, const char *place, const char *key, const hr_json **value)
{
    return hr_field_need(job, object, hr_field_path("%s.%s", place, key).text, HR_JSON_STRING, value);
}

static bool has_type(const hr_json *object, const char *type)
{
    return hr_json_equals(hr_json_get(object, "type"), type);
}

static bool starts_with(const hr_json *text, const char *start)
{
    return strncmp(hr_json_string(text, ""), start, strlen(start)) == 0;
}

/* Blocks */

static bool refuse_block(hr_job *job, const hr_json *block, const char *place, const char *wanted)
{
    return hr_field_check(job, block, place, HR_JSON_OBJECT) &&
           hr_field_refuse(job, hr_json_get(block, "type"), hr_field_path("%s.type", place).text,
                           hr_field_path("%s here, since the model reads only text", wanted).text);
}

static bool read_text(hr_translation *t, const hr_json *block, const char *place, const char *key)
{
    const hr_json *text = NULL;
    if (!need_string(t->job, block, place, key, &text))
        return false;
    hr_translate_text(t, text->string, text->count);
    return true;
}

/* Claude Code opens its system prompt with a line for Anthropic's billing. It differs in every request, and would keep
 * all that follows from being reused. */
static bool is_billing(const hr_json *block)
{
    const hr_json *text = hr_json_get(block, "text");
    return starts_with(text, "x-anthropic-billing-header:") && strcspn(text->string, "\n") + 1 >= text->count;
}

/* A string or blocks of text: a system prompt, or a tool's result. */
static bool read_texts(hr_translation *t, const hr_json *content, const char *name, bool is_result)
{
    if (content->kind == HR_JSON_STRING) {
        hr_translate_text(t, content->string, content->count);
        return true;
    }
    if (content->kind != HR_JSON_ARRAY)
        return hr_field_refuse(t->job, content, name, "a string or an array of blocks");
    for (size_t i = 0; i < content->count; i++) {
        const hr_json *block = &content->items[i];
        const hr_field_name place = hr_field_path("%s[%zu]", name, i);
        const bool is_reference = is_result && has_type(block, "tool_reference");
        if (!is_reference && !has_type(block, "text"))
            return refuse_block(t->job, block, place.text, "text");
        if ((is_result || !is_billing(block)) && !read_text(t, block, place.text, is_reference ? "tool_name" : "text"))
            return false;
    }
    return true;
}

static bool read_result(hr_translation *t, const hr_json *block, const char *place)
{
    static const char mark[] = "Error:"; /* no template has a field for it */
    const hr_json *id = NULL, *content = hr_json_get(block, "content");
    bool is_error = false;
    if (!need_string(t->job, block, place, "tool_use_id", &id) ||
        !hr_field_bool(t->job, block, hr_field_path("%s.is_error", place).text, &is_error))
        return false;
    hr_translate_result(t, id);
    if (is_error)
        hr_translate_text(t, mark, strlen(mark));
    return content == NULL || read_texts(t, content, hr_field_path("%s.content", place).text, true);
}

/* A template wants the results right after their calls, so they go before the user's own words. */
static bool read_user_blocks(hr_translation *t, const hr_json *blocks, const char *name)
{
    size_t results = 0;
    for (size_t i = 0; i < blocks->count; i++) {
        if (!has_type(&blocks->items[i], "tool_result"))
            continue;
        if (!read_result(t, &blocks->items[i], hr_field_path("%s[%zu]", name, i).text))
            return false;
        results++;
    }
    if (results == 0 || results < blocks->count)
        hr_translate_message(t, HR_ROLE_USER);
    for (size_t i = 0; i < blocks->count; i++) {
        const hr_json *block = &blocks->items[i];
        const hr_field_name place = hr_field_path("%s[%zu]", name, i);
        if (has_type(block, "tool_result"))
            continue;
        if (!has_type(block, "text"))
            return refuse_block(t->job, block, place.text, "text or tool_result");
        if (!read_text(t, block, place.text, "text"))
            return false;
    }
    return true;
}

static bool read_thought(hr_translation *t, const hr_json *block, const char *place)
{
    const hr_json *text = NULL, *signature = hr_json_get(block, "signature");
    const size_t mark = strlen(HR_MESSAGES_SIGNATURE);
    if (!need_string(t->job, block, place, "thinking", &text))
        return false;
    if (text->count == 0 && starts_with(signature, HR_MESSAGES_SIGNATURE))
        hr_translate_reasoning(t, signature->string + mark, signature->count - mark);
    else
        hr_translate_reasoning(t, text->string, text->count);
    return true;
}

static bool read_assistant_block(hr_translation *t, const hr_json *block, const char *place)
{
    if (has_type(block, "text"))
        return read_text(t, block, place, "text");
    if (has_type(block, "thinking"))
        return read_thought(t, block, place);
    if (has_type(block, "redacted_thinking")) /* only Anthropic can read it */
        return true;
    if (!has_type(block, "tool_use"))
        return refuse_block(t->job, block, place, "text, thinking, redacted_thinking or tool_use");
    const hr_json *id = NULL, *name = NULL, *input = NULL;
    if (!need_string(t->job, block, place, "id", &id) || !need_string(t->job, block, place, "name", &name) ||
        !hr_field_need(t->job, block, hr_field_path("%s.input", place).text, HR_JSON_OBJECT, &input))
        return false;
    hr_translate_call(t, id, name->string, input);
    return true;
}

/* Messages */

static bool read_message(hr_translation *t, const hr_json *message, const char *place)
{
    const hr_json *word = hr_json_get(message, "role"), *content = hr_json_get(message, "content");
    const hr_field_name name = hr_field_path("%s.content", place);
    const hr_role role = hr_role_named(word);
    if (!hr_field_check(t->job, message, place, HR_JSON_OBJECT))
        return false;
    if (role != HR_ROLE_USER && role != HR_ROLE_ASSISTANT && role != HR_ROLE_SYSTEM)
        return hr_field_refuse(t->job, word, hr_field_path("%s.role", place).text, "user, assistant or system");
    if (content == NULL)
        return hr_field_refuse(t->job, content, name.text, "a string or an array of blocks");
    if (role == HR_ROLE_USER && content->kind == HR_JSON_ARRAY)
        return read_user_blocks(t, content, name.text);
    hr_translate_message(t, role);
    if (role == HR_ROLE_SYSTEM || content->kind != HR_JSON_ARRAY)
        return read_texts(t, content, name.text, false);
    for (size_t i = 0; i < content->count; i++)
        if (!read_assistant_block(t, &content->items[i], hr_field_path("%s[%zu]", name.text, i).text))
            return false;
    return true;
}

static bool read_messages(hr_translation *t)
{
    const hr_json *system = hr_json_get(t->job->body, "system"), *messages = NULL;
    if (!hr_field_need(t->job, t->job->body, "messages", HR_JSON_ARRAY, &messages))
        return false;
    if (messages->count == 0)
        return hr_field_refuse(t->job, messages, "messages", "an array of at least one message");
    if (system != NULL) {
        hr_translate_message(t, HR_ROLE_SYSTEM);
        if (!read_texts(t, system, "system", false))
            return false;
        if (t->text.length == 0) /* clients send an empty one for none */
            t->role = HR_ROLE_NONE;
    }
    for (size_t i = 0; i < messages->count; i++)
        if (!read_message(t, &messages->items[i], hr_field_path("messages[%zu]", i).text))
            return false;
    hr_translate_prefill(t);
    return true;
}

/* Tools */

static bool read_tool(hr_translation *t, const hr_json *tool, const char *place)
{
    hr_job *job = t->job;
    const hr_json *type = hr_json_get(tool, "type"), *name = NULL, *examples = NULL;
    hr_function function = {.place = place};
    if (!hr_field_check(job, tool, place, HR_JSON_OBJECT))
        return false;
    if (type != NULL && !hr_json_equals(type, "custom"))
        return hr_field_refuse(job, type, hr_field_path("%s.type", place).text,
                               "custom or absent, since Anthropic's own tools are not here; leave this one out");
    if (!need_string(job, tool, place, "name", &name) ||
        !hr_field_text(job, tool, hr_field_path("%s.name", place).text, &function.name) ||
        !hr_field(job, tool, hr_field_path("%s.description", place).text, HR_JSON_STRING, &function.description) ||
        !hr_field_need(job, tool, hr_field_path("%s.input_schema", place).text, HR_JSON_OBJECT, &function.parameters) ||
        !hr_field(job, tool, hr_field_path("%s.strict", place).text, HR_JSON_BOOL, &function.strict) ||
        !hr_field(job, tool, hr_field_path("%s.input_examples", place).text, HR_JSON_ARRAY, &examples))
        return false;
    hr_bytes more = {0};
    if (examples != NULL && examples->count > 0) {
        hr_bytes_append_text(&more, "Examples of its input: ");
        hr_json_put_value(&more, examples);
    }
    hr_translate_tool(t, &function, &more);
    hr_bytes_free(&more);
    return true;
}

static bool read_tool_choice(hr_translation *t)
{
    hr_job *job = t->job;
    const hr_json *choice = NULL, *word = NULL, *name = NULL;
    const char *type = NULL;
    bool is_single = false;
    if (!hr_field(job, job->body, "tool_choice", HR_JSON_OBJECT, &choice))
        return false;
    if (choice == NULL)
        return true;
    if (!hr_field_need(job, choice, "tool_choice.type", HR_JSON_STRING, &word) ||
        !hr_field_word(job, choice, "tool_choice.type", "auto|any|tool|none", &type) ||
        !hr_field_bool(job, choice, "tool_choice.disable_parallel_tool_use", &is_single))
        return false;
    if (is_single)
        hr_json_put_bool(&t->settings, "parallel_tool_calls", false);
    if (strcmp(type, "any") == 0 && t->tools.length == 0)
        return hr_job_refuse(job, 400, "tool_choice", "tool_choice is any, but there are no tools; give some");
    if (strcmp(type, "tool") != 0) {
        hr_json_put_text(&t->settings, "tool_choice", strcmp(type, "any") == 0 ? "required" : type);
        return true;
    }
    if (!hr_field_need(job, choice, "tool_choice.name", HR_JSON_STRING, &name))
        return false;
    hr_json_put_key(&t->settings, "tool_choice");
    hr_translate_chosen(&t->settings, name->string);
    return true;
}

static bool read_tools(hr_translation *t)
{
    const hr_json *tools = NULL;
    if (!hr_field(t->job, t->job->body, "tools", HR_JSON_ARRAY, &tools))
        return false;
    for (size_t i = 0; tools != NULL && i < tools->count; i++)
        if (!read_tool(t, &tools->items[i], hr_field_path("tools[%zu]", i).text))
            return false;
    return read_tool_choice(t);
}

/* Settings */

/* A template takes an effort and no count of tokens, so a budget chooses the effort. */
static bool read_thinking(hr_translation *t, const hr_json *config, hr_thinking *mode)
{
    enum { LEAST_MEDIUM = 4096, LEAST_HIGH = 16384 };
    hr_job *job = t->job;
    const hr_json *thinking = NULL, *word = NULL;
    const char *effort = NULL, *type = "", *display = "";
    size_t budget = LEAST_HIGH;
    if (!hr_field_word(job, config, "output_config.effort", "low|medium|high|xhigh|max", &effort) ||
        !hr_field(job, job->body, "thinking", HR_JSON_OBJECT, &thinking) ||
        (thinking != NULL && !hr_field_need(job, thinking, "thinking.type", HR_JSON_STRING, &word)) ||
        !hr_field_word(job, thinking, "thinking.type", "enabled|adaptive|disabled", &type) ||
        !hr_field_word(job, thinking, "thinking.display", "summarized|omitted", &display) ||
        !hr_field_count(job, thinking, "thinking.budget_tokens", 0, SIZE_MAX, &budget))
        return false;
    *mode = strcmp(type, "disabled") == 0     ? HR_THINKING_DISABLED
            : strcmp(display, "omitted") == 0 ? HR_THINKING_OMITTED
                                              : HR_THINKING_SHOWN;
    if (*mode == HR_THINKING_DISABLED)
        effort = "none";
    else if (effort == NULL && thinking != NULL)
        effort = budget >= LEAST_HIGH ? "high" : budget >= LEAST_MEDIUM ? "medium" : "low";
    if (effort != NULL)
        hr_json_put_text(&t->settings, "reasoning_effort", effort);
    return true;
}

static bool read_format(hr_translation *t, const hr_json *config)
{
    const bool is_beta = hr_json_get(config, "format") == NULL;
    const char *name = t->dialect.format = is_beta ? "output_format" : "output_config.format", *type = NULL;
    const hr_json *format = NULL, *schema = NULL;
    if (!hr_field(t->job, is_beta ? t->job->body : config, name, HR_JSON_OBJECT, &format))
        return false;
    if (format == NULL)
        return true;
    if (!hr_field_word(t->job, format, hr_field_path("%s.type", name).text, "json_schema", &type) ||
        !hr_field_need(t->job, format, hr_field_path("%s.schema", name).text, HR_JSON_OBJECT, &schema))
        return false;
    hr_translate_schema(t, format);
    return true;
}

/* Claude Code always sends the edit that says which thinking to keep. The template decides that. */
static bool refuse_edits(hr_job *job)
{
    const hr_json *management = NULL, *edits = NULL;
    if (!hr_field(job, job->body, "context_management", HR_JSON_OBJECT, &management) ||
        !hr_field(job, management, "context_management.edits", HR_JSON_ARRAY, &edits))
        return false;
    for (size_t i = 0; edits != NULL && i < edits->count; i++) {
        const hr_json *type = hr_json_get(&edits->items[i], "type");
        if (!starts_with(type, "clear_thinking_"))
            return hr_field_refuse(job, type, hr_field_path("context_management.edits[%zu].type", i).text,
                                   "one that clears thinking; a conversation is never cut here, so shorten it");
    }
    return true;
}

static bool translate(hr_translation *t, hr_thinking *thinking)
{
    static const hr_unsupported unsupported[] = {
        {"container", NULL, "no code runs on this server; leave it out"},
        {"mcp_servers", "[]", "this server calls no other; give their tools in tools"},
    };
    hr_job *job = t->job;
    const hr_json *config = NULL;
    return hr_fields_unsupported(job, job->body, unsupported, HR_COUNT(unsupported)) && refuse_edits(job) &&
           hr_field(job, job->body, "output_config", HR_JSON_OBJECT, &config) && read_thinking(t, config, thinking) &&
           read_format(t, config) && read_tools(t) && read_messages(t);
}

bool hr_messages_read(hr_job *job, hr_thinking *thinking)
{
    hr_translation t = {.job = job, .dialect = dialect};
    hr_sampling sampling;
    /* A request for no tokens warms the prefix cache. */
    const bool is_empty = hr_json_number(hr_json_get(job->body, "max_tokens"), 1) == 0;
    const bool is_read = hr_field_bool(job, job->body, "stream", &job->is_stream) && hr_api_sampling(job, &sampling) &&
                         (is_empty || hr_api_max_tokens(job, "max_tokens", &sampling)) &&
                         hr_api_stops(job, "stop_sequences", &sampling) && translate(&t, thinking) &&
                         hr_translation_chat(&t, &sampling);
    hr_translation_free(&t);
    if (is_read && is_empty) {
        job->choices->is_empty = true;
        job->choices->sampling.max_tokens = 1;
    }
    /* Agents know these words, and shorten their history by the difference. */
    if (!is_read && job->fault.prompt_count > 0)
        return hr_job_refuse(job, 400, "messages", "prompt is too long: %zu tokens > %zu maximum",
                             job->fault.prompt_count, job->service->info.context);
    return is_read;
}

bool hr_messages_count(hr_job *job, size_t *count)
{
    hr_translation t = {.job = job, .dialect = dialect};
    hr_api_prompt prompt = {0};
    hr_thinking thinking = HR_THINKING_SHOWN;
    const bool is_read = translate(&t, &thinking) && hr_translation_prompt(&t, &prompt);
    hr_translation_free(&t);
    *count = prompt.count;
    return is_read;
}
