/* Reads the items of GGUF metadata values. */
#include "formats/gguf.h"

#include "base/numbers.h"

size_t hr_gguf_kind_size(hr_gguf_kind kind)
{
    static const uint8_t sizes[] = {
        [HR_GGUF_U8] = 1,  [HR_GGUF_I8] = 1,  [HR_GGUF_U16] = 2, [HR_GGUF_I16] = 2,
        [HR_GGUF_U32] = 4, [HR_GGUF_I32] = 4, [HR_GGUF_F32] = 4, [HR_GGUF_BOOL] = 1,
        [HR_GGUF_U64] = 8, [HR_GGUF_I64] = 8, [HR_GGUF_F64] = 8,
    };
    return (size_t)kind < HR_COUNT(sizes) ? sizes[kind] : 0;
}

typedef union item {
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    uint64_t u64; /* narrower unsigned kinds too, as the rest is zero */
    float f32;
    double f64;
} item;

static bool read_item(const hr_gguf_value *value, size_t index, item *out)
{
    if (value == NULL || index >= value->count)
        return false;
    const size_t size = hr_gguf_kind_size(value->kind);
    out->u64 = 0;
    memcpy(out, value->data + index * size, size);
    return size > 0;
}

bool hr_gguf_integer(const hr_gguf_value *value, size_t index, int64_t *out)
{
    item found;
    if (!read_item(value, index, &found) || value->kind == HR_GGUF_F32 || value->kind == HR_GGUF_F64)
        return false;
    if (value->kind == HR_GGUF_U64 && found.u64 > INT64_MAX)
        return false;
    *out = value->kind == HR_GGUF_I8    ? found.i8
           : value->kind == HR_GGUF_I16 ? found.i16
           : value->kind == HR_GGUF_I32 ? found.i32
                                        : found.i64;
    return true;
}

bool hr_gguf_number(const hr_gguf_value *value, size_t index, double *out)
{
    item found;
    int64_t integer = 0;
    if (!read_item(value, index, &found))
        return false;
    if (hr_gguf_integer(value, index, &integer))
        *out = (double)integer;
    else if (value->kind == HR_GGUF_U64)
        *out = (double)found.u64;
    else
        *out = value->kind == HR_GGUF_F32 ? found.f32 : found.f64;
    return true;
}

bool hr_gguf_next_string(const hr_gguf_value *value, size_t *cursor, const char **text, size_t *length)
{
    uint64_t stored = 0;
    if (value == NULL || value->kind != HR_GGUF_STRING || *cursor >= value->bytes)
        return false;
    memcpy(&stored, value->data + *cursor, sizeof stored);
    *text = (const char *)value->data + *cursor + sizeof stored;
    *length = stored;
    *cursor += sizeof stored + stored;
    return true;
}
