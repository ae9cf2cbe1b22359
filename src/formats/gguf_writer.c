/* Builds the header of a GGUF file, version 3. */
#include "formats/gguf_writer.h"

#include "base/numbers.h"

static void append_u32(hr_bytes *bytes, uint32_t value)
{
    hr_bytes_append(bytes, &value, sizeof value);
}

static void append_u64(hr_bytes *bytes, uint64_t value)
{
    hr_bytes_append(bytes, &value, sizeof value);
}

void hr_gguf_put_item(hr_gguf_metadata *metadata, const char *text, size_t length)
{
    append_u64(&metadata->bytes, length);
    hr_bytes_append(&metadata->bytes, text, length);
}

static void open_entry(hr_gguf_metadata *metadata, const char *key, uint32_t kind)
{
    metadata->count++;
    hr_gguf_put_item(metadata, key, strlen(key));
    append_u32(&metadata->bytes, kind);
}

static void open_array(hr_gguf_metadata *metadata, const char *key, hr_gguf_kind kind, size_t count)
{
    open_entry(metadata, key, HR_GGUF_ARRAY);
    append_u32(&metadata->bytes, kind);
    append_u64(&metadata->bytes, count);
}

void hr_gguf_put_u32(hr_gguf_metadata *metadata, const char *key, uint32_t value)
{
    open_entry(metadata, key, HR_GGUF_U32);
    append_u32(&metadata->bytes, value);
}

void hr_gguf_put_i32(hr_gguf_metadata *metadata, const char *key, int32_t value)
{
    open_entry(metadata, key, HR_GGUF_I32);
    append_u32(&metadata->bytes, (uint32_t)value);
}

void hr_gguf_put_f32(hr_gguf_metadata *metadata, const char *key, float value)
{
    open_entry(metadata, key, HR_GGUF_F32);
    append_u32(&metadata->bytes, hr_float_bits(value));
}

void hr_gguf_put_bool(hr_gguf_metadata *metadata, const char *key, bool value)
{
    open_entry(metadata, key, HR_GGUF_BOOL);
    hr_bytes_append_byte(&metadata->bytes, (char)value);
}

void hr_gguf_put_string(hr_gguf_metadata *metadata, const char *key, const char *text, size_t length)
{
    open_entry(metadata, key, HR_GGUF_STRING);
    hr_gguf_put_item(metadata, text, length);
}

void hr_gguf_put_array(hr_gguf_metadata *metadata, const char *key, hr_gguf_kind kind, const void *items, size_t count)
{
    open_array(metadata, key, kind, count);
    hr_bytes_append(&metadata->bytes, items, hr_size_mul(count, hr_gguf_kind_size(kind)));
}

void hr_gguf_put_strings(hr_gguf_metadata *metadata, const char *key, size_t count)
{
    open_array(metadata, key, HR_GGUF_STRING, count);
}

void hr_gguf_put_value(hr_gguf_metadata *metadata, const hr_gguf_value *value)
{
    if (value->is_array)
        open_array(metadata, value->key, value->kind, value->count);
    else
        open_entry(metadata, value->key, value->kind);
    hr_bytes_append(&metadata->bytes, value->data, value->bytes);
}

void hr_gguf_put_tensor(hr_gguf_metadata *tensors, const char *name, const hr_type_info *type, const size_t *shape,
                        size_t dimensions, size_t *offset)
{
    size_t bytes = hr_row_bytes(type, shape[dimensions - 1]);
    for (size_t i = 0; i + 1 < dimensions; i++)
        bytes *= shape[i];
    open_entry(tensors, name, (uint32_t)dimensions);
    for (size_t i = dimensions; i-- > 0;)
        append_u64(&tensors->bytes, shape[i]);
    append_u32(&tensors->bytes, type->type);
    append_u64(&tensors->bytes, *offset);
    *offset += hr_round_up(bytes, HR_GGUF_ALIGNMENT);
}

void hr_gguf_put_header(hr_bytes *out, const hr_gguf_metadata *metadata, const hr_gguf_metadata *tensors)
{
    static const char zeros[HR_GGUF_ALIGNMENT];
    hr_bytes_append_text(out, "GGUF");
    append_u32(out, 3);
    append_u64(out, tensors->count);
    append_u64(out, metadata->count);
    if (metadata->count > 0)
        hr_bytes_append(out, metadata->bytes.data, metadata->bytes.length);
    if (tensors->count > 0)
        hr_bytes_append(out, tensors->bytes.data, tensors->bytes.length);
    hr_bytes_append(out, zeros, hr_round_up(out->length, HR_GGUF_ALIGNMENT) - out->length);
    out->failed |= metadata->bytes.failed || tensors->bytes.failed;
}
