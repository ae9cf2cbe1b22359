/* The bookkeeping of the paged KV cache. */
#include "engine/kv.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/numbers.h"

void hr_kv_init(hr_kv *kv, const hr_backend *backend, hr_program *program, const hr_plan *plan, hr_precision precision)
{
    *kv = (hr_kv){.backend = backend, .program = program, .group_count = plan->group_count};
    for (size_t g = 0; g < kv->group_count; g++)
        kv->groups[g] = (hr_kv_group){.window = plan->windows[g], .page_bytes = hr_plan_page_bytes(plan, g, precision)};
}

void hr_kv_free(hr_kv *kv)
{
    for (size_t g = 0; g < kv->group_count; g++)
        free(kv->groups[g].pages);
    *kv = (hr_kv){0};
}

uint64_t hr_kv_bytes(const hr_kv *kv)
{
    uint64_t bytes = 0;
    for (size_t g = 0; g < kv->group_count; g++)
        bytes += (uint64_t)kv->groups[g].used * kv->groups[g].page_bytes;
    return bytes;
}

/* Pages */

/* Makes `wanted` pages of a group free. It grows only by what the freed pages do not cover. */
static hr_status stock_pages(hr_kv *kv, size_t g, size_t wanted, hr_error *error)
{
    hr_kv_group *group = &kv->groups[g];
    const size_t count = group->used + wanted;
    if (count <= group->count)
        return HR_OK;
    if (count > INT32_MAX || !HR_GROW(group->pages, group->capacity, count))
        return hr_fail_memory(error);
    const hr_status status = kv->backend->program_reserve(kv->program, g, count, error);
    if (status != HR_OK) {
        hr_error_prefix(error, "cannot grow the KV cache past %.1f MB", (double)hr_kv_bytes(kv) / 1e6);
        return status;
    }
    for (size_t page = count; page-- > group->count;) {
        group->pages[page] = (hr_kv_page){.next_free = group->first_free};
        group->first_free = (int32_t)page;
    }
    group->count = count;
    return HR_OK;
}

static int32_t take_page(hr_kv_group *group)
{
    const int32_t page = group->first_free;
    group->first_free = group->pages[page].next_free;
    group->pages[page].references = 1;
    group->used++;
    return page;
}

static void drop_page(hr_kv_group *group, int32_t *entry)
{
    if (*entry != HR_NONE && --group->pages[*entry].references == 0) {
        group->pages[*entry].next_free = group->first_free;
        group->first_free = *entry;
        group->used--;
    }
    *entry = HR_NONE;
}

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
    for (size_t s = 0; s < text->snapshot_count; s++)
        if (index >= first_needed(group, text->snapshots[s] - 1) && index < pages_before(text->snapshots[s]))
            return true;
    return false;
}

/* Moves a text to `computed` tokens, and keeps only the pages of its window and of its snapshots. */
static void settle(hr_kv *kv, hr_kv_text *text, size_t computed)
{
    text->computed = computed;
    while (text->snapshot_count > 0 && text->snapshots[text->snapshot_count - 1] > computed)
        text->snapshot_count--;
    for (size_t g = 0; g < kv->group_count; g++) {
        hr_kv_group *group = &kv->groups[g];
        hr_page_table *table = &text->tables[g];
        while (table->count > pages_before(computed))
            drop_page(group, &table->pages[--table->count]);
        const size_t unseen = first_needed(group, computed);
        for (size_t n = 0; n < unseen; n++)
            if (table->pages[n] != HR_NONE && !in_snapshot(group, text, n))
                drop_page(group, &table->pages[n]);
    }
}

/* Texts */

static bool make_room(const hr_kv *kv, hr_kv_text *text, size_t length)
{
    for (size_t g = 0; g < kv->group_count; g++)
        if (!HR_GROW(text->tables[g].pages, text->tables[g].capacity, pages_before(length)))
            return false;
    return HR_GROW(text->tokens, text->capacity, length);
}

/* The last page that a run from `position` needs and the text has given back, or SIZE_MAX. */
static size_t last_missing(const hr_kv *kv, const hr_kv_text *text, size_t position)
{
    for (size_t g = 0; g < kv->group_count; g++) {
        const size_t first = first_needed(&kv->groups[g], position);
        for (size_t n = pages_before(position); n-- > first;)
            if (text->tables[g].pages[n] == HR_NONE)
                return n;
    }
    return SIZE_MAX;
}

/* The latest position, within the prefix that `text` has computed of `tokens`, from which it can go on. */
static size_t resume_point(const hr_kv *kv, const hr_kv_text *text, const int32_t *tokens, size_t limit)
{
    const size_t most = hr_min(limit, text->computed);
    size_t position = 0;
    while (position < most && text->tokens[position] == tokens[position])
        position++;
    for (size_t missing; (missing = last_missing(kv, text, position)) != SIZE_MAX;)
        position = missing * HR_PAGE_TOKENS;
    return position;
}

hr_status hr_kv_assign(hr_kv *kv, hr_kv_text *text, const int32_t *tokens, size_t count, size_t limit, hr_error *error)
{
    if (!make_room(kv, text, count))
        return hr_fail_memory(error);
    settle(kv, text, resume_point(kv, text, tokens, limit));
    memcpy(text->tokens, tokens, count * sizeof *tokens);
    text->length = count;
    return HR_OK;
}

hr_status hr_kv_append(hr_kv *kv, hr_kv_text *text, int32_t token, hr_error *error)
{
    if (!make_room(kv, text, text->length + 1))
        return hr_fail_memory(error);
    text->tokens[text->length++] = token;
    return HR_OK;
}

void hr_kv_release(hr_kv *kv, hr_kv_text *text)
{
    settle(kv, text, 0);
    for (size_t g = 0; g < kv->group_count; g++)
        free(text->tables[g].pages);
    free(text->tokens);
    *text = (hr_kv_text){0};
}

size_t hr_kv_reusable(const hr_kv *kv, const hr_kv_text *text, const hr_kv_text *donor, size_t limit)
{
    return resume_point(kv, donor, text->tokens, limit);
}

void hr_kv_share(hr_kv *kv, hr_kv_text *text, const hr_kv_text *donor, size_t count)
{
    settle(kv, text, 0);
    for (size_t g = 0; g < kv->group_count; g++) {
        hr_page_table *table = &text->tables[g];
        for (; table->count < pages_before(count); table->count++) {
            const int32_t page = donor->tables[g].pages[table->count];
            table->pages[table->count] = page;
            if (page != HR_NONE)
                kv->groups[g].pages[page].references++;
        }
    }
    memcpy(text->snapshots, donor->snapshots, sizeof text->snapshots);
    text->snapshot_count = donor->snapshot_count;
    settle(kv, text, count);
}

/* Steps */

static hr_status prepare_group(hr_kv *kv, size_t g, hr_kv_text *text, size_t count, hr_error *error)
{
    hr_kv_group *group = &kv->groups[g];
    hr_page_table *table = &text->tables[g];
    const size_t end = pages_before(text->computed + count);
    /* The run starts in this page, which is in the table only if it is partly filled. */
    int32_t *partial = &table->pages[text->computed / HR_PAGE_TOKENS];
    const bool shared = text->computed % HR_PAGE_TOKENS != 0 && group->pages[*partial].references > 1;
    HR_TRY(stock_pages(kv, g, end - table->count + shared, error));
    if (shared) {
        HR_TRY(kv->backend->program_copy_page(kv->program, g, group->first_free, *partial, error));
        drop_page(group, partial);
        *partial = take_page(group);
    }
    while (table->count < end)
        table->pages[table->count++] = take_page(group);
    return HR_OK;
}

hr_status hr_kv_prepare(hr_kv *kv, hr_kv_text *text, size_t count, hr_run *run, hr_error *error)
{
    *run = (hr_run){.count = count, .position = text->computed};
    for (size_t g = 0; g < kv->group_count; g++) {
        const hr_status status = prepare_group(kv, g, text, count, error);
        if (status != HR_OK) {
            hr_kv_advance(kv, text, 0);
            return status;
        }
        run->pages[g] = text->tables[g].pages;
    }
    return HR_OK;
}

void hr_kv_snapshot(hr_kv_text *text, size_t position)
{
    if (text->snapshot_count == HR_MAX_SNAPSHOTS) {
        memmove(&text->snapshots[1], &text->snapshots[2], (HR_MAX_SNAPSHOTS - 2) * sizeof text->snapshots[0]);
        text->snapshot_count--;
    }
    text->snapshots[text->snapshot_count++] = position;
}

void hr_kv_advance(hr_kv *kv, hr_kv_text *text, size_t count)
{
    settle(kv, text, text->computed + count);
}
