/* Choosing the scales and codes of one quantised block. Any input gives a block with finite scales. */
#ifndef HR_FORMATS_FIT_H
#define HR_FORMATS_FIT_H

#include "formats/blocks.h"

/* Both give the block's step, which f16 holds exactly, and signed codes. `bits` is 4, 5 or 8. */
float hr_fit_small(const float values[HR_SMALL_BLOCK], int bits, int8_t codes[HR_SMALL_BLOCK]);
float hr_fit_q6_k(const float values[HR_K_BLOCK], int8_t steps[HR_Q6_K_GROUPS], int8_t codes[HR_K_BLOCK]);

typedef struct hr_k_fit {
    float step_unit, depth_unit;
    uint8_t steps[HR_K_GROUPS], depths[HR_K_GROUPS];
    int8_t codes[HR_K_BLOCK];
} hr_k_fit;

/* Q4_K or Q5_K: `bits` is 4 or 5. */
void hr_fit_k(const float values[HR_K_BLOCK], int bits, hr_k_fit *fit);

#endif
