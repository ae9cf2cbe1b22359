/* Admitting sequences, and taking pages back.
 *
 * A pause loses no token: the text and the reply stay as they are, and only `computed` goes back. What follows is
 * read like a prompt, and logits do not depend on how a text was read. */
#include "engine/pressure.h"

#include "base/numbers.h"
#include "engine/kv_limit.h"
#include "engine/model.h"
#include "engine/reuse.h"

enum {
    /* Nobody is admitted unless all have room for so many more tokens, so none is paused again at once. */
    HEADROOM = HR_PAGE_TOKENS,
    /* For up to so many steps after the device has refused memory, nobody is admitted in the hope of more. */
    REFUSAL_STEPS = 1024,
};

/* Admitting */

static size_t foreseen_length(const hr_sequence *sequence)
{
    const size_t length = sequence->text.length;
    const size_t max_tokens = sequence->reply.sampling.max_tokens;
    if (sequence->logits != NULL || sequence->first_output == length)
        return length;
    const size_t left = max_tokens != 0 ? max_tokens - (length - sequence->prompt_length) - 1 : SIZE_MAX;
    return hr_min(length + hr_min(left, HEADROOM), sequence->model->context);
}

/* Adds the pages that a sequence cannot give up. A whole page that several share for good is counted once. */
static void add_claim(hr_kv *kv, const hr_sequence *sequence, hr_page_counts *claims)
{
    const hr_kv_text *text = &sequence->text;
    const size_t run = hr_min(text->length - text->computed, kv->batch);
    const hr_page_counts needs = hr_kv_needs(kv, foreseen_length(sequence), run);
    for (size_t g = 0; g <= HR_STATE_GROUP; g++)
        claims->of[g] += needs.of[g];
    for (size_t g = 0; g < kv->group_count; g++) {
        for (size_t n = 0; kv->groups[g].window == 0 && n < text->computed / HR_PAGE_TOKENS; n++) {
            hr_kv_page *page = &kv->groups[g].pages[text->tables[g].pages[n]];
            claims->of[g] -= page->census == kv->census;
            page->census = kv->census;
        }
    }
}

void hr_pressure_admit(hr_model *model)
{
    hr_scheduler *scheduler = &model->scheduler;
    hr_kv *kv = &model->kv;
    if (scheduler->steps % REFUSAL_STEPS == 0)
        kv->was_refused = false;
    if (TAILQ_LAST(&scheduler->running, hr_sequences)->is_admitted)
        return;
    kv->census++;
    hr_page_counts claims = {0};
    hr_sequence *sequence = NULL;
    TAILQ_FOREACH (sequence, &scheduler->running, link) {
        if (!sequence->is_admitted)
            hr_reuse_borrow(sequence);
        add_claim(kv, sequence, &claims);
        if (!sequence->is_admitted && sequence != TAILQ_FIRST(&scheduler->running) && !hr_kv_can_hold(kv, &claims))
            return;
        sequence->is_admitted = true;
    }
}

/* Taking pages back. Each of these gives false if it has nothing left to take. */

static bool shorten_resting(hr_model *model, size_t pages)
{
    hr_sequence *sequence = NULL;
    TAILQ_FOREACH (sequence, &model->scheduler.resting, link) {
        if (sequence->text.computed > 0) {
            hr_kv_shorten(&model->kv, &sequence->text, pages);
            return true;
        }
    }
    return false;
}

static bool drop_running_snapshot(hr_model *model)
{
    hr_sequence *sequence = NULL;
    TAILQ_FOREACH_REVERSE (sequence, &model->scheduler.running, hr_sequences, link)
        if (hr_kv_give_up_snapshot(&model->kv, &sequence->text))
            return true;
    return false;
}

static bool shorten_waiting(hr_model *model, size_t pages)
{
    hr_sequence *sequence = NULL;
    TAILQ_FOREACH_REVERSE (sequence, &model->scheduler.running, hr_sequences, link) {
        if (sequence->is_admitted || sequence->text.computed == 0)
            continue;
        hr_kv_shorten(&model->kv, &sequence->text, pages);
        if (!sequence->has_replied && sequence->cached_end > sequence->text.computed) {
            sequence->cached_tokens -= hr_min(sequence->cached_tokens, sequence->cached_end - sequence->text.computed);
            sequence->cached_end = sequence->text.computed;
        }
        return true;
    }
    return false;
}

static bool pause_youngest(hr_model *model)
{
    hr_scheduler *scheduler = &model->scheduler;
    hr_sequence *sequence = TAILQ_LAST(&scheduler->running, hr_sequences);
    while (!sequence->is_admitted)
        sequence = TAILQ_PREV(sequence, hr_sequences, link);
    if (sequence == TAILQ_FIRST(&scheduler->running))
        return false;
    sequence->is_admitted = false;
    sequence->planned = 0;
    hr_kv_rest(&model->kv, &sequence->text);
    scheduler->pauses++;
    return true;
}

static bool take_back(hr_model *model, size_t pages)
{
    return shorten_resting(model, pages) || (model->kv.snapshots_compete && drop_running_snapshot(model)) ||
           shorten_waiting(model, pages) || pause_youngest(model);
}

hr_status hr_pressure_prepare(hr_sequence *sequence, hr_error *error)
{
    hr_model *model = sequence->model;
    bool is_last_resort = false;
    /* A text is shortened from its end, by more each time: what it gives up may be shared, and then frees nothing. */
    for (size_t pages = 1; sequence->is_admitted; pages = hr_size_mul(pages, 2)) {
        const hr_status status =
            hr_kv_prepare(&model->kv, &sequence->text, sequence->planned, is_last_resort, &sequence->run, error);
        if (status != HR_ERROR_MEMORY)
            return status;
        if (take_back(model, pages))
            continue;
        if (is_last_resort)
            return status;
        is_last_resort = true;
    }
    return HR_OK;
}
