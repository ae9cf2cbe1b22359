/* Growing byte strings and arrays. */
#include "base/bytes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

const char *hr_find_last_byte(const char *text, char byte, size_t length)
{
#if defined(__linux__)
    return memrchr(text, byte, length);
#else
    while (length > 0)
        if (text[--length] == byte)
            return text + length;
    return NULL;
#endif
}

bool hr_grow(void *pointer, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity)
        return true;
    const size_t count = hr_max(hr_max(needed, 16), hr_size_mul(*capacity, 2));
    const size_t bytes = hr_size_mul(count, item_size);
    if (bytes == 0 || bytes > SIZE_MAX / 4)
        return false;
    void *items = NULL;
    memcpy(&items, pointer, sizeof items);
    items = realloc(items, bytes);
    if (items == NULL)
        return false;
    memcpy(pointer, &items, sizeof items);
    *capacity = count;
    return true;
}

bool hr_bytes_reserve(hr_bytes *bytes, size_t extra)
{
    if (bytes->failed || !HR_GROW(bytes->data, bytes->capacity, hr_size_add(bytes->length + 1, extra))) {
        bytes->failed = true;
        return false;
    }
    bytes->data[bytes->length] = '\0';
    return true;
}

void hr_bytes_append(hr_bytes *bytes, const void *data, size_t length)
{
    if (!hr_bytes_reserve(bytes, length) || length == 0)
        return;
    memcpy(bytes->data + bytes->length, data, length);
    bytes->length += length;
    bytes->data[bytes->length] = '\0';
}

void hr_bytes_append_text(hr_bytes *bytes, const char *text)
{
    hr_bytes_append(bytes, text, strlen(text));
}

void hr_bytes_append_byte(hr_bytes *bytes, char byte)
{
    hr_bytes_append(bytes, &byte, 1);
}

void hr_bytes_printf(hr_bytes *bytes, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (!hr_bytes_reserve(bytes, length < 0 ? SIZE_MAX : (size_t)length))
        return;
    va_start(arguments, format);
    vsnprintf(bytes->data + bytes->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    bytes->length += (size_t)length;
}

void hr_bytes_truncate(hr_bytes *bytes, size_t length)
{
    if (bytes->data == NULL || length > bytes->length)
        return;
    bytes->length = length;
    bytes->data[length] = '\0';
}

void hr_bytes_free(hr_bytes *bytes)
{
    free(bytes->data);
    *bytes = (hr_bytes){0};
}
