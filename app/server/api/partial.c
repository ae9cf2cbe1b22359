/* Closing a JSON object that was cut short. The scan only finds where to cut; the parser judges what is left. */
#include "server/api/partial.h"

#include <string.h>

static bool is_among(char c, const char *set)
{
    return c != '\0' && strchr(set, c) != NULL;
}

/* The length of the string, number or word that starts `text`, or 0 if the text ends before it does. */
static size_t scalar_length(const char *text, size_t length)
{
    size_t at = 1;
    if (text[0] == '"') {
        while (at < length && text[at] != '"')
            at += text[at] == '\\' ? 2 : 1;
        return at < length ? at + 1 : 0;
    }
    while (at < length && !is_among(text[at], ",:]} \t\r\n"))
        at++;
    const bool is_word = (at == 4 && (memcmp(text, "true", 4) == 0 || memcmp(text, "null", 4) == 0)) ||
                         (at == 5 && memcmp(text, "false", 5) == 0);
    return at < length || is_word || is_among(text[at - 1], "0123456789") ? at : 0;
}

static void write_closed(hr_bytes *out, const char *text, size_t length)
{
    char closers[HR_JSON_MAX_DEPTH + 1], before = '\0';
    size_t depth = 0, whole = 0;
    for (size_t at = 0, step = 1; at < length && step > 0 && depth < sizeof closers; at += step) {
        const char c = text[at];
        step = 1;
        if (is_among(c, " \t\r\n"))
            continue;
        if (depth == 0 && (c != '{' || whole > 0)) { /* nothing that closing would mend */
            whole = length;
            break;
        }
        if (c == '{' || c == '[') {
            closers[depth++] = c == '{' ? '}' : ']';
            whole = at + 1;
        } else if (c == '}' || c == ']') {
            depth--;
            whole = at + 1;
        } else if (c != ',' && c != ':') {
            step = scalar_length(text + at, length - at);
            if (step > 0 && (before == ':' || closers[depth - 1] == ']'))
                whole = at + step;
        }
        before = c;
    }
    hr_bytes_append(out, whole > 0 ? text : "{}", whole > 0 ? whole : 2);
    while (depth > 0)
        hr_bytes_append_byte(out, closers[--depth]);
}

hr_status hr_partial_parse(hr_arena *arena, const char *text, size_t length, const char *name, const hr_json **object,
                           hr_error *error)
{
    hr_bytes closed = {0};
    write_closed(&closed, text, length);
    const hr_status status =
        closed.failed ? hr_fail_memory(error) : hr_json_parse(arena, closed.data, closed.length, name, object, error);
    hr_bytes_free(&closed);
    if (status == HR_OK && (*object)->kind != HR_JSON_OBJECT)
        return hr_fail(error, HR_ERROR_FORMAT, "%s must hold a JSON object", name);
    return status;
}
