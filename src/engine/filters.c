/* Temperature, top-k, top-p and min-p, in that order and with the meaning that transformers gives them.
 *
 * Each keeps the tokens within some gap of the best, so all that is needed is where to cut. Nothing is sorted: a
 * radix selection finds the cuts of top-k and top-p among the few tokens that the blocks' maxima leave.
 *
 * Loops over one block have a fixed length and no branch, so that the compiler vectorises them. */
#include "engine/filters.h"

#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"

enum {
    LANES = 4,
    MAX_VOCABULARY = 1 << (63 - HR_MASS_BITS), /* so that a sum of masses fits in 64 bits */
    DIGIT_BITS = 11,                           /* three digits cover a float */
};

hr_status hr_row_init(hr_row *row, size_t vocabulary, hr_error *error)
{
    *row = (hr_row){.vocabulary = vocabulary, .block_count = hr_ceil_div(vocabulary, HR_ROW_BLOCK)};
    if (vocabulary > MAX_VOCABULARY)
        return hr_fail(error, HR_ERROR_LIMIT, "the vocabulary has %zu tokens, and the limit is %d", vocabulary,
                       MAX_VOCABULARY);
    row->block_maxima = calloc(row->block_count, sizeof(float));
    row->gaps = calloc(row->block_count * HR_ROW_BLOCK, sizeof(float));
    row->masses = calloc(row->block_count * HR_ROW_BLOCK, sizeof(float));
    return row->block_maxima != NULL && row->gaps != NULL && row->masses != NULL ? HR_OK : hr_fail_memory(error);
}

void hr_row_free(hr_row *row)
{
    free(row->block_maxima);
    free(row->gaps);
    free(row->masses);
    *row = (hr_row){0};
}

const float *hr_row_block(const hr_row *row, size_t block)
{
    return block + 1 < row->block_count ? row->scores + block * HR_ROW_BLOCK : row->last_block;
}

/* Maxima */

static float larger(float a, float b)
{
    return a > b ? a : b;
}

/* NaN if any score is. */
static float block_maximum(const float *scores)
{
    float maxima[LANES] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    for (size_t i = 0; i < HR_ROW_BLOCK; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            maxima[lane] = larger(maxima[lane], scores[i + lane]);
    int32_t any_nan = 0;
    for (size_t i = 0; i < HR_ROW_BLOCK; i++)
        any_nan |= isnan(scores[i]) ? -1 : 0;
    return any_nan != 0 ? NAN : larger(larger(maxima[0], maxima[1]), larger(maxima[2], maxima[3]));
}

bool hr_row_scan(hr_row *row, const float *scores)
{
    row->scores = scores;
    for (size_t i = 0, token = (row->block_count - 1) * HR_ROW_BLOCK; i < HR_ROW_BLOCK; i++, token++)
        row->last_block[i] = token < row->vocabulary ? scores[token] : -INFINITY;
    float top = -INFINITY;
    for (size_t block = 0; block < row->block_count; block++) {
        row->block_maxima[block] = block_maximum(hr_row_block(row, block));
        if (isnan(row->block_maxima[block]))
            return false;
        top = larger(top, row->block_maxima[block]);
    }
    row->top = top + 0.0F; /* never -0, so that no gap is, and gaps rank as their bits do */
    return isfinite(top);
}

size_t hr_row_best(const hr_row *row)
{
    size_t token = 0;
    while (row->block_maxima[token / HR_ROW_BLOCK] != row->top)
        token += HR_ROW_BLOCK;
    while (row->scores[token] != row->top)
        token++;
    return token;
}

/* Gaps and masses */

/* Lists in `gaps` those that are at most `reach`, in the order of the ids, and gives their number. */
static size_t gather(hr_row *row, float reach)
{
    const float top = row->top;
    size_t count = 0;
    for (size_t block = 0; block < row->block_count; block++) {
        if (top - row->block_maxima[block] > reach)
            continue;
        const float *scores = hr_row_block(row, block);
        for (size_t i = 0; i < HR_ROW_BLOCK; i++) {
            const float gap = top - scores[i];
            row->gaps[count] = gap;
            count += gap <= reach;
        }
    }
    return count;
}

static void weigh_block(float *restrict masses, const float *restrict gaps, float reach, float temperature)
{
    for (size_t i = 0; i < HR_ROW_BLOCK; i++)
        masses[i] = hr_mass(gaps[i], reach, temperature);
}

static uint64_t total_mass(const hr_row *row, float reach, float temperature)
{
    uint64_t total = 0;
    for (size_t block = 0; block < row->block_count; block++) {
        if (row->top - row->block_maxima[block] > reach)
            continue;
        const float *scores = hr_row_block(row, block);
        float gaps[HR_ROW_BLOCK];
        float masses[HR_ROW_BLOCK];
        for (size_t i = 0; i < HR_ROW_BLOCK; i++)
            gaps[i] = row->top - scores[i];
        weigh_block(masses, gaps, reach, temperature);
        for (size_t i = 0; i < HR_ROW_BLOCK; i += 2)
            total += hr_whole_mass(masses[i]) + hr_whole_mass(masses[i + 1]);
    }
    return total;
}

/* Cuts */

/* The smallest gap at which the masses so far reach `*target`, which is from 1 up to their sum. With `masses` NULL
 * each counts as 1. `*target` becomes the part that is left for those at that very gap. */
static float select_gap(const float *gaps, const float *masses, size_t count, uint64_t *target)
{
    uint32_t prefix = 0;
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        uint64_t sums[1 << DIGIT_BITS] = {0};
        prefix <<= DIGIT_BITS;
        for (size_t i = 0; i < count; i++) {
            const uint32_t digit = (hr_float_bits(gaps[i]) >> shift) ^ prefix;
            if (digit < HR_COUNT(sums))
                sums[digit] += masses != NULL ? hr_whole_mass(masses[i]) : 1;
        }
        uint32_t digit = 0;
        while (sums[digit] < *target)
            *target -= sums[digit++];
        prefix |= digit;
    }
    return hr_bits_float(prefix);
}

/* The k-th smallest of the first `count` gaps, if there are so many and it is within `reach`. */
static float kth_gap(const hr_row *row, size_t count, uint64_t k, float reach)
{
    return k <= count ? fminf(select_gap(row->gaps, NULL, count, &k), reach) : reach;
}

/* All that tie with the k-th best token stay. */
static float cut_top_k(hr_row *row, size_t k, float reach)
{
    /* The k best blocks hold at least k tokens that are as good as the worst of their maxima. */
    for (size_t block = 0; block < row->block_count; block++)
        row->gaps[block] = row->top - row->block_maxima[block];
    reach = kth_gap(row, row->block_count, k, reach);
    return kth_gap(row, gather(row, reach), k, reach);
}

/* Of the tokens at `gap`, the one at which their mass reaches `target`. The list holds `count` gaps. */
static size_t last_tie(const hr_row *row, size_t count, float gap, uint64_t target)
{
    size_t ties = 0;
    uint64_t mass = 1;
    for (size_t i = 0; i < count; i++) {
        if (row->gaps[i] == gap) {
            ties++;
            mass = hr_whole_mass(row->masses[i]);
        }
    }
    if (ties * mass - target < mass)
        return SIZE_MAX;
    for (size_t token = 0;; token++) {
        if (row->top - row->scores[token] != gap)
            continue;
        if (target <= mass)
            return token;
        target -= mass;
    }
}

/* Keeps the fewest best tokens that hold the share `top_p` of the mass within `reach`. */
static hr_cut cut_top_p(hr_row *row, const hr_draw *draw, float reach)
{
    const float temperature = draw->temperature;
    const uint64_t total = total_mass(row, reach, temperature);
    uint64_t target = hr_top_p_mass(draw, total);
    reach = fminf(reach, hr_tail_gap(draw, total - target, row->vocabulary));
    const size_t count = gather(row, reach);
    for (size_t first = 0; first < count; first += HR_ROW_BLOCK)
        weigh_block(row->masses + first, row->gaps + first, reach, temperature);
    const float gap = select_gap(row->gaps, row->masses, count, &target);
    return (hr_cut){gap, last_tie(row, count, gap, target)};
}

hr_cut hr_row_cut(hr_row *row, const hr_draw *draw)
{
    hr_cut cut = {draw->widest_gap, SIZE_MAX};
    if (draw->top_k != 0)
        cut.gap = cut_top_k(row, draw->top_k, cut.gap);
    if (draw->top_p < 1)
        cut = cut_top_p(row, draw, cut.gap);
    return draw->min_p_gap < cut.gap ? (hr_cut){draw->min_p_gap, SIZE_MAX} : cut;
}
