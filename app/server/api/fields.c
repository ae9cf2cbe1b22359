/* Typed readers of a request's fields, and the words of their refusals. */
#include "server/api/fields.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/json_out.h"
#include "base/utf8.h"

enum { SHOWN_BYTES = 40 }; /* of a string that is quoted back */

static const char *const kind_names[] = {
    [HR_JSON_NULL] = "null",          [HR_JSON_BOOL] = "true or false", [HR_JSON_INTEGER] = "an integer",
    [HR_JSON_LONG] = "a huge number", [HR_JSON_REAL] = "a number",      [HR_JSON_STRING] = "a string",
    [HR_JSON_ARRAY] = "an array",     [HR_JSON_OBJECT] = "an object",
};

hr_field_name hr_field_path(const char *format, ...)
{
    hr_field_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

static const hr_json *member(const hr_json *object, const char *name)
{
    const char *dot = strrchr(name, '.');
    return hr_json_get(object, dot != NULL ? dot + 1 : name);
}

static hr_field_name show(const hr_json *value)
{
    if (value == NULL)
        return hr_field_path("missing");
    switch (value->kind) {
    case HR_JSON_BOOL:
        return hr_field_path("%s", value->boolean ? "true" : "false");
    case HR_JSON_INTEGER:
        return hr_field_path("%" PRId64, value->integer);
    case HR_JSON_REAL:
        return hr_field_path("%g", value->real);
    case HR_JSON_STRING: {
        const size_t length = hr_utf8_valid_length(value->string, strnlen(value->string, SHOWN_BYTES));
        return hr_field_path("\"%.*s%s\"", (int)length, value->string, length < value->count ? "..." : "");
    }
    case HR_JSON_ARRAY:
        return value->count == 0 ? hr_field_path("empty") : hr_field_path("an array of %" PRIu32, value->count);
    default:
        return hr_field_path("%s", kind_names[value->kind]);
    }
}

bool hr_field_refuse(hr_job *job, const hr_json *value, const char *name, const char *wanted)
{
    return hr_job_refuse(job, 400, name, "%s is %s; it must be %s", name, show(value).text, wanted);
}

bool hr_field_check(hr_job *job, const hr_json *value, const char *name, hr_json_kind kind)
{
    return hr_json_is(value, kind) || hr_field_refuse(job, value, name, kind_names[kind]);
}

bool hr_field_need(hr_job *job, const hr_json *object, const char *name, hr_json_kind kind, const hr_json **value)
{
    const hr_json *found = member(object, name);
    if (!hr_field_check(job, found, name, kind))
        return false;
    *value = found;
    return true;
}

bool hr_field(hr_job *job, const hr_json *object, const char *name, hr_json_kind kind, const hr_json **value)
{
    return member(object, name) == NULL || hr_field_need(job, object, name, kind, value);
}

bool hr_field_bool(hr_job *job, const hr_json *object, const char *name, bool *value)
{
    const hr_json *found = NULL;
    if (!hr_field(job, object, name, HR_JSON_BOOL, &found))
        return false;
    *value = hr_json_bool(found, *value);
    return true;
}

bool hr_field_text(hr_job *job, const hr_json *object, const char *name, const char **value)
{
    const hr_json *found = NULL;
    if (!hr_field(job, object, name, HR_JSON_STRING, &found))
        return false;
    if (found != NULL && strlen(found->string) != found->count)
        return hr_field_refuse(job, found, name, "a string with no NUL in it");
    *value = hr_json_string(found, *value);
    return true;
}

static bool as_integer(const hr_json *value, int64_t *integer)
{
    if (value->kind == HR_JSON_INTEGER)
        *integer = value->integer;
    else if (value->kind == HR_JSON_LONG)
        *integer = value->string[0] == '-' ? INT64_MIN : INT64_MAX;
    else if (value->kind == HR_JSON_REAL && isfinite(value->real) && value->real == floor(value->real))
        *integer = fabs(value->real) < 0x1p63 ? (int64_t)value->real : value->real < 0 ? INT64_MIN : INT64_MAX;
    else
        return false;
    return true;
}

bool hr_field_integer(hr_job *job, const hr_json *object, const char *name, int64_t least, int64_t most, int64_t *value)
{
    const hr_json *found = member(object, name);
    int64_t integer = 0;
    if (found == NULL)
        return true;
    if (as_integer(found, &integer) && integer >= least && integer <= most) {
        *value = integer;
        return true;
    }
    const hr_field_name wanted = least == INT64_MIN ? hr_field_path("an integer")
                                 : most == INT64_MAX
                                     ? hr_field_path("an integer from %" PRId64 " up", least)
                                     : hr_field_path("an integer from %" PRId64 " to %" PRId64, least, most);
    return hr_field_refuse(job, found, name, wanted.text);
}

bool hr_field_count(hr_job *job, const hr_json *object, const char *name, size_t least, size_t most, size_t *value)
{
    int64_t count = -1;
    if (!hr_field_integer(job, object, name, (int64_t)least, most < INT64_MAX ? (int64_t)most : INT64_MAX, &count))
        return false;
    if (count >= 0)
        *value = (size_t)count;
    return true;
}

bool hr_field_number(hr_job *job, const hr_json *object, const char *name, float least, float most, float *value)
{
    const hr_json *found = member(object, name);
    const double number = hr_json_number(found, NAN);
    if (number >= least && number <= most)
        *value = (float)number;
    else if (found != NULL)
        return hr_field_refuse(job, found, name,
                               most == FLT_MAX ? hr_field_path("a finite number from %g up", least).text
                                               : hr_field_path("a number from %g to %g", least, most).text);
    return true;
}

static bool is_listed(const char *list, const char *text, size_t length)
{
    for (;; list++) {
        const size_t span = strcspn(list, "|");
        if (span == length && memcmp(list, text, length) == 0)
            return true;
        list += span;
        if (*list == '\0')
            return false;
    }
}

bool hr_field_word(hr_job *job, const hr_json *object, const char *name, const char *words, const char **value)
{
    const hr_json *found = member(object, name);
    if (found != NULL && (found->kind != HR_JSON_STRING || !is_listed(words, found->string, found->count)))
        return hr_field_refuse(job, found, name,
                               hr_field_path("%s%s", strchr(words, '|') != NULL ? "one of " : "", words).text);
    *value = hr_json_string(found, *value);
    return true;
}

bool hr_field_tokens(hr_job *job, const hr_json *array, const char *name, size_t vocabulary, const int32_t **tokens)
{
    if (!hr_field_check(job, array, name, HR_JSON_ARRAY))
        return false;
    int32_t *ids = hr_arena_alloc(&job->arena, (size_t)array->count + 1, sizeof *ids);
    if (ids == NULL)
        return hr_job_fail_memory(job);
    for (size_t i = 0; i < array->count; i++) {
        const int64_t id = hr_json_integer(&array->items[i], -1);
        if (id < 0 || (uint64_t)id >= vocabulary)
            return hr_field_refuse(job, &array->items[i], hr_field_path("%s[%zu]", name, i).text,
                                   hr_field_path("a token's id, from 0 to %zu", vocabulary - 1).text);
        ids[i] = (int32_t)id;
    }
    *tokens = ids;
    return true;
}

static bool is_neutral(const hr_json *value, const char *neutral)
{
    hr_json whole = {.kind = HR_JSON_INTEGER};
    hr_bytes text = {0};
    hr_json_put_value(&text, as_integer(value, &whole.integer) ? &whole : value);
    const bool is_found = !text.failed && is_listed(neutral, text.data, text.length);
    hr_bytes_free(&text);
    return is_found;
}

bool hr_fields_unsupported(hr_job *job, const hr_json *object, const hr_unsupported *fields, size_t count)
{
    for (const hr_unsupported *field = fields; field < fields + count; field++) {
        const hr_json *value = member(object, field->name);
        if (value == NULL || (field->neutral != NULL && is_neutral(value, field->neutral)))
            continue;
        job->fault.code = "unsupported_parameter";
        return hr_job_refuse(job, 400, field->name, "%s is not supported: %s", field->name, field->remedy);
    }
    return true;
}
