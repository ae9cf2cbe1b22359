/* Copies of pieces, on their way from the engine to the loop. */
#ifndef HR_APP_SERVER_WORKER_DELTA_H
#define HR_APP_SERVER_WORKER_DELTA_H

#include "headrace.h"

/* One allocation, with all that the piece points to. */
typedef struct hr_delta {
    struct hr_delta *next;
    size_t size; /* of the allocation */
    size_t choice;
    double seconds; /* when it was made */
    hr_piece piece;
} hr_delta;

/* A queue. A zeroed struct is empty. */
typedef struct hr_deltas {
    hr_delta *first, *last;
} hr_deltas;

/* NULL if memory ran out. */
hr_delta *hr_delta_create(size_t choice, const hr_piece *piece);

/* Moves all of `from` to the end of `to`. */
void hr_deltas_join(hr_deltas *to, hr_deltas *from);
/* The oldest, or NULL. Free it with free(). */
hr_delta *hr_deltas_take(hr_deltas *deltas);
void hr_deltas_free(hr_deltas *deltas);

#endif
