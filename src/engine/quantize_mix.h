/* Which type each tensor of a quantised model gets. */
#ifndef HR_ENGINE_QUANTIZE_MIX_H
#define HR_ENGINE_QUANTIZE_MIX_H

#include "models/family.h"

typedef enum hr_mix_extra {
    HR_MIX_PLAIN,
    HR_MIX_SMALL,  /* Q5_K for the values and the FFN's output in the first layers */
    HR_MIX_MEDIUM, /* Q6_K for them in half of the layers */
} hr_mix_extra;

typedef struct hr_mix {
    const char *name;
    hr_type type; /* of most matrices */
    hr_mix_extra extra;
    uint32_t file_type; /* for general.file_type */
} hr_mix;

/* `name` is in any letter case; NULL means the default. */
hr_status hr_mix_find(const char *name, const hr_mix **mix, hr_error *error);
const hr_type_info *hr_mix_choose(const hr_mix *mix, const hr_model_shape *shape, const hr_export_tensor *tensor);

#endif
