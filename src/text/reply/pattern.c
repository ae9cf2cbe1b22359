/* Matching patterns, by trying each alternative. They are ours and short, which bounds the time and the depth. */
#include "text/reply/pattern.h"

bool hr_pattern_resolve(const char **pattern, const hr_markers *markers, hr_arena *arena)
{
    const char *from = *pattern;
    if (from == NULL || markers->count == 0)
        return true;
    char *to = hr_arena_alloc(arena, strlen(from) + 1, 1);
    if (to == NULL)
        return false;
    for (*pattern = to; *from != '\0'; to++) {
        size_t i = 0;
        while (i < markers->count && strncmp(from, markers->spellings[i], strlen(markers->spellings[i])) != 0)
            i++;
        *to = (char)(i < markers->count ? (int)(HR_FIRST_MARKER + i) : *from);
        from += i < markers->count ? strlen(markers->spellings[i]) : 1;
    }
    return true;
}

static hr_verdict match_from(const char *pattern, hr_match *match, size_t at);

static hr_verdict run_out(const hr_match *match)
{
    return match->is_whole ? HR_NO : HR_NOT_YET;
}

static hr_verdict match_name(const char *rest, hr_match *match, size_t at)
{
    const hr_span text = hr_span_part(match->text, at, match->text.length);
    hr_verdict verdict = HR_NO;
    for (size_t i = 0; verdict == HR_NO && i < match->names->count; i++) {
        const hr_span name = hr_span_of(match->names->items[i]);
        match->name = i;
        if (hr_span_starts(text, name))
            verdict = match_from(rest, match, at + name.length);
        else if (hr_span_starts(name, text))
            verdict = run_out(match);
    }
    return verdict;
}

static hr_verdict match_either(const char *sign, hr_match *match, size_t at)
{
    hr_verdict verdict = HR_NO;
    for (; verdict == HR_NO && *sign != *HR_DONE; sign += 1 + strcspn(sign + 1, HR_OR HR_DONE))
        verdict = match_from(sign + 1, match, at);
    return verdict;
}

static bool is_in_run(char sign, char byte)
{
    if (sign == *HR_SPACE)
        return hr_is_space(byte);
    return (byte >= '0' && byte <= '9') || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

static hr_verdict match_from(const char *pattern, hr_match *match, size_t at)
{
    const hr_span text = match->text;
    for (; *pattern != '\0'; pattern++) {
        if (*pattern == *HR_NAME)
            return match_name(pattern + 1, match, at);
        if (*pattern == *HR_EITHER)
            return match_either(pattern, match, at);
        if (*pattern == *HR_OR) {
            pattern = strchr(pattern, *HR_DONE);
        } else if (*pattern == *HR_SPACE || *pattern == *HR_ID) {
            const size_t end = at + (*pattern == *HR_ID ? HR_ID_LENGTH : HR_MAX_SPACE);
            while (at < end && at < text.length && is_in_run(*pattern, text.text[at]))
                at++;
            if (at == text.length && !match->is_whole)
                return HR_NOT_YET;
        } else if (*pattern != *HR_DONE) {
            if (at == text.length)
                return run_out(match);
            if (text.text[at++] != *pattern)
                return HR_NO;
        }
    }
    match->length = at;
    return HR_YES;
}

hr_verdict hr_pattern_match(const char *pattern, hr_match *match)
{
    return pattern == NULL ? HR_NO : match_from(pattern, match, 0);
}
