/* The values of `format` that are enforced, as patterns. */
#ifndef HR_TEXT_SCHEMA_FORMATS_H
#define HR_TEXT_SCHEMA_FORMATS_H

#include "base/json.h"

/* Validators differ at the edges of a format. All take what `narrow` matches, up to `longest` characters if that is
 * given, and none takes what `wide` does not. */
typedef struct hr_string_format {
    const char *name, *narrow, *wide;
    uint32_t longest;
} hr_string_format;

/* NULL for a format that is only an annotation. */
const hr_string_format *hr_string_format_named(const hr_json *name);

#endif
