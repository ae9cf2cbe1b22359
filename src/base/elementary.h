/* Exponentials, logarithms and sines with the same bits on every system, which the C library's do not have.
 *
 * Each is within one unit in the last place, and treats infinities and NaN as its namesake does. */
#ifndef HR_BASE_ELEMENTARY_H
#define HR_BASE_ELEMENTARY_H

#include <math.h>

#include "base/numbers.h"

double hr_exp(double x);
double hr_log(double x);
double hr_log1p(double x);
double hr_tanh(double x);

/* For a base from 0 up, and an exponent from -1 to 1. */
double hr_pow(double base, double exponent);

typedef struct hr_sine_cosine {
    double sine, cosine;
} hr_sine_cosine;

/* Of any angle, however large. */
hr_sine_cosine hr_sincos(float angle);

/* A quick bound for a normal float above 0: up to 0.06 under the logarithm, and over it only by rounding. A float's
 * bits are its logarithm at each power of two, and a straight line between them. */
static inline double hr_log_from_below(double x)
{
    return ((double)hr_float_bits((float)x) * 0x1p-23 - 127) * M_LN2;
}

#endif
