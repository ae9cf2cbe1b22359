/* The metadata of a GGUF file. Values point into the file's mapping, and were checked to lie inside it. */
#ifndef HR_FORMATS_GGUF_H
#define HR_FORMATS_GGUF_H

#include "headrace_types.h"

enum { HR_GGUF_ALIGNMENT = 32 }; /* unless general.alignment gives another */

typedef enum hr_gguf_kind {
    HR_GGUF_U8,
    HR_GGUF_I8,
    HR_GGUF_U16,
    HR_GGUF_I16,
    HR_GGUF_U32,
    HR_GGUF_I32,
    HR_GGUF_F32,
    HR_GGUF_BOOL,
    HR_GGUF_STRING,
    HR_GGUF_ARRAY,
    HR_GGUF_U64,
    HR_GGUF_I64,
    HR_GGUF_F64,
} hr_gguf_kind;

/* The bytes of one item, or 0 for a string, an array or a number that is no kind. */
size_t hr_gguf_kind_size(hr_gguf_kind kind);

typedef struct hr_gguf_value {
    const char *key;
    hr_gguf_kind kind; /* of the value, or of an array's items */
    bool is_array;
    size_t count;        /* 1 unless it is an array */
    const uint8_t *data; /* the first item, as stored */
    size_t bytes;        /* of all items */
} hr_gguf_value;

/* Item `index` of a value. False if `value` is NULL, the index is past its end, or the kind does not fit: an
 * integer is any integer or a bool, and a number is an integer or a float. */
bool hr_gguf_integer(const hr_gguf_value *value, size_t index, int64_t *out);
bool hr_gguf_number(const hr_gguf_value *value, size_t index, double *out);
/* Walks a string or an array of strings: start with `*cursor` at 0. False past the last, for NULL, and for any
 * other kind. The text has no NUL at its end, and may not be UTF-8. */
bool hr_gguf_next_string(const hr_gguf_value *value, size_t *cursor, const char **text, size_t *length);

#endif
