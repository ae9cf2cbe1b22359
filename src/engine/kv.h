/* The bookkeeping of the paged KV cache: which page holds what, who shares it, and what can be reused.
 *
 * The pages themselves belong to the back end. A page that a text names holds that text's keys and values, from
 * the page's first position up to `computed`. A page is written only while one text alone names it. */
#ifndef HR_ENGINE_KV_H
#define HR_ENGINE_KV_H

#include "plan/backend.h"

/* The first message boundary of a text, which other chats often share, and the latest five: about two turns. */
enum { HR_MAX_SNAPSHOTS = 6 };

typedef struct hr_kv_page {
    uint32_t references;
    int32_t next_free; /* while there is no reference */
} hr_kv_page;

/* The pages of one group of caches. */
typedef struct hr_kv_group {
    size_t window, page_bytes;
    hr_kv_page *pages;
    size_t count, capacity, used;
    int32_t first_free; /* if `used` is below `count` */
} hr_kv_group;

typedef struct hr_kv {
    const hr_backend *backend;
    hr_program *program;
    hr_kv_group groups[HR_MAX_KV_GROUPS];
    size_t group_count;
} hr_kv;

/* For each HR_PAGE_TOKENS positions of a text, its page of one group, or HR_NONE. */
typedef struct hr_page_table {
    int32_t *pages;
    size_t count, capacity;
} hr_page_table;

/* The tokens of a sequence, and what the cache holds of them. A zeroed struct is empty. */
typedef struct hr_kv_text {
    int32_t *tokens;
    size_t length, capacity;
    size_t computed; /* the leading tokens that have been through the model */
    hr_page_table tables[HR_MAX_KV_GROUPS];
    size_t snapshots[HR_MAX_SNAPSHOTS]; /* rising positions whose windows are kept */
    size_t snapshot_count;
} hr_kv_text;

void hr_kv_init(hr_kv *kv, const hr_backend *backend, hr_program *program, const hr_plan *plan, hr_precision precision);
void hr_kv_free(hr_kv *kv);
/* The bytes of the pages in use. */
uint64_t hr_kv_bytes(const hr_kv *kv);

/* A call that fails leaves the text as it was. */

/* Replaces the tokens, and keeps what was computed of their first `limit`, as far as the pages allow. */
hr_status hr_kv_assign(hr_kv *kv, hr_kv_text *text, const int32_t *tokens, size_t count, size_t limit, hr_error *error);
hr_status hr_kv_append(hr_kv *kv, hr_kv_text *text, int32_t token, hr_error *error);
void hr_kv_release(hr_kv *kv, hr_kv_text *text);

/* How many of the first `limit` tokens of `text` need no computing, given the pages of `donor`. */
size_t hr_kv_reusable(const hr_kv *kv, const hr_kv_text *text, const hr_kv_text *donor, size_t limit);
/* Shares those pages of another text, in place of its own. `count` comes from hr_kv_reusable. */
void hr_kv_share(hr_kv *kv, hr_kv_text *text, const hr_kv_text *donor, size_t count);

/* Gives the text pages of its own for its next `count` tokens, and describes their run. */
hr_status hr_kv_prepare(hr_kv *kv, hr_kv_text *text, size_t count, hr_run *run, hr_error *error);
/* Keeps the window before a position in the prepared run, so that the text can be rewound to it, or to one token
 * earlier. Call it between the step and hr_kv_advance, with rising positions. */
void hr_kv_snapshot(hr_kv_text *text, size_t position);
/* Counts `count` tokens of the prepared run as computed (0 if the step failed), and gives back the pages that
 * nothing needs any more. */
void hr_kv_advance(hr_kv *kv, hr_kv_text *text, size_t count);

#endif
