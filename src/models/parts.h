/* The settings that most decoders share, under the names that Llama gave them: sizes, windows and RoPE. */
#ifndef HR_MODELS_PARTS_H
#define HR_MODELS_PARTS_H

#include "models/loader.h"

/* What transformers assumes where a config is silent. With 0, `kv_heads` is `heads` and `head_size` is
 * hidden / heads. */
typedef struct hr_size_defaults {
    int64_t layers, hidden, ffn, heads, kv_heads, head_size, context;
    double epsilon;
} hr_size_defaults;

/* Fills the loader's shape and the plan's context, and gives the epsilon of the RMS norms. */
float hr_load_sizes(hr_loader *loader, const hr_size_defaults *defaults);
/* Fails unless the heads of the loader's shape can be run. */
void hr_check_heads(hr_loader *loader);

typedef struct hr_windows {
    size_t size;
    bool sliding[HR_MAX_LAYERS];
} hr_windows;

/* Unless the model lists its layers' types, every `default_period`th layer sees the whole context, or none does if
 * that is 0. */
hr_windows hr_load_windows(hr_loader *loader, size_t default_size, size_t default_period);

typedef struct hr_rope {
    hr_key base;
    double default_base;
    const char *layer_type; /* its entry in rope_parameters, if the family has one for each type of layer */
    bool unscaled;          /* the model's rope_scaling and GGUF's rope.scaling keys are not for these layers */
    bool interleaved;       /* Q and K are HR_INTERLEAVED */
    bool has_factors;       /* llama.cpp reads rope_freqs for this family */
} hr_rope;

/* Adds a rotation of whole heads to the plan. */
int32_t hr_load_rope(hr_loader *loader, const hr_rope *rope);

#endif
