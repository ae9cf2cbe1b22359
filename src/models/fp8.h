/* FP8 checkpoints: F8_E4M3 tensors, each with a tensor of scales beside it. */
#ifndef HR_MODELS_FP8_H
#define HR_MODELS_FP8_H

#include "models/loader.h"

bool hr_is_fp8(const hr_loader *loader, const hr_tensor *tensor);
/* hr_take_tensor for such a tensor and its scales. The matrix is made, in blocks of HR_FP8. */
bool hr_take_fp8(hr_loader *loader, const char *name, size_t stack, size_t rows, size_t columns, hr_matrix *matrix);
/* Whether a tensor only says how to round activations or the KV cache to FP8. We keep those more precise. */
bool hr_is_activation_scale(const hr_loader *loader, const char *name);

#endif
