/* Reuse between sequences.
 *
 * Who follows whom is not stored. It is worked out for each step from the texts, so a leader may stop, pause or be
 * overtaken at any time. Two texts are compared by the hashes of their pages, so their lengths hardly count. */
#include "engine/reuse.h"

#include "base/numbers.h"
#include "engine/model.h"

/* Logits are not cached, so a token that needs the head is always computed. So is the last, to leave a run. */
size_t hr_reuse_limit(const hr_sequence *sequence)
{
    return hr_min(sequence->first_output, sequence->text.length - 1);
}

size_t hr_reuse_fork(const hr_sequence *sequence)
{
    const hr_scheduler *scheduler = &sequence->model->scheduler;
    size_t fork = 0;
    for (const hr_sequence *other = hr_scheduler_next(scheduler, NULL); other != NULL;
         other = hr_scheduler_next(scheduler, other))
        if (other != sequence)
            fork = hr_max(fork, hr_kv_common(&other->text, &sequence->text, hr_reuse_limit(sequence)));
    return fork;
}

void hr_reuse_borrow(hr_sequence *sequence)
{
    hr_model *model = sequence->model;
    hr_kv_text *text = &sequence->text;
    const size_t limit = hr_reuse_limit(sequence);
    const size_t own = text->computed;
    hr_sequence *donor = NULL;
    size_t most = own;
    for (hr_sequence *other = hr_scheduler_next(&model->scheduler, NULL); other != NULL && most < limit;
         other = hr_scheduler_next(&model->scheduler, other)) {
        if (other->text.computed <= most || other->text.tokens[most] != text->tokens[most])
            continue;
        const size_t count = hr_kv_reusable(&model->kv, text, &other->text, limit);
        if (count > most) {
            most = count;
            donor = other;
        }
    }
    if (donor == NULL || !hr_kv_share(&model->kv, text, &donor->text, most))
        return;
    if (!donor->running)
        hr_scheduler_rest(&model->scheduler, donor);
    if (!sequence->has_replied) {
        sequence->cached_tokens += most - own;
        sequence->cached_end = most;
    }
}

/* Where the follower parts from the leader, or 0 if that is not past what it has. */
static size_t parting(const hr_sequence *leader, const hr_sequence *follower)
{
    const size_t limit = hr_reuse_limit(follower);
    if (follower == leader || follower->text.computed >= limit)
        return 0;
    const size_t common = hr_kv_common(&leader->text, &follower->text, limit);
    return common > follower->text.computed ? common : 0;
}

static bool is_worth_waiting(const hr_sequence *leader, const hr_sequence *follower, size_t fork)
{
    return fork > leader->text.computed && fork >= follower->text.computed + HR_MARK_SPACING;
}

bool hr_reuse_is_coming(const hr_sequence *leader, const hr_sequence *follower)
{
    return is_worth_waiting(leader, follower, parting(leader, follower));
}

size_t hr_reuse_cut_run(const hr_sequence *leader, size_t count)
{
    const hr_model *model = leader->model;
    const size_t start = leader->text.computed;
    size_t end = start + count;
    if (hr_kv_can_rewind(&model->kv, end, start))
        return count;
    const hr_sequence *follower = NULL;
    TAILQ_FOREACH (follower, &model->scheduler.running, link) {
        const size_t fork = parting(leader, follower);
        if (fork < end && is_worth_waiting(leader, follower, fork) && !hr_kv_can_rewind(&model->kv, end, fork))
            end = fork;
    }
    return end - start;
}

void hr_reuse_offer(const hr_sequence *leader, size_t start, size_t end)
{
    hr_sequence *follower = NULL;
    TAILQ_FOREACH (follower, &leader->model->scheduler.running, link) {
        const size_t fork = parting(leader, follower);
        if (fork > start && fork <= end)
            hr_reuse_borrow(follower);
    }
}
