/* JSON on one line, spaced as Python's json.dumps spaces it. */
#include "base/json_out.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

void hr_json_put_item(hr_bytes *out)
{
    if (out->length > 0 && !strchr("[{", out->data[out->length - 1]))
        hr_bytes_append_text(out, ", ");
}

void hr_json_put_key(hr_bytes *out, const char *key)
{
    hr_json_put_item(out);
    hr_bytes_printf(out, "\"%s\": ", key);
}

void hr_json_put_text(hr_bytes *out, const char *key, const char *text)
{
    hr_json_put_key(out, key);
    if (text)
        hr_json_write_string(out, text, strlen(text));
    else
        hr_bytes_append_text(out, "null");
}

void hr_json_put_string(hr_bytes *out, const char *key, const char *text, size_t length)
{
    hr_json_put_key(out, key);
    hr_json_write_string(out, text ? text : "", length);
}

void hr_json_put_raw(hr_bytes *out, const char *key, const char *json)
{
    hr_json_put_key(out, key);
    hr_bytes_append_text(out, json);
}

void hr_json_put_bool(hr_bytes *out, const char *key, bool value)
{
    hr_json_put_raw(out, key, value ? "true" : "false");
}

void hr_json_put_count(hr_bytes *out, const char *key, uint64_t count)
{
    hr_json_put_key(out, key);
    hr_bytes_printf(out, "%" PRIu64, count);
}

void hr_json_put_number(hr_bytes *out, const char *key, double number)
{
    hr_json_put_key(out, key);
    hr_json_write_number(out, number);
}

void hr_json_put_tokens(hr_bytes *out, const char *key, const int32_t *tokens, size_t count)
{
    hr_json_put_key(out, key);
    hr_bytes_append_byte(out, '[');
    for (size_t i = 0; i < count; i++)
        hr_bytes_printf(out, "%s%" PRId32, i ? ", " : "", tokens[i]);
    hr_bytes_append_byte(out, ']');
}

void hr_json_put_given(hr_bytes *out, const char *key, const hr_json *value)
{
    if (value == NULL)
        return;
    hr_json_put_key(out, key);
    hr_json_put_value(out, value);
}

void hr_json_put_members(hr_bytes *out, const hr_json *object, const char *except)
{
    for (size_t i = 0; object && i < object->count; i++) {
        const hr_json_member *member = &object->members[i];
        if (except && hr_json_equals(&member->key, except))
            continue;
        hr_json_put_item(out);
        hr_json_put_value(out, &member->key);
        hr_bytes_append_text(out, ": ");
        hr_json_put_value(out, &member->value);
    }
}

void hr_json_put_value(hr_bytes *out, const hr_json *value)
{
    switch (value->kind) {
    case HR_JSON_NULL:
        hr_bytes_append_text(out, "null");
        break;
    case HR_JSON_BOOL:
        hr_bytes_append_text(out, value->boolean ? "true" : "false");
        break;
    case HR_JSON_INTEGER:
        hr_bytes_printf(out, "%" PRId64, value->integer);
        break;
    case HR_JSON_LONG:
        hr_bytes_append(out, value->string, value->count);
        break;
    case HR_JSON_REAL: /* what was read goes back as it came, not as the null of a result */
        if (isfinite(value->real))
            hr_json_write_number(out, value->real);
        else
            hr_bytes_append_text(out, isnan(value->real) ? "NaN" : value->real > 0 ? "Infinity" : "-Infinity");
        break;
    case HR_JSON_STRING:
        hr_json_write_string(out, value->string, value->count);
        break;
    case HR_JSON_ARRAY:
        hr_bytes_append_byte(out, '[');
        for (size_t i = 0; i < value->count; i++) {
            hr_json_put_item(out);
            hr_json_put_value(out, &value->items[i]);
        }
        hr_bytes_append_byte(out, ']');
        break;
    case HR_JSON_OBJECT:
        hr_bytes_append_byte(out, '{');
        hr_json_put_members(out, value, NULL);
        hr_bytes_append_byte(out, '}');
        break;
    }
}
