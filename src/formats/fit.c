/* Chooses scales by trying them.
 *
 * A group of values is stored as points of an even grid. Rounding error jumps about as the grid moves, so a scale
 * that is fitted as a real number loses its luck when it is rounded for storage. We therefore try only grids that
 * the block can store, measure the true error of each, four at a time, and keep the best. */
#include "formats/fit.h"

#include "formats/fit_lanes.h"

enum { MAX_GRIDS = 64 };

typedef struct code_range {
    float lowest, highest;
} code_range;

/* The points of grid g are step[g] * code - depth[g]. */
typedef struct grids {
    float step[MAX_GRIDS], depth[MAX_GRIDS];
} grids;

static inline lanes nearest_codes(lanes places, code_range range)
{
    return ROUNDED(clamp_lanes(places, range.lowest, range.highest));
}

/* The first of the grids with the least error. `grid_count` is a multiple of LANES. A step of zero needs no care:
 * whatever code the division leads to, its point is the same. */
static choice best_grid(const float *values, size_t count, code_range range, const grids *tried, size_t grid_count)
{
    lanes spread[HR_SMALL_BLOCK];
    for (size_t i = 0; i < count; i++)
        spread[i] = (lanes){values[i], values[i], values[i], values[i]};

    choice best = {0, INFINITY};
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
        keep_best(&best, first, error);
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

/* The nearest f16, unless that could be more than a hundredth too small. */
static float f16_near(float value)
{
    const float nearest = nearest_f16((lanes){value})[0];
    return fabsf(value) >= 0x1p-18F ? nearest : copysignf(f16_at_least(fabsf(value)), value);
}

float hr_fit_small(const float values[HR_SMALL_BLOCK], int bits, int8_t codes[HR_SMALL_BLOCK])
{
    /* The peak takes the negative side, which has one more code; each grid puts it at another place near the end.
     * Those include the end itself and the mirror of the other end. Q8_0 leaves out -128, which kernels that negate
     * codes cannot take. */
    enum { GRIDS = 8 };
    const float end = bits == 8 ? 127.0F : (float)(1 << (bits - 1));
    const code_range range = {-end, bits == 8 ? end : end - 1};
    const float spacing = bits == 8 ? 0.5F : 0.25F;
    const float past_end = bits == 8 ? 0.0F : bits == 5 ? 2.0F : 3.0F;
    const float peak = peak_of(extent_of(values, HR_SMALL_BLOCK));

    grids tried;
    for (size_t first = 0; first < GRIDS; first += LANES) {
        const lanes places = end + (past_end - (float)first - (lanes){0, 1, 2, 3}) * spacing;
        const lanes steps = nearest_f16(-peak / places);
        memcpy(tried.step + first, &steps, sizeof steps);
    }
    memset(tried.depth, 0, GRIDS * sizeof(float));
    const float step = tried.step[best_grid(values, HR_SMALL_BLOCK, range, &tried, GRIDS).grid];
    round_to_grid(values, HR_SMALL_BLOCK, range, step, 0, codes);
    return step;
}

float hr_fit_based(const float values[HR_SMALL_BLOCK], int bits, float *base, int8_t codes[HR_SMALL_BLOCK])
{
    /* The first grids reach from end to end, and one of them has a point in the middle, for ternary weights. The finer
     * ones cannot reach, and start at several places. */
    enum { STEPS = 4, GRIDS = STEPS * LANES };
    const code_range range = {0, (float)((1 << bits) - 1)};
    const extent span = extent_of(values, HR_SMALL_BLOCK);
    grids tried;
    for (size_t row = 0; row < STEPS; row++) {
        const lanes steps = nearest_f16((span.high - span.low) /
                                        (range.highest + (float)row / 4 - (lanes){0, 0, 0, row == 0 ? 1.0F : 0}));
        const lanes spare = span.high - span.low - steps * range.highest;
        const lanes shifts = row == 0 ? steps * (lanes){0, -0.1F, 0.1F, 0} : spare * (lanes){0, 0.35F, 0.65F, 1};
        const lanes depths = -nearest_f16(span.low + shifts);
        memcpy(tried.step + row * LANES, &steps, sizeof steps);
        memcpy(tried.depth + row * LANES, &depths, sizeof depths);
    }
    const size_t best = best_grid(values, HR_SMALL_BLOCK, range, &tried, GRIDS).grid;
    round_to_grid(values, HR_SMALL_BLOCK, range, tried.step[best], tried.depth[best], codes);
    *base = -tried.depth[best];
    return tried.step[best];
}

/* Weights that were quantised once, or trained to be, already lie on a grid in every group, and only a unit that
 * divides its step can keep them there. Gives the coarsest such step, or 0 for ordinary weights; `steps` gets each
 * group's. A grid starts at the low end of its group's span, or with a signed range has the peak on its negative side.
 */
static float coarsest_lattice(const float *values, const extent *spans, size_t groups, code_range range, float *steps)
{
    const bool is_signed = range.lowest < 0;
    const size_t group_size = HR_K_BLOCK / groups;
    float coarsest = 0;
    for (size_t g = 0; g < groups; g++) {
        const extent span = spans[g];
        const float reach = is_signed ? -peak_of(span) : span.high - span.low;
        grids tried;
        for (size_t i = 0; i < LANES; i++) {
            tried.step[i] = reach / ((is_signed ? -range.lowest : range.highest) - (float)i);
            tried.depth[i] = is_signed ? 0 : -span.low;
        }
        const choice best = best_grid(values + g * group_size, group_size, range, &tried, LANES);
        const float step = tried.step[best.grid];
        if (best.error > step * step * (float)group_size / 100) /* rounding at random gives a twelfth */
            return 0;
        steps[g] = step;
        coarsest = fabsf(step) > fabsf(coarsest) ? step : coarsest;
    }
    return coarsest;
}

float hr_fit_signed_k(const float values[HR_K_BLOCK], int bits, int8_t steps[HR_Q6_K_GROUPS], int8_t codes[HR_K_BLOCK])
{
    enum { GRIDS = 16 };
    const float end = (float)(1 << (bits - 1)), most = bits == 6 ? 128 : 32; /* of the codes, and of the steps */
    const code_range range = {-end, end - 1};
    extent spans[HR_Q6_K_GROUPS];
    float largest = 0;
    for (size_t g = 0; g < HR_Q6_K_GROUPS; g++) {
        spans[g] = extent_of(values + g * HR_Q6_K_GROUP, HR_Q6_K_GROUP);
        largest = fmaxf(largest, fabsf(peak_of(spans[g])));
    }
    const float innermost = bits == 6 ? 29 : 3.6F; /* the code that the largest peak can go in to */
    float lattice_steps[HR_Q6_K_GROUPS];
    const float lattice = coarsest_lattice(values, spans, HR_Q6_K_GROUPS, range, lattice_steps);
    const float unit = lattice != 0 ? f16_near(lattice / -most) : f16_at_least(largest / (innermost * (most - 1)));
    for (size_t g = 0; g < HR_Q6_K_GROUPS; g++, values += HR_Q6_K_GROUP, codes += HR_Q6_K_GROUP) {
        /* From the step that puts the peak just past the lowest code, towards coarser ones. */
        const float peak = peak_of(spans[g]);
        const float sign = (peak > 0) == (unit > 0) ? -1 : 1;
        const float finest = in_units(fabsf(peak) / (end + 0.7F), fabsf(unit), 0, most);
        float units[GRIDS];
        grids tried;
        for (size_t i = 0; i < GRIDS; i++) {
            units[i] = clamp(sign * (finest + (float)i), -most, most - 1);
            tried.step[i] = unit * units[i];
            tried.depth[i] = 0;
        }
        const size_t best = best_grid(values, HR_Q6_K_GROUP, range, &tried, GRIDS).grid;
        steps[g] = (int8_t)units[best];
        round_to_grid(values, HR_Q6_K_GROUP, range, tried.step[best], 0, codes);
    }
    return unit;
}

typedef struct k_shape {
    size_t groups, group_size;
    code_range range;
    float most; /* the largest step or depth */
} k_shape;

/* Tries the steps around the likely one. Each is tried with the depths around the one that centres the
 * grid, and with the two that put an end of the grid on an end of the group. */
static void fit_k_group(const float *values, extent span, float likely_step, const k_shape *shape, hr_k_fit *fit,
                        size_t group)
{
    enum { FINER = 4, STEPS = 8, CENTRED = 5, DEPTHS = CENTRED + 2, GRIDS = STEPS * DEPTHS };
    const code_range range = shape->range;
    const float most = shape->most;
    const float middle = in_units(likely_step, fit->step_unit, FINER, most + 1 - STEPS + FINER);
    const float unit = fit->depth_unit;
    const float at_low = in_units(-span.low, unit, 0, most);
    uint8_t steps[GRIDS], depths[GRIDS];
    grids tried;
    for (size_t row = 0, i = 0; row < STEPS; row++) {
        const float step = middle - FINER + (float)row;
        const float under_high = fit->step_unit * step * range.highest - span.high;
        const float at_high = in_units(under_high, unit, 0, most);
        const float first = in_units((under_high - span.low - (CENTRED - 1) * unit) / 2, unit, 0, most + 1 - CENTRED);
        for (size_t column = 0; column < DEPTHS; column++, i++) {
            const float depth = column < CENTRED ? first + (float)column : column == CENTRED ? at_low : at_high;
            steps[i] = (uint8_t)step;
            depths[i] = (uint8_t)depth;
            tried.step[i] = fit->step_unit * step;
            tried.depth[i] = unit * depth;
        }
    }
    const size_t best = best_grid(values, shape->group_size, range, &tried, GRIDS).grid;
    fit->steps[group] = steps[best];
    fit->depths[group] = depths[best];
    round_to_grid(values, shape->group_size, range, tried.step[best], tried.depth[best],
                  fit->codes + group * shape->group_size);
}

/* With the codes settled, the two units that fit best solve a pair of linear equations. */
static void refit_units(const float *values, const k_shape *shape, hr_k_fit *fit)
{
    /* Sums of products of s (step times code), d (depth) and x (value). */
    double ss = 0, sd = 0, dd = 0, sx = 0, dx = 0;
    for (size_t g = 0; g < shape->groups; g++) {
        float sum_c = 0, sum_cc = 0, sum_cx = 0, sum_x = 0;
        for (size_t i = g * shape->group_size; i < (g + 1) * shape->group_size; i++) {
            const float code = fit->codes[i];
            sum_c += code;
            sum_cc += code * code;
            sum_cx += code * values[i];
            sum_x += values[i];
        }
        const double step = fit->steps[g], depth = fit->depths[g];
        ss += step * step * sum_cc;
        sd += step * depth * sum_c;
        dd += depth * depth * (double)shape->group_size;
        sx += step * sum_cx;
        dx += depth * sum_x;
    }
    const double determinant = ss * dd - sd * sd;
    if (determinant <= 0)
        return;
    const double step_unit = (sx * dd - dx * sd) / determinant;
    const double depth_unit = (sx * sd - dx * ss) / determinant;
    const lanes stored = nearest_f16((lanes){(float)step_unit, (float)depth_unit});
    /* Rounding to f16 can cost more than the fit gained. */
    const double misses[2][2] = {{fit->step_unit - step_unit, fit->depth_unit - depth_unit},
                                 {stored[0] - step_unit, stored[1] - depth_unit}};
    double excess[2];
    for (size_t i = 0; i < 2; i++)
        excess[i] =
            ss * misses[i][0] * misses[i][0] - 2 * sd * misses[i][0] * misses[i][1] + dd * misses[i][1] * misses[i][1];
    if (excess[1] < excess[0]) {
        fit->step_unit = stored[0];
        fit->depth_unit = stored[1];
    }
}

void hr_fit_k(const float values[HR_K_BLOCK], int bits, hr_k_fit *fit)
{
    const code_range range = {0, (float)((1 << bits) - 1)};
    const k_shape shape = bits == 2 ? (k_shape){HR_Q6_K_GROUPS, HR_Q6_K_GROUP, range, 15}
                                    : (k_shape){HR_K_GROUPS, HR_SMALL_BLOCK, range, 63};
    /* All depths have one sign: the grids start below zero, unless no value lies there. */
    const bool is_positive = extent_of(values, HR_K_BLOCK).low >= 0;
    extent spans[HR_Q6_K_GROUPS];
    float widest = 0;
    float deepest = 0;
    for (size_t g = 0; g < shape.groups; g++) {
        spans[g] = extent_of(values + g * shape.group_size, shape.group_size);
        spans[g].low = is_positive ? spans[g].low : fminf(spans[g].low, 0);
        widest = fmaxf(widest, spans[g].high - spans[g].low);
        deepest = fmaxf(deepest, fabsf(spans[g].low));
    }
    /* The widest group gets 60 of the 63 units, which leaves it room to try coarser steps. With 2 bits
     * it will want finer ones. */
    const float share = bits == 2 ? 16 : 60;
    float lattice_steps[HR_Q6_K_GROUPS];
    const float lattice = coarsest_lattice(values, spans, shape.groups, range, lattice_steps);
    fit->step_unit = lattice > 0 ? f16_near(lattice / shape.most) : f16_at_least(widest / (range.highest * share));
    fit->depth_unit = lattice > 0 ? f16_near(deepest / shape.most) : f16_at_least(deepest / fminf(share, shape.most));
    fit->depth_unit = is_positive ? -fit->depth_unit : fit->depth_unit;
    for (size_t g = 0; g < shape.groups; g++) {
        const float likely_step = lattice > 0 ? lattice_steps[g] : (spans[g].high - spans[g].low) / range.highest;
        fit_k_group(values + g * shape.group_size, spans[g], likely_step, &shape, fit, g);
    }
    refit_units(values, &shape, fit);
}
