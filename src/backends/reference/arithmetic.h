/* The reference's arithmetic on one row, shared by its operators and its plans. Every sum is f64. */
#ifndef HR_BACKENDS_REFERENCE_ARITHMETIC_H
#define HR_BACKENDS_REFERENCE_ARITHMETIC_H

#include <math.h>

#include "headrace_types.h"

/* Four sums, since one would spend its time waiting for the last addition. */
static inline double hr_reference_dot(const float *a, const float *b, size_t count)
{
    double sums[4] = {0};
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (size_t lane = 0; lane < 4; lane++)
            sums[lane] += (double)a[i + lane] * b[i + lane];
    for (; i < count; i++)
        sums[0] += (double)a[i] * b[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* 1 / sqrt(mean((x - centre)^2) + epsilon). Zeros stay zeros even with no epsilon. */
static inline double hr_reference_rms_scale(const float *x, size_t count, double centre, float epsilon)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (x[i] - centre) * (x[i] - centre);
    const double square = sum / (double)count + epsilon;
    return square == 0 ? 0 : 1 / sqrt(square);
}

static inline double hr_reference_sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static inline float hr_reference_cap(float logit, float cap)
{
    return cap > 0 ? (float)(cap * tanh((double)logit / cap)) : logit;
}

/* The lowest index of the largest value that is neither NaN nor at `skip`, or HR_NO_INDEX. */
static inline int32_t hr_reference_argmax(const float *values, size_t count, int32_t skip)
{
    int32_t best = HR_NO_INDEX;
    for (int32_t i = 0; (size_t)i < count; i++)
        if (i != skip && !isnan(values[i]) && (best == HR_NO_INDEX || values[i] > values[best]))
            best = i;
    return best;
}

/* A step's choice, as hr_step defines it. */
static inline int32_t hr_reference_best_logit(const float *logits, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (isnan(logits[i]))
            return HR_NO_INDEX;
    const int32_t best = hr_reference_argmax(logits, count, HR_NO_INDEX);
    return best == HR_NO_INDEX || isinf(logits[best]) ? HR_NO_INDEX : best;
}

#endif
