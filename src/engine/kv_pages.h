/* The pools of the KV cache: which of the back end's pages are free, and how many references each other one has. */
#ifndef HR_ENGINE_KV_PAGES_H
#define HR_ENGINE_KV_PAGES_H

#include "plan/backend.h"

typedef struct hr_kv_page {
    uint32_t references;
    int32_t next_free; /* while there is no reference */
    uint32_t census;   /* the last in which it was counted */
} hr_kv_page;

/* The pages of one group of caches, or of the recurrent state. */
typedef struct hr_kv_group {
    size_t window, page_bytes;
    hr_kv_page *pages;
    size_t count, capacity, used;
    size_t floor;       /* pages that the limit keeps for it */
    int32_t first_free; /* if `used` is below `count` */
} hr_kv_group;

typedef struct hr_kv {
    const hr_backend *backend;
    hr_program *program;
    hr_kv_group groups[HR_STATE_GROUP + 1];
    size_t group_count; /* of caches */
    bool has_state, has_windows;
    size_t batch;
    uint64_t hash_key; /* drawn, so that nobody can write a text whose hashes are another's, and spoil its reuse */

    uint64_t limit; /* in bytes; kv_limit.h has its rules */
    uint32_t census;
    bool was_refused;       /* by the device, when a pool last tried to grow */
    bool snapshots_compete; /* for the pages that were last found short */
} hr_kv;

/* It starts with no limit. */
void hr_kv_init(hr_kv *kv, const hr_backend *backend, hr_program *program, const hr_plan *plan,
                const hr_program_options *options);
void hr_kv_free(hr_kv *kv);
/* The bytes of the pages in use. */
uint64_t hr_kv_bytes(const hr_kv *kv);
/* Those of all the pools' pages, free ones too. */
uint64_t hr_kv_reserved_bytes(const hr_kv *kv);

/* Makes `wanted` pages of group `g` free. It grows only by what the freed pages do not cover. Up to `granted` pages,
 * it may grow whatever the other pools have taken of the limit. */
hr_status hr_page_stock(hr_kv *kv, size_t g, size_t wanted, size_t granted, hr_error *error);
/* The first reference to a page that was stocked. */
int32_t hr_page_take(hr_kv_group *group);
/* One more reference. This and hr_page_drop accept HR_NONE. */
int32_t hr_page_share(hr_kv_group *group, int32_t page);
/* Gives up a reference, and sets it to HR_NONE. */
void hr_page_drop(hr_kv_group *group, int32_t *entry);

static inline bool hr_page_is_shared(const hr_kv_group *group, int32_t page)
{
    return group->pages[page].references > 1;
}

#endif
