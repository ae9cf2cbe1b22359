/* The methods of Python's str. */
#include "text/jinja/builtins.h"

enum { MUST_FIND = 4 }; /* a variant of find, beside its side */

static jinja_value string_argument(jinja_run *run, const jinja_call *call, size_t index)
{
    return hr_jinja_need_string(run, call->argument[index], "the argument of a string's method");
}

static jinja_value method_case(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_change_case(run, call->self, call->variant);
}

static jinja_value method_has_case(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_bool(hr_jinja_has_case(run, call->self, call->variant));
}

static jinja_value method_in_class(jinja_run *run, const jinja_call *call)
{
    for (size_t offset = 0; offset < call->self.count; hr_jinja_spend(run, 1))
        if (!hr_jinja_in_class(hr_jinja_next(call->self, &offset), call->variant))
            return hr_jinja_bool(false);
    return hr_jinja_bool(call->self.count > 0 || call->variant == JINJA_ASCII || call->variant == JINJA_PRINTABLE);
}

static jinja_value method_strip(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_strip(run, call->self, call->argument[0], call->variant);
}

static jinja_value method_split(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_split(run, call->self, call->argument[0],
                          hr_jinja_need_integer(run, call->argument[1], -1, "maxsplit"), call->variant);
}

static jinja_value method_splitlines(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_split_lines(run, call->self, hr_jinja_truth(call->argument[0]));
}

static jinja_value method_partition(jinja_run *run, const jinja_call *call)
{
    const jinja_value parts = hr_jinja_split(run, call->self, string_argument(run, call, 0), 1, call->variant);
    jinja_value *items = hr_jinja_alloc(run, 3, sizeof *items);
    items[0] = items[1] = items[2] = hr_jinja_word("");
    if (parts.count == 2) {
        items[0] = parts.items[0];
        items[1] = hr_jinja_part(run, call->self, parts.items[0].count, call->self.count - parts.items[1].count);
        items[2] = parts.items[1];
    } else {
        items[call->variant == JINJA_LEFT ? 0 : 2] = call->self;
    }
    return hr_jinja_sequence(run, JINJA_TUPLE, items, 3);
}

static jinja_value method_replace(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_replace(run, call->self, string_argument(run, call, 0), string_argument(run, call, 1),
                            hr_jinja_need_integer(run, call->argument[2], -1, "the count"));
}

static jinja_value method_join(jinja_run *run, const jinja_call *call)
{
    const jinja_value list = hr_jinja_list(run, call->argument[0]);
    for (size_t i = 0; i < list.count; i++)
        hr_jinja_need_string(run, list.items[i], "each item that is joined");
    return hr_jinja_join(run, call->self, list);
}

static jinja_value method_format(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_format(run, call->self, call->all.positional, call->all.keywords);
}

static jinja_value method_pad(jinja_run *run, const jinja_call *call)
{
    const jinja_value fill =
        call->argument[1].kind == JINJA_ABSENT ? hr_jinja_word(" ") : string_argument(run, call, 1);
    if (fill.characters != 1)
        hr_jinja_fail(run, "the fill must be one character");
    return hr_jinja_pad(run, call->self, hr_jinja_need_integer(run, call->argument[0], 0, "the width"), fill,
                        call->variant);
}

static jinja_value method_zfill(jinja_run *run, const jinja_call *call)
{
    const jinja_value string = call->self;
    const int64_t width = hr_jinja_need_integer(run, call->argument[0], 0, "the width");
    const bool sign = width > 0 && string.count && (string.text[0] == '-' || string.text[0] == '+');
    const jinja_value digits =
        hr_jinja_pad(run, hr_jinja_part(run, string, sign, string.count), width - sign, hr_jinja_word("0"), JINJA_LEFT);
    return hr_jinja_concat(run, hr_jinja_part(run, string, 0, sign), digits);
}

/* The part of the receiver between the arguments `start` and `end`. False if they cross. */
static bool window_of(jinja_run *run, const jinja_call *call, jinja_value *window, int64_t *skipped)
{
    const int64_t length = call->self.characters;
    const int64_t start = hr_jinja_need_integer(run, call->argument[1], 0, "the start"),
                  end = hr_jinja_need_integer(run, call->argument[2], length, "the end");
    *window = hr_jinja_slice(run, call->self, call->argument[1], call->argument[2], hr_jinja_none());
    *skipped = start >= 0 ? start : start > -length ? start + length : 0;
    return *skipped <= length && (*skipped == 0 || *skipped <= (end < 0 ? end + length : end));
}

static bool has_affix(jinja_run *run, jinja_value string, jinja_value affix, int side)
{
    hr_jinja_spend_bytes(run, hr_jinja_need_string(run, affix, "a prefix or suffix").count);
    return affix.count <= string.count &&
           memcmp(string.text + (side == JINJA_LEFT ? 0 : string.count - affix.count), affix.text, affix.count) == 0;
}

static jinja_value method_has_affix(jinja_run *run, const jinja_call *call)
{
    const jinja_value affixes = call->argument[0].kind == JINJA_TUPLE
                                    ? call->argument[0]
                                    : hr_jinja_sequence(run, JINJA_TUPLE, call->argument, 1);
    jinja_value window;
    int64_t skipped;
    const bool open = window_of(run, call, &window, &skipped);
    for (size_t i = 0; i < affixes.count; i++)
        if (has_affix(run, window, affixes.items[i], call->variant))
            return hr_jinja_bool(open);
    return hr_jinja_bool(false);
}

static jinja_value method_remove_affix(jinja_run *run, const jinja_call *call)
{
    const jinja_value string = call->self;
    const size_t cut = has_affix(run, string, call->argument[0], call->variant) ? call->argument[0].count : 0;
    return call->variant == JINJA_LEFT ? hr_jinja_part(run, string, cut, string.count)
                                       : hr_jinja_part(run, string, 0, string.count - cut);
}

static jinja_value method_find(jinja_run *run, const jinja_call *call)
{
    const jinja_value needle = string_argument(run, call, 0);
    jinja_value window;
    int64_t skipped;
    size_t offset = JINJA_NOT_FOUND;
    if (window_of(run, call, &window, &skipped))
        offset = call->variant & JINJA_LEFT ? hr_jinja_find(run, window, needle, 0)
                                            : hr_jinja_find_last(run, window, needle, window.count);
    if (offset == JINJA_NOT_FOUND && (call->variant & MUST_FIND))
        hr_jinja_fail(run, "the substring '%.*s' was not found", JINJA_SHOW(needle));
    return hr_jinja_integer(offset == JINJA_NOT_FOUND ? -1
                                                      : skipped + hr_jinja_part(run, window, 0, offset).characters);
}

static jinja_value method_count(jinja_run *run, const jinja_call *call)
{
    const jinja_value needle = string_argument(run, call, 0);
    jinja_value window;
    int64_t skipped, count = 0;
    if (!window_of(run, call, &window, &skipped))
        return hr_jinja_integer(0);
    if (needle.count == 0)
        return hr_jinja_integer(window.characters + 1);
    for (size_t at = hr_jinja_find(run, window, needle, 0); at != JINJA_NOT_FOUND;
         at = hr_jinja_find(run, window, needle, at + needle.count))
        count++;
    return hr_jinja_integer(count);
}

const jinja_builtin *hr_jinja_string_methods(void)
{
    static const jinja_builtin methods[] = {
        {"capitalize", "", method_case, JINJA_CAPITALIZE},
        {"casefold", "", method_case, JINJA_FOLD},
        {"center", "width fillchar?", method_pad, JINJA_BOTH},
        {"count", "sub start? end?", method_count},
        {"endswith", "suffix start? end?", method_has_affix, JINJA_RIGHT},
        {"find", "sub start? end?", method_find, JINJA_LEFT},
        {"format", "*", method_format},
        {"index", "sub start? end?", method_find, JINJA_LEFT | MUST_FIND},
        {"isalnum", "", method_in_class, JINJA_ALNUM},
        {"isalpha", "", method_in_class, JINJA_ALPHA},
        {"isascii", "", method_in_class, JINJA_ASCII},
        {"isdecimal", "", method_in_class, JINJA_DECIMAL},
        {"isdigit", "", method_in_class, JINJA_DECIMAL},
        {"islower", "", method_has_case, JINJA_LOWER},
        {"isnumeric", "", method_in_class, JINJA_NUMERIC},
        {"isprintable", "", method_in_class, JINJA_PRINTABLE},
        {"isspace", "", method_in_class, JINJA_SPACE},
        {"istitle", "", method_has_case, JINJA_TITLE},
        {"isupper", "", method_has_case, JINJA_UPPER},
        {"join", "iterable", method_join},
        {"ljust", "width fillchar?", method_pad, JINJA_RIGHT},
        {"lower", "", method_case, JINJA_LOWER},
        {"lstrip", "chars?", method_strip, JINJA_LEFT},
        {"partition", "sep", method_partition, JINJA_LEFT},
        {"removeprefix", "prefix", method_remove_affix, JINJA_LEFT},
        {"removesuffix", "suffix", method_remove_affix, JINJA_RIGHT},
        {"replace", "old new count?", method_replace},
        {"rfind", "sub start? end?", method_find, JINJA_RIGHT},
        {"rindex", "sub start? end?", method_find, JINJA_RIGHT | MUST_FIND},
        {"rjust", "width fillchar?", method_pad, JINJA_LEFT},
        {"rpartition", "sep", method_partition, JINJA_RIGHT},
        {"rsplit", "sep? maxsplit?", method_split, JINJA_RIGHT},
        {"rstrip", "chars?", method_strip, JINJA_RIGHT},
        {"split", "sep? maxsplit?", method_split, JINJA_LEFT},
        {"splitlines", "keepends?", method_splitlines},
        {"startswith", "prefix start? end?", method_has_affix, JINJA_LEFT},
        {"strip", "chars?", method_strip, JINJA_BOTH},
        {"swapcase", "", method_case, JINJA_SWAP},
        {"title", "", method_case, JINJA_TITLE},
        {"upper", "", method_case, JINJA_UPPER},
        {"zfill", "width", method_zfill},
        {"encode"},
        {"expandtabs"},
        {"format_map"},
        {"isidentifier"},
        {"maketrans"},
        {"translate"},
        {0},
    };
    return methods;
}
