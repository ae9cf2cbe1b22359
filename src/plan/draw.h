/* The rule by which a token is drawn from a row of logits. The engine and every device that samples share these
 * functions, so they draw the same token.
 *
 * A token's gap is the best score less its own. Top-k, top-p and min-p each keep the tokens within some gap. Among
 * those, each has an exponential clock, keyed by seed, choice, position and token, and the largest
 * -gap / temperature - log(clock) wins: the Gumbel-max rule. No float sum enters any of it, so the tokens can be looked
 * at in any order. */
#ifndef HR_PLAN_DRAW_H
#define HR_PLAN_DRAW_H

#include <float.h>
#include <math.h>

#include "base/numbers.h"

/* A GPU has its own logarithms, and the host has ours. Both are good to the last bit but one, so only a race that is as
 * close as that could have two winners. */
#if defined(__CUDACC__)
#define HR_LOG log
#define HR_LOG1P log1p
#define HR_LOG_FROM_BELOW log
#else
#include "base/elementary.h"
#define HR_LOG hr_log
#define HR_LOG1P hr_log1p
#define HR_LOG_FROM_BELOW hr_log_from_below
#endif

enum {
    HR_ROW_BLOCK = 64, /* neighbouring tokens, which their maximum and one random number let us skip together */
    HR_MASS_BITS = 40,
    HR_ALL_FORBIDDEN = -2, /* in place of a token */
};

/* What the biases and penalties need to know of one token. */
typedef struct hr_adjustment {
    int32_t token;
    float bias;
    uint32_t count; /* 0 if penalties do not apply to it; otherwise 1, plus its times in the reply */
} hr_adjustment;

/* It has no padding, so two can be compared as bytes. */
typedef struct hr_draw {
    uint64_t key;                     /* of the seed and the choice */
    const hr_adjustment *adjustments; /* no token comes twice */
    uint32_t adjustment_count;
    uint32_t top_k;    /* 0: off */
    float temperature; /* 0: the first of the best */
    float top_p;       /* 1: off */
    float min_p_gap, widest_gap;
    float repeat_penalty, presence_penalty, frequency_penalty;
    uint32_t unused;
} hr_draw;

/* An extreme option saturates, so that only -inf forbids a token and no score becomes +inf. */
HR_PORTABLE float hr_saturate(double score)
{
    return isinf(score) ? (float)score : (float)fmax(fmin(score, (double)FLT_MAX), -(double)FLT_MAX);
}

HR_PORTABLE float hr_adjust(const hr_draw *draw, hr_adjustment adjustment, float logit)
{
    float score = hr_saturate((double)logit + adjustment.bias);
    if (adjustment.count == 0)
        return score;
    score = hr_saturate(score < 0 ? score * (double)draw->repeat_penalty : score / (double)draw->repeat_penalty);
    if (adjustment.count == 1)
        return score;
    return hr_saturate(score - (double)draw->frequency_penalty * (adjustment.count - 1) - draw->presence_penalty);
}

/* The gap beyond which a token's probability, relative to the best, is below `ratio`. One that is 2^40 times less
 * likely than the best has no mass, and is never kept. */
HR_PORTABLE float hr_gap_of(double ratio, float temperature)
{
    return (float)fmin(fabs(HR_LOG(fmax(ratio, ldexp(1.0, -HR_MASS_BITS)))) * temperature, (double)FLT_MAX);
}

/* For top-p: 2^40 * exp(-gap / temperature), or 0 beyond `reach`, from plain f32 operations that every device rounds
 * alike. Masses are summed as integers. It has no branch, so that a loop of it can be vectorised. */
HR_PORTABLE float hr_mass(float gap, float reach, float temperature)
{
    const uint32_t within = gap <= reach ? UINT32_MAX : 0;
    const float halvings = hr_bits_float(hr_float_bits(gap) & within) / temperature * (float)M_LOG2E;
    const int32_t nearest = (int32_t)(halvings + 0.5F); // NOLINT(bugprone-incorrect-roundings): never negative
    const float x = ((float)nearest - halvings) * (float)M_LN2;
    const float series =
        1 + x * (1 + x * (1.0F / 2 + x * (1.0F / 6 + x * (1.0F / 24 + x * (1.0F / 120 + x * (1.0F / 720))))));
    return series * hr_bits_float((uint32_t)(127 + HR_MASS_BITS - nearest) << 23 & within);
}

HR_PORTABLE uint64_t hr_whole_mass(float mass)
{
    return (uint64_t)(int64_t)mass;
}

/* The mass that top-p keeps, at least. */
HR_PORTABLE uint64_t hr_top_p_mass(const hr_draw *draw, uint64_t total)
{
    return (uint64_t)fmax(ceil((double)total * draw->top_p), 1.0);
}

/* Tokens with less than half an even share of the tail cannot add up to the tail, so past this gap all are in it. */
HR_PORTABLE float hr_tail_gap(const hr_draw *draw, uint64_t tail_mass, size_t vocabulary)
{
    return hr_gap_of(ldexp((double)tail_mass / (double)vocabulary / 2, -HR_MASS_BITS), draw->temperature);
}

/* The tokens that are kept: those with a smaller gap, and those with this gap up to the id `last`. */
typedef struct hr_cut {
    float gap;
    size_t last;
} hr_cut;

HR_PORTABLE bool hr_cut_keeps(hr_cut cut, float gap, size_t token)
{
    return gap < cut.gap || (gap == cut.gap && token <= cut.last);
}

/* Item `counter` of the SplitMix64 stream that starts at `key`. */
HR_PORTABLE uint64_t hr_keyed_bits(uint64_t key, uint64_t counter)
{
    return hr_mix64(key + (counter + 1) * 0x9e3779b97f4a7c15ULL);
}

/* Inside (0, 1), from the high 52 bits. */
HR_PORTABLE double hr_uniform(uint64_t bits)
{
    return (double)(int64_t)(bits >> 11 | 1) * 0x1p-53;
}

/* The clocks of a block are drawn from the top down, from these bits: first the earliest and whose it is, and then how
 * much later each of the others is. That gives independent exponentials, and one draw shows that most blocks lose. */
HR_PORTABLE uint64_t hr_block_bits(const hr_draw *draw, size_t position, size_t block)
{
    return hr_keyed_bits(hr_keyed_bits(draw->key, position), block);
}

/* No clock of the block adds more than this, since an exponential is at least the uniform number that it comes from.
 * The half is for rounding, which keeps this shortcut out of the rule. */
HR_PORTABLE double hr_most_luck(uint64_t block_bits)
{
    return 0.5 - HR_LOG_FROM_BELOW(hr_uniform(block_bits) / (double)HR_ROW_BLOCK);
}

/* The value in the race of token `i` of a block. */
HR_PORTABLE double hr_race_value(const hr_draw *draw, uint64_t block_bits, size_t i, float gap)
{
    const double earliest = -HR_LOG1P(-hr_uniform(block_bits)) / (double)HR_ROW_BLOCK;
    const double later = i == block_bits % HR_ROW_BLOCK ? 0 : -HR_LOG1P(-hr_uniform(hr_keyed_bits(block_bits, i)));
    return -gap / (double)draw->temperature - HR_LOG(earliest + later);
}

#endif
