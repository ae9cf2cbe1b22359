/* The limit on the KV cache: what a text needs, and what the pools may hold.
 *
 * A pool never shrinks, and its pages serve no other group. So the limit is held against the pools' sizes, and each
 * pool has a floor that the others may not grow into: together, the needs of a text that takes half the limit. Only a
 * longer text, once it is alone, can find its pool too small and the rest of the limit taken by the others. It may
 * then grow that pool past the limit. The pages in use never pass it. */
#ifndef HR_ENGINE_KV_LIMIT_H
#define HR_ENGINE_KV_LIMIT_H

#include "engine/kv_pages.h"

/* A number of pages for each group. */
typedef struct hr_page_counts {
    size_t of[HR_STATE_GROUP + 1];
} hr_page_counts;

void hr_kv_set_limit(hr_kv *kv, uint64_t limit, size_t context);

/* The most pages that a text of `length` tokens holds with no snapshot, if it is read in runs of `run`. */
hr_page_counts hr_kv_needs(const hr_kv *kv, size_t length, size_t run);
/* Their bytes, in runs of the whole batch. Any text may have to be read again, so this decides whether it fits. */
uint64_t hr_kv_needed_bytes(const hr_kv *kv, size_t length);
/* The longest text, up to `context`, that needs no more than these bytes. */
size_t hr_kv_longest(const hr_kv *kv, uint64_t bytes, size_t context);

/* Whether the limit lets the pools grow to these sizes, where they are smaller. */
bool hr_kv_may_grow(const hr_kv *kv, const hr_page_counts *sizes);
/* Whether so many pages can be in use at once, as far as is known without asking the device. */
bool hr_kv_can_hold(const hr_kv *kv, const hr_page_counts *pages);

#endif
