/* Choosing a token on the host: mask, bias, penalties, the cut that filters.c finds, and the draw of plan/draw.h. */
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
    HR_TRY(hr_logprobs_init(&sampler->logprobs, vocabulary, error));
    sampler->scores = calloc(vocabulary, sizeof *sampler->scores);
    sampler->places = calloc(vocabulary, sizeof *sampler->places);
    sampler->adjustments = calloc(vocabulary, sizeof *sampler->adjustments);
    if (sampler->scores == NULL || sampler->places == NULL || sampler->adjustments == NULL)
        return hr_fail_memory(error);
    return HR_OK;
}

void hr_sampler_free(hr_sampler *sampler)
{
    hr_row_free(&sampler->row);
    hr_logprobs_free(&sampler->logprobs);
    free(sampler->scores);
    free(sampler->places);
    free(sampler->adjustments);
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
    if (sampling->top_logprobs > HR_MAX_TOP_LOGPROBS)
        return hr_fail(error, HR_ERROR_ARGUMENT, "top_logprobs is %zu; give at most %d", sampling->top_logprobs,
                       HR_MAX_TOP_LOGPROBS);
    if (sampling->prompt_logprobs > 0 && !sampling->logprobs)
        return hr_fail(error, HR_ERROR_ARGUMENT, "prompt_logprobs is set, but logprobs is off; set both");
    if (sampling->top_logprobs > 0 && !sampling->logprobs)
        return hr_fail(error, HR_ERROR_ARGUMENT, "top_logprobs is %zu, but logprobs is off; set both",
                       sampling->top_logprobs);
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

/* Describing a draw */

size_t hr_sampler_adjustments(const hr_sampler *sampler, const hr_sampling *sampling, const hr_history *history)
{
    return hr_min(sampler->vocabulary, sampling->bias_count + (has_penalty(sampling) ? history->length : 0));
}

static hr_adjustment *adjustment_of(hr_sampler *sampler, int32_t token, hr_adjustment *adjustments, uint32_t *count)
{
    if (sampler->places[token] == 0) {
        adjustments[*count] = (hr_adjustment){.token = token};
        sampler->places[token] = ++*count;
    }
    return &adjustments[sampler->places[token] - 1];
}

hr_draw hr_sampler_describe(hr_sampler *sampler, const hr_sampling *sampling, const hr_history *history,
                            hr_adjustment *adjustments)
{
    uint32_t count = 0;
    for (const hr_logit_bias *bias = sampling->biases; bias != NULL && bias < sampling->biases + sampling->bias_count;
         bias++) {
        hr_adjustment *adjustment = adjustment_of(sampler, bias->token, adjustments, &count);
        adjustment->bias = hr_saturate((double)adjustment->bias + bias->bias);
    }
    for (size_t i = 0; has_penalty(sampling) && i < history->length; i++) {
        hr_adjustment *adjustment = adjustment_of(sampler, history->tokens[i], adjustments, &count);
        adjustment->count += (uint32_t)(adjustment->count == 0) + (i >= history->prompt_length);
    }
    for (size_t i = 0; i < count; i++)
        sampler->places[adjustments[i].token] = 0;
    return (hr_draw){
        .key = hr_keyed_bits(hr_keyed_bits(sampling->seed, 0), sampling->choice),
        .adjustments = count != 0 ? adjustments : NULL,
        .adjustment_count = count,
        .top_k = sampling->top_k < sampler->vocabulary ? (uint32_t)sampling->top_k : 0,
        .temperature = sampling->temperature,
        .top_p = sampling->use_top_p ? sampling->top_p : 1,
        .min_p_gap = hr_gap_of(sampling->min_p, sampling->temperature),
        .widest_gap = hr_gap_of(0, sampling->temperature),
        .repeat_penalty = sampling->repeat_penalty != 0 ? sampling->repeat_penalty : 1,
        .presence_penalty = sampling->presence_penalty,
        .frequency_penalty = sampling->frequency_penalty,
    };
}

/* Drawing */

static size_t race(hr_row *row, const hr_draw *draw, size_t position)
{
    const hr_cut cut = hr_row_cut(row, draw);
    const double temperature = draw->temperature;
    double lead = -INFINITY;
    size_t winner = 0;
    for (size_t block = 0; block < row->block_count; block++) {
        if (row->top - row->block_maxima[block] > cut.gap)
            continue;
        const uint64_t bits = hr_block_bits(draw, position, block);
        const double luck = hr_most_luck(bits);
        if (luck - (row->top - row->block_maxima[block]) / temperature < lead)
            continue;
        const float *scores = hr_row_block(row, block);
        for (size_t i = 0, token = block * HR_ROW_BLOCK; i < HR_ROW_BLOCK; i++, token++) {
            const float gap = row->top - scores[i];
            if (!hr_cut_keeps(cut, gap, token) || luck - gap / temperature < lead)
                continue;
            const double value = hr_race_value(draw, bits, i, gap);
            if (value > lead) {
                lead = value;
                winner = token;
            }
        }
    }
    return winner;
}

hr_status hr_fail_all_forbidden(hr_error *error)
{
    return hr_fail(error, HR_ERROR_ARGUMENT, "the biases forbid every token; leave at least one");
}

/* Copies the logits to `scores`, with -inf for the tokens that are not allowed. Most masks allow nearly all or few. */
static void copy_allowed(hr_sampler *sampler, const float *logits, hr_allowed allowed)
{
    float *scores = sampler->scores;
    const size_t count = allowed.bits != NULL ? hr_min(allowed.count, sampler->vocabulary) : sampler->vocabulary;
    memcpy(scores, logits, count * sizeof *logits);
    size_t token = allowed.bits != NULL ? 0 : count;
    for (; token + 64 <= count; token += 64) {
        const uint64_t word = allowed.bits[token / 64];
        if (word == 0)
            for (size_t i = 0; i < 64; i++)
                scores[token + i] = -INFINITY;
        else
            for (uint64_t barred = ~word; barred != 0; barred &= barred - 1)
                scores[token + (size_t)__builtin_ctzll(barred)] = -INFINITY;
    }
    for (; token < sampler->vocabulary; token++)
        if (!hr_is_allowed(allowed, token))
            scores[token] = -INFINITY;
}

static hr_status fail_none_allowed(const hr_sampling *sampling, hr_error *error)
{
    if (sampling->bias_count > 0)
        return hr_fail(error, HR_ERROR_ARGUMENT,
                       "the biases forbid every token that the reply's form allows next; remove some, or the form");
    return hr_fail(error, HR_ERROR_ARGUMENT,
                   "the model can give no token that the reply's form allows next; loosen it");
}

hr_status hr_sampler_choose(hr_sampler *sampler, const hr_sampling *sampling, const float *logits,
                            const hr_history *history, hr_allowed allowed, int32_t *token, hr_error *error)
{
    hr_row *row = &sampler->row;
    if (!hr_row_scan(row, logits))
        return hr_fail(error, HR_ERROR_NUMERIC, "the logits hold NaN or infinity");
    const hr_draw draw = hr_sampler_describe(sampler, sampling, history, sampler->adjustments);
    if (draw.adjustment_count != 0 || allowed.bits != NULL) {
        copy_allowed(sampler, logits, allowed);
        for (size_t i = 0; i < draw.adjustment_count; i++) {
            float *score = &sampler->scores[draw.adjustments[i].token];
            *score = hr_adjust(&draw, draw.adjustments[i], *score);
        }
        if (!hr_row_scan(row, sampler->scores))
            return allowed.bits != NULL ? fail_none_allowed(sampling, error) : hr_fail_all_forbidden(error);
    }
    *token = (int32_t)(draw.temperature == 0 ? hr_row_best(row) : race(row, &draw, history->length));
    return HR_OK;
}
