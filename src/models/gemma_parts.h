/* What Gemma 2, 3 and 4 share: a norm on each side of each branch, GeGLU, and windowed layers between global ones.
 *
 * A branch reads `normed` and writes `branch`. A norm pair then adds it to the residual, and norms that for the next.
 */
#ifndef HR_MODELS_GEMMA_PARTS_H
#define HR_MODELS_GEMMA_PARTS_H

#include "models/parts.h"

/* One kind of layer, global or windowed. Each keeps its own slots, since their heads may differ in size. */
typedef struct hr_gemma_kind {
    size_t head_size, window;
    int32_t rotation;
    int32_t cache; /* of the last such layer that wrote one */
    hr_slot queries, mixed;
} hr_gemma_kind;

typedef struct hr_gemma {
    /* The family sets these. */
    unsigned norm_traits;
    bool norms_heads, norms_values;
    float score_scale, score_cap;
    double query_scale; /* what GGUF cannot state of the scores' scale, and so holds in the queries' norm */

    hr_decoder_builder decoder;
    hr_slot branch;
    hr_vocabulary_weights vocabulary;
} hr_gemma;

/* Where a layer's keys and values come from. */
typedef enum hr_gemma_memory {
    HR_OWN_KEYS_AND_VALUES,
    HR_KEYS_AS_VALUES,
    HR_SHARED_CACHE, /* that of its kind */
} hr_gemma_memory;

hr_gemma_kind hr_gemma_kind_of(size_t head_size, size_t window, int32_t rotation);
/* Sets the two scales. GGUF implies 1 / sqrt(head size), but for the 27B model, known by its number of layers. */
void hr_gemma_load_scales(hr_loader *l, hr_gemma *m, size_t layers_of_27b);

/* Embeds the tokens, and norms them for the first layer. */
void hr_gemma_start(hr_loader *l, hr_gemma *m, float epsilon, size_t default_vocabulary);
/* The attention and its norm pair. */
void hr_gemma_attend(hr_loader *l, hr_gemma *m, size_t layer, hr_gemma_kind *kind, size_t kv_heads,
                     hr_gemma_memory memory);
void hr_gemma_feed_forward(hr_loader *l, hr_gemma *m, size_t layer, size_t width);
/* The norm pair that ends a layer. `post` norms `in`; `scale` is as in hr_norm_pair_op. */
void hr_gemma_end_layer(hr_loader *l, hr_gemma *m, size_t layer, hr_slot in, const hr_module *post, float scale);
/* Every layer of a Gemma 2 or 3. `rotations` has that of the global layers, then that of the windowed ones. */
void hr_gemma_add_plain_layers(hr_loader *l, hr_gemma *m, const hr_windows *windows, const int32_t *rotations);

extern const hr_module hr_gemma_value, hr_gemma_post_ffn;

#endif
