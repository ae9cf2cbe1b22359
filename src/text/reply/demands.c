/* Reading and checking `tools`, `tool_choice`, `parallel_tool_calls` and `response_format`. Each error starts with its
 * field. */
#include "text/reply/demands.h"

#define fail(error, ...) hr_fail((error), HR_ERROR_FORMAT, __VA_ARGS__)

/* The fields of a tool, a choice or a format lie under a key that its type names, or beside the type. */
static const hr_json *inside(const hr_json *value, const char *key)
{
    const hr_json *inner = hr_json_get(value, key);
    return inner != NULL ? inner : value;
}

/* A name is written with no escapes in every syntax, so it can hold nothing that would end it in one. */
static bool is_name(const hr_json *name)
{
    if (!hr_json_is(name, HR_JSON_STRING) || name->count == 0 || name->count > HR_MAX_TOOL_NAME)
        return false;
    for (size_t i = 0; i < name->count; i++)
        if ((uint8_t)name->string[i] < ' ' || strchr("\"\\<>[]{}", name->string[i]) != NULL)
            return false;
    return true;
}

static hr_status read_tool(const hr_json *entry, size_t index, hr_arena *arena, hr_tool *tool, hr_error *error)
{
    const hr_json *type = hr_json_get(entry, "type"), *function = inside(entry, "function");
    const char *path = function != entry ? ".function" : "";
    if (type != NULL && !hr_json_equals(type, "function"))
        return hr_fail(error, HR_ERROR_UNSUPPORTED, "tools[%zu].type is \"%.40s\", but only \"function\" is supported",
                       index, hr_json_string(type, ""));
    const hr_json *name = hr_json_get(function, "name"), *strict = hr_json_get(function, "strict");
    if (!is_name(name))
        return fail(error,
                    "tools[%zu]%s.name must be a string of 1 to %d bytes, with no bracket, quote, backslash or control "
                    "character",
                    index, path, HR_MAX_TOOL_NAME);
    if (strict != NULL && strict->kind != HR_JSON_BOOL)
        return fail(error, "tools[%zu]%s.strict must be true or false", index, path);
    *tool = (hr_tool){name->string, hr_json_get(function, "parameters"),
                      hr_arena_printf(arena, "tools[%zu]%s.parameters", index, path), hr_json_bool(strict, false)};
    if (tool->field == NULL)
        return hr_fail_memory(error);
    if (tool->schema != NULL && tool->schema->kind != HR_JSON_OBJECT)
        return fail(error, "%s must be a JSON Schema, which is an object", tool->field);
    return HR_OK;
}

static hr_status read_tools(const hr_json *tools, hr_arena *arena, hr_demands *demands, hr_error *error)
{
    if (tools != NULL && tools->kind != HR_JSON_ARRAY)
        return fail(error, "tools must be an array");
    demands->has_tools = tools != NULL && tools->count > 0;
    if (!demands->has_tools)
        return HR_OK;
    if (tools->count > HR_MAX_TOOLS)
        return hr_fail(error, HR_ERROR_LIMIT, "tools has %zu items, and the limit is %d; send fewer",
                       (size_t)tools->count, HR_MAX_TOOLS);
    demands->tools = hr_arena_alloc(arena, tools->count, sizeof *demands->tools);
    if (demands->tools == NULL)
        return hr_fail_memory(error);
    for (size_t i = 0; i < tools->count; i++) {
        HR_TRY(read_tool(&tools->items[i], i, arena, &demands->tools[i], error));
        for (size_t other = 0; other < i; other++)
            if (strcmp(demands->tools[other].name, demands->tools[i].name) == 0)
                return fail(error, "tools[%zu] and tools[%zu] are both named \"%s\"; rename one", other, i,
                            demands->tools[i].name);
    }
    demands->tool_count = tools->count;
    return HR_OK;
}

static hr_status allow(const hr_json *named, hr_demands *demands, hr_error *error)
{
    const hr_json *name = hr_json_get(inside(named, "function"), "name");
    if (!hr_json_is(name, HR_JSON_STRING))
        return fail(error,
                    "tool_choice must name each tool as {\"type\": \"function\", \"function\": {\"name\": ...}}");
    for (size_t i = 0; i < demands->tool_count; i++) {
        if (hr_json_equals(name, demands->tools[i].name)) {
            demands->tools[i].is_allowed = true;
            return HR_OK;
        }
    }
    return fail(error, "tool_choice names \"%.100s\", which is not among the tools; add it, or name another",
                name->string);
}

static hr_status allow_listed(const hr_json *allowed, hr_demands *demands, hr_error *error)
{
    const hr_json *mode = hr_json_get(allowed, "mode"), *listed = hr_json_get(allowed, "tools");
    demands->owes_call = hr_json_equals(mode, "required");
    if ((mode != NULL && !demands->owes_call && !hr_json_equals(mode, "auto")) || !hr_json_is(listed, HR_JSON_ARRAY) ||
        listed->count > HR_MAX_TOOLS)
        return fail(
            error,
            "tool_choice.allowed_tools must have a mode of \"auto\" or \"required\", and an array of at most %d "
            "tools",
            HR_MAX_TOOLS);
    for (size_t i = 0; i < listed->count; i++)
        HR_TRY(allow(&listed->items[i], demands, error));
    return HR_OK;
}

static hr_status read_choice(const hr_json *choice, hr_demands *demands, hr_error *error)
{
    const hr_json *type = hr_json_get(choice, "type");
    const bool allows_all = choice == NULL || hr_json_equals(choice, "auto") || hr_json_equals(choice, "required");
    demands->owes_call = hr_json_equals(choice, "required");
    if (hr_json_equals(type, "function")) {
        HR_TRY(allow(choice, demands, error));
        demands->owes_call = true;
        demands->is_parallel = false;
    } else if (hr_json_equals(type, "allowed_tools")) {
        HR_TRY(allow_listed(inside(choice, "allowed_tools"), demands, error));
    } else if (!allows_all && !hr_json_equals(choice, "none")) {
        return fail(error, "tool_choice must be \"auto\", \"none\", \"required\", or an object whose type is "
                           "\"function\" or \"allowed_tools\"");
    }
    size_t kept = 0;
    for (size_t i = 0; i < demands->tool_count; i++)
        if (allows_all || demands->tools[i].is_allowed)
            demands->tools[kept++] = demands->tools[i];
    demands->tool_count = kept;
    if (demands->owes_call && kept == 0)
        return fail(error, "tool_choice requires a call, but there is no tool to call; add one to tools");
    return HR_OK;
}

static hr_status read_format(const hr_json *format, hr_demands *demands, hr_error *error)
{
    const hr_json *type = hr_json_get(format, "type"), *holder = inside(format, "json_schema");
    if (format == NULL || hr_json_equals(type, "text"))
        return HR_OK;
    if (!hr_json_equals(type, "json_object") && !hr_json_equals(type, "json_schema"))
        return fail(error,
                    "response_format must be an object whose type is \"text\", \"json_object\" or \"json_schema\"");
    demands->owes_json = true;
    demands->schema = hr_json_get(holder, "schema");
    demands->schema_field = holder != format ? "response_format.json_schema.schema" : "response_format.schema";
    if (demands->schema == NULL && hr_json_equals(type, "json_schema"))
        return fail(error, "response_format.json_schema.schema is missing; give one, or use the type \"json_object\"");
    return HR_OK;
}

hr_status hr_demands_read(const hr_json *request, hr_arena *arena, hr_demands *demands, hr_error *error)
{
    const hr_json *parallel = hr_json_get(request, "parallel_tool_calls");
    *demands = (hr_demands){.is_parallel = hr_json_bool(parallel, true)};
    if (!hr_json_is(request, HR_JSON_OBJECT))
        return fail(error, "the request must be a JSON object");
    if (parallel != NULL && parallel->kind != HR_JSON_BOOL)
        return fail(error, "parallel_tool_calls must be true or false");
    HR_TRY(read_tools(hr_json_get(request, "tools"), arena, demands, error));
    HR_TRY(read_choice(hr_json_get(request, "tool_choice"), demands, error));
    return read_format(hr_json_get(request, "response_format"), demands, error);
}
