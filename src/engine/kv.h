/* The bookkeeping of the paged KV cache: which page holds what, who shares it, and what can be reused.
 *
 * The pages themselves belong to the back end. A page that a text names holds that text's keys and values, from
 * the page's first position up to `computed`. A page is written only while one text alone names it.
 * A page of recurrent state is written once, by the run that ends at its position, so it is shared and never copied. */
#ifndef HR_ENGINE_KV_H
#define HR_ENGINE_KV_H

#include "engine/kv_pages.h"
#include "engine/snapshots.h"

/* For each HR_PAGE_TOKENS positions of a text, its page of one group, or HR_NONE. */
typedef struct hr_page_table {
    int32_t *pages;
    size_t count, capacity;
} hr_page_table;

/* The tokens of a sequence, and what the cache holds of them. A zeroed struct is empty. */
typedef struct hr_kv_text {
    int32_t *tokens;
    size_t length, capacity;
    uint64_t *hashes; /* for each whole page, of all the tokens up to its end */
    size_t hash_capacity;
    size_t computed; /* the leading tokens that have been through the model */
    hr_page_table tables[HR_MAX_KV_GROUPS];
    hr_snapshots snapshots;
    /* Pages of HR_STATE_GROUP, if the model has any. Decoding swaps the two. */
    int32_t state;      /* that at `computed`, unless this is 0 */
    int32_t next_state; /* if `has_next_state`: the one that the next run writes, which nothing else names */
    bool has_next_state;
} hr_kv_text;

/* A call that fails leaves the text as it was. */

/* Replaces the tokens, and keeps what was computed of their first `limit`, as far as the pages allow. */
hr_status hr_kv_assign(hr_kv *kv, hr_kv_text *text, const int32_t *tokens, size_t count, size_t limit, hr_error *error);
hr_status hr_kv_append(hr_kv *kv, hr_kv_text *text, int32_t token, hr_error *error);
void hr_kv_release(hr_kv *kv, hr_kv_text *text);

/* Gives up the last `pages` pages that were computed, and whatever it then cannot go on from. No run is prepared. */
void hr_kv_shorten(hr_kv *kv, hr_kv_text *text, size_t pages);
/* False if the text has none. */
bool hr_kv_give_up_snapshot(hr_kv *kv, hr_kv_text *text);

/* How many of the first `limit` of these tokens the text starts with, computed or not. */
size_t hr_kv_match(const hr_kv_text *text, const int32_t *tokens, size_t limit);
/* Likewise for another text's, in a time that hardly grows with them. It trusts hashes, so it may be too high. */
size_t hr_kv_common(const hr_kv_text *a, const hr_kv_text *b, size_t limit);
/* How many of the first `limit` tokens of `text` need no computing, given the pages of `donor`. */
size_t hr_kv_reusable(const hr_kv *kv, const hr_kv_text *text, const hr_kv_text *donor, size_t limit);
/* Shares those pages of another text, in place of its own. `count` comes from hr_kv_reusable. False, with nothing
 * done, if the hashes were equal and the tokens are not. */
bool hr_kv_share(hr_kv *kv, hr_kv_text *text, const hr_kv_text *donor, size_t count);
/* Whether a text that has come to `end` can go on from the earlier `position` with no snapshot. */
bool hr_kv_can_rewind(const hr_kv *kv, size_t end, size_t position);

/* Gives the text pages of its own for its next `count` tokens, and describes their run. With `is_last_resort`,
 * for a text that is alone, each pool may grow to what the text needs. */
hr_status hr_kv_prepare(hr_kv *kv, hr_kv_text *text, size_t count, bool is_last_resort, hr_run *run, hr_error *error);
/* Whether the prepared run's `state_from` is spare. Ask once the step is full: a later run may have come to share it.
 */
bool hr_kv_state_is_spare(const hr_kv *kv, const hr_kv_text *text);
/* For a model with no state. Keeps the window before a position in the prepared run, so that the text can be rewound
 * to it, or to one token earlier. Call it between the step and hr_kv_advance, with rising positions. */
void hr_kv_snapshot_window(hr_kv *kv, hr_kv_text *text, size_t position);
/* For a model with state. Keeps the state and the windows at `computed`, which is not 0. */
void hr_kv_snapshot_state(hr_kv *kv, hr_kv_text *text, bool marked);
/* Counts `count` tokens of the prepared run as computed (0 if the step failed), and gives back the pages that
 * nothing needs any more. With state, it is all of the run or none. */
void hr_kv_advance(hr_kv *kv, hr_kv_text *text, size_t count);
/* Gives back what the text holds only for its next run. */
void hr_kv_rest(hr_kv *kv, hr_kv_text *text);

#endif
