/* What the readers of both formats share while they fill a source. */
#ifndef HR_FORMATS_STORAGE_H
#define HR_FORMATS_STORAGE_H

#include "formats/source.h"

enum { HR_MAX_TENSORS = 1 << 20, HR_MAX_KEYS = 1 << 16, HR_MAX_NAME = 65535, HR_MAX_SHARDS = 4096 };

typedef struct hr_source_file {
    const char *path;
    hr_mapping mapping;
} hr_source_file;

typedef struct hr_source_storage {
    hr_arena arena;
    hr_source_file *files;
    size_t file_count, file_capacity;
    hr_tensor *tensors;
    size_t tensor_capacity;
    hr_gguf_value *metadata;
    size_t metadata_capacity;
    struct hr_named_entry *sorted_tensors, *sorted_keys;
} hr_source_storage;

/* Maps a file for as long as the source is open. `path` must last as long. */
hr_status hr_source_map(hr_source *source, const char *path, hr_source_file *file, hr_error *error);
/* Copies the name of a key or a tensor, if it is fit to be shown. */
hr_status hr_source_name(hr_source *source, const char *path, const char *text, size_t length, const char **name,
                         hr_error *error);
hr_status hr_source_add_tensor(hr_source *source, const char *path, const hr_tensor *tensor, hr_error *error);
/* The number of its values; SIZE_MAX if that overflows, even beside a dimension of zero. */
size_t hr_tensor_values(const hr_tensor *tensor);

/* Macros, so that static analysis sees the status.
 * `needed` is the whole size if `is_exact`, and otherwise as much as is known. */
void hr_say_cut_short(const hr_source_file *file, size_t needed, bool is_exact, hr_error *error);
void hr_say_damaged(hr_error *error, const char *path, const char *format, ...) HR_PRINTF(3);
#define hr_fail_cut_short(...) (hr_say_cut_short(__VA_ARGS__), HR_ERROR_FORMAT)
#define hr_fail_damaged(...) (hr_say_damaged(__VA_ARGS__), HR_ERROR_FORMAT)

hr_status hr_read_gguf(hr_source *source, hr_source_need need, hr_error *error);
/* `named` is the name of the folder's file that the user gave, or NULL. */
hr_status hr_read_safetensors(hr_source *source, const char *named, hr_error *error);

#endif
