/* Log probabilities, and the likeliest tokens, in one pass over a row.
 *
 * A token adds exp(-gap) to the sum, where its gap is the best logit less its own. That is a tabled power at the
 * nearest step, times a short series for the remainder, and is good to the last digits of f64. Token i goes to sum
 * i % CHAINS, so the order of the additions follows from the vocabulary alone.
 *
 * Loops over one block have a fixed length and no branch, so that the compiler vectorises them. */
#include "engine/logprobs.h"

#include <math.h>
#include <stdlib.h>

#include "base/elementary.h"
#include "base/error.h"
#include "base/numbers.h"

enum {
    BLOCK = 64,
    CHAINS = 4,      /* one sum would wait for each addition */
    STEPS = 256,     /* in a gap of 1. The series then leaves out less than 3e-16 */
    NEGLIGIBLE = 50, /* a million terms with this gap add less than 1e-15 */
    LAST_STEP = NEGLIGIBLE * STEPS,
};

hr_status hr_logprobs_init(hr_logprobs *logprobs, size_t vocabulary, hr_error *error)
{
    logprobs->vocabulary = vocabulary;
    logprobs->powers = calloc(LAST_STEP + 1, sizeof *logprobs->powers);
    if (logprobs->powers == NULL)
        return hr_fail_memory(error);
    for (size_t step = 0; step < LAST_STEP; step++)
        logprobs->powers[step] = hr_exp(-(double)step / STEPS);
    return HR_OK;
}

void hr_logprobs_free(hr_logprobs *logprobs)
{
    free(logprobs->powers);
    logprobs->powers = NULL;
}

static void add_block(const double *powers, const float *logits, double top, double sums[CHAINS])
{
    const double rounder = 0x1p52 / STEPS; /* added to a gap, it leaves the nearest step in the low bits */
    double gaps[BLOCK], rounded[BLOCK], series[BLOCK];
    for (size_t i = 0; i < BLOCK; i++)
        gaps[i] = top - logits[i] < NEGLIGIBLE ? top - logits[i] : NEGLIGIBLE;
    for (size_t i = 0; i < BLOCK; i++) {
        rounded[i] = gaps[i] + rounder;
        const double x = rounded[i] - rounder - gaps[i];
        series[i] = 1 + x * (1 + x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24))));
    }
    for (size_t i = 0; i < BLOCK; i += CHAINS) {
#pragma GCC unroll CHAINS
        for (size_t chain = 0; chain < CHAINS; chain++) {
            uint64_t bits = 0;
            memcpy(&bits, &rounded[i + chain], sizeof bits);
            sums[chain] += powers[(uint32_t)bits] * series[i + chain];
        }
    }
}

/* The best tokens so far. Until the pass ends, each has its logit in place of its log probability. */
typedef struct ranking {
    hr_token_logprob *at;
    size_t count, wanted;
} ranking;

static bool exceeds(const float *logits, float least)
{
    int32_t any = 0;
    for (size_t i = 0; i < BLOCK; i++)
        any |= logits[i] > least ? -1 : 0;
    return any != 0;
}

/* Ids come in rising order, so a token goes behind its equals. */
static void rank(ranking *r, size_t token, float logit)
{
    if (r->count == r->wanted && logit <= r->at[r->count - 1].logprob)
        return;
    r->count = hr_min(r->count + 1, r->wanted);
    size_t place = r->count - 1;
    for (; place > 0 && r->at[place - 1].logprob < logit; place--)
        r->at[place] = r->at[place - 1];
    r->at[place] = (hr_token_logprob){(int32_t)token, logit};
}

void hr_logprobs_fill(hr_logprobs *logprobs, const float *logits, int32_t best, size_t top_count, hr_piece *piece)
{
    const double top = logits[best];
    ranking r = {logprobs->top, .wanted = top_count};
    double sums[CHAINS] = {0};
    for (size_t first = 0; first < logprobs->vocabulary; first += BLOCK) {
        const size_t count = hr_min(BLOCK, logprobs->vocabulary - first);
        const float *block = logits + first;
        if (r.wanted > 0 && (r.count < r.wanted || count < BLOCK || exceeds(block, (float)r.at[r.count - 1].logprob)))
            for (size_t i = 0; i < count; i++)
                rank(&r, first + i, block[i]);
        /* The best token's 1 stays out of the sum, where it would swamp the digits of the rest. */
        float others[BLOCK];
        if (count < BLOCK || (size_t)best / BLOCK == first / BLOCK) {
            for (size_t i = 0; i < BLOCK; i++)
                others[i] = i < count && first + i != (size_t)best ? block[i] : -INFINITY;
            block = others;
        }
        add_block(logprobs->powers, block, top, sums);
    }
    const double log_total = hr_log1p((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (size_t i = 0; i < r.count; i++)
        r.at[i].logprob = r.at[i].logprob - top - log_total;
    piece->logprob = logits[piece->token] - top - log_total;
    piece->top = r.count > 0 ? r.at : NULL;
    piece->top_count = r.count;
}
