/* Choosing a token: bias, penalties, the filters of candidates.c, and the draw.
 *
 * The draw is the Gumbel-max rule, written as a race: each candidate has an exponential clock, keyed by seed,
 * choice, position and token, and the largest mass / clock wins. No float sum enters it, so any device can look at
 * the tokens in any order and find the same winner. */
#include "engine/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"

hr_status hr_sampler_init(hr_sampler *sampler, size_t vocabulary, hr_error *error)
{
    *sampler = (hr_sampler){.vocabulary = vocabulary};
    HR_TRY(hr_candidates_init(&sampler->candidates, vocabulary, error));
    sampler->scores = calloc(vocabulary, sizeof *sampler->scores);
    sampler->counts = calloc(vocabulary, sizeof *sampler->counts);
    return sampler->scores != NULL && sampler->counts != NULL ? HR_OK : hr_fail_memory(error);
}

void hr_sampler_free(hr_sampler *sampler)
{
    hr_candidates_free(&sampler->candidates);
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
        {"top_p", sampling->use_top_p ? sampling->top_p : 1, 0, 1, "a number from 0 to 1 (off)"},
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

static int32_t race(const hr_candidates *candidates, uint64_t key)
{
    int32_t winner = candidates->tokens[0];
    double lead = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        const int32_t token = candidates->tokens[i];
        const double uniform = (double)(int64_t)(keyed_bits(key, (uint64_t)token) >> 11 | 1) * 0x1p-53;
        /* The clock is at least `uniform`, so nearly every token loses without its logarithm. The half is a margin
         * for rounding, which keeps this shortcut out of the rule. */
        if (candidates->masses[i] < lead * uniform * 0.5)
            continue;
        const double pace = candidates->masses[i] / -log1p(-uniform);
        if (pace > lead) {
            lead = pace;
            winner = token;
        }
    }
    return winner;
}

hr_status hr_sampler_choose(hr_sampler *sampler, const hr_sampling *sampling, const float *logits,
                            const hr_history *history, int32_t *token, hr_error *error)
{
    hr_candidates *candidates = &sampler->candidates;
    if (!hr_candidates_scan(candidates, logits))
        return hr_fail(error, HR_ERROR_NUMERIC, "the logits hold NaN or infinity");
    const float *scores = logits;
    if (changes_logits(sampling)) {
        adjust(sampler, sampling, logits, history);
        scores = sampler->scores;
        if (!hr_candidates_scan(candidates, scores))
            return hr_fail(error, HR_ERROR_ARGUMENT, "the biases forbid every token; leave at least one");
    }
    hr_candidates_filter(candidates, scores, sampling);
    *token = race(candidates, keyed_bits(keyed_bits(keyed_bits(sampling->seed, 0), sampling->choice), history->length));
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
