/* Fused multiply-adds in portable C, with the bits of fmaf. Without an instruction for it, fmaf is a slow call. */
#ifndef HR_BACKENDS_CPU_FMA_H
#define HR_BACKENDS_CPU_FMA_H

#include <float.h>
#include <math.h>

#include "backends/cpu/packed.h"

/* c = a * b + c, for HR_LANES values. */
static inline void hr_fma_lanes(const float *a, const float *b, float *c)
{
#if !defined(FP_FAST_FMAF) && FLT_EVAL_METHOD == 0
    /* In f64 the product is exact, and the sum is rounded twice. That differs from rounding once only if the first
     * rounding lands midway between two floats. Among normal floats, the 29 bits that f32 lacks show it. */
    float results[HR_LANES];
    uint32_t doubts[HR_LANES];
    uint32_t any = 0;
    for (int i = 0; i < HR_LANES; i++) {
        const double sum = (double)a[i] * b[i] + c[i];
        uint64_t bits = 0;
        memcpy(&bits, &sum, sizeof bits);
        results[i] = (float)sum;
        const uint32_t exponent = (uint32_t)(bits >> 32) & 0x7ff00000;
        doubts[i] = (((uint32_t)bits & 0x1fffffff) == 0x10000000) | ((exponent != 0) & (exponent < (1023 - 126) << 20));
        any |= doubts[i];
    }
    for (int i = 0; any != 0 && i < HR_LANES; i++)
        if (doubts[i] != 0)
            results[i] = fmaf(a[i], b[i], c[i]);
    memcpy(c, results, sizeof results);
#else
    for (int i = 0; i < HR_LANES; i++)
        c[i] = fmaf(a[i], b[i], c[i]);
#endif
}

#endif
