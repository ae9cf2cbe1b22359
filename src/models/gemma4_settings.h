/* The settings of a Gemma 4, many of which differ from layer to layer. */
#ifndef HR_MODELS_GEMMA4_SETTINGS_H
#define HR_MODELS_GEMMA4_SETTINGS_H

#include "models/gemma_parts.h"

typedef struct hr_gemma4_settings {
    float epsilon, soft_cap;
    size_t input_width;  /* of a layer's own input; 0 for none */
    size_t first_shared; /* layers from here on write no cache */
    bool keys_as_values; /* in the global layers of a folder */
    hr_windows windows;
    hr_gemma_kind kinds[2]; /* global, then windowed */
    uint32_t kv_heads[HR_MAX_LAYERS], ffn[HR_MAX_LAYERS];
} hr_gemma4_settings;

/* Also fills the loader's shape, with the sizes of the first layer. */
void hr_gemma4_load_settings(hr_loader *l, hr_gemma4_settings *g);

#endif
