/* What rows of logits say about a text: sums over its tokens, from which means and their errors follow. */
#ifndef HR_APP_CLI_EVAL_SCORE_H
#define HR_APP_CLI_EVAL_SCORE_H

#include "base/pool.h"

typedef enum hr_eval_measure {
    HR_EVAL_LOSS, /* minus the log probability of the text's next token */
    /* These need a second model. */
    HR_EVAL_OTHER_LOSS,
    HR_EVAL_EXTRA_LOSS, /* the first loss less the second */
    HR_EVAL_DIVERGENCE, /* KL(second, first), in nats */
    HR_EVAL_AGREEMENT,  /* 1 if both have the same likeliest token, else 0 */
    HR_EVAL_MEASURES,
} hr_eval_measure;

/* A zeroed struct has seen no token. */
typedef struct hr_eval_score {
    size_t tokens;
    double means[HR_EVAL_MEASURES];
    double squares[HR_EVAL_MEASURES]; /* the sums of squared distances from the means */
} hr_eval_score;

enum { HR_EVAL_MAX_ROWS = 256 };

typedef struct hr_eval_rows {
    size_t count, vocabulary;
    const float *logits, *other_logits; /* [count, vocabulary]; the second may be NULL */
    const int32_t *next_tokens;
} hr_eval_rows;

/* Rows are added in their order, so the score does not depend on the threads or on how the rows were grouped. */
void hr_eval_add(hr_eval_score *score, hr_pool *pool, const hr_eval_rows *rows);
/* The standard error of a mean; NaN before two tokens. */
double hr_eval_error(const hr_eval_score *score, hr_eval_measure measure);

#endif
