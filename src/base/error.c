/* Filling and passing on errors. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

/* Messages quote untrusted files and are cut to fit, so they are made valid and printable here, once. */
static void clean(char *message)
{
    const size_t length = strlen(message);
    for (size_t at = 0; at < length;) {
        int32_t code = 0;
        const size_t used = hr_utf8_decode(message + at, length - at, &code);
        if ((code < ' ' && code != '\n' && code != '\t') || (code >= 0x7f && code < 0xa0))
            memset(message + at, '?', used);
        at += used;
    }
}

void hr_error_set(hr_error *error, hr_status status, const char *format, ...)
{
    if (error == NULL)
        return;
    char text[sizeof error->message]; /* an argument may be the old message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    clean(text);
    error->status = status;
    memcpy(error->message, text, strlen(text) + 1);
}

void hr_error_prefix(hr_error *error, const char *format, ...)
{
    if (error == NULL)
        return;
    char prefix[sizeof error->message / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    hr_error_set(error, error->status, "%s: %s", prefix, error->message);
}
