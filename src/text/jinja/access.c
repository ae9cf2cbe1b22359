/* Looking up attributes and items, as Jinja's immutable sandbox does. */
#include "text/jinja/builtins.h"

jinja_value hr_jinja_own_attribute(jinja_run *run, jinja_value value, jinja_value name)
{
    hr_jinja_need_defined(run, value);
    const jinja_builtin *method = hr_jinja_lookup(hr_jinja_methods(value.kind), name);
    if (method && method->variant == JINJA_MUTATES)
        return hr_jinja_undefined(value.kind, name);
    if (method) {
        jinja_value *receiver = hr_jinja_alloc(run, 1, sizeof *receiver);
        *receiver = value;
        return JINJA_VALUE(JINJA_FUNCTION, .builtin = method, .receiver = receiver);
    }
    if (value.kind == JINJA_NAMESPACE)
        return hr_jinja_dict_get(run, value.dict, name);
    if (value.kind == JINJA_LOOP)
        return hr_jinja_loop_attribute(run, value.loop, name);
    if (value.kind == JINJA_CYCLER && hr_jinja_spells(name, "current"))
        return value.items[*value.cursor];
    if (value.kind == JINJA_TUPLE && value.detail == JINJA_GROUP &&
        (hr_jinja_spells(name, "grouper") || hr_jinja_spells(name, "list")))
        return value.items[hr_jinja_spells(name, "list")];
    return JINJA_VALUE(JINJA_ABSENT);
}

static jinja_value own_item(jinja_run *run, jinja_value value, jinja_value key)
{
    if (value.kind == JINJA_DICT && key.kind != JINJA_LIST && key.kind != JINJA_DICT)
        return hr_jinja_dict_get(run, value.dict, key);
    if (!hr_jinja_is_integer(key) ||
        !(hr_jinja_is_array(value) || value.kind == JINJA_STRING || value.kind == JINJA_RANGE))
        return JINJA_VALUE(JINJA_ABSENT);
    const int64_t length = hr_jinja_length(value), index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length)
        return JINJA_VALUE(JINJA_ABSENT);
    if (value.kind != JINJA_STRING)
        return hr_jinja_item(value, (size_t)index);
    const size_t start = hr_jinja_offset(run, value, (size_t)index);
    size_t end = start;
    hr_jinja_next(value, &end);
    return hr_jinja_part(run, value, start, end);
}

jinja_value hr_jinja_get_attribute(jinja_run *run, jinja_value value, jinja_value name)
{
    jinja_value found = hr_jinja_own_attribute(run, value, name);
    if (found.kind == JINJA_ABSENT)
        found = own_item(run, value, name);
    return found.kind == JINJA_ABSENT ? hr_jinja_undefined(value.kind, name) : found;
}

jinja_value hr_jinja_get_item(jinja_run *run, jinja_value value, jinja_value key)
{
    hr_jinja_need_defined(run, value);
    jinja_value found = own_item(run, value, key);
    if (found.kind == JINJA_ABSENT && key.kind == JINJA_STRING)
        found = hr_jinja_own_attribute(run, value, key);
    return found.kind == JINJA_ABSENT ? hr_jinja_undefined(value.kind, key) : found;
}
