/* Embedding and reranking for jobs. Small jobs that wait together share steps, which changes no bit of a result. */
#ifndef HR_APP_SERVER_WORKER_BATCH_H
#define HR_APP_SERVER_WORKER_BATCH_H

#include "server/worker/ticket.h"

enum { HR_JOINED_TEXTS = 64 }; /* enough short texts to fill a step or two */

/* Jobs that run as one call. One may have any number of texts; several have at most HR_JOINED_TEXTS in all. */
typedef struct hr_joined {
    hr_ticket *tickets[HR_JOINED_TEXTS];
    size_t count, text_count;
} hr_joined;

/* False if the job's batch cannot run with the others. The first always can. */
bool hr_joined_add(hr_joined *joined, hr_ticket *ticket);
/* Fills each job's results. It is cancelled once all are released. If several fail, any of them may be the cause. */
hr_status hr_joined_run(hr_joined *joined, hr_model *model, hr_error *error);

#endif
