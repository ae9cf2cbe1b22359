/* Applying LoRA adapters to a plan. The model's own weights stay as they are, so they may have any type. */
#ifndef HR_MODELS_LORA_H
#define HR_MODELS_LORA_H

#include "models/family.h"
#include "models/lora_file.h"

/* Rewrites a plan that hr_family_build made, and finishes it again. None of its projections has an addend yet. Its new
 * matrices point into the adapters. A pair that has no place in the plan is an error, unless it is for a part that the
 * family skips, such as an image encoder.
 */
hr_status hr_lora_apply(hr_plan *plan, const hr_model_shape *shape, const hr_adapter *adapters, size_t count,
                        hr_error *error);

#endif
