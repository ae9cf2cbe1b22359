/* The five operators on the CPU. */
#ifndef HR_BACKENDS_CPU_OPERATORS_H
#define HR_BACKENDS_CPU_OPERATORS_H

#include "backends/cpu/state.h"

/* post = (residual + rms(x) * w1) * scale, then pre = rms(post) * w2. `residual` may be NULL, and so may `pre` and
 * `w2`. */
typedef struct hr_norm_pair_rows {
    const hr_cpu *cpu;
    size_t rows, width;
    const float *x, *residual, *w1, *w2;
    float *post, *pre;
    float epsilon;
    float scale; /* 0 for none */
} hr_norm_pair_rows;
void hr_cpu_norm_pair_rows(const hr_norm_pair_rows *job);

hr_status hr_cpu_norm_pair(hr_device *device, const hr_norm_pair_args *args, hr_error *error);
hr_status hr_cpu_softmax(hr_device *device, const hr_softmax_args *args, hr_error *error);
hr_status hr_cpu_product(hr_device *device, const hr_product *product, hr_error *error);

#endif
