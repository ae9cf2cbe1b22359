/* A look-ahead at the start of a text is a second pattern that the text matches, or does not. */
#include "text/schema/patterns.h"

#include <string.h>

#include "base/bytes.h"

/* The first `wanted` from `at` on that is in no escape, class or group; or `length`. */
static size_t find_outer(const char *pattern, size_t length, size_t at, char wanted)
{
    size_t depth = 0;
    for (bool in_class = false; at < length; at++) {
        const char byte = pattern[at];
        if (byte == '\\')
            at++;
        else if (in_class || byte == '[')
            in_class = byte != ']';
        else if (depth == 0 && byte == wanted)
            return at;
        else if (byte == '(')
            depth++;
        else if (byte == ')' && depth > 0)
            depth--;
    }
    return length;
}

/* Where a look-ahead that starts at `at` closes, or `length` if there is none. */
static size_t look_ahead_end(const char *pattern, size_t length, size_t at)
{
    if (length - at < 3 || (memcmp(pattern + at, "(?=", 3) != 0 && memcmp(pattern + at, "(?!", 3) != 0))
        return length;
    return find_outer(pattern, length, at + 3, ')');
}

static hr_reading reading(bool wide)
{
    return wide ? HR_READ_WIDE : HR_READ_NARROW;
}

/* The texts that start with a match. */
static hr_status anchored(hr_grammar *grammar, const char *part, size_t length, hr_spelling spelling, bool wide,
                          hr_expr *expr, hr_error *error)
{
    hr_bytes pattern = {0};
    hr_bytes_append_text(&pattern, "^(?:");
    hr_bytes_append(&pattern, part, length);
    hr_bytes_append_byte(&pattern, ')');
    hr_status status = hr_bytes_status(&pattern, error);
    if (status == HR_OK)
        status = hr_expr_pattern(grammar, pattern.data, pattern.length, spelling, reading(wide), expr, error);
    hr_bytes_free(&pattern);
    return status;
}

hr_status hr_schema_pattern(hr_grammar *grammar, const char *pattern, size_t length, hr_spelling spelling, bool wide,
                            hr_expr *expr, hr_error *error)
{
    /* In ^(?!a)b|c, the look-ahead has no say over c. */
    if (length == 0 || pattern[0] != '^' || look_ahead_end(pattern, length, 1) == length ||
        find_outer(pattern, length, 0, '|') < length || find_outer(pattern, length, 0, ')') < length)
        return hr_expr_pattern(grammar, pattern, length, spelling, reading(wide), expr, error);
    hr_expr texts = hr_expr_any_text(grammar, spelling);
    size_t at = 1;
    for (size_t end = 0; (end = look_ahead_end(pattern, length, at)) < length; at = end + 1) {
        const bool negated = pattern[at + 2] == '!';
        HR_TRY(anchored(grammar, pattern + at + 3, end - at - 3, spelling, wide != negated, expr, error));
        texts = (negated ? hr_expr_except : hr_expr_both)(grammar, texts, *expr);
    }
    HR_TRY(anchored(grammar, pattern + at, length - at, spelling, wide, expr, error));
    *expr = hr_expr_both(grammar, texts, *expr);
    return HR_OK;
}
