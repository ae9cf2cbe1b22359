/* Scores rows of logits, in f64: the divergence of a good quantisation is a small difference of large sums. */
#include "cli/eval_score.h"

#include <math.h>

#include "base/elementary.h"

typedef struct job {
    const hr_eval_rows *rows;
    double values[HR_EVAL_MAX_ROWS][HR_EVAL_MEASURES];
} job;

typedef struct distribution {
    size_t best;
    double log_total; /* a logit less this is a log probability */
    double lead;      /* the expected value of its logit less the rival's */
} distribution;

static distribution summarise(const float *logits, const float *rival, size_t count)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    double total = 0, lead = 0;
    for (size_t i = 0; i < count; i++) {
        const double weight = hr_exp((double)logits[i] - logits[best]);
        total += weight;
        lead += weight > 0 ? weight * ((double)logits[i] - rival[i]) : 0;
    }
    return (distribution){best, logits[best] + hr_log(total), lead / total};
}

static void score_row(void *context, size_t row, size_t thread)
{
    (void)thread;
    job *work = context;
    const hr_eval_rows *rows = work->rows;
    const float *logits = rows->logits + row * rows->vocabulary;
    const int32_t next = rows->next_tokens[row];
    double *values = work->values[row];
    const distribution own = summarise(logits, logits, rows->vocabulary);
    values[HR_EVAL_LOSS] = own.log_total - logits[next];
    if (!rows->other_logits)
        return;

    const float *other_logits = rows->other_logits + row * rows->vocabulary;
    const distribution other = summarise(other_logits, logits, rows->vocabulary);
    values[HR_EVAL_OTHER_LOSS] = other.log_total - other_logits[next];
    values[HR_EVAL_EXTRA_LOSS] = values[HR_EVAL_LOSS] - values[HR_EVAL_OTHER_LOSS];
    values[HR_EVAL_DIVERGENCE] = fmax(0, other.lead + (own.log_total - other.log_total));
    values[HR_EVAL_AGREEMENT] = own.best == other.best;
}

void hr_eval_add(hr_eval_score *score, hr_pool *pool, const hr_eval_rows *rows)
{
    job work = {.rows = rows};
    hr_pool_run(pool, score_row, &work, rows->count);
    /* Welford's update. */
    for (size_t row = 0; row < rows->count; row++) {
        score->tokens++;
        for (size_t m = 0; m < HR_EVAL_MEASURES; m++) {
            const double distance = work.values[row][m] - score->means[m];
            score->means[m] += distance / (double)score->tokens;
            score->squares[m] += distance * (work.values[row][m] - score->means[m]);
        }
    }
}

double hr_eval_error(const hr_eval_score *score, hr_eval_measure measure)
{
    const double tokens = (double)score->tokens;
    return tokens < 2 ? NAN : sqrt(score->squares[measure] / (tokens - 1) / tokens);
}
