/* Filling and passing on errors. */
#ifndef HR_BASE_ERROR_H
#define HR_BASE_ERROR_H

#include "headrace_types.h"

#define HR_PRINTF(format_index) __attribute__((format(printf, (format_index), (format_index) + 1)))

void hr_error_set(hr_error *error, hr_status status, const char *format, ...) HR_PRINTF(3);
/* Puts "<text>: " before the message, to say where the failure happened. */
void hr_error_prefix(hr_error *error, const char *format, ...) HR_PRINTF(2);

/* Fills `error`, which may be NULL, and gives `status`. A macro, so that static analysis sees the value. */
#define hr_fail(error, status, ...) (hr_error_set((error), (status), __VA_ARGS__), (status))
#define hr_fail_memory(error) hr_fail((error), HR_ERROR_MEMORY, "out of memory")

/* Returns from the calling function if `call` fails. */
#define HR_TRY(call)                     \
    do {                                 \
        const hr_status tried_ = (call); \
        if (tried_ != HR_OK)             \
            return tried_;               \
    } while (0)

#endif
