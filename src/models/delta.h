/* Gated DeltaNet: the recurrent branch that Qwen 3.5 has in place of attention in most layers. */
#ifndef HR_MODELS_DELTA_H
#define HR_MODELS_DELTA_H

#include "models/parts.h"

typedef struct hr_delta {
    hr_state state;
    bool fused; /* as in Qwen3-Next: two input tensors in the order of the key heads, and GGUF moves no value head */
    hr_slot mixed, gate, beta, alpha, out;
} hr_delta;

/* Loads the sizes. */
hr_delta hr_start_delta(hr_loader *loader, bool fused);
/* In the last layer this adds the select too. */
void hr_add_delta(hr_loader *loader, const hr_decoder_builder *decoder, hr_delta *delta, size_t layer);

#endif
