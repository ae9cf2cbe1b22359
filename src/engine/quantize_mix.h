/* Which type each tensor of a quantised model gets. */
#ifndef HR_ENGINE_QUANTIZE_MIX_H
#define HR_ENGINE_QUANTIZE_MIX_H

#include "models/family.h"

/* The layers, or the models, in which a rule holds. */
typedef enum hr_mix_where {
    HR_MIX_NOWHERE,
    HR_MIX_FIRST_TWO,
    HR_MIX_FIRST_FOUR,
    HR_MIX_FIRST_SIXTEENTH,
    HR_MIX_FIRST_EIGHTH,
    HR_MIX_FAVOURED, /* the first and the last eighth, and every third layer between */
    HR_MIX_GROUPED,  /* four or more heads share each KV head */
} hr_mix_where;

/* Some matrices get a finer type: `there` in those layers, and elsewhere `otherwise`, unless that is 0. */
typedef struct hr_mix_rule {
    hr_mix_where where;
    hr_type there, otherwise;
} hr_mix_rule;

typedef struct hr_mix {
    const char *name, *alias;
    hr_type type;       /* of most matrices */
    uint32_t file_type; /* for general.file_type */
    hr_mix_rule values, ffn_output, attention_output;
} hr_mix;

/* `name` is in any letter case; NULL means the default. */
hr_status hr_mix_find(const char *name, const hr_mix **mix, hr_error *error);
const hr_type_info *hr_mix_choose(const hr_mix *mix, const hr_export *model, const hr_export_tensor *tensor);

#endif
