/* What a step looks for: a fixed string, or a regular expression in the Oniguruma syntax of `tokenizers`. */
#ifndef HR_TEXT_TOKENIZER_PATTERN_H
#define HR_TEXT_TOKENIZER_PATTERN_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/bytes.h"
#include "text/tokenizer/span.h"

typedef struct hr_pattern {
    hr_span source;
    pcre2_code *regex; /* NULL for a fixed string */
} hr_pattern;

/* Makes `pattern` a regular expression, from its source. */
hr_status hr_pattern_compile(hr_pattern *pattern, hr_error *error);
void hr_pattern_close(hr_pattern *pattern);
/* Appends the PCRE2 spelling of an Oniguruma expression. What has none is an error. */
hr_status hr_pattern_translate(hr_span source, hr_bytes *out, hr_error *error);

/* One thread's working memory and limits, for a text of `length` bytes. */
typedef struct hr_searcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
    size_t growth_limit; /* the most bytes that steps may make of that text */
} hr_searcher;

hr_status hr_searcher_open(hr_searcher *searcher, size_t length, hr_error *error);
void hr_searcher_close(hr_searcher *searcher);

typedef hr_status hr_segment_visitor(void *user, size_t start, size_t end, bool is_match);
/* Visits the matches in `text`, which may be empty, and the gaps between them, which are not, in order. */
hr_status hr_pattern_segments(const hr_pattern *pattern, hr_searcher *searcher, hr_span text, hr_segment_visitor *visit,
                              void *user, hr_error *error);

#endif
