/* The prefix cache: finished sequences that stay open, so that later ones can share their pages. */
#ifndef HR_APP_SERVER_WORKER_KEPT_H
#define HR_APP_SERVER_WORKER_KEPT_H

#include "headrace.h"

enum { HR_MAX_KEPT = 256 };

/* A ring, oldest first. A sequence that borrows from one of these names the same pages and finishes later, so the
 * prefixes that go first are those that were used least recently. A zeroed struct is empty. */
typedef struct hr_kept {
    struct {
        hr_sequence *sequence;
        size_t length;
    } at[HR_MAX_KEPT];
    size_t first, count;
    size_t length; /* tokens, of all together */
} hr_kept;

void hr_kept_add(hr_kept *kept, hr_sequence *sequence, size_t length);
/* Closes the oldest until the rest hold at most `limit` bytes. Unless that is 0 the newest stays whatever its size,
 * since the longest conversations gain the most. `running` is the tokens of all other sequences. */
void hr_kept_trim(hr_kept *kept, const hr_model *model, uint64_t limit, size_t running);

#endif
