/* Finding which tokens of a row temperature, top-k, top-p and min-p keep. */
#ifndef HR_ENGINE_FILTERS_H
#define HR_ENGINE_FILTERS_H

#include "headrace.h"
#include "plan/draw.h"

/* A row of scores, and scratch memory for it. A token's gap is `top` minus its score. */
typedef struct hr_row {
    size_t vocabulary, block_count;
    const float *scores;
    float top;
    float *block_maxima;            /* [block_count] */
    float last_block[HR_ROW_BLOCK]; /* a copy, padded with -inf */
    float *gaps, *masses;           /* [block_count * HR_ROW_BLOCK] */
} hr_row;

/* The caller frees the row, on failure too. */
hr_status hr_row_init(hr_row *row, size_t vocabulary, hr_error *error);
void hr_row_free(hr_row *row);

/* Points the row at `scores` and finds the maxima. False if a score is NaN or the largest is infinite. */
bool hr_row_scan(hr_row *row, const float *scores);
const float *hr_row_block(const hr_row *row, size_t block);
/* The first of the best tokens. */
size_t hr_row_best(const hr_row *row);
/* For a temperature above 0. The cut always keeps that token. */
hr_cut hr_row_cut(hr_row *row, const hr_draw *draw);

#endif
