/* The sampling defaults that a model's files state. */
#ifndef HR_ENGINE_DEFAULTS_H
#define HR_ENGINE_DEFAULTS_H

#include "formats/gguf_writer.h"
#include "formats/source.h"
#include "headrace.h"

hr_status hr_sampling_defaults(const hr_source *source, hr_sampling *sampling, hr_error *error);

/* The tokens that a model must never write, such as the markers of images in Gemma 4 12B, as biases. */
typedef struct hr_suppressed {
    hr_logit_bias *biases;
    size_t count;
} hr_suppressed;

/* What is no id below `vocabulary` is passed over, as in transformers. */
hr_status hr_suppressed_read(const hr_source *source, size_t vocabulary, hr_arena *arena, hr_suppressed *suppressed,
                             hr_error *error);
hr_status hr_suppressed_export(const hr_source *source, size_t vocabulary, hr_gguf_metadata *metadata, hr_error *error);

#endif
