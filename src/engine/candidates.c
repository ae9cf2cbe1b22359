/* Temperature, top-k, top-p and min-p, in that order and with the meaning that transformers gives them.
 *
 * Nothing is sorted. One pass finds the maximum of each block, from which most blocks can be skipped, and a radix
 * selection finds where top-k and top-p cut. Masses are summed as integers, so the order of a sum changes nothing,
 * and they come from plain f32 operations that every device rounds alike. A token that is 2^40 times less likely
 * than the best has no mass. */
#include "engine/candidates.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"

enum {
    BLOCK = 64, /* scores under one maximum. Loops of this fixed length are vectorised by the compiler */
    LANES = 4,
    MASS_BITS = 40,
    MAX_VOCABULARY = 1 << (63 - MASS_BITS), /* so that a sum of masses fits in 64 bits */
    DIGIT_BITS = 11,                        /* three digits cover a float */
};

hr_status hr_candidates_init(hr_candidates *candidates, size_t vocabulary, hr_error *error)
{
    *candidates = (hr_candidates){.vocabulary = vocabulary};
    if (vocabulary > MAX_VOCABULARY)
        return hr_fail(error, HR_ERROR_LIMIT, "the vocabulary has %zu tokens, and the limit is %d", vocabulary,
                       MAX_VOCABULARY);
    const size_t padded = hr_round_up(vocabulary, BLOCK);
    candidates->block_maxima = calloc(padded / BLOCK, sizeof(float));
    candidates->tokens = calloc(padded, sizeof(int32_t));
    candidates->gaps = calloc(padded, sizeof(float));
    candidates->masses = calloc(padded, sizeof(float));
    if (candidates->block_maxima == NULL || candidates->tokens == NULL || candidates->gaps == NULL ||
        candidates->masses == NULL)
        return hr_fail_memory(error);
    return HR_OK;
}

void hr_candidates_free(hr_candidates *candidates)
{
    free(candidates->block_maxima);
    free(candidates->tokens);
    free(candidates->gaps);
    free(candidates->masses);
    *candidates = (hr_candidates){0};
}

static float larger(float a, float b)
{
    return a > b ? a : b;
}

/* NaN if any score is. */
static float block_maximum(const float *scores)
{
    float maxima[LANES] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    for (size_t i = 0; i < BLOCK; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            maxima[lane] = larger(maxima[lane], scores[i + lane]);
    int32_t any_nan = 0;
    for (size_t i = 0; i < BLOCK; i++)
        any_nan |= isnan(scores[i]) ? -1 : 0;
    return any_nan != 0 ? NAN : larger(larger(maxima[0], maxima[1]), larger(maxima[2], maxima[3]));
}

bool hr_candidates_scan(hr_candidates *candidates, const float *scores)
{
    float top = -INFINITY;
    for (size_t first = 0; first < candidates->vocabulary; first += BLOCK) {
        const float *block = scores + first;
        float padded[BLOCK];
        if (candidates->vocabulary - first < BLOCK) {
            for (size_t i = 0; i < BLOCK; i++)
                padded[i] = first + i < candidates->vocabulary ? block[i] : -INFINITY;
            block = padded;
        }
        const float maximum = block_maximum(block);
        if (isnan(maximum))
            return false;
        candidates->block_maxima[first / BLOCK] = maximum;
        top = larger(top, maximum);
    }
    candidates->top = top + 0.0F; /* never -0, so that no gap is, and gaps rank as their bits do */
    return isfinite(top);
}

/* Lists the tokens whose gap is at most `reach`. */
static void gather(hr_candidates *candidates, const float *scores, float reach)
{
    const float top = candidates->top;
    size_t count = 0;
    for (size_t first = 0; first < candidates->vocabulary; first += BLOCK) {
        if (top - candidates->block_maxima[first / BLOCK] > reach)
            continue;
        const size_t end = hr_min(first + BLOCK, candidates->vocabulary);
        for (size_t token = first; token < end; token++) {
            const float gap = top - scores[token];
            candidates->tokens[count] = (int32_t)token;
            candidates->gaps[count] = gap;
            count += gap <= reach;
        }
    }
    candidates->count = count;
}

static void move_candidate(hr_candidates *candidates, size_t to, size_t from)
{
    candidates->tokens[to] = candidates->tokens[from];
    candidates->gaps[to] = candidates->gaps[from];
    candidates->masses[to] = candidates->masses[from];
}

static void keep_within(hr_candidates *candidates, float reach)
{
    size_t count = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        const bool kept = candidates->gaps[i] <= reach;
        move_candidate(candidates, count, i);
        count += kept;
    }
    candidates->count = count;
}

static uint64_t whole_mass(float mass)
{
    return (uint64_t)(int64_t)mass;
}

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
            const uint64_t mass = masses != NULL ? whole_mass(masses[i]) : 1;
            sums[digit % HR_COUNT(sums)] += mass * (digit < HR_COUNT(sums));
        }
        uint32_t digit = 0;
        while (sums[digit] < *target)
            *target -= sums[digit++];
        prefix |= digit;
    }
    return hr_bits_float(prefix);
}

/* The gap of the k-th best of the list. */
static float kth_gap(const hr_candidates *candidates, uint64_t k)
{
    return select_gap(candidates->gaps, NULL, candidates->count, &k);
}

/* The gap beyond which a token is less likely than the best by more than the factor `ratio`. */
static float reach_of(double ratio, float temperature)
{
    return (float)fmin(-log(fmax(ratio, ldexp(1, -MASS_BITS))) * temperature, FLT_MAX);
}

/* Lists the k best tokens within `reach`, and all that tie with the last. */
static void gather_top_k(hr_candidates *candidates, const float *scores, float reach, size_t k)
{
    /* The k best blocks hold at least k tokens that are as good as the worst of their maxima. */
    candidates->count = hr_ceil_div(candidates->vocabulary, BLOCK);
    if (k <= candidates->count) {
        for (size_t i = 0; i < candidates->count; i++)
            candidates->gaps[i] = candidates->top - candidates->block_maxima[i];
        reach = fminf(reach, kth_gap(candidates, k));
    }
    gather(candidates, scores, reach);
    if (k < candidates->count)
        keep_within(candidates, kth_gap(candidates, k));
}

/* The mass is 2^n * 2^f, with n whole, and 2^f from its Taylor series on [-0.5, 0.5]. */
static void weigh_block(float *restrict masses, const float *restrict gaps, float temperature)
{
    for (size_t i = 0; i < BLOCK; i++) {
        const float halvings = gaps[i] / temperature * (float)M_LOG2E;
        const int32_t nearest = (int32_t)(halvings + 0.5F); // NOLINT(bugprone-incorrect-roundings): never negative
        const float x = ((float)nearest - halvings) * (float)M_LN2;
        const float series =
            1 + x * (1 + x * (1.0F / 2 + x * (1.0F / 6 + x * (1.0F / 24 + x * (1.0F / 120 + x * (1.0F / 720))))));
        masses[i] = series * hr_bits_float((uint32_t)(127 + MASS_BITS - nearest) << 23);
    }
}

static void weigh(hr_candidates *candidates, float temperature)
{
    for (size_t i = candidates->count; i % BLOCK != 0; i++)
        candidates->gaps[i] = 0;
    for (size_t first = 0; first < candidates->count; first += BLOCK)
        weigh_block(candidates->masses + first, candidates->gaps + first, temperature);
}

/* Keeps the fewest best tokens that hold the share `top_p`, below 1, of the mass. Ties go to the lowest ids. */
static void keep_top_p(hr_candidates *candidates, float top_p, float temperature)
{
    uint64_t total = 0;
    for (size_t i = 0; i < candidates->count; i++)
        total += whole_mass(candidates->masses[i]);
    uint64_t target = (uint64_t)fmax(ceil((double)total * top_p), 1);

    /* Tokens with less than half an even share of the tail cannot add up to the tail, so they are all in it. */
    const double slight = (double)(total - target) / (double)candidates->count / 2;
    keep_within(candidates, reach_of(ldexp(slight, -MASS_BITS), temperature));

    const float cut = select_gap(candidates->gaps, candidates->masses, candidates->count, &target);
    size_t count = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        bool kept = candidates->gaps[i] < cut;
        if (candidates->gaps[i] == cut && target > 0) {
            const uint64_t mass = whole_mass(candidates->masses[i]);
            target -= mass < target ? mass : target;
            kept = true;
        }
        move_candidate(candidates, count, i);
        count += kept;
    }
    candidates->count = count;
}

void hr_candidates_filter(hr_candidates *candidates, const float *scores, const hr_sampling *sampling)
{
    const float temperature = sampling->temperature;
    if (temperature == 0) {
        gather(candidates, scores, 0);
        candidates->count = 1;
        weigh(candidates, 1);
        return;
    }
    /* Top-p counts the mass that min-p would take away. Without it, min-p can go first and save work. */
    const bool top_p = sampling->use_top_p && sampling->top_p < 1;
    const float reach = reach_of(top_p ? 0 : sampling->min_p, temperature);
    if (sampling->top_k > 0)
        gather_top_k(candidates, scores, reach, sampling->top_k);
    else
        gather(candidates, scores, reach);
    weigh(candidates, temperature);
    if (top_p)
        keep_top_p(candidates, sampling->top_p, temperature);
    if (top_p && sampling->min_p > 0)
        keep_within(candidates, reach_of(sampling->min_p, temperature));
}
