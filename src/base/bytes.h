/* Growing byte strings and arrays. */
#ifndef HR_BASE_BYTES_H
#define HR_BASE_BYTES_H

#include "base/error.h"

/* A zeroed struct is empty. Once anything was appended, even nothing, `data` ends in an added NUL. When memory
 * runs out `failed` is set and later appends do nothing, so one check at the end is enough. */
typedef struct hr_bytes {
    char *data;
    size_t length, capacity;
    bool failed;
} hr_bytes;

/* Makes room for `extra` more bytes and the NUL. */
bool hr_bytes_reserve(hr_bytes *bytes, size_t extra);
void hr_bytes_append(hr_bytes *bytes, const void *data, size_t length);
void hr_bytes_append_text(hr_bytes *bytes, const char *text);
void hr_bytes_append_byte(hr_bytes *bytes, char byte);
void hr_bytes_printf(hr_bytes *bytes, const char *format, ...) HR_PRINTF(2);
void hr_bytes_truncate(hr_bytes *bytes, size_t length);
void hr_bytes_free(hr_bytes *bytes);

static inline hr_status hr_bytes_status(const hr_bytes *bytes, hr_error *error)
{
    return bytes->failed ? hr_fail_memory(error) : HR_OK;
}

/* As memrchr, which macOS lacks. */
const char *hr_find_last_byte(const char *text, char byte, size_t length);

/* Grows the malloc'd array whose pointer is at `pointer` to hold `needed` items, by doubling. New items are not
 * zeroed. On failure the array is left as it was. */
bool hr_grow(void *pointer, size_t *capacity, size_t needed, size_t item_size);
#define HR_GROW(array, capacity, needed) hr_grow(&(array), &(capacity), (needed), sizeof *(array))

#endif
