/* The scheduler's state: the queue of a model's sequences, and the arrays of one step. */
#ifndef HR_ENGINE_SCHEDULER_H
#define HR_ENGINE_SCHEDULER_H

#include "headrace.h"
#include "plan/backend.h"

typedef struct hr_scheduler {
    hr_sequence **queue; /* every open sequence; the one that has waited longest is first */
    size_t count, capacity;

    /* Each is [batch]. */
    int32_t *tokens, *outputs, *best;
    hr_run *runs;
    hr_draw *draws;
    hr_sequence **members; /* the sequence of each run */

    float *logits; /* [rows, vocabulary], for the most rows that a step has needed */
    size_t logit_rows;
    hr_adjustment *adjustments; /* likewise, of a step's draws */
    size_t adjustment_capacity;
} hr_scheduler;

/* The caller frees the scheduler, on failure too. */
hr_status hr_scheduler_init(hr_scheduler *scheduler, size_t batch, hr_error *error);
void hr_scheduler_free(hr_scheduler *scheduler);

/* False if memory ran out. */
bool hr_scheduler_add(hr_scheduler *scheduler, hr_sequence *sequence);
void hr_scheduler_remove(hr_scheduler *scheduler, hr_sequence *sequence);
/* Moves a sequence to the end of the queue. */
void hr_scheduler_send_back(hr_scheduler *scheduler, hr_sequence *sequence);

#endif
