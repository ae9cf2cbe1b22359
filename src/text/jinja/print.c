/* Values as text, as Python's str and repr write them. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "text/jinja/text.h"

static void print_real(jinja_run *run, double real, bool literal)
{
    if (!isfinite(real)) {
        hr_jinja_write_text(run, isnan(real) ? "nan" : real > 0 ? "inf" : "-inf", literal);
        return;
    }
    hr_bytes digits = {0};
    char copy[40];
    hr_json_write_number(&digits, real);
    const bool failed = digits.failed;
    if (!failed)
        (void)snprintf(copy, sizeof copy, "%s", digits.data);
    hr_bytes_free(&digits);
    if (failed)
        hr_jinja_stop(run, HR_ERROR_MEMORY, "out of memory");
    hr_jinja_spend(run, 200); /* the shortest digits are found by trial */
    hr_jinja_write_text(run, copy, literal);
}

static void print_quoted(jinja_run *run, jinja_value string)
{
    const char *quote = memchr(string.text, '\'', string.count) && !memchr(string.text, '"', string.count) ? "\"" : "'";
    hr_jinja_write_text(run, quote, string.literal);
    for (size_t end = 0; end < string.count;) {
        const size_t start = end;
        const int32_t code = hr_jinja_next(string, &end);
        char escape[12];
        if (code == *quote || code == '\\') {
            (void)snprintf(escape, sizeof escape, "\\%c", code);
        } else if (code == '\n' || code == '\r' || code == '\t') {
            (void)snprintf(escape, sizeof escape, "\\%c", code == '\n' ? 'n' : code == '\r' ? 'r' : 't');
        } else if (!hr_jinja_in_class(code, JINJA_PRINTABLE)) {
            (void)snprintf(escape, sizeof escape,
                           code < 0x100     ? "\\x%02x"
                           : code < 0x10000 ? "\\u%04x"
                                            : "\\U%08x",
                           code);
        } else {
            hr_jinja_write_part(run, string, start, end);
            continue;
        }
        hr_jinja_write_text(run, escape, hr_jinja_is_literal_at(string, start));
    }
    hr_jinja_write_text(run, quote, string.literal);
}

static void print_items(jinja_run *run, jinja_value sequence, const char *open, const char *close)
{
    hr_jinja_write_text(run, open, sequence.literal);
    for (size_t i = 0; i < sequence.count; i++) {
        hr_jinja_write_text(run, i ? ", " : "", sequence.literal);
        hr_jinja_print_repr(run, sequence.items[i]);
    }
    hr_jinja_write_text(run, close, sequence.literal);
}

static void print_entries(jinja_run *run, jinja_value value, const char *open, const char *close)
{
    hr_jinja_write_text(run, open, value.literal);
    for (size_t i = 0; i < value.dict->count; i++) {
        hr_jinja_write_text(run, i ? ", " : "", value.literal);
        hr_jinja_print_repr(run, value.dict->entries[i].key);
        hr_jinja_write_text(run, ": ", value.literal);
        hr_jinja_print_repr(run, value.dict->entries[i].value);
    }
    hr_jinja_write_text(run, close, value.literal);
}

/* Python would give the address of an object with no better text. We leave it out, so that prompts repeat. */
static void print_simple(jinja_run *run, jinja_value value)
{
    char text[80];
    if (value.kind == JINJA_INTEGER)
        (void)snprintf(text, sizeof text, "%" PRId64, value.integer);
    else if (value.kind == JINJA_BOOL)
        (void)snprintf(text, sizeof text, "%s", value.integer ? "True" : "False");
    else if (value.kind == JINJA_RANGE)
        (void)snprintf(text, sizeof text,
                       value.step == 1 ? "range(%" PRId64 ", %" PRId64 ")"
                                       : "range(%" PRId64 ", %" PRId64 ", %" PRId64 ")",
                       value.integer, hr_jinja_item(value, value.count).integer, value.step);
    else
        (void)snprintf(text, sizeof text, value.kind == JINJA_NONE || value.kind == JINJA_UNDEFINED ? "%s" : "<%s>",
                       hr_jinja_type(value.kind));
    hr_jinja_spend(run, 2);
    hr_jinja_write_text(run, text, value.literal);
}

void hr_jinja_print_repr(jinja_run *run, jinja_value value)
{
    static const char *const views[] = {
        [JINJA_KEYS] = "dict_keys([", [JINJA_VALUES] = "dict_values([", [JINJA_ITEMS] = "dict_items(["};
    hr_jinja_enter(run);
    switch (value.kind) {
    case JINJA_REAL:
        if (value.digits)
            hr_jinja_write_text(run, value.digits, value.literal);
        else
            print_real(run, value.real, value.literal);
        break;
    case JINJA_STRING:
        hr_jinja_write_text(run, value.markup ? "Markup(" : "", false);
        print_quoted(run, value);
        hr_jinja_write_text(run, value.markup ? ")" : "", false);
        break;
    case JINJA_LIST:
        print_items(run, value, "[", "]");
        break;
    case JINJA_TUPLE:
        print_items(run, value, "(", value.count == 1 ? ",)" : ")");
        break;
    case JINJA_VIEW:
        print_items(run, value, views[value.detail], "])");
        break;
    case JINJA_DICT:
        print_entries(run, value, "{", "}");
        break;
    case JINJA_NAMESPACE:
        print_entries(run, value, "<Namespace {", "}>");
        break;
    default:
        print_simple(run, value);
    }
    hr_jinja_leave(run);
}

void hr_jinja_print(jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_STRING)
        hr_jinja_write(run, value);
    else if (value.kind != JINJA_UNDEFINED)
        hr_jinja_print_repr(run, value);
}

jinja_value hr_jinja_repr(jinja_run *run, jinja_value value)
{
    const size_t start = hr_jinja_begin(run);
    hr_jinja_print_repr(run, value);
    return hr_jinja_take(run, start);
}

jinja_value hr_jinja_str(jinja_run *run, jinja_value value)
{
    return value.kind == JINJA_STRING      ? value
           : value.kind == JINJA_UNDEFINED ? hr_jinja_word("")
                                           : hr_jinja_repr(run, value);
}
