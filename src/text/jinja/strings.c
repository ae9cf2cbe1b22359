/* Searching, stripping, splitting, replacing, joining and padding, as Python's str does them. */
#include "text/jinja/text.h"

bool hr_jinja_is_space(int32_t code)
{
    if (code < 0x80)
        return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
    return code == 0x85 || code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 ||
           code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

size_t hr_jinja_find(jinja_run *run, jinja_value string, jinja_value needle, size_t from)
{
    if (needle.count > string.count - from)
        return JINJA_NOT_FOUND;
    const char *match = memmem(string.text + from, string.count - from, needle.text, needle.count);
    const size_t offset = match ? (size_t)(match - string.text) : string.count;
    hr_jinja_spend_bytes(run, offset - from + needle.count);
    return match ? offset : JINJA_NOT_FOUND;
}

size_t hr_jinja_find_last(jinja_run *run, jinja_value string, jinja_value needle, size_t end)
{
    if (needle.count == 0)
        return end;
    for (size_t starts = end >= needle.count ? end - needle.count + 1 : 0; starts > 0;) {
        const char *match = hr_find_last_byte(string.text, needle.text[0], starts);
        const size_t offset = match ? (size_t)(match - string.text) : 0;
        hr_jinja_spend_bytes(run, starts - offset + needle.count);
        if (match && memcmp(match, needle.text, needle.count) == 0)
            return offset;
        starts = offset;
    }
    return JINJA_NOT_FOUND;
}

/* Moves from `offset` towards `side`, over the characters that are in `set` (or are not), and gives where it stops. */
static size_t skip(jinja_run *run, jinja_value string, size_t offset, int side, jinja_value set, bool members)
{
    while (offset != (side == JINJA_LEFT ? 0 : string.count)) {
        const size_t start = side == JINJA_LEFT ? hr_jinja_previous(string, offset) : offset;
        size_t end = start;
        const int32_t code = hr_jinja_next(string, &end);
        hr_jinja_spend(run, 1);
        const bool member = hr_jinja_given(set)
                                ? hr_jinja_find(run, set, hr_jinja_part(run, string, start, end), 0) != JINJA_NOT_FOUND
                                : hr_jinja_is_space(code);
        if (member != members)
            break;
        offset = side == JINJA_LEFT ? start : end;
    }
    return offset;
}

jinja_value hr_jinja_strip(jinja_run *run, jinja_value string, jinja_value characters, int sides)
{
    if (hr_jinja_given(characters))
        hr_jinja_need_string(run, characters, "the characters to strip");
    if (sides & JINJA_LEFT)
        string = hr_jinja_part(run, string, skip(run, string, 0, JINJA_RIGHT, characters, true), string.count);
    if (sides & JINJA_RIGHT)
        string = hr_jinja_part(run, string, 0, skip(run, string, string.count, JINJA_LEFT, characters, true));
    return string;
}

/* Finds the separator nearest to `side`, from `*start` to `*end`. Of white space it finds an empty one. */
static bool find_separator(jinja_run *run, jinja_value string, jinja_value separator, int side, size_t *start,
                           size_t *end)
{
    if (!hr_jinja_given(separator)) {
        *start = *end = skip(run, string, side == JINJA_LEFT ? 0 : string.count, JINJA_BOTH - side, separator, false);
        return true;
    }
    *start = side == JINJA_LEFT ? hr_jinja_find(run, string, separator, 0)
                                : hr_jinja_find_last(run, string, separator, string.count);
    *end = *start + separator.count;
    return *start != JINJA_NOT_FOUND;
}

jinja_value hr_jinja_split(jinja_run *run, jinja_value string, jinja_value separator, int64_t limit, int side)
{
    if (hr_jinja_given(separator) && hr_jinja_need_string(run, separator, "the separator").count == 0)
        hr_jinja_fail(run, "the separator is empty");
    jinja_items parts = {0};
    for (size_t start, end;;) {
        if (!hr_jinja_given(separator)) {
            string = hr_jinja_strip(run, string, separator, side);
            if (string.count == 0)
                break;
        }
        if ((int64_t)parts.count == limit || !find_separator(run, string, separator, side, &start, &end)) {
            hr_jinja_push(run, &parts, string);
            break;
        }
        const jinja_value before = hr_jinja_part(run, string, 0, start),
                          after = hr_jinja_part(run, string, end, string.count);
        hr_jinja_push(run, &parts, side == JINJA_LEFT ? before : after);
        string = side == JINJA_LEFT ? after : before;
    }
    const jinja_value list = hr_jinja_sequence(run, JINJA_LIST, parts.items, parts.count);
    return side == JINJA_LEFT ? list
                              : hr_jinja_slice(run, list, hr_jinja_none(), hr_jinja_none(), hr_jinja_integer(-1));
}

jinja_value hr_jinja_split_lines(jinja_run *run, jinja_value string, bool keep_ends)
{
    jinja_items lines = {0};
    size_t start = 0;
    hr_jinja_spend(run, string.count / 4);
    for (size_t offset = 0; offset < string.count;) {
        const size_t end = offset;
        const int32_t code = hr_jinja_next(string, &offset);
        if (!((code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
              code == 0x2029))
            continue;
        offset += code == '\r' && offset < string.count && string.text[offset] == '\n';
        hr_jinja_push(run, &lines, hr_jinja_part(run, string, start, keep_ends ? offset : end));
        start = offset;
    }
    if (start < string.count)
        hr_jinja_push(run, &lines, hr_jinja_part(run, string, start, string.count));
    return hr_jinja_sequence(run, JINJA_LIST, lines.items, lines.count);
}

jinja_value hr_jinja_replace(jinja_run *run, jinja_value string, jinja_value old, jinja_value replacement,
                             int64_t limit)
{
    const size_t start = hr_jinja_begin(run);
    size_t copied = 0, from = 0;
    int64_t done = 0;
    while (done != limit) {
        const size_t match = hr_jinja_find(run, string, old, from);
        if (match == JINJA_NOT_FOUND)
            break;
        hr_jinja_write_part(run, string, copied, match);
        hr_jinja_write(run, string.markup ? hr_jinja_escape(run, replacement) : replacement);
        done++;
        copied = from = match + old.count;
        if (old.count == 0 && from == string.count)
            break;
        if (old.count == 0)
            hr_jinja_next(string, &from);
    }
    if (done == 0)
        return string;
    hr_jinja_write_part(run, string, copied, string.count);
    return hr_jinja_like(string, hr_jinja_take(run, start));
}

jinja_value hr_jinja_join(jinja_run *run, jinja_value separator, jinja_value list)
{
    const size_t start = hr_jinja_begin(run);
    for (size_t i = 0; i < list.count; i++) {
        if (i)
            hr_jinja_write(run, separator);
        hr_jinja_print(run, list.items[i]);
    }
    return hr_jinja_take(run, start);
}

jinja_value hr_jinja_pad(jinja_run *run, jinja_value string, int64_t width, jinja_value fill, int sides)
{
    const int64_t missing = width > string.characters ? width - string.characters : 0;
    const int64_t left = sides == JINJA_BOTH ? missing / 2 + (missing & width & 1) : sides == JINJA_LEFT ? missing : 0;
    const size_t start = hr_jinja_begin(run);
    hr_jinja_write_padded(run, string, fill, left, missing - left);
    return hr_jinja_like(string, hr_jinja_take(run, start));
}

jinja_value hr_jinja_escape(jinja_run *run, jinja_value value)
{
    static const char special[] = {'&', '<', '>', '\'', '"'};
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (value.markup)
        return value;
    const jinja_value string = hr_jinja_str(run, value);
    const size_t start = hr_jinja_begin(run);
    for (size_t i = 0; i < string.count; i++) {
        const char *found = memchr(special, string.text[i], sizeof special);
        if (found)
            hr_jinja_write_text(run, entities[found - special], hr_jinja_is_literal_at(string, i));
        else
            hr_jinja_write_part(run, string, i, i + 1);
    }
    jinja_value escaped = hr_jinja_take(run, start);
    escaped.markup = true;
    return escaped;
}
