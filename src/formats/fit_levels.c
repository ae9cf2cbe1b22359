/* Chooses the steps of the types whose codes name uneven levels. As in fit.c, we try steps that can be stored. */
#include "formats/fit.h"
#include "formats/fit_lanes.h"

enum { LEVELS = 16, TRIED = 16, SIDE = TRIED / 2 };

/* Both rise. MXFP4 has two zeros, and the second is never chosen. */
static const float iq4_levels[LEVELS] = {HR_IQ4_LEVELS};
static const float mxfp4_levels[LEVELS] = {-12, -8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 12, 12};
static const int8_t mxfp4_codes[LEVELS] = {15, 14, 13, 12, 11, 10, 9, 0, 1, 2, 3, 4, 5, 6, 7, 7};

/* The first of the steps with the least error. `count` is a multiple of LANES. */
static size_t best_step(const float *values, const float *levels, const float *steps, size_t count)
{
    lanes borders[LEVELS - 1];
    lane_bits gaps[LEVELS - 1];
    for (size_t k = 0; k + 1 < LEVELS; k++) {
        borders[k] = (lanes){0} + (levels[k] + levels[k + 1]) / 2;
        gaps[k] = (lane_bits){0} + (int32_t)(levels[k + 1] - levels[k]);
    }
    choice best = {0, INFINITY};
    for (size_t first = 0; first < count; first += LANES) {
        const lanes step = load(steps + first);
        const lanes inverse = 1.0F / step;
        lanes error = {0};
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++) {
            const lanes place = values[i] * inverse;
            lane_bits level = (lane_bits){0} + (int32_t)levels[0];
#pragma GCC unroll 16
            for (size_t k = 0; k + 1 < LEVELS; k++)
                level += (place > borders[k]) & gaps[k];
            const lanes miss = values[i] - step * __builtin_convertvector(level, lanes);
            error += miss * miss;
        }
        keep_best(&best, first, error);
    }
    return best.grid;
}

static void round_to_levels(const float *values, const float *levels, float step, int8_t *codes)
{
    const float inverse = step != 0 ? 1 / step : 0;
    for (size_t i = 0; i < HR_SMALL_BLOCK; i += LANES) {
        const lanes place = load(values + i) * inverse;
        lane_bits code = {0};
        for (size_t k = 0; k + 1 < LEVELS; k++)
            code -= place > (levels[k] + levels[k + 1]) / 2;
        for (size_t lane = 0; lane < LANES; lane++)
            codes[i + lane] = (int8_t)code[lane];
    }
}

float hr_fit_iq4_nl(const float values[HR_SMALL_BLOCK], int8_t codes[HR_SMALL_BLOCK])
{
    /* The peak goes on or near either end of the levels. */
    const float peak = peak_of(extent_of(values, HR_SMALL_BLOCK));
    float steps[TRIED];
    for (size_t first = 0; first < TRIED; first += LANES) {
        const float end = first < SIDE ? iq4_levels[0] : iq4_levels[LEVELS - 1];
        const lanes stretch = 1 + (4 - (float)(first % SIDE) - (lanes){0, 1, 2, 3}) / 32;
        const lanes stored = nearest_f16(peak / (end * stretch));
        memcpy(steps + first, &stored, sizeof stored);
    }
    const float step = steps[best_step(values, iq4_levels, steps, TRIED)];
    round_to_levels(values, iq4_levels, step, codes);
    return step;
}

float hr_fit_iq4_xs(const float values[HR_K_BLOCK], int8_t steps[HR_K_GROUPS], int8_t codes[HR_K_BLOCK])
{
    const float unit = f16_at_least(fabsf(peak_of(extent_of(values, HR_K_BLOCK))) / (113 * 31));
    for (size_t g = 0; g < HR_K_GROUPS; g++, values += HR_SMALL_BLOCK, codes += HR_SMALL_BLOCK) {
        const float peak = peak_of(extent_of(values, HR_SMALL_BLOCK));
        float units[TRIED], tried[TRIED];
        for (size_t i = 0; i < TRIED; i++) {
            const float end = i < SIDE ? iq4_levels[0] : iq4_levels[LEVELS - 1];
            units[i] = clamp(in_units(peak / end, unit, -32, 31) + (float)(i % SIDE) - 4, -32, 31);
            tried[i] = unit * units[i];
        }
        const size_t best = best_step(values, iq4_levels, tried, TRIED);
        steps[g] = (int8_t)units[best];
        round_to_levels(values, iq4_levels, tried[best], codes);
    }
    return unit;
}

uint8_t hr_fit_mxfp4(const float values[HR_SMALL_BLOCK], int8_t codes[HR_SMALL_BLOCK])
{
    /* The first exponent puts the peak between levels 8 and 16. Below 2 a step is subnormal, and above 252 level 12 is
     * infinite. */
    static const float moves[LANES] = {0, 1, -1, 0};
    const float peak = peak_of(extent_of(values, HR_SMALL_BLOCK));
    float exponents[LANES], steps[LANES];
    for (size_t i = 0; i < LANES; i++) {
        exponents[i] = clamp((float)(hr_float_bits(peak) >> 23 & 0xff) - 2 + moves[i], 2, 252);
        steps[i] = hr_mxfp4_step((uint32_t)exponents[i]);
    }
    const size_t best = best_step(values, mxfp4_levels, steps, LANES);
    round_to_levels(values, mxfp4_levels, steps[best], codes);
    for (size_t i = 0; i < HR_SMALL_BLOCK; i++)
        codes[i] = mxfp4_codes[codes[i]];
    return (uint8_t)exponents[best];
}
