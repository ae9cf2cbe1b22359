/* The bookkeeping of the paged KV cache. */
#include "engine/kv.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/numbers.h"
#include "engine/kv_limit.h"

/* Pages and snapshots */

/* A run that starts at `position` needs the table's entries from first_needed up to pages_before. */
static size_t first_needed(const hr_kv_group *group, size_t position)
{
    return hr_window_start(group->window, position) / HR_PAGE_TOKENS;
}

static size_t pages_before(size_t position)
{
    return hr_ceil_div(position, HR_PAGE_TOKENS);
}

static bool in_snapshot(const hr_kv_group *group, const hr_kv_text *text, size_t index)
{
    /* To answer the same prompt again, its last token is computed again: so the window starts one token earlier. */
    for (size_t s = 0; s < text->snapshots.count; s++) {
        const size_t position = text->snapshots.at[s].position;
        if (index >= first_needed(group, position - 1) && index < pages_before(position))
            return true;
    }
    return false;
}

/* Gives back those of a table's entries, from `first` up to `end`, that neither the window nor a snapshot holds. */
static void drop_unseen(hr_kv *kv, hr_kv_text *text, size_t g, size_t first, size_t end)
{
    hr_kv_group *group = &kv->groups[g];
    end = hr_min(end, first_needed(group, text->computed));
    for (size_t n = first; n < end; n++)
        if (!in_snapshot(group, text, n))
            hr_page_drop(group, &text->tables[g].pages[n]);
}

static void drop_snapshot(hr_kv *kv, hr_kv_text *text, size_t s)
{
    hr_snapshots *snapshots = &text->snapshots;
    const size_t position = snapshots->at[s].position;
    hr_page_drop(&kv->groups[HR_STATE_GROUP], &snapshots->at[s].state);
    snapshots->count--;
    memmove(&snapshots->at[s], &snapshots->at[s + 1], (snapshots->count - s) * sizeof *snapshots->at);
    for (size_t g = 0; g < kv->group_count; g++)
        drop_unseen(kv, text, g, first_needed(&kv->groups[g], position - 1), pages_before(position));
}

static void add_snapshot(hr_kv *kv, hr_kv_text *text, hr_snapshot snapshot)
{
    hr_snapshots *snapshots = &text->snapshots;
    if (snapshots->count == HR_MAX_SNAPSHOTS)
        drop_snapshot(kv, text, hr_snapshots_least_useful(snapshots, &snapshot));
    snapshots->at[snapshots->count++] = snapshot;
}

/* The earliest goes first, but a state that others name too would free nothing. */
bool hr_kv_give_up_snapshot(hr_kv *kv, hr_kv_text *text)
{
    const hr_snapshots *snapshots = &text->snapshots;
    if (snapshots->count == 0)
        return false;
    size_t s = 0;
    while (kv->has_state && s + 1 < snapshots->count &&
           hr_page_is_shared(&kv->groups[HR_STATE_GROUP], snapshots->at[s].state))
        s++;
    drop_snapshot(kv, text, s);
    return true;
}

void hr_kv_snapshot_window(hr_kv *kv, hr_kv_text *text, size_t position)
{
    if (position > hr_snapshots_end(&text->snapshots))
        add_snapshot(kv, text, (hr_snapshot){.position = position, .state = HR_NONE});
}

void hr_kv_snapshot_state(hr_kv *kv, hr_kv_text *text, bool marked)
{
    hr_snapshots *snapshots = &text->snapshots;
    if (hr_snapshots_end(snapshots) == text->computed) {
        snapshots->at[snapshots->count - 1].marked |= marked;
        return;
    }
    const int32_t state = hr_page_share(&kv->groups[HR_STATE_GROUP], text->state);
    add_snapshot(kv, text, (hr_snapshot){.position = text->computed, .state = state, .marked = marked});
}

/* The latest state that a text has at or before a position. At 0 there is no page. */
static hr_snapshot state_before(const hr_kv_text *text, size_t position)
{
    if (text->computed > 0 && position >= text->computed)
        return (hr_snapshot){.position = text->computed, .state = text->state};
    for (size_t s = text->snapshots.count; s-- > 0;)
        if (text->snapshots.at[s].position <= position)
            return text->snapshots.at[s];
    return (hr_snapshot){.state = HR_NONE};
}

static int32_t current_state(const hr_kv *kv, const hr_kv_text *text)
{
    return kv->has_state && text->computed > 0 ? text->state : HR_NONE;
}

/* Moves a text to `computed` tokens, and keeps only the pages of its window and of its snapshots. */
static void settle(hr_kv *kv, hr_kv_text *text, size_t computed)
{
    const size_t before = text->computed;
    text->computed = computed;
    while (hr_snapshots_end(&text->snapshots) > computed)
        drop_snapshot(kv, text, text->snapshots.count - 1);
    for (size_t g = 0; g < kv->group_count; g++) {
        hr_page_table *table = &text->tables[g];
        while (table->count > pages_before(computed))
            hr_page_drop(&kv->groups[g], &table->pages[--table->count]);
        drop_unseen(kv, text, g, first_needed(&kv->groups[g], before), table->count);
    }
}

/* Moves a text to a resume point of `source`, which is itself or a text whose pages it has just come to share. */
static void resume(hr_kv *kv, hr_kv_text *text, const hr_kv_text *source, size_t position)
{
    hr_kv_group *states = &kv->groups[HR_STATE_GROUP];
    int32_t old = current_state(kv, text);
    text->state = kv->has_state ? hr_page_share(states, state_before(source, position).state) : HR_NONE;
    hr_page_drop(states, &old);
    settle(kv, text, position);
}

/* Texts */

static bool make_room(const hr_kv *kv, hr_kv_text *text, size_t length)
{
    for (size_t g = 0; g < kv->group_count; g++)
        if (!HR_GROW(text->tables[g].pages, text->tables[g].capacity, pages_before(length)))
            return false;
    return HR_GROW(text->tokens, text->capacity, length) &&
           HR_GROW(text->hashes, text->hash_capacity, pages_before(length));
}

/* Hashes the whole pages that end after `position`. */
static void hash_from(const hr_kv *kv, hr_kv_text *text, size_t position)
{
    for (size_t n = position / HR_PAGE_TOKENS; n < text->length / HR_PAGE_TOKENS; n++) {
        uint64_t hash = n > 0 ? text->hashes[n - 1] : kv->hash_key;
        for (size_t i = n * HR_PAGE_TOKENS; i < (n + 1) * HR_PAGE_TOKENS; i += 2)
            hash = hr_mix64(hash + ((uint64_t)text->tokens[i] << 32 | (uint32_t)text->tokens[i + 1]) + 1);
        text->hashes[n] = hash;
    }
}

/* `position`, if the text has the windows for a run from there. Otherwise the next earlier one that may have. */
static size_t pass_gap(const hr_kv *kv, const hr_kv_text *text, size_t position)
{
    for (size_t g = 0; g < kv->group_count; g++) {
        const hr_kv_group *group = &kv->groups[g];
        for (size_t n = pages_before(position); group->window != 0 && n-- > first_needed(group, position);) {
            if (text->tables[g].pages[n] != HR_NONE)
                continue;
            size_t page = 0; /* before a gap, only snapshots hold pages */
            for (size_t s = 0; s < text->snapshots.count; s++)
                if (first_needed(group, text->snapshots.at[s].position - 1) < n)
                    page = hr_min(pages_before(text->snapshots.at[s].position), n);
            return page * HR_PAGE_TOKENS;
        }
    }
    return position;
}

/* The latest position, up to one that was computed, from which a text can go on. */
static size_t resume_point(const hr_kv *kv, const hr_kv_text *text, size_t position)
{
    if (kv->has_state) /* a state that is kept has its windows too */
        return state_before(text, position).position;
    for (size_t earlier; (earlier = pass_gap(kv, text, position)) != position;)
        position = earlier;
    return position;
}

static size_t match_from(const int32_t *a, const int32_t *b, size_t count, size_t most)
{
    while (count < most && a[count] == b[count])
        count++;
    return count;
}

size_t hr_kv_match(const hr_kv_text *text, const int32_t *tokens, size_t limit)
{
    return match_from(text->tokens, tokens, 0, hr_min(limit, text->length));
}

size_t hr_kv_common(const hr_kv_text *a, const hr_kv_text *b, size_t limit)
{
    const size_t most = hr_min(limit, hr_min(a->length, b->length));
    size_t equal = 0;
    for (size_t pages = most / HR_PAGE_TOKENS; equal < pages;) {
        const size_t middle = equal == 0 ? 0 : equal + (pages - equal) / 2; /* most texts differ in the first */
        if (a->hashes[middle] == b->hashes[middle])
            equal = middle + 1;
        else
            pages = middle;
    }
    return match_from(a->tokens, b->tokens, equal * HR_PAGE_TOKENS, most);
}

hr_status hr_kv_assign(hr_kv *kv, hr_kv_text *text, const int32_t *tokens, size_t count, size_t limit, hr_error *error)
{
    if (!make_room(kv, text, count))
        return hr_fail_memory(error);
    resume(kv, text, text, resume_point(kv, text, hr_kv_match(text, tokens, hr_min(limit, text->computed))));
    memcpy(text->tokens, tokens, count * sizeof *tokens);
    text->length = count;
    hash_from(kv, text, text->computed);
    return HR_OK;
}

hr_status hr_kv_append(hr_kv *kv, hr_kv_text *text, int32_t token, hr_error *error)
{
    if (!make_room(kv, text, text->length + 1))
        return hr_fail_memory(error);
    text->tokens[text->length++] = token;
    hash_from(kv, text, text->length - 1);
    return HR_OK;
}

void hr_kv_release(hr_kv *kv, hr_kv_text *text)
{
    hr_kv_rest(kv, text);
    resume(kv, text, text, 0);
    for (size_t g = 0; g < kv->group_count; g++)
        free(text->tables[g].pages);
    free(text->tokens);
    free(text->hashes);
    *text = (hr_kv_text){0};
}

void hr_kv_shorten(hr_kv *kv, hr_kv_text *text, size_t pages)
{
    const size_t held = pages_before(text->computed);
    resume(kv, text, text, resume_point(kv, text, (held - hr_min(pages, held)) * HR_PAGE_TOKENS));
}

size_t hr_kv_reusable(const hr_kv *kv, const hr_kv_text *text, const hr_kv_text *donor, size_t limit)
{
    return resume_point(kv, donor, hr_kv_common(text, donor, hr_min(limit, donor->computed)));
}

bool hr_kv_share(hr_kv *kv, hr_kv_text *text, const hr_kv_text *donor, size_t count)
{
    if (memcmp(text->tokens, donor->tokens, count * sizeof *text->tokens) != 0)
        return false;
    resume(kv, text, text, 0);
    for (size_t g = 0; g < kv->group_count; g++) {
        hr_page_table *table = &text->tables[g];
        for (; table->count < pages_before(count); table->count++)
            table->pages[table->count] = hr_page_share(&kv->groups[g], donor->tables[g].pages[table->count]);
    }
    text->snapshots = donor->snapshots;
    for (size_t s = 0; s < text->snapshots.count; s++)
        hr_page_share(&kv->groups[HR_STATE_GROUP], text->snapshots.at[s].state);
    resume(kv, text, donor, count);
    return true;
}

bool hr_kv_can_rewind(const hr_kv *kv, size_t end, size_t position)
{
    for (size_t g = 0; g < kv->group_count; g++)
        if (first_needed(&kv->groups[g], position) != first_needed(&kv->groups[g], end))
            return false;
    return !kv->has_state;
}

/* Steps */

static hr_status prepare_group(hr_kv *kv, size_t g, hr_kv_text *text, size_t count, size_t granted, hr_error *error)
{
    hr_kv_group *group = &kv->groups[g];
    hr_page_table *table = &text->tables[g];
    const size_t end = pages_before(text->computed + count);
    /* The run starts in this page, which is in the table only if it is partly filled. */
    int32_t *partial = &table->pages[text->computed / HR_PAGE_TOKENS];
    const bool shared = text->computed % HR_PAGE_TOKENS != 0 && hr_page_is_shared(group, *partial);
    HR_TRY(hr_page_stock(kv, g, end - table->count + shared, granted, error));
    if (shared) {
        HR_TRY(kv->backend->program_copy_page(kv->program, g, group->first_free, *partial, error));
        hr_page_drop(group, partial);
        *partial = hr_page_take(group);
    }
    while (table->count < end)
        table->pages[table->count++] = hr_page_take(group);
    return HR_OK;
}

static hr_status prepare_state(hr_kv *kv, hr_kv_text *text, size_t granted, hr_run *run, hr_error *error)
{
    if (!text->has_next_state) {
        HR_TRY(hr_page_stock(kv, HR_STATE_GROUP, 1, granted, error));
        text->next_state = hr_page_take(&kv->groups[HR_STATE_GROUP]);
        text->has_next_state = true;
    }
    run->state_to = text->next_state;
    /* At position 0 nothing is read, but a back end may still look the page up. */
    run->state_from = text->computed > 0 ? text->state : text->next_state;
    return HR_OK;
}

hr_status hr_kv_prepare(hr_kv *kv, hr_kv_text *text, size_t count, bool is_last_resort, hr_run *run, hr_error *error)
{
    *run = (hr_run){.count = count, .position = text->computed};
    const hr_page_counts granted = is_last_resort ? hr_kv_needs(kv, text->length, kv->batch) : (hr_page_counts){0};
    hr_status status = HR_OK;
    for (size_t g = 0; g < kv->group_count && status == HR_OK; g++) {
        status = prepare_group(kv, g, text, count, granted.of[g], error);
        run->pages[g] = text->tables[g].pages;
    }
    if (status == HR_OK && kv->has_state)
        status = prepare_state(kv, text, granted.of[HR_STATE_GROUP], run, error);
    if (status != HR_OK)
        hr_kv_advance(kv, text, 0);
    return status;
}

bool hr_kv_state_is_spare(const hr_kv *kv, const hr_kv_text *text)
{
    const int32_t state = current_state(kv, text);
    return state != HR_NONE && !hr_page_is_shared(&kv->groups[HR_STATE_GROUP], state);
}

void hr_kv_advance(hr_kv *kv, hr_kv_text *text, size_t count)
{
    if (count == 0) {
        hr_kv_rest(kv, text);
    } else if (kv->has_state) {
        int32_t old = current_state(kv, text);
        text->has_next_state = hr_kv_state_is_spare(kv, text);
        if (!text->has_next_state)
            hr_page_drop(&kv->groups[HR_STATE_GROUP], &old);
        text->state = text->next_state;
        text->next_state = old;
    }
    settle(kv, text, text->computed + count);
}

void hr_kv_rest(hr_kv *kv, hr_kv_text *text)
{
    if (text->has_next_state)
        hr_page_drop(&kv->groups[HR_STATE_GROUP], &text->next_state);
    text->has_next_state = false;
}
