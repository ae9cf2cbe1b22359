/* Patterns as schemas have them. */
#ifndef HR_TEXT_SCHEMA_PATTERNS_H
#define HR_TEXT_SCHEMA_PATTERNS_H

#include "text/grammar/grammar.h"

/* As hr_expr_pattern, read wide or narrow, and also with look-aheads that come straight after an opening ^, as in the
 * patterns that zod writes for an email address. */
hr_status hr_schema_pattern(hr_grammar *grammar, const char *pattern, size_t length, hr_spelling spelling, bool wide,
                            hr_expr *expr, hr_error *error);

#endif
