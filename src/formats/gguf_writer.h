/* Builds the header of a GGUF file that is being written. */
#ifndef HR_FORMATS_GGUF_WRITER_H
#define HR_FORMATS_GGUF_WRITER_H

#include "base/bytes.h"
#include "formats/gguf.h"
#include "formats/types.h"

/* A zeroed struct is empty. Running out of memory shows in `bytes.failed`. */
typedef struct hr_gguf_metadata {
    hr_bytes bytes;
    size_t count;
} hr_gguf_metadata;

void hr_gguf_put_u32(hr_gguf_metadata *metadata, const char *key, uint32_t value);
void hr_gguf_put_i32(hr_gguf_metadata *metadata, const char *key, int32_t value);
void hr_gguf_put_f32(hr_gguf_metadata *metadata, const char *key, float value);
void hr_gguf_put_bool(hr_gguf_metadata *metadata, const char *key, bool value);
void hr_gguf_put_string(hr_gguf_metadata *metadata, const char *key, const char *text, size_t length);
/* An array of `count` numbers of a fixed size. */
void hr_gguf_put_array(hr_gguf_metadata *metadata, const char *key, hr_gguf_kind kind, const void *items, size_t count);
/* Opens an array of strings. Exactly `count` calls of hr_gguf_put_item must follow. */
void hr_gguf_put_strings(hr_gguf_metadata *metadata, const char *key, size_t count);
void hr_gguf_put_item(hr_gguf_metadata *metadata, const char *text, size_t length);
/* Copies a value of another file. */
void hr_gguf_put_value(hr_gguf_metadata *metadata, const hr_gguf_value *value);

/* Appends the entry of a tensor to a second list. `shape` is outermost first. `*offset` is the tensor's place among
 * the data, from 0, and moves to that of the next tensor. */
void hr_gguf_put_tensor(hr_gguf_metadata *tensors, const char *name, const hr_type_info *type, const size_t *shape,
                        size_t dimensions, size_t *offset);
/* Appends all that comes before the data. Each tensor's data must then be padded to HR_GGUF_ALIGNMENT. */
void hr_gguf_put_header(hr_bytes *out, const hr_gguf_metadata *metadata, const hr_gguf_metadata *tensors);

#endif
