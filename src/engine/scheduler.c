/* The scheduler: which tokens of which sequences make up each step.
 *
 * Decoding sequences get their one token first, and prompts share what is left of the batch. Both go in the order
 * of the queue, and whoever was served moves to its end. The first in the queue is always served, so of n sequences
 * none waits for more than n - 1 steps. */
#include "engine/scheduler.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "engine/model.h"
#include "engine/sequence.h"

/* The most rows that hr_sequence_logits gets in a step that it shares, where they pass through our own buffer. */
enum { MAX_SHARED_ROWS = 16 };

hr_status hr_scheduler_init(hr_scheduler *scheduler, size_t batch, hr_error *error)
{
    *scheduler = (hr_scheduler){
        .tokens = calloc(batch, sizeof(int32_t)),
        .outputs = calloc(batch, sizeof(int32_t)),
        .best = calloc(batch, sizeof(int32_t)),
        .runs = calloc(batch, sizeof(hr_run)),
        .draws = calloc(batch, sizeof(hr_draw)),
        .members = calloc(batch, sizeof(hr_sequence *)),
    };
    if (scheduler->tokens == NULL || scheduler->outputs == NULL || scheduler->best == NULL || scheduler->runs == NULL ||
        scheduler->draws == NULL || scheduler->members == NULL)
        return hr_fail_memory(error);
    return HR_OK;
}

void hr_scheduler_free(hr_scheduler *scheduler)
{
    free(scheduler->queue);
    free(scheduler->tokens);
    free(scheduler->outputs);
    free(scheduler->best);
    free(scheduler->runs);
    free(scheduler->members);
    free(scheduler->draws);
    free(scheduler->logits);
    free(scheduler->adjustments);
    *scheduler = (hr_scheduler){0};
}

/* The queue */

bool hr_scheduler_add(hr_scheduler *scheduler, hr_sequence *sequence)
{
    if (!hr_grow(&scheduler->queue, &scheduler->capacity, scheduler->count + 1, sizeof(hr_sequence *)))
        return false;
    scheduler->queue[scheduler->count++] = sequence;
    return true;
}

void hr_scheduler_remove(hr_scheduler *scheduler, hr_sequence *sequence)
{
    size_t at = 0;
    while (scheduler->queue[at] != sequence)
        at++;
    scheduler->count--;
    memmove(&scheduler->queue[at], &scheduler->queue[at + 1], (scheduler->count - at) * sizeof(hr_sequence *));
}

void hr_scheduler_send_back(hr_scheduler *scheduler, hr_sequence *sequence)
{
    hr_scheduler_remove(scheduler, sequence);
    scheduler->queue[scheduler->count++] = sequence;
}

/* Filling a step */

typedef struct step_draft {
    hr_model *model;
    hr_step step;
    bool alone; /* one sequence is running */
    bool needs_logits, needs_draws;
} step_draft;

static size_t waiting_tokens(const hr_sequence *sequence)
{
    return sequence->running ? sequence->text.length - sequence->text.computed : 0;
}

/* How many of a run's tokens need the head. They are its last. */
static size_t output_rows(const hr_sequence *sequence, const hr_run *run)
{
    const size_t end = run->position + run->count;
    return end - hr_min(end, hr_max(run->position, sequence->first_output));
}

/* Adds a run of at most `room` tokens. A sequence that cannot get its pages fails alone. */
static void add_run(step_draft *draft, hr_sequence *sequence, size_t room)
{
    hr_scheduler *scheduler = &draft->model->scheduler;
    hr_step *step = &draft->step;
    /* Each time, since sequences that started together have only now computed what they share. */
    hr_sequence_borrow(sequence);
    const size_t start = sequence->text.computed;
    size_t count = hr_min(hr_min(waiting_tokens(sequence), room), hr_sequence_begin_run(sequence));
    if (!draft->alone)
        count = hr_min(count, hr_max(start, sequence->first_output) - start + MAX_SHARED_ROWS);

    hr_run *run = &scheduler->runs[step->run_count];
    if (hr_kv_prepare(&draft->model->kv, &sequence->text, count, run, &sequence->failure) != HR_OK) {
        sequence->running = false;
        return;
    }
    scheduler->members[step->run_count++] = sequence;
    memcpy(&scheduler->tokens[step->token_count], &sequence->text.tokens[start], count * sizeof(int32_t));
    step->token_count += count;
    const size_t rows = output_rows(sequence, run);
    for (size_t token = step->token_count - rows; token < step->token_count; token++)
        scheduler->outputs[step->output_count++] = (int32_t)token;
    step->continues = (step->run_count == 1 || step->continues) && hr_sequence_goes_on(sequence);
    draft->needs_logits |= rows > 0 && hr_sequence_needs_logits(sequence);
    draft->needs_draws |= rows > 0 && !hr_sampling_is_plain(&sequence->reply.sampling);
}

static void fill(step_draft *draft)
{
    const hr_scheduler *scheduler = &draft->model->scheduler;
    const size_t batch = draft->model->batch;
    size_t running = 0;
    bool prompt_first = false;
    for (size_t i = 0; i < scheduler->count; i++)
        if (scheduler->queue[i]->running && running++ == 0)
            prompt_first = waiting_tokens(scheduler->queue[i]) > 1;
    draft->alone = running == 1;

    for (size_t i = 0; i < scheduler->count && draft->step.token_count + prompt_first < batch; i++)
        if (waiting_tokens(scheduler->queue[i]) == 1)
            add_run(draft, scheduler->queue[i], 1);
    for (size_t i = 0; i < scheduler->count && draft->step.token_count < batch; i++)
        if (waiting_tokens(scheduler->queue[i]) > 1)
            add_run(draft, scheduler->queue[i], batch - draft->step.token_count);
    for (size_t i = 0; i < draft->step.run_count; i++)
        scheduler->runs[i].state_is_spare = hr_kv_state_is_spare(&draft->model->kv, &scheduler->members[i]->text);
}

/* Running a step */

static hr_status place_logits(step_draft *draft, hr_error *error)
{
    hr_scheduler *scheduler = &draft->model->scheduler;
    const size_t vocabulary = draft->model->plan.vocabulary;
    const hr_sequence *first = scheduler->members[0];
    if (draft->alone && first->logits != NULL) {
        const size_t row = hr_max(first->text.computed, first->first_output) - first->first_output;
        draft->step.logits = first->logits + row * vocabulary;
        return HR_OK;
    }
    if (!hr_grow(&scheduler->logits, &scheduler->logit_rows, draft->step.output_count, vocabulary * sizeof(float)))
        return hr_fail_memory(error);
    draft->step.logits = scheduler->logits;
    return HR_OK;
}

/* With no logits wanted, every output is the last token of a reply's run. */
static hr_status describe_draws(step_draft *draft, hr_error *error)
{
    hr_scheduler *scheduler = &draft->model->scheduler;
    hr_sampler *sampler = &draft->model->sampler;
    hr_step *step = &draft->step;
    size_t most = 1;
    for (size_t i = 0; i < step->run_count; i++) {
        const hr_history history = hr_sequence_history(scheduler->members[i]);
        most += hr_sampler_adjustments(sampler, &scheduler->members[i]->reply.sampling, &history);
    }
    if (!HR_GROW(scheduler->adjustments, scheduler->adjustment_capacity, most))
        return hr_fail_memory(error);
    step->draws = scheduler->draws;
    step->adjustments = scheduler->adjustments;
    hr_draw *draw = scheduler->draws;
    for (size_t i = 0; i < step->run_count; i++) {
        const hr_sequence *sequence = scheduler->members[i];
        if (output_rows(sequence, &step->runs[i]) == 0)
            continue;
        const hr_history history = hr_sequence_history(sequence);
        *draw = hr_sampler_describe(sampler, &sequence->reply.sampling, &history,
                                    scheduler->adjustments + step->adjustment_count);
        step->adjustment_count += draw++->adjustment_count;
    }
    return HR_OK;
}

static hr_status compute(step_draft *draft, hr_error *error)
{
    const hr_backend *backend = draft->model->device->backend;
    if (draft->needs_logits || (draft->needs_draws && !backend->samples))
        HR_TRY(place_logits(draft, error));
    else if (draft->needs_draws)
        HR_TRY(describe_draws(draft, error));
    return backend->program_step(draft->model->program, &draft->step, error);
}

static void deliver(hr_model *model, const hr_step *step)
{
    size_t row = 0;
    for (size_t i = 0; i < step->run_count; i++) {
        hr_sequence *sequence = model->scheduler.members[i];
        const size_t rows = output_rows(sequence, &step->runs[i]);
        const float *logits = step->logits != NULL ? step->logits + row * model->plan.vocabulary : NULL;
        hr_sequence_advance(sequence, step->runs[i].count, step->best + row, logits);
        hr_scheduler_send_back(&model->scheduler, sequence);
        row += rows;
    }
}

static void abandon(hr_model *model, const hr_step *step, const hr_error *failure)
{
    for (size_t i = 0; i < step->run_count; i++) {
        hr_sequence *sequence = model->scheduler.members[i];
        hr_kv_advance(&model->kv, &sequence->text, 0);
        sequence->failure = *failure;
        sequence->running = false;
    }
}

hr_status hr_model_step(hr_model *model, hr_error *error)
{
    if (model == NULL)
        return hr_fail(error, HR_ERROR_ARGUMENT, "hr_model_step: model must not be NULL");
    const hr_scheduler *scheduler = &model->scheduler;
    step_draft draft = {
        .model = model,
        .step = {.tokens = scheduler->tokens,
                 .runs = scheduler->runs,
                 .outputs = scheduler->outputs,
                 .best = scheduler->best},
    };
    fill(&draft);
    if (draft.step.run_count == 0)
        return HR_OK;
    hr_error failure;
    const hr_status status = compute(&draft, &failure);
    if (status == HR_OK) {
        deliver(model, &draft.step);
        return HR_OK;
    }
    abandon(model, &draft.step, &failure);
    if (error != NULL)
        *error = failure;
    return status;
}
