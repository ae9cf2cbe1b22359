/* Moving tickets between lines. */
#include "server/worker/ticket.h"

#include <stdlib.h>

static void leave_stage(hr_worker *worker, hr_ticket *ticket, hr_stage next)
{
    TAILQ_REMOVE(&worker->stages[ticket->stage], ticket, in_stage);
    if (ticket->stage < HR_STAGE_WORKING && next >= HR_STAGE_WORKING)
        --*(ticket->is_light ? &worker->light_count : &worker->waiting_count);
}

void hr_ticket_move(hr_worker *worker, hr_ticket *ticket, hr_stage stage)
{
    leave_stage(worker, ticket, stage);
    ticket->stage = stage;
    TAILQ_INSERT_TAIL(&worker->stages[stage], ticket, in_stage);
}

void hr_ticket_announce(hr_worker *worker, hr_ticket *ticket)
{
    if (ticket->has_news || ticket->is_released)
        return;
    ticket->has_news = true;
    TAILQ_INSERT_TAIL(&worker->news, ticket, in_news);
}

void hr_ticket_remove(hr_worker *worker, hr_ticket *ticket)
{
    leave_stage(worker, ticket, HR_STAGE_DONE);
}

void hr_ticket_destroy(hr_ticket *ticket)
{
    hr_deltas_free(&ticket->posted);
    hr_deltas_free(&ticket->taken);
    hr_job_destroy(ticket->job);
    free(ticket);
}

void hr_ticket_hand_on(hr_worker *worker, hr_ticket *ticket, hr_stage stage)
{
    pthread_mutex_lock(&worker->lock);
    const bool is_released = ticket->is_released;
    if (is_released) {
        hr_ticket_remove(worker, ticket);
    } else {
        hr_ticket_move(worker, ticket, stage);
        if (stage == HR_STAGE_DONE)
            hr_ticket_announce(worker, ticket);
        else
            pthread_cond_signal(&worker->has_waiting);
    }
    pthread_mutex_unlock(&worker->lock);
    if (is_released)
        hr_ticket_destroy(ticket);
}
