/* The arithmetic of the limit on the KV cache. */
#include "engine/kv_limit.h"

#include "base/numbers.h"

static uint64_t bytes_of(const hr_kv *kv, const hr_page_counts *pages)
{
    size_t bytes = 0;
    for (size_t g = 0; g <= HR_STATE_GROUP; g++)
        bytes = hr_size_add(bytes, hr_size_mul(pages->of[g], kv->groups[g].page_bytes));
    return bytes;
}

hr_page_counts hr_kv_needs(const hr_kv *kv, size_t length, size_t run)
{
    hr_page_counts needs = {0};
    for (size_t g = 0; g < kv->group_count; g++) {
        const size_t window = kv->groups[g].window;
        needs.of[g] = hr_ceil_div(length, HR_PAGE_TOKENS);
        if (window != 0) /* the first position that a run sees may be the last of its page */
            needs.of[g] = hr_min(needs.of[g], 1 + hr_ceil_div(hr_size_add(window, run) - 2, HR_PAGE_TOKENS));
    }
    needs.of[HR_STATE_GROUP] = kv->has_state ? 2 : 0;
    return needs;
}

uint64_t hr_kv_needed_bytes(const hr_kv *kv, size_t length)
{
    const hr_page_counts needs = hr_kv_needs(kv, length, kv->batch);
    return bytes_of(kv, &needs);
}

size_t hr_kv_longest(const hr_kv *kv, uint64_t bytes, size_t context)
{
    size_t fits = 0;
    for (size_t most = context; fits < most;) {
        const size_t length = most - (most - fits) / 2;
        if (hr_kv_needed_bytes(kv, length) <= bytes)
            fits = length;
        else
            most = length - 1;
    }
    return fits;
}

void hr_kv_set_limit(hr_kv *kv, uint64_t limit, size_t context)
{
    kv->limit = limit;
    const hr_page_counts floors = hr_kv_needs(kv, hr_max(hr_kv_longest(kv, limit / 2, context), 1), kv->batch);
    for (size_t g = 0; g <= HR_STATE_GROUP; g++)
        kv->groups[g].floor = floors.of[g];
}

bool hr_kv_may_grow(const hr_kv *kv, const hr_page_counts *sizes)
{
    hr_page_counts promised;
    bool is_more = false;
    for (size_t g = 0; g <= HR_STATE_GROUP; g++) {
        const size_t already = hr_max(kv->groups[g].count, kv->groups[g].floor);
        promised.of[g] = hr_max(already, sizes->of[g]);
        is_more |= sizes->of[g] > already;
    }
    return !is_more || bytes_of(kv, &promised) <= kv->limit;
}

bool hr_kv_can_hold(const hr_kv *kv, const hr_page_counts *pages)
{
    for (size_t g = 0; g <= HR_STATE_GROUP && kv->was_refused; g++)
        if (pages->of[g] > kv->groups[g].count)
            return false;
    return bytes_of(kv, pages) <= kv->limit && hr_kv_may_grow(kv, pages);
}
