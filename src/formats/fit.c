/* Chooses scales by trying them.
 *
 * A group of values is stored as points of an even grid. Rounding error jumps about as the grid moves, so a scale
 * that is fitted as a real number loses its luck when it is rounded for storage. We therefore try only grids that
 * the block can store, measure the true error of each, four at a time, and keep the best. */
#include "formats/fit.h"

#include <math.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { LANES = 4, MAX_GRIDS = 64 };
typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

#define LARGEST_F16 65504.0F

typedef struct code_range {
    float lowest, highest;
} code_range;

/* The points of grid g are step[g] * code - depth[g]. */
typedef struct grids {
    float step[MAX_GRIDS], depth[MAX_GRIDS];
} grids;

/* NaN becomes `lowest`. */
static inline float clamp(float value, float lowest, float highest)
{
    value = value > lowest ? value : lowest;
    return value < highest ? value : highest;
}

/* Floats near this constant are whole numbers, so the addition rounds. */
#define ROUNDED(value) (((value) + 0x1.8p23F) - 0x1.8p23F)

static inline lanes nearest_codes(lanes places, code_range range)
{
#ifdef __SSE2__
    places = _mm_min_ps(_mm_max_ps(places, _mm_set1_ps(range.lowest)), _mm_set1_ps(range.highest));
#else
    for (size_t lane = 0; lane < LANES; lane++)
        places[lane] = clamp(places[lane], range.lowest, range.highest);
#endif
    return ROUNDED(places);
}

static inline lanes load(const float *values)
{
    lanes loaded;
    memcpy(&loaded, values, sizeof loaded);
    return loaded;
}

/* The first of the grids with the least error. `grid_count` is a multiple of LANES. A step of zero needs no care:
 * whatever code the division leads to, its point is the same. */
static size_t best_grid(const float *values, size_t count, code_range range, const grids *tried, size_t grid_count)
{
    lanes spread[HR_SMALL_BLOCK];
    for (size_t i = 0; i < count; i++)
        spread[i] = (lanes){values[i], values[i], values[i], values[i]};

    size_t best = 0;
    float least = INFINITY;
    for (size_t first = 0; first < grid_count; first += LANES) {
        const lanes step = load(tried->step + first);
        const lanes depth = load(tried->depth + first);
        const lanes inverse = 1.0F / step;
        lanes error = {0};
        for (size_t i = 0; i < count; i++) {
            const lanes height = spread[i] + depth;
            const lanes miss = height - step * nearest_codes(height * inverse, range);
            error += miss * miss;
        }
        for (size_t lane = 0; lane < LANES; lane++) {
            best = error[lane] < least ? first + lane : best;
            least = error[lane] < least ? error[lane] : least;
        }
    }
    return best;
}

static void round_to_grid(const float *values, size_t count, code_range range, float step, float depth, int8_t *codes)
{
    const float inverse = step != 0 ? 1 / step : 0;
    for (size_t i = 0; i < count; i += LANES) {
        const lanes nearest = nearest_codes((load(values + i) + depth) * inverse, range);
        for (size_t lane = 0; lane < LANES; lane++)
            codes[i + lane] = (int8_t)nearest[lane];
    }
}

typedef struct extent {
    float low, high; /* of the values and zero */
} extent;

static extent extent_of(const float *values, size_t count)
{
    extent found = {0, 0};
    for (size_t i = 0; i < count; i++) {
        found.low = values[i] < found.low ? values[i] : found.low;
        found.high = values[i] > found.high ? values[i] : found.high;
    }
    return found;
}

/* The value that is farthest from zero. */
static float peak_of(const float *values, size_t count)
{
    const extent found = extent_of(values, count);
    return found.high > -found.low ? found.high : found.low;
}

static float nearest_f16(float value)
{
    return hr_f16_to_float(hr_float_to_f16(clamp(value, -LARGEST_F16, LARGEST_F16)));
}

/* Units are often subnormal in f16, where rounding down would leave the widest group out of reach. */
static float f16_at_least(float value)
{
    value = clamp(value, 0, LARGEST_F16);
    const uint16_t bits = hr_float_to_f16(value);
    return hr_f16_to_float(hr_f16_to_float(bits) < value ? bits + 1 : bits);
}

float hr_fit_small(const float values[HR_SMALL_BLOCK], int bits, int8_t codes[HR_SMALL_BLOCK])
{
    /* The peak takes the negative side, which has one more code; each grid puts it at another place near the end.
     * Q8_0 leaves out -128, which some kernels cannot negate. */
    enum { GRIDS = 16 };
    const float end = bits == 8 ? 127.0F : (float)(1 << (bits - 1));
    const code_range range = {-end, bits == 8 ? end : end - 1};
    const float spacing = bits == 8 ? 0.5F : bits == 5 ? 0.2F : 0.14F;
    const float past_end = bits == 8 ? 0.0F : bits == 5 ? 4.0F : 6.0F;
    const float peak = peak_of(values, HR_SMALL_BLOCK);

    grids tried;
    for (size_t g = 0; g < GRIDS; g++) {
        tried.step[g] = nearest_f16(-peak / (end + (past_end - (float)g) * spacing));
        tried.depth[g] = 0;
    }
    const float step = tried.step[best_grid(values, HR_SMALL_BLOCK, range, &tried, GRIDS)];
    round_to_grid(values, HR_SMALL_BLOCK, range, step, 0, codes);
    return step;
}

/* The multiple of `unit` that is nearest to `value`, in units. */
static float in_units(float value, float unit, float lowest, float highest)
{
    return ROUNDED(clamp(unit != 0 ? value / unit : 0, lowest, highest));
}

float hr_fit_q6_k(const float values[HR_K_BLOCK], int8_t steps[HR_Q6_K_GROUPS], int8_t codes[HR_K_BLOCK])
{
    enum { GRIDS = 16 };
    const code_range range = {-32, 31};
    const float unit = f16_at_least(fabsf(peak_of(values, HR_K_BLOCK)) / (29 * 127));
    for (size_t g = 0; g < HR_Q6_K_GROUPS; g++, values += HR_Q6_K_GROUP, codes += HR_Q6_K_GROUP) {
        /* From the step that puts the peak just past code -32, towards coarser ones. */
        const float peak = peak_of(values, HR_Q6_K_GROUP);
        const float sign = peak > 0 ? -1 : 1;
        const float finest = in_units(fabsf(peak) / 32.7F, unit, 0, 127);
        float units[GRIDS];
        grids tried;
        for (size_t i = 0; i < GRIDS; i++) {
            units[i] = sign * clamp(finest + (float)i, 0, 127);
            tried.step[i] = unit * units[i];
            tried.depth[i] = 0;
        }
        const size_t best = best_grid(values, HR_Q6_K_GROUP, range, &tried, GRIDS);
        steps[g] = (int8_t)units[best];
        round_to_grid(values, HR_Q6_K_GROUP, range, tried.step[best], 0, codes);
    }
    return unit;
}

/* Tries the steps around the one that spans the group, each with the depths around the one that centres it. */
static void fit_k_group(const float *values, extent span, code_range range, hr_k_fit *fit, size_t group)
{
    enum { STEPS = 7, DEPTHS = 6, GRIDS = 44 };
    const float spanning = in_units((span.high - span.low) / range.highest, fit->step_unit, 3, 60);
    uint8_t steps[GRIDS], depths[GRIDS];
    grids tried;
    for (size_t i = 0; i < GRIDS; i++) {
        const size_t row = i / DEPTHS % STEPS;
        steps[i] = (uint8_t)(spanning - 3 + (float)row);
        tried.step[i] = fit->step_unit * (float)steps[i];
        const float centring = (tried.step[i] * range.highest - span.high - span.low) / 2;
        depths[i] = (uint8_t)(in_units(centring - 2.5F * fit->depth_unit, fit->depth_unit, 0, 64 - DEPTHS) +
                              (float)(i % DEPTHS));
        tried.depth[i] = fit->depth_unit * (float)depths[i];
    }
    const size_t best = best_grid(values, HR_SMALL_BLOCK, range, &tried, GRIDS);
    fit->steps[group] = steps[best];
    fit->depths[group] = depths[best];
    round_to_grid(values, HR_SMALL_BLOCK, range, tried.step[best], tried.depth[best],
                  fit->codes + group * HR_SMALL_BLOCK);
}

void hr_fit_k(const float values[HR_K_BLOCK], int bits, hr_k_fit *fit)
{
    const code_range range = {0, (float)((1 << bits) - 1)};
    extent spans[HR_K_GROUPS];
    float widest = 0;
    float deepest = 0;
    for (size_t g = 0; g < HR_K_GROUPS; g++) {
        spans[g] = extent_of(values + g * HR_SMALL_BLOCK, HR_SMALL_BLOCK);
        widest = fmaxf(widest, spans[g].high - spans[g].low);
        deepest = fmaxf(deepest, -spans[g].low);
    }
    fit->step_unit = f16_at_least(widest / (range.highest * 62));
    fit->depth_unit = f16_at_least(deepest / 62);
    for (size_t g = 0; g < HR_K_GROUPS; g++)
        fit_k_group(values + g * HR_SMALL_BLOCK, spans[g], range, fit, g);
}
