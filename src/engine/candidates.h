/* Narrowing a row of scores to the tokens that temperature, top-k, top-p and min-p leave. */
#ifndef HR_ENGINE_CANDIDATES_H
#define HR_ENGINE_CANDIDATES_H

#include "headrace.h"

typedef struct hr_candidates {
    size_t vocabulary;
    float top;           /* the largest score */
    float *block_maxima; /* the largest of each block of neighbouring scores */

    /* The list, in the order of the ids. */
    size_t count;
    int32_t *tokens;
    float *gaps;   /* top - score */
    float *masses; /* 2^40 * exp(-gap / temperature), in proportion to the token's probability */
} hr_candidates;

/* The caller frees the candidates, on failure too. */
hr_status hr_candidates_init(hr_candidates *candidates, size_t vocabulary, hr_error *error);
void hr_candidates_free(hr_candidates *candidates);

/* Finds the maxima. False if a score is NaN or the largest is infinite. */
bool hr_candidates_scan(hr_candidates *candidates, const float *scores);
/* Fills the list from the scores last scanned. It holds at least the first of the best tokens. */
void hr_candidates_filter(hr_candidates *candidates, const float *scores, const hr_sampling *sampling);

#endif
