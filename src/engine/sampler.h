/* Choosing a token from a row of logits. */
#ifndef HR_ENGINE_SAMPLER_H
#define HR_ENGINE_SAMPLER_H

#include "engine/filters.h"
#include "engine/logprobs.h"

/* Scratch memory for one row. It holds nothing from one call to the next, so all sequences share it. */
typedef struct hr_sampler {
    size_t vocabulary;
    float *scores;              /* [vocabulary]: the logits after bias and penalties */
    uint32_t *places;           /* [vocabulary]: 1 + a token's place among the adjustments; zeros between calls */
    hr_adjustment *adjustments; /* [vocabulary] */
    hr_row row;
    hr_logprobs logprobs;
} hr_sampler;

/* The text that a token will follow. Its position is `length`. */
typedef struct hr_history {
    const int32_t *tokens;
    size_t prompt_length, length;
} hr_history;

/* The tokens that may come next: token i is bit i % 64 of word i / 64. No id from `count` on is allowed. */
typedef struct hr_allowed {
    const uint64_t *bits; /* NULL allows every token */
    size_t count;
} hr_allowed;

/* The caller frees the sampler, on failure too. */
hr_status hr_sampler_init(hr_sampler *sampler, size_t vocabulary, hr_error *error);
void hr_sampler_free(hr_sampler *sampler);

/* Checks every option but the stop strings. */
hr_status hr_sampling_check(const hr_sampling *sampling, size_t vocabulary, hr_error *error);
/* Whether the choice is the argmax of the logits as they are. */
bool hr_sampling_is_plain(const hr_sampling *sampling);

/* The most adjustments that a draw can have. */
size_t hr_sampler_adjustments(const hr_sampler *sampler, const hr_sampling *sampling, const hr_history *history);
/* The draw, for a device that samples. Its adjustments are written to `adjustments`. */
hr_draw hr_sampler_describe(hr_sampler *sampler, const hr_sampling *sampling, const hr_history *history,
                            hr_adjustment *adjustments);
hr_status hr_fail_all_forbidden(hr_error *error);
/* Draws with `sampling->seed`, as if the tokens that are not allowed had a bias of -inf. The history's tokens are in
 * the vocabulary. */
hr_status hr_sampler_choose(hr_sampler *sampler, const hr_sampling *sampling, const float *logits,
                            const hr_history *history, hr_allowed allowed, int32_t *token, hr_error *error);

static inline bool hr_is_allowed(hr_allowed allowed, size_t token)
{
    return allowed.bits == NULL || (token < allowed.count && (allowed.bits[token / 64] >> token % 64 & 1) != 0);
}

#endif
