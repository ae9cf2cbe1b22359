/* A model's files, whatever their format: the tensors, mapped, and the metadata beside them. */
#ifndef HR_FORMATS_SOURCE_H
#define HR_FORMATS_SOURCE_H

#include "base/file.h"
#include "base/json.h"
#include "formats/gguf.h"
#include "formats/types.h"

enum { HR_MAX_DIMENSIONS = 8 };

typedef enum hr_format { HR_FORMAT_GGUF, HR_FORMAT_SAFETENSORS } hr_format;

typedef struct hr_tensor {
    const char *name;
    const hr_type_info *type; /* NULL for a type that we do not run, which is an error only if a model needs it */
    const char *type_name;
    size_t dimensions;
    size_t shape[HR_MAX_DIMENSIONS]; /* outermost first in both formats, so a row's length comes last */
    const uint8_t *data;
    size_t bytes;
} hr_tensor;

typedef struct hr_source {
    hr_format format;
    const char *path;         /* the GGUF file (the first shard), or the folder */
    const hr_tensor *tensors; /* in the files' order */
    size_t tensor_count;
    const hr_gguf_value *metadata; /* GGUF only */
    size_t metadata_count;
    const hr_json *config;     /* folders only: config.json */
    const hr_json *generation; /* folders only: generation_config.json, or NULL */
    struct hr_source_storage *storage;
} hr_source;

typedef enum hr_source_need {
    HR_SOURCE_WHOLE,
    HR_SOURCE_TEXT,    /* for a tokenizer or a template: no tensor is read, and `config` may be NULL */
    HR_SOURCE_ADAPTER, /* a LoRA: `config` is adapter_config.json */
} hr_source_need;

/* `path` is a GGUF file or any of its shards, a Hugging Face folder, or a file inside such a folder. */
hr_status hr_source_open(const char *path, hr_source_need need, hr_source **source, hr_error *error);
void hr_source_close(hr_source *source);
/* The path of each mapped file, and NULL past the last. */
const char *hr_source_file_path(const hr_source *source, size_t index);

/* Both give NULL if there is none. */
const hr_tensor *hr_source_tensor(const hr_source *source, const char *name);
const hr_gguf_value *hr_source_value(const hr_source *source, const char *key);

/* Parses the JSON file `name` of a folder into `arena`. `*root` is NULL if there is no such file. */
hr_status hr_source_json(const hr_source *source, const char *name, hr_arena *arena, const hr_json **root,
                         hr_error *error);

#endif
