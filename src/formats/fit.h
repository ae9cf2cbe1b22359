/* Choosing the scales and codes of one quantised block. Any input gives a block with finite scales. */
#ifndef HR_FORMATS_FIT_H
#define HR_FORMATS_FIT_H

#include "formats/blocks.h"

/* These give the block's step or unit, which f16 holds exactly. The first two give signed codes. */
/* `bits` is 4, 5 or 8. */
float hr_fit_small(const float values[HR_SMALL_BLOCK], int bits, int8_t codes[HR_SMALL_BLOCK]);
/* Q3_K or Q6_K. */
float hr_fit_signed_k(const float values[HR_K_BLOCK], int bits, int8_t steps[HR_Q6_K_GROUPS], int8_t codes[HR_K_BLOCK]);
/* Q4_1 or Q5_1. */
float hr_fit_based(const float values[HR_SMALL_BLOCK], int bits, float *base, int8_t codes[HR_SMALL_BLOCK]);
float hr_fit_iq4_nl(const float values[HR_SMALL_BLOCK], int8_t codes[HR_SMALL_BLOCK]);
float hr_fit_iq4_xs(const float values[HR_K_BLOCK], int8_t steps[HR_K_GROUPS], int8_t codes[HR_K_BLOCK]);

/* Gives the exponent. */
uint8_t hr_fit_mxfp4(const float values[HR_SMALL_BLOCK], int8_t codes[HR_SMALL_BLOCK]);

typedef struct hr_k_fit {
    float step_unit, depth_unit;
    uint8_t steps[HR_Q6_K_GROUPS], depths[HR_Q6_K_GROUPS];
    int8_t codes[HR_K_BLOCK];
} hr_k_fit;

/* Q2_K, Q4_K or Q5_K. */
void hr_fit_k(const float values[HR_K_BLOCK], int bits, hr_k_fit *fit);

#endif
