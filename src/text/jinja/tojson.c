/* Values as JSON, as Python's json.dumps writes them. */
#include <math.h>
#include <stdio.h>

#include "text/jinja/text.h"

static void print_escape(jinja_run *run, int32_t code, bool literal)
{
    static const char named[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *found = code > 0 && code < 0x80 ? strchr(named, code) : NULL;
    char escape[24];
    if (found)
        (void)snprintf(escape, sizeof escape, "\\%c", letters[found - named]);
    else if (code < 0x10000)
        (void)snprintf(escape, sizeof escape, "\\u%04x", code);
    else
        (void)snprintf(escape, sizeof escape, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
    hr_jinja_write_text(run, escape, literal);
}

static void print_string(jinja_run *run, jinja_value string, bool ascii)
{
    size_t copied = 0;
    hr_jinja_spend(run, string.count / 4);
    hr_jinja_write_text(run, "\"", string.literal);
    for (size_t end = 0; end < string.count;) {
        const size_t start = end;
        const int32_t code = hr_jinja_next(string, &end);
        if (code >= ' ' && code != '"' && code != '\\' && (code < 0x7F || !ascii))
            continue;
        hr_jinja_write_part(run, string, copied, start);
        print_escape(run, code, hr_jinja_is_literal_at(string, start));
        copied = end;
    }
    hr_jinja_write_part(run, string, copied, string.count);
    hr_jinja_write_text(run, "\"", string.literal);
}

static void print_scalar(jinja_run *run, jinja_value value, const char *what)
{
    if (value.kind == JINJA_NONE)
        hr_jinja_write_text(run, "null", value.literal);
    else if (value.kind == JINJA_BOOL)
        hr_jinja_write_text(run, value.integer ? "true" : "false", value.literal);
    else if (value.kind == JINJA_REAL && !value.digits && !isfinite(value.real))
        hr_jinja_write_text(run, isnan(value.real) ? "NaN" : value.real > 0 ? "Infinity" : "-Infinity", value.literal);
    else if (hr_jinja_is_number(value))
        hr_jinja_print_repr(run, value);
    else
        hr_jinja_wrong_type(run, what, "of a type that JSON has", value);
}

static void print_key(jinja_run *run, jinja_value key, const jinja_json_style *style)
{
    if (key.kind != JINJA_STRING) {
        const size_t start = hr_jinja_begin(run);
        print_scalar(run, key, "a key given to tojson");
        key = hr_jinja_take(run, start);
    }
    print_string(run, key, style->ascii);
    hr_jinja_write(run, style->colon);
}

static void new_line(jinja_run *run, const jinja_json_style *style, int64_t level, bool literal)
{
    if (style->indent.kind == JINJA_ABSENT)
        return;
    hr_jinja_write_text(run, "\n", literal);
    hr_jinja_write_times(run, style->indent, level);
}

static void print_value(jinja_run *run, jinja_value value, const jinja_json_style *style, int64_t level)
{
    if (value.kind == JINJA_STRING) {
        print_string(run, value, style->ascii);
        return;
    }
    const bool object = value.kind == JINJA_DICT;
    if (!object && !hr_jinja_is_array(value)) {
        print_scalar(run, value, "a value given to tojson");
        return;
    }
    hr_jinja_enter(run);
    const size_t count = (size_t)hr_jinja_length(value);
    const uint32_t *order =
        object && style->sorted
            ? hr_jinja_sort(run, hr_jinja_dict_view(run, value.dict, JINJA_KEYS).items, count, false)
            : NULL;
    hr_jinja_write_text(run, object ? "{" : "[", value.literal);
    for (size_t i = 0; i < count; i++) {
        const jinja_entry *entry = object ? &value.dict->entries[order ? order[i] : i] : NULL;
        if (i)
            hr_jinja_write(run, style->comma);
        new_line(run, style, level + 1, value.literal);
        if (entry)
            print_key(run, entry->key, style);
        print_value(run, entry ? entry->value : value.items[i], style, level + 1);
    }
    if (count)
        new_line(run, style, level, value.literal);
    hr_jinja_write_text(run, object ? "}" : "]", value.literal);
    hr_jinja_leave(run);
}

void hr_jinja_print_json(jinja_run *run, jinja_value value, const jinja_json_style *style)
{
    print_value(run, value, style, 0);
}
