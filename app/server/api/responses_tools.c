/* The tools of OpenAI's Responses. A model knows only functions, so custom tools and namespaces become those. */
#include <string.h>

#include "base/json_out.h"
#include "server/api/fields.h"
#include "server/api/responses.h"

/* "functions" is the namespace of the tools that have none. NULL, with a fault, if memory ran out. */
static const char *join_names(hr_job *job, const char *space, const char *name)
{
    if (space == NULL || *space == '\0' || strcmp(space, "functions") == 0)
        return name;
    const char *joined =
        hr_arena_printf(&job->arena, "%s%s%s", space, space[strlen(space) - 1] == '_' ? "" : "__", name);
    if (joined == NULL)
        hr_job_fail_memory(job);
    return joined;
}

/* A namespace is copied into the name of each of its tools, so it has a bound. */
static bool read_name(hr_job *job, const hr_json *object, const char *place, const char *key, const char **name)
{
    enum { MOST_BYTES = 256 };
    const hr_field_name field = hr_field_path("%s.%s", place, key);
    const hr_json *found = NULL;
    if (!hr_field_need(job, object, field.text, HR_JSON_STRING, &found) ||
        !hr_field_text(job, object, field.text, name))
        return false;
    return found->count <= MOST_BYTES ||
           hr_field_refuse(job, found, field.text, hr_field_path("a name of at most %d bytes", MOST_BYTES).text);
}

const char *hr_responses_function(hr_job *job, const hr_json *object, const char *place)
{
    const char *name = NULL, *space = NULL;
    if (!read_name(job, object, place, "name", &name) ||
        (hr_json_get(object, "namespace") != NULL && !read_name(job, object, place, "namespace", &space)))
        return NULL;
    return join_names(job, space, name);
}

/* Tools */

/* A grammar is shown to the model, as the parameters of a function that is not strict are. */
static bool read_custom(hr_job *job, const hr_json *tool, hr_function *function, hr_bytes *note)
{
    static const char schema[] =
        "{\"type\": \"object\", \"properties\": {\"" HR_CUSTOM_ARGUMENT
        "\": {\"type\": \"string\"}}, \"required\": [\"" HR_CUSTOM_ARGUMENT "\"], \"additionalProperties\": false}";
    static const hr_json yes = {.kind = HR_JSON_BOOL, .boolean = true};
    const hr_json *format = NULL, *definition = NULL;
    const char *place = function->place, *type = "text", *syntax = "lark";
    if (!hr_field(job, tool, hr_field_path("%s.format", place).text, HR_JSON_OBJECT, &format) ||
        !hr_field_word(job, format, hr_field_path("%s.format.type", place).text, "text|grammar", &type) ||
        !hr_field_word(job, format, hr_field_path("%s.format.syntax", place).text, "lark|regex", &syntax))
        return false;
    hr_bytes_printf(note, "%sGive the whole text as the argument \"" HR_CUSTOM_ARGUMENT "\".",
                    note->length > 0 ? "\n\n" : "");
    if (strcmp(type, "grammar") == 0) {
        if (!hr_field_need(job, format, hr_field_path("%s.format.definition", place).text, HR_JSON_STRING, &definition))
            return false;
        hr_bytes_printf(note, " It follows this grammar (%s):\n", syntax);
        hr_bytes_append(note, definition->string, definition->count);
    }
    function->strict = &yes;
    return hr_json_parse(&job->arena, schema, sizeof schema - 1, place, &function->parameters, NULL) == HR_OK ||
           hr_job_fail_memory(job);
}

static bool read_function(hr_job *job, const hr_json *tool, hr_function *function)
{
    const char *place = function->place;
    return hr_field(job, tool, hr_field_path("%s.parameters", place).text, HR_JSON_OBJECT, &function->parameters) &&
           hr_field(job, tool, hr_field_path("%s.strict", place).text, HR_JSON_BOOL, &function->strict);
}

static bool add_alias(hr_job *job, hr_alias alias, hr_responses_request *request)
{
    hr_alias *added = hr_arena_alloc(&job->arena, 1, sizeof *added);
    if (added == NULL)
        return hr_job_fail_memory(job);
    *added = alias;
    added->next = request->aliases;
    request->aliases = added;
    return true;
}

/* `space` is the namespace that holds it, or NULL, and `about` is more to say of it, or NULL. */
static bool read_tool(hr_translation *t, const hr_json *tool, const char *place, const char *space,
                      const hr_json *about, hr_responses_request *request)
{
    hr_job *job = t->job;
    const hr_json *type = hr_json_get(tool, "type");
    hr_alias alias = {.space = space, .is_custom = hr_json_equals(type, "custom")};
    hr_function function = {.place = place};
    if (!hr_field_check(job, tool, place, HR_JSON_OBJECT))
        return false;
    if (!alias.is_custom && !hr_json_equals(type, "function"))
        return hr_field_refuse(
            job, type, hr_field_path("%s.type", place).text,
            hr_json_equals(type, "web_search")
                ? "function, custom or namespace, since the server fetches nothing; leave this one "
                  "out (in Codex, set web_search = \"disabled\")"
                : "function, custom or namespace, since the server runs no tool; leave this one out");
    if (!read_name(job, tool, place, "name", &alias.name) ||
        !hr_field(job, tool, hr_field_path("%s.description", place).text, HR_JSON_STRING, &function.description))
        return false;
    function.name = alias.function = join_names(job, space, alias.name);
    if (function.name == NULL || ((space != NULL || alias.is_custom) && !add_alias(job, alias, request)))
        return false;
    hr_bytes note = {0};
    if (about != NULL)
        hr_bytes_append(&note, about->string, about->count);
    const bool is_read =
        alias.is_custom ? read_custom(job, tool, &function, &note) : read_function(job, tool, &function);
    if (is_read)
        hr_translate_tool(t, &function, &note);
    hr_bytes_free(&note);
    return is_read;
}

/* Its description can be long, so only its first tool gets it. */
static bool read_namespace(hr_translation *t, const hr_json *group, const char *place, hr_responses_request *request)
{
    const hr_json *tools = NULL, *about = NULL;
    const char *space = NULL;
    if (!read_name(t->job, group, place, "name", &space) ||
        !hr_field(t->job, group, hr_field_path("%s.description", place).text, HR_JSON_STRING, &about) ||
        !hr_field_need(t->job, group, hr_field_path("%s.tools", place).text, HR_JSON_ARRAY, &tools))
        return false;
    for (size_t i = 0; i < tools->count; i++)
        if (!read_tool(t, &tools->items[i], hr_field_path("%s.tools[%zu]", place, i).text, space, i == 0 ? about : NULL,
                       request))
            return false;
    return true;
}

bool hr_responses_read_tools(hr_translation *t, const hr_json *tools, const char *name, hr_responses_request *request)
{
    for (size_t i = 0; i < tools->count; i++) {
        const hr_json *tool = &tools->items[i];
        const hr_field_name place = hr_field_path("%s[%zu]", name, i);
        if (hr_json_equals(hr_json_get(tool, "type"), "namespace")
                ? !read_namespace(t, tool, place.text, request)
                : !read_tool(t, tool, place.text, NULL, NULL, request))
            return false;
    }
    return true;
}

/* The choice */

static bool write_chosen(hr_translation *t, const hr_json *chosen, const char *place)
{
    const hr_json *type = hr_json_get(chosen, "type");
    if (!hr_json_equals(type, "function") && !hr_json_equals(type, "custom"))
        return hr_field_refuse(t->job, type, hr_field_path("%s.type", place).text,
                               "function or custom, since the server runs no tool");
    const char *name = hr_responses_function(t->job, chosen, place);
    if (name != NULL)
        hr_translate_chosen(&t->settings, name);
    return name != NULL;
}

static bool write_allowed(hr_translation *t, const hr_json *choice)
{
    const hr_json *tools = NULL;
    const char *mode = "auto";
    if (!hr_field_word(t->job, choice, "tool_choice.mode", "auto|required", &mode) ||
        !hr_field_need(t->job, choice, "tool_choice.tools", HR_JSON_ARRAY, &tools))
        return false;
    hr_bytes_printf(&t->settings, "{\"type\": \"allowed_tools\", \"allowed_tools\": {\"mode\": \"%s\", \"tools\": [",
                    mode);
    for (size_t i = 0; i < tools->count; i++) {
        hr_json_put_item(&t->settings);
        if (!write_chosen(t, &tools->items[i], hr_field_path("tool_choice.tools[%zu]", i).text))
            return false;
    }
    hr_bytes_append_text(&t->settings, "]}}");
    return true;
}

bool hr_responses_read_choice(hr_translation *t)
{
    const hr_json *choice = hr_json_get(t->job->body, "tool_choice");
    const char *word = NULL;
    if (choice == NULL)
        return true;
    if (choice->kind != HR_JSON_OBJECT) {
        hr_json_put_given(&t->settings, "tool_choice", choice);
        return hr_field_word(t->job, t->job->body, "tool_choice", "none|auto|required", &word);
    }
    hr_json_put_key(&t->settings, "tool_choice");
    return hr_json_equals(hr_json_get(choice, "type"), "allowed_tools") ? write_allowed(t, choice)
                                                                        : write_chosen(t, choice, "tool_choice");
}
