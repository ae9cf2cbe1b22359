/* `headrace info`: the library's description of a model, for people or as it is. */
#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/json_out.h"
#include "cli/output.h"
#include "hub/hub.h"

enum { VALUE_COLUMN = 24, INDENT = 2 };

static bool names_a_size(const hr_json *key)
{
    return strstr(key->string, "bytes") != NULL;
}

static void append_value(hr_bytes *out, const hr_json *key, const hr_json *value)
{
    if (value->kind == HR_JSON_STRING) {
        hr_bytes_append(out, value->string, value->count);
    } else if (value->kind == HR_JSON_BOOL) {
        hr_bytes_append_text(out, value->boolean ? "yes" : "no");
    } else if (value->kind == HR_JSON_NULL || (value->kind == HR_JSON_ARRAY && value->count == 0)) {
        hr_bytes_append_text(out, "none");
    } else if (value->kind == HR_JSON_INTEGER && value->integer >= 0 && names_a_size(key)) {
        hr_cli_append_size(out, (uint64_t)value->integer);
    } else if (value->kind == HR_JSON_ARRAY) {
        for (size_t i = 0; i < value->count; i++) {
            hr_bytes_append_text(out, i ? ", " : "");
            append_value(out, key, &value->items[i]);
        }
    } else {
        hr_cli_json_value(out, value);
    }
}

/* One line for each member, and an indented block for each object. */
static void append_members(hr_bytes *out, const hr_json *object, int indent)
{
    for (size_t i = 0; i < object->count; i++) {
        const hr_json_member *member = &object->members[i];
        if (member->value.kind == HR_JSON_OBJECT) {
            hr_bytes_printf(out, "%*s%s\n", indent, "", member->key.string);
            append_members(out, &member->value, indent + INDENT);
            continue;
        }
        hr_bytes_printf(out, "%*s%-*s ", indent, "", VALUE_COLUMN - indent, member->key.string);
        append_value(out, &member->key, &member->value);
        hr_bytes_append_byte(out, '\n');
    }
}

static hr_status print_description(const hr_cli_arguments *arguments, const char *json, hr_error *error)
{
    hr_bytes out = {0};
    if (arguments->json) {
        hr_bytes_printf(&out, "%s\n", json);
    } else {
        const hr_json *root = NULL;
        HR_TRY(hr_json_parse(arguments->arena, json, strlen(json), "the description", &root, error));
        append_members(&out, root, 0);
    }
    return hr_cli_write_result(&out, error);
}

hr_status hr_cli_info(const hr_cli_arguments *arguments, hr_error *error)
{
    const char *path = NULL;
    char *json = NULL;
    HR_TRY(hr_hub_resolve(arguments->arena, arguments->model, HR_HUB_WHOLE, &path, error));
    HR_TRY(hr_describe(path, &json, error));
    const hr_status status = print_description(arguments, json, error);
    hr_free(json);
    return status;
}
