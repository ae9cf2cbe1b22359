/* A LoRA adapter as its files hold it, in either format: pairs of thin matrices, by the module that they add to. */
#ifndef HR_MODELS_LORA_FILE_H
#define HR_MODELS_LORA_FILE_H

#include "formats/source.h"

#define HR_MERGE_IT "merge the adapter into its base model, and run that"

/* The module's weight gains scale * b * a. */
typedef struct hr_lora_pair {
    const char *module; /* "model.layers.0.mlp.up_proj" from PEFT, "blk.0.ffn_up" from GGUF */
    hr_matrix a;        /* [rank, inputs] */
    hr_matrix b;        /* [outputs, rank] */
    double scale;
} hr_lora_pair;

typedef struct hr_adapter {
    hr_source *source;
    hr_lora_pair *pairs;
    size_t pair_count;
    const char *family; /* as GGUF names it; NULL from PEFT, which does not say */
    hr_arena arena;
} hr_adapter;

/* Fills the zeroed `adapter`, with `scale` in that of each pair. One that holds anything but such pairs is refused.
 * The caller closes it, on failure too. */
hr_status hr_adapter_open(const char *path, double scale, hr_adapter *adapter, hr_error *error);
/* Says that its matrices will not be read again soon. */
void hr_adapter_release(const hr_adapter *adapter);
void hr_adapter_close(hr_adapter *adapter);

#endif
