/* The worker as the loop sees it, and its readers. */
#include "server/worker.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "server/worker/engine.h"

enum { MAX_LIGHT_JOBS = 256 };

/* Readers */

/* NULL once the worker is stopping. */
static hr_ticket *wait_for_unread(hr_worker *worker)
{
    hr_line *unread = &worker->stages[HR_STAGE_UNREAD];
    pthread_mutex_lock(&worker->lock);
    while (!worker->is_stopping && TAILQ_EMPTY(unread))
        pthread_cond_wait(&worker->has_unread, &worker->lock);
    hr_ticket *ticket = worker->is_stopping ? NULL : TAILQ_FIRST(unread);
    if (ticket != NULL)
        hr_ticket_move(worker, ticket, HR_STAGE_READING);
    pthread_mutex_unlock(&worker->lock);
    return ticket;
}

static bool has_work(const hr_job *job)
{
    return job->choice_count > 0 || job->batch.count > 0;
}

static void *run_reader(void *user)
{
    hr_worker *worker = user;
    for (hr_ticket *ticket; (ticket = wait_for_unread(worker)) != NULL;) {
        const bool goes_on = hr_job_read(ticket->job) && has_work(ticket->job);
        hr_ticket_hand_on(worker, ticket, goes_on ? HR_STAGE_WAITING : HR_STAGE_DONE);
        if (!goes_on)
            worker->options.wake(worker->options.user);
    }
    return NULL;
}

/* Starting and stopping */

static hr_status start_threads(hr_worker *worker, hr_error *error)
{
    int failure = 0;
    while (failure == 0 && worker->thread_count <= HR_READERS) {
        pthread_t *thread = &worker->threads[worker->thread_count];
        failure = worker->thread_count < HR_READERS ? hr_thread_start(thread, run_reader, worker)
                                                    : hr_thread_start(thread, hr_engine_run, worker->engine);
        worker->thread_count += failure == 0;
    }
    if (failure != 0)
        return hr_fail(error, HR_ERROR_MEMORY, "cannot start the server's threads: %s", strerror(failure));
    return HR_OK;
}

hr_status hr_worker_start(hr_model *model, const hr_worker_options *options, hr_worker **worker, hr_error *error)
{
    hr_worker *started = malloc(sizeof *started);
    if (started == NULL)
        return hr_fail_memory(error);
    *started = (hr_worker){.model = model,
                           .options = *options,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .has_unread = PTHREAD_COND_INITIALIZER,
                           .has_waiting = PTHREAD_COND_INITIALIZER};
    for (size_t stage = 0; stage <= HR_STAGE_DONE; stage++)
        TAILQ_INIT(&started->stages[stage]);
    TAILQ_INIT(&started->news);
    started->engine = hr_engine_create(started);
    const hr_status status = started->engine != NULL ? start_threads(started, error) : hr_fail_memory(error);
    if (status == HR_OK)
        *worker = started;
    else
        hr_worker_stop(started);
    return status;
}

void hr_worker_stop(hr_worker *worker)
{
    if (worker == NULL)
        return;
    pthread_mutex_lock(&worker->lock);
    worker->is_stopping = true;
    for (hr_ticket *ticket = TAILQ_FIRST(&worker->stages[HR_STAGE_WORKING]); ticket != NULL;
         ticket = TAILQ_NEXT(ticket, in_stage))
        ticket->is_released = true; /* which ends a batch at its next step */
    pthread_cond_broadcast(&worker->has_unread);
    pthread_cond_broadcast(&worker->has_waiting);
    pthread_mutex_unlock(&worker->lock);
    for (size_t i = 0; i < worker->thread_count; i++)
        pthread_join(worker->threads[i], NULL);

    hr_engine_destroy(worker->engine);
    for (size_t stage = 0; stage <= HR_STAGE_DONE; stage++) {
        for (hr_ticket *ticket = TAILQ_FIRST(&worker->stages[stage]), *next; ticket != NULL; ticket = next) {
            next = TAILQ_NEXT(ticket, in_stage);
            hr_ticket_destroy(ticket);
        }
    }
    pthread_cond_destroy(&worker->has_unread);
    pthread_cond_destroy(&worker->has_waiting);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

/* Jobs */

static bool has_room(const hr_worker *worker, bool is_light)
{
    if (is_light)
        return worker->light_count < MAX_LIGHT_JOBS;
    return worker->waiting_count + worker->counts.running < worker->options.parallel + worker->options.queue;
}

bool hr_worker_submit(hr_worker *worker, hr_job *job, bool is_light)
{
    hr_ticket *ticket = calloc(1, sizeof *ticket);
    if (ticket == NULL)
        return hr_job_fail_memory(job);
    ticket->job = job;
    ticket->is_light = is_light;
    pthread_mutex_lock(&worker->lock);
    const bool is_taken = has_room(worker, is_light);
    if (is_taken) {
        job->ticket = ticket;
        ++*(is_light ? &worker->light_count : &worker->waiting_count);
        TAILQ_INSERT_TAIL(&worker->stages[HR_STAGE_UNREAD], ticket, in_stage);
        pthread_cond_signal(&worker->has_unread);
    }
    pthread_mutex_unlock(&worker->lock);
    if (is_taken)
        return true;
    free(ticket);
    job->fault.code = "rate_limit_exceeded";
    return hr_job_refuse(job, 429, NULL, "the server's queue is full; try again shortly%s",
                         is_light ? "" : ", or start it with a larger --queue");
}

static void clear_news(hr_worker *worker, hr_ticket *ticket)
{
    if (ticket->has_news)
        TAILQ_REMOVE(&worker->news, ticket, in_news);
    ticket->has_news = false;
}

hr_job *hr_worker_news(hr_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    hr_ticket *ticket = TAILQ_FIRST(&worker->news);
    if (ticket != NULL)
        clear_news(worker, ticket);
    pthread_mutex_unlock(&worker->lock);
    return ticket != NULL ? ticket->job : NULL;
}

bool hr_worker_has_read(hr_worker *worker, const hr_job *job)
{
    pthread_mutex_lock(&worker->lock);
    const bool has_read = job->ticket->stage > HR_STAGE_READING;
    pthread_mutex_unlock(&worker->lock);
    return has_read;
}

/* False if `room` ran out first. */
static bool write_deltas(hr_job *job, hr_deltas *deltas, size_t room)
{
    while (deltas->first != NULL && job->fault.status == 0) {
        if (job->is_stream && job->out.length >= room)
            return false;
        hr_delta *delta = hr_deltas_take(deltas);
        if (job->first_token == 0 && !delta->piece.is_prompt)
            job->first_token = delta->seconds;
        job->last_token = delta->seconds;
        hr_job_add(job, delta->choice, &delta->piece);
        job->ticket->backlog -= delta->size;
        free(delta);
    }
    return true;
}

static void write_end(hr_job *job)
{
    if (job->fault.status == 0 && job->choice_count > 0)
        job->route->finish(job);
    if (job->out.failed)
        hr_job_fail_memory(job);
    if (job->fault.status == 0)
        return;
    if (!job->is_open || job->out.failed)
        hr_bytes_free(&job->out);
    job->route->fail(job);
}

bool hr_worker_write(hr_worker *worker, hr_job *job, size_t room)
{
    hr_ticket *ticket = job->ticket;
    pthread_mutex_lock(&worker->lock);
    const hr_stage stage = ticket->stage;
    hr_deltas_join(&ticket->taken, &ticket->posted);
    job->admitted = ticket->admitted;
    pthread_mutex_unlock(&worker->lock);
    if (ticket->is_written)
        return true;
    if (stage == HR_STAGE_WORKING && job->batch.count > 0) /* the engine writes its reply */
        return false;
    if (stage < HR_STAGE_WORKING || !write_deltas(job, &ticket->taken, room))
        return false;
    if (job->fault.status == 0 && !job->out.failed) {
        if (stage != HR_STAGE_DONE)
            return false;
        job->fault = ticket->fault;
    }
    write_end(job);
    ticket->is_written = true;
    return true;
}

size_t hr_worker_backlog(const hr_job *job)
{
    return job->ticket->backlog;
}

void hr_worker_release(hr_worker *worker, hr_job *job)
{
    hr_ticket *ticket = job->ticket;
    pthread_mutex_lock(&worker->lock);
    ticket->is_released = true;
    clear_news(worker, ticket);
    const bool is_held = ticket->stage == HR_STAGE_READING || ticket->stage == HR_STAGE_WORKING;
    if (!is_held)
        hr_ticket_remove(worker, ticket);
    pthread_mutex_unlock(&worker->lock);
    if (!is_held)
        hr_ticket_destroy(ticket);
}

hr_worker_counts hr_worker_count(hr_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    hr_worker_counts counts = worker->counts;
    counts.waiting = worker->waiting_count;
    pthread_mutex_unlock(&worker->lock);
    return counts;
}
