/* What the fitters share: arithmetic on four tries at a time, and scales that a block can store. */
#ifndef HR_FORMATS_FIT_LANES_H
#define HR_FORMATS_FIT_LANES_H

#include <math.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/numbers.h"

enum { LANES = 4 };
typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t lane_bits __attribute__((vector_size(sizeof(lanes))));

#define LARGEST_F16 65504.0F

/* NaN becomes `lowest`. */
static inline float clamp(float value, float lowest, float highest)
{
    value = value > lowest ? value : lowest;
    return value < highest ? value : highest;
}

/* Floats near this constant are whole numbers, so the addition rounds. */
#define ROUNDED(value) (((value) + 0x1.8p23F) - 0x1.8p23F)

static inline lanes clamp_lanes(lanes values, float lowest, float highest)
{
#ifdef __SSE2__
    return _mm_min_ps(_mm_max_ps(values, _mm_set1_ps(lowest)), _mm_set1_ps(highest));
#else
    for (size_t lane = 0; lane < LANES; lane++)
        values[lane] = clamp(values[lane], lowest, highest);
    return values;
#endif
}

static inline lanes load(const float *values)
{
    lanes loaded;
    memcpy(&loaded, values, sizeof loaded);
    return loaded;
}

typedef struct choice {
    size_t grid;
    float error; /* the sum of squares */
} choice;

static inline void keep_best(choice *best, size_t first, lanes error)
{
    for (size_t lane = 0; lane < LANES; lane++) {
        best->grid = error[lane] < best->error ? first + lane : best->grid;
        best->error = error[lane] < best->error ? error[lane] : best->error;
    }
}

typedef struct extent {
    float low, high;
} extent;

static inline extent extent_of(const float *values, size_t count)
{
    extent found = {values[0], values[0]};
    for (size_t i = 1; i < count; i++) {
        found.low = values[i] < found.low ? values[i] : found.low;
        found.high = values[i] > found.high ? values[i] : found.high;
    }
    return found;
}

/* The value that is farthest from zero. */
static inline float peak_of(extent span)
{
    return span.high > -span.low ? span.high : span.low;
}

/* Adding a number 2^13 times as large drops the 13 bits that f16 lacks. Its subnormals are spaced as 2^-14 is. */
static inline lanes nearest_f16(lanes values)
{
    values = clamp_lanes(values, -LARGEST_F16, LARGEST_F16);
    const lanes power = clamp_lanes((lanes)((lane_bits)values & 0x7f800000), 0x1p-14F, LARGEST_F16);
    return (values + power * 0x1.8p13F) - power * 0x1.8p13F;
}

/* Units are often subnormal in f16, where rounding down would leave the widest group out of reach. */
static inline float f16_at_least(float value)
{
    value = clamp(value, 0, LARGEST_F16);
    const uint16_t bits = hr_float_to_f16(value);
    return hr_f16_to_float(hr_f16_to_float(bits) < value ? bits + 1 : bits);
}

/* The multiple of `unit` that is nearest to `value`, in units. */
static inline float in_units(float value, float unit, float lowest, float highest)
{
    return ROUNDED(clamp(unit != 0 ? value / unit : 0, lowest, highest));
}

#endif
