/* What all values share: their types, their truth, and making them from JSON. */
#include "text/jinja/text.h"

const char *hr_jinja_type(jinja_kind kind)
{
    static const char *const names[] = {
        [JINJA_ABSENT] = "nothing", [JINJA_UNDEFINED] = "Undefined", [JINJA_NONE] = "None",
        [JINJA_BOOL] = "bool",      [JINJA_INTEGER] = "int",         [JINJA_REAL] = "float",
        [JINJA_STRING] = "str",     [JINJA_LIST] = "list",           [JINJA_TUPLE] = "tuple",
        [JINJA_RANGE] = "range",    [JINJA_VIEW] = "dict view",      [JINJA_GENERATOR] = "generator",
        [JINJA_DICT] = "dict",      [JINJA_NAMESPACE] = "Namespace", [JINJA_LOOP] = "LoopContext",
        [JINJA_MACRO] = "Macro",    [JINJA_FUNCTION] = "function",   [JINJA_CYCLER] = "Cycler",
        [JINJA_JOINER] = "Joiner",
    };
    return names[kind];
}

jinja_value hr_jinja_undefined(jinja_kind owner, jinja_value name)
{
    const bool named = name.kind == JINJA_STRING;
    return JINJA_VALUE(JINJA_UNDEFINED, .detail = (uint8_t)owner, .text = named ? name.text : "",
                       .count = named ? name.count : 0);
}

void hr_jinja_need_defined(jinja_run *run, jinja_value value)
{
    if (value.kind != JINJA_UNDEFINED)
        return;
    if (value.detail == JINJA_ABSENT)
        hr_jinja_fail(run, "'%.*s' is undefined", JINJA_SHOW(value));
    if (value.count == 0)
        hr_jinja_fail(run, "the %s has no such item", hr_jinja_type(value.detail));
    hr_jinja_fail(run, "the %s has no attribute '%.*s'", hr_jinja_type(value.detail), JINJA_SHOW(value));
}

void hr_jinja_wrong_type(jinja_run *run, const char *what, const char *wanted, jinja_value value)
{
    hr_jinja_need_defined(run, value);
    hr_jinja_fail(run, "%s must be %s, not %s", what, wanted, hr_jinja_type(value.kind));
}

jinja_value hr_jinja_need_string(jinja_run *run, jinja_value value, const char *what)
{
    if (value.kind != JINJA_STRING)
        hr_jinja_wrong_type(run, what, "a string", value);
    return value;
}

int64_t hr_jinja_need_integer(jinja_run *run, jinja_value value, int64_t fallback, const char *what)
{
    if (!hr_jinja_given(value))
        return fallback;
    if (!hr_jinja_is_integer(value))
        hr_jinja_wrong_type(run, what, "an integer", value);
    return value.integer;
}

bool hr_jinja_truth(jinja_value value)
{
    if (hr_jinja_is_number(value))
        return hr_jinja_number(value) != 0;
    return hr_jinja_given(value) && hr_jinja_length(value) != 0;
}

jinja_value hr_jinja_from_json(jinja_run *run, const hr_json *json, bool literal)
{
    jinja_value value = hr_jinja_none();
    hr_jinja_grant(run, JINJA_STEPS_FOR_VALUE);
    hr_jinja_enter(run);
    switch (json->kind) {
    case HR_JSON_NULL:
        break;
    case HR_JSON_BOOL:
        value = hr_jinja_bool(json->boolean);
        break;
    case HR_JSON_INTEGER:
        value = hr_jinja_integer(json->integer);
        break;
    case HR_JSON_LONG:
        hr_jinja_check_text(run, json->count);
        hr_jinja_grant(run, (uint64_t)json->count * JINJA_STEPS_FOR_BYTE);
        value = JINJA_VALUE(JINJA_REAL, .real = hr_json_number(json, 0), .digits = json->string);
        break;
    case HR_JSON_REAL:
        value = hr_jinja_real(json->real);
        break;
    case HR_JSON_STRING:
        hr_jinja_check_text(run, json->count);
        hr_jinja_grant(run, (uint64_t)json->count * JINJA_STEPS_FOR_BYTE);
        value = hr_jinja_string(json->string, json->count, literal);
        break;
    case HR_JSON_ARRAY: {
        jinja_value *items = hr_jinja_alloc(run, json->count, sizeof *items);
        for (size_t i = 0; i < json->count; i++)
            items[i] = hr_jinja_from_json(run, &json->items[i], literal);
        value = hr_jinja_sequence(run, JINJA_LIST, items, json->count);
        break;
    }
    case HR_JSON_OBJECT:
        value = hr_jinja_dict(run, json->count);
        for (size_t i = 0; i < json->count; i++) {
            const jinja_value key = hr_jinja_from_json(run, &json->members[i].key, literal);
            hr_jinja_dict_set(run, value.dict, key, hr_jinja_from_json(run, &json->members[i].value, literal));
        }
        break;
    }
    hr_jinja_leave(run);
    value.literal = literal;
    return value;
}
