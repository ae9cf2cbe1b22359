/* Quantising a model as it loads. */
#ifndef HR_ENGINE_QUANTIZE_LOAD_H
#define HR_ENGINE_QUANTIZE_LOAD_H

#include "engine/quantize_mix.h"

/* Gives each matrix of a plan the type and the blocks that hr_quantize would write. The plan is in GGUF's order. No
 * value is read yet: rows are encoded as a back end packs them. */
hr_status hr_quantize_plan(const hr_source *source, const hr_mix *mix, const hr_model_shape *shape, hr_plan *plan,
                           hr_error *error);
/* After packing: fails if a row held a value that its new type cannot store. */
hr_status hr_quantize_plan_status(const hr_source *source, const hr_plan *plan, hr_error *error);

#endif
