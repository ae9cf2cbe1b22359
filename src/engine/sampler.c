/* Choosing a token: bias, penalties, the cut that filters.c finds, and the draw.
 *
 * The draw is the Gumbel-max rule. Each token has an exponential clock, keyed by seed, choice, position and token, and
 * the largest score / temperature - log(clock) wins. No float sum enters it, so any device can look at the tokens in
 * any order and find the same winner. */
#include "engine/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"

hr_status hr_sampler_init(hr_sampler *sampler, size_t vocabulary, hr_error *error)
{
    *sampler = (hr_sampler){.vocabulary = vocabulary};
    HR_TRY(hr_row_init(&sampler->row, vocabulary, error));
    sampler->scores = calloc(vocabulary, sizeof *sampler->scores);
    sampler->counts = calloc(vocabulary, sizeof *sampler->counts);
    return sampler->scores != NULL && sampler->counts != NULL ? HR_OK : hr_fail_memory(error);
}

void hr_sampler_free(hr_sampler *sampler)
{
    hr_row_free(&sampler->row);
    free(sampler->scores);
    free(sampler->counts);
    *sampler = (hr_sampler){0};
}

/* Options */

static hr_status check_biases(const hr_sampling *sampling, size_t vocabulary, hr_error *error)
{
    if (sampling->bias_count > 0 && sampling->biases == NULL)
        return hr_fail(error, HR_ERROR_ARGUMENT, "bias_count is %zu, but biases is NULL", sampling->bias_count);
    for (size_t i = 0; i < sampling->bias_count; i++) {
        const hr_logit_bias *bias = &sampling->biases[i];
        if (bias->token < 0 || (size_t)bias->token >= vocabulary)
            return hr_fail(error, HR_ERROR_ARGUMENT, "a bias names token %d, but the model's ids run from 0 to %zu",
                           bias->token, vocabulary - 1);
        if (!(bias->bias <= FLT_MAX))
            return hr_fail(error, HR_ERROR_ARGUMENT,
                           "the bias of token %d is %g; give a finite number, or -inf to forbid the token", bias->token,
                           bias->bias);
    }
    return HR_OK;
}

hr_status hr_sampling_check(const hr_sampling *sampling, size_t vocabulary, hr_error *error)
{
    const struct {
        const char *name;
        float value, least, most;
        const char *wanted;
    } ranges[] = {
        {"temperature", sampling->temperature, 0, FLT_MAX, "a finite number from 0 (greedy) up"},
        {"top_p", sampling->top_p, 0, 1, "a number from 0 to 1 (off)"},
        {"min_p", sampling->min_p, 0, 1, "a number from 0 (off) to 1"},
        {"repeat_penalty", sampling->repeat_penalty, 0, FLT_MAX, "a finite number above 0 (1 is off)"},
        {"presence_penalty", sampling->presence_penalty, -FLT_MAX, FLT_MAX, "a finite number"},
        {"frequency_penalty", sampling->frequency_penalty, -FLT_MAX, FLT_MAX, "a finite number"},
    };
    for (size_t i = 0; i < HR_COUNT(ranges); i++)
        if (!(ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
            return hr_fail(error, HR_ERROR_ARGUMENT, "%s is %g; give %s", ranges[i].name, ranges[i].value,
                           ranges[i].wanted);
    return check_biases(sampling, vocabulary, error);
}

static bool has_penalty(const hr_sampling *sampling)
{
    return (sampling->repeat_penalty != 0 && sampling->repeat_penalty != 1) || sampling->presence_penalty != 0 ||
           sampling->frequency_penalty != 0;
}

static bool changes_logits(const hr_sampling *sampling)
{
    return sampling->bias_count > 0 || has_penalty(sampling);
}

bool hr_sampling_is_plain(const hr_sampling *sampling)
{
    return sampling->temperature == 0 && !changes_logits(sampling);
}

/* Bias and penalties */

/* An extreme option saturates, so that only -inf forbids a token and no score becomes +inf. */
static float saturate(double score)
{
    return isinf(score) ? (float)score : (float)fmax(fmin(score, FLT_MAX), -FLT_MAX);
}

static float penalise(const hr_sampling *sampling, float score, uint32_t times_in_reply)
{
    const double penalty = sampling->repeat_penalty != 0 ? sampling->repeat_penalty : 1;
    score = saturate(score < 0 ? score * penalty : score / penalty);
    if (times_in_reply == 0)
        return score;
    return saturate(score - (double)sampling->frequency_penalty * times_in_reply - sampling->presence_penalty);
}

static void apply_penalties(hr_sampler *sampler, const hr_sampling *sampling, const hr_history *history)
{
    /* A token's count is 1 for being in the text, plus its times in the reply. */
    for (size_t i = 0; i < history->length; i++) {
        uint32_t *count = &sampler->counts[history->tokens[i]];
        *count += (uint32_t)(*count == 0) + (i >= history->prompt_length);
    }
    for (size_t i = 0; i < history->length; i++) {
        const int32_t token = history->tokens[i];
        if (sampler->counts[token] != 0)
            sampler->scores[token] = penalise(sampling, sampler->scores[token], sampler->counts[token] - 1);
        sampler->counts[token] = 0;
    }
}

static void adjust(hr_sampler *sampler, const hr_sampling *sampling, const float *logits, const hr_history *history)
{
    memcpy(sampler->scores, logits, sampler->vocabulary * sizeof *logits);
    for (size_t i = 0; i < sampling->bias_count; i++) {
        float *score = &sampler->scores[sampling->biases[i].token];
        *score = saturate((double)*score + sampling->biases[i].bias);
    }
    if (has_penalty(sampling))
        apply_penalties(sampler, sampling, history);
}

/* The draw */

/* Item `counter` of the SplitMix64 stream that starts at `key`. */
static uint64_t keyed_bits(uint64_t key, uint64_t counter)
{
    return hr_mix64(key + (counter + 1) * 0x9e3779b97f4a7c15ULL);
}

/* Inside (0, 1), from the high 52 bits. */
static double uniform(uint64_t bits)
{
    return (double)(int64_t)(bits >> 11 | 1) * 0x1p-53;
}

typedef struct race {
    const hr_row *row;
    hr_cut cut;
    double temperature;
    uint64_t key;
    double lead; /* the winner's value so far */
    size_t winner;
} race;

/* The clocks of a block are drawn from the top down: first the earliest and whose it is, and then how much later each
 * of the others is. That gives independent exponentials, and one draw shows that most blocks cannot win. */
static void race_block(race *r, size_t block)
{
    const double margin = 0.5; /* for rounding, which keeps the shortcuts out of the rule */
    const hr_row *row = r->row;
    const uint64_t bits = keyed_bits(r->key, block);
    /* An exponential is at least the uniform number that it comes from, so no token here gains more than this. */
    const double most = margin - log(uniform(bits) / HR_ROW_BLOCK);
    if (most - (row->top - row->block_maxima[block]) / r->temperature < r->lead)
        return;
    const double earliest = -log1p(-uniform(bits)) / HR_ROW_BLOCK;
    const float *scores = hr_row_block(row, block);
    for (size_t i = 0, token = block * HR_ROW_BLOCK; i < HR_ROW_BLOCK; i++, token++) {
        const float gap = row->top - scores[i];
        if (!hr_cut_keeps(r->cut, gap, token) || most - gap / r->temperature < r->lead)
            continue;
        const double later = i == bits % HR_ROW_BLOCK ? 0 : -log1p(-uniform(keyed_bits(bits, i)));
        const double value = -gap / r->temperature - log(earliest + later);
        if (value > r->lead) {
            r->lead = value;
            r->winner = token;
        }
    }
}

static size_t draw(hr_row *row, const hr_sampling *sampling, size_t position)
{
    race r = {.row = row,
              .cut = hr_row_cut(row, sampling),
              .temperature = sampling->temperature,
              .key = keyed_bits(keyed_bits(keyed_bits(sampling->seed, 0), sampling->choice), position),
              .lead = -INFINITY};
    for (size_t block = 0; block < row->block_count; block++)
        if (row->top - row->block_maxima[block] <= r.cut.gap)
            race_block(&r, block);
    return r.winner;
}

hr_status hr_sampler_choose(hr_sampler *sampler, const hr_sampling *sampling, const float *logits,
                            const hr_history *history, int32_t *token, hr_error *error)
{
    hr_row *row = &sampler->row;
    if (!hr_row_scan(row, logits))
        return hr_fail(error, HR_ERROR_NUMERIC, "the logits hold NaN or infinity");
    if (changes_logits(sampling)) {
        adjust(sampler, sampling, logits, history);
        if (!hr_row_scan(row, sampler->scores))
            return hr_fail(error, HR_ERROR_ARGUMENT, "the biases forbid every token; leave at least one");
    }
    *token = (int32_t)(sampling->temperature == 0 ? hr_row_best(row) : draw(row, sampling, history->length));
    return HR_OK;
}

double hr_logprob(const float *logits, size_t count, int32_t best, int32_t token)
{
    const double negligible = -50; /* a million such terms add less than 1e-15 */
    const double top = logits[best];
    /* Summed in the order of the ids, and apart from the best token's 1, which would swamp the digits of the rest. */
    double rest = 0;
    for (size_t i = 0; i < count; i++)
        if (logits[i] - top > negligible && i != (size_t)best)
            rest += exp(logits[i] - top);
    return logits[token] - top - log1p(rest);
}
