/* A piece of text that belongs to someone else. */
#ifndef HR_TEXT_TOKENIZER_SPAN_H
#define HR_TEXT_TOKENIZER_SPAN_H

#include <string.h>

#include "headrace_types.h"

typedef struct hr_span {
    const char *text;
    size_t length;
    const uint8_t *literal; /* NULL, or one for each byte: nonzero where it came from a message */
    bool opens_text;        /* nothing comes before it in the text being encoded */
} hr_span;

/* For "%.*s" in a message: enough of a span to recognise it. */
#define HR_SHOWN(span) (int)((span).length < 200 ? (span).length : 200), (span).text

static inline hr_span hr_span_of(const char *text)
{
    return (hr_span){text, strlen(text)};
}

static inline hr_span hr_span_part(hr_span span, size_t start, size_t end)
{
    return (hr_span){span.text + start, end - start, span.literal == NULL ? NULL : span.literal + start,
                     span.opens_text && start == 0};
}

static inline bool hr_span_starts(hr_span span, hr_span start)
{
    return span.length >= start.length && memcmp(span.text, start.text, start.length) == 0;
}

static inline bool hr_span_equals(hr_span a, hr_span b)
{
    return a.length == b.length && hr_span_starts(a, b);
}

static inline bool hr_span_is(hr_span span, const char *text)
{
    return hr_span_equals(span, hr_span_of(text));
}

static inline bool hr_span_has_literal(hr_span span)
{
    for (size_t i = 0; span.literal != NULL && i < span.length; i++)
        if (span.literal[i] != 0)
            return true;
    return false;
}

#endif
