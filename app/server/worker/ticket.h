/* What the worker's threads share: a ticket for each job, and the lines in which tickets wait. */
#ifndef HR_APP_SERVER_WORKER_TICKET_H
#define HR_APP_SERVER_WORKER_TICKET_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "server/worker.h"
#include "server/worker/delta.h"

typedef enum hr_stage {
    HR_STAGE_UNREAD,
    HR_STAGE_READING, /* a reader holds it */
    HR_STAGE_WAITING,
    HR_STAGE_WORKING, /* the engine holds it */
    HR_STAGE_DONE,
} hr_stage;

typedef struct hr_ticket {
    hr_job *job;
    bool is_light;
    atomic_bool is_released; /* set under the lock. Whoever holds the ticket then destroys it */
    atomic_size_t backlog;   /* bytes of its deltas, posted or taken */

    /* Under the lock. */
    hr_stage stage;
    TAILQ_ENTRY(hr_ticket) in_stage, in_news;
    bool has_news;
    hr_deltas posted;
    double admitted;

    /* The engine's. */
    hr_fault fault;             /* read once the ticket is done; the job's own is the loop's while it works */
    size_t started, unfinished; /* choices */

    /* The loop's. */
    hr_deltas taken;
    bool is_written;
} hr_ticket;

typedef TAILQ_HEAD(hr_line, hr_ticket) hr_line;

enum { HR_READERS = 2 }; /* so that one huge request does not hold up the rest */

struct hr_worker {
    hr_model *model;
    hr_worker_options options;
    struct hr_engine *engine;
    pthread_t threads[HR_READERS + 1];
    size_t thread_count;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t has_unread, has_waiting;
    hr_line stages[HR_STAGE_DONE + 1], news;
    size_t light_count, waiting_count; /* of jobs that are neither done nor with the engine */
    hr_worker_counts counts;           /* the engine's, as of its last step */
    bool is_stopping;
};

/* These three need the lock. */
void hr_ticket_move(hr_worker *worker, hr_ticket *ticket, hr_stage stage);
void hr_ticket_announce(hr_worker *worker, hr_ticket *ticket);
void hr_ticket_remove(hr_worker *worker, hr_ticket *ticket);

/* For a ticket that was removed. */
void hr_ticket_destroy(hr_ticket *ticket);
/* A reader or the engine lets go of a ticket, and does not touch it again. The caller wakes the loop. */
void hr_ticket_hand_on(hr_worker *worker, hr_ticket *ticket, hr_stage stage);

#endif
