/* Log probabilities of a row of logits, in f64. */
#ifndef HR_ENGINE_LOGPROBS_H
#define HR_ENGINE_LOGPROBS_H

#include "headrace.h"

enum { HR_MAX_TOP_LOGPROBS = 256 };

/* Scratch memory for one row, which all sequences share. */
typedef struct hr_logprobs {
    size_t vocabulary;
    double *powers; /* of e, at fixed steps */
    hr_token_logprob top[HR_MAX_TOP_LOGPROBS];
} hr_logprobs;

/* The caller frees it, on failure too. */
hr_status hr_logprobs_init(hr_logprobs *logprobs, size_t vocabulary, hr_error *error);
void hr_logprobs_free(hr_logprobs *logprobs);

/* Fills the log probability of the piece's token, and lists the `top_count` likeliest tokens, or as many as there are.
 * The list lasts until the next call. `best` is the index of the largest logit, which is finite; none is NaN. */
void hr_logprobs_fill(hr_logprobs *logprobs, const float *logits, int32_t best, size_t top_count, hr_piece *piece);

#endif
