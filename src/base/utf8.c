/* UTF-8, and text as other editors and systems save it. */
#include "base/utf8.h"

#include <string.h>

size_t hr_utf8_decode(const char *text, size_t length, int32_t *code)
{
    const uint8_t *bytes = (const uint8_t *)text;
    const uint8_t lead = bytes[0];
    *code = lead < 0x80 ? lead : HR_UTF8_INVALID;
    if (lead < 0xc2 || lead > 0xf4)
        return 1;
    const size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    int32_t value = lead & 0x7f >> size;
    for (size_t i = 1; i < size; i++) {
        if (i == length) {
            *code = HR_UTF8_INCOMPLETE;
            return i;
        }
        if (bytes[i] < low || bytes[i] > high)
            return i;
        value = value << 6 | (bytes[i] & 0x3f);
        low = 0x80;
        high = 0xbf;
    }
    *code = value;
    return size;
}

size_t hr_utf8_encode(int32_t code, char out[4])
{
    if (code < 0 || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
        code = 0xfffd;
    const size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, code >>= 6)
        out[i] = (char)(0x80 | (code & 0x3f));
    out[0] = (char)(size == 1 ? code : (0xff00 >> size & 0xff) | code);
    return size;
}

void hr_utf8_append(hr_bytes *bytes, int32_t code)
{
    char encoded[4];
    hr_bytes_append(bytes, encoded, hr_utf8_encode(code, encoded));
}

size_t hr_utf8_valid_length(const char *text, size_t length)
{
    size_t at = 0;
    while (at < length) {
        if ((uint8_t)text[at] < 0x80) {
            at++;
            continue;
        }
        int32_t code = 0;
        const size_t used = hr_utf8_decode(text + at, length - at, &code);
        if (code < 0)
            break;
        at += used;
    }
    return at;
}

size_t hr_utf8_count(const char *text, size_t length)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += !hr_utf8_continues(text[i]);
    return count;
}

static bool starts_with(const hr_bytes *text, const char *prefix, size_t length)
{
    return text->length >= length && memcmp(text->data, prefix, length) == 0;
}

/* Without a BOM, UTF-16 shows as NULs at one side of most pairs and seldom at the other. Gives the side, or -1. */
static int unmarked_high_byte(const hr_bytes *text)
{
    if (text->length < 4 || text->length % 2 != 0)
        return -1;
    const size_t sample = text->length < 4096 ? text->length : 4096;
    size_t zeros[2] = {0, 0};
    for (size_t i = 0; i < sample; i++)
        zeros[i % 2] += text->data[i] == '\0';
    for (int side = 0; side < 2; side++)
        if (zeros[side] > sample / 4 && zeros[1 - side] <= zeros[side] / 4)
            return side;
    return -1;
}

/* Without a BOM, UTF-32 shows as a pair of NULs at one side of most fours, with something at the other. */
static bool is_utf32(const hr_bytes *text)
{
    if (starts_with(text, "\xff\xfe\0\0", 4) || starts_with(text, "\0\0\xfe\xff", 4))
        return true;
    const size_t fours = (text->length < 4096 ? text->length : 4096) / 4;
    size_t alone[2] = {0, 0};
    for (const char *four = text->data; four < text->data + 4 * fours; four += 4) {
        const bool is_empty[2] = {!four[0] && !four[1], !four[2] && !four[3]};
        alone[is_empty[1]] += is_empty[0] != is_empty[1];
    }
    return text->length % 4 == 0 && fours >= 2 && (alone[0] > fours / 2 || alone[1] > fours / 2);
}

static hr_status convert_utf16(hr_bytes *text, size_t start, int high_byte, const char *name, hr_error *error)
{
    const uint8_t *bytes = (const uint8_t *)text->data;
    hr_bytes out = {0};
    hr_bytes_reserve(&out, text->length / 2);
    int32_t high = 0;
    size_t at = start;
    for (; at + 1 < text->length; at += 2) {
        const int32_t unit = bytes[at + high_byte] << 8 | bytes[at + 1 - high_byte];
        if ((high != 0) != ((unit & 0xfc00) == 0xdc00))
            break;
        if ((unit & 0xfc00) == 0xd800) {
            high = unit;
            continue;
        }
        hr_utf8_append(&out, high != 0 ? 0x10000 + ((high & 0x3ff) << 10 | (unit & 0x3ff)) : unit);
        high = 0;
    }
    const bool whole = at == text->length && high == 0;
    hr_bytes_free(text);
    *text = out;
    if (!whole)
        return hr_fail(error, HR_ERROR_FORMAT, "%s is UTF-16, but damaged at byte %zu; save it as UTF-8", name, at);
    return hr_bytes_status(text, error);
}

hr_status hr_text_decode(hr_bytes *text, const char *name, hr_error *error)
{
    if (!hr_bytes_reserve(text, 0))
        return hr_fail_memory(error);
    if (is_utf32(text))
        return hr_fail(error, HR_ERROR_FORMAT, "%s is UTF-32; save it as UTF-8", name);
    if (starts_with(text, "\xff\xfe", 2) || starts_with(text, "\xfe\xff", 2))
        return convert_utf16(text, 2, text->data[0] == '\xff', name, error);
    const int high_byte = unmarked_high_byte(text);
    if (high_byte >= 0)
        return convert_utf16(text, 0, high_byte, name, error);
    if (starts_with(text, "\xef\xbb\xbf", 3)) {
        memmove(text->data, text->data + 3, text->length - 3);
        hr_bytes_truncate(text, text->length - 3);
    }
    const size_t valid = hr_utf8_valid_length(text->data, text->length);
    if (valid == text->length)
        return HR_OK;
    size_t line = 1;
    for (size_t i = 0; i < valid; i++)
        line += text->data[i] == '\n';
    return hr_fail(error, HR_ERROR_FORMAT,
                   "%s is not UTF-8: line %zu has the byte 0x%02X, as Latin-1 or Windows-1252 text might; "
                   "save it as UTF-8",
                   name, line, (uint8_t)text->data[valid]);
}

void hr_text_unify_newlines(hr_bytes *text)
{
    const bool has_lf = text->length > 0 && memchr(text->data, '\n', text->length) != NULL;
    size_t kept = 0;
    for (size_t i = 0; i < text->length; i++)
        if (text->data[i] == '\r' && !has_lf)
            text->data[kept++] = '\n';
        else if (text->data[i] != '\r' || i + 1 == text->length || text->data[i + 1] != '\n')
            text->data[kept++] = text->data[i];
    hr_bytes_truncate(text, kept);
}
