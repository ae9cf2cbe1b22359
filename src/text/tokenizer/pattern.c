/* Finds patterns in text. PCRE2 compiles them to machine code where the system allows, and interprets them otherwise.
 */
#include "text/tokenizer/pattern.h"

#include "base/numbers.h"
#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

enum {
    /* A sound pattern backtracks over a run a few times at most, so work past this is a runaway. */
    BASE_STEPS = 10000000,
    STEPS_PER_BYTE = 32,
    HEAP_LIMIT_KIB = 512 * 1024,
    /* NFKD makes 11 bytes of one at most, and a space marker 3. */
    BASE_GROWTH = 4096,
    GROWTH_PER_BYTE = 64,
};

static hr_status fail_regex(const hr_pattern *pattern, hr_status status, const char *verb, int code, hr_error *error)
{
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED)
        return hr_fail_memory(error);
    PCRE2_UCHAR cause[200];
    pcre2_get_error_message(code, cause, sizeof cause);
    return hr_fail(error, status, "the tokenizer's pattern \"%.*s\" cannot be %s: %s", HR_SHOWN(pattern->source), verb,
                   (const char *)cause);
}

hr_status hr_pattern_compile(hr_pattern *pattern, hr_error *error)
{
    hr_bytes translated = {0};
    hr_bytes_append_text(&translated, "(*LF)");
    hr_status status = hr_pattern_translate(pattern->source, &translated, error);
    if (status == HR_OK) {
        int code = 0;
        PCRE2_SIZE offset = 0;
        pattern->regex = pcre2_compile((PCRE2_SPTR)translated.data, translated.length,
                                       PCRE2_UTF | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &code, &offset, NULL);
        if (pattern->regex == NULL)
            status = fail_regex(pattern, HR_ERROR_UNSUPPORTED, "compiled", code, error);
        else
            (void)pcre2_jit_compile(pattern->regex, PCRE2_JIT_COMPLETE);
    }
    hr_bytes_free(&translated);
    return status;
}

void hr_pattern_close(hr_pattern *pattern)
{
    pcre2_code_free(pattern->regex);
}

hr_status hr_searcher_open(hr_searcher *searcher, size_t length, hr_error *error)
{
    searcher->data = pcre2_match_data_create(1, NULL);
    searcher->context = pcre2_match_context_create(NULL);
    searcher->growth_limit = hr_size_add(BASE_GROWTH, hr_size_mul(length, GROWTH_PER_BYTE));
    if (searcher->data == NULL || searcher->context == NULL)
        return hr_fail_memory(error);
    const size_t steps = hr_size_add(BASE_STEPS, hr_size_mul(length, STEPS_PER_BYTE));
    pcre2_set_match_limit(searcher->context, (uint32_t)hr_min(steps, UINT32_MAX));
    pcre2_set_heap_limit(searcher->context, HEAP_LIMIT_KIB);
    return HR_OK;
}

void hr_searcher_close(hr_searcher *searcher)
{
    pcre2_match_data_free(searcher->data);
    pcre2_match_context_free(searcher->context);
}

typedef struct match {
    bool found;
    size_t start, end;
} match;

static hr_status find(const hr_pattern *pattern, hr_searcher *searcher, hr_span text, size_t from, match *out,
                      hr_error *error)
{
    *out = (match){0};
    if (pattern->regex == NULL) {
        const char *at = memmem(text.text + from, text.length - from, pattern->source.text, pattern->source.length);
        if (at != NULL)
            *out = (match){true, (size_t)(at - text.text), (size_t)(at - text.text) + pattern->source.length};
        return HR_OK;
    }
    const PCRE2_SPTR subject = (PCRE2_SPTR)text.text;
    const uint32_t options = PCRE2_NO_UTF_CHECK; /* the check would read the whole text again for each match */
    int code = pcre2_match(pattern->regex, subject, text.length, from, options, searcher->data, searcher->context);
    if (code == PCRE2_ERROR_JIT_STACKLIMIT) /* the interpreter backtracks on the heap */
        code = pcre2_match(pattern->regex, subject, text.length, from, options | PCRE2_NO_JIT, searcher->data,
                           searcher->context);
    if (code == PCRE2_ERROR_NOMATCH)
        return HR_OK;
    if (code < 0)
        return fail_regex(pattern, HR_ERROR_LIMIT, "matched against this text", code, error);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(searcher->data);
    *out = (match){true, bounds[0], bounds[1]};
    return HR_OK;
}

static hr_status visit_segments(const hr_pattern *pattern, hr_searcher *searcher, hr_span text,
                                hr_segment_visitor *visit, void *user, hr_error *error)
{
    size_t done = 0, from = 0;
    for (bool first = true;; first = false) {
        match next;
        HR_TRY(find(pattern, searcher, text, from, &next, error));
        if (!next.found)
            break;
        if (!first && next.end == done) {
            /* An empty match where the last one ended does not count. */
            if (from == text.length)
                break;
            int32_t code = 0;
            from += hr_utf8_decode(text.text + from, text.length - from, &code);
            continue;
        }
        if (next.start > done)
            HR_TRY(visit(user, done, next.start, false));
        HR_TRY(visit(user, next.start, next.end, true));
        done = from = next.end;
    }
    return done < text.length ? visit(user, done, text.length, false) : HR_OK;
}

hr_status hr_pattern_segments(const hr_pattern *pattern, hr_searcher *searcher, hr_span text, hr_segment_visitor *visit,
                              void *user, hr_error *error)
{
    hr_bytes older = {0};
    if (pattern->regex != NULL)
        text = hr_unicode_backdate(text, &older);
    hr_status status = hr_bytes_status(&older, error);
    if (status == HR_OK)
        status = visit_segments(pattern, searcher, text, visit, user, error);
    hr_bytes_free(&older);
    return status;
}
