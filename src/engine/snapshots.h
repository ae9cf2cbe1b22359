/* Snapshots: the few positions to which a text can be rewound, if its model has windows or recurrent state.
 *
 * A window's snapshot is some pages that are not given back, so it can be anywhere. A state's can only be where a run
 * ends. It is never copied, but a run that is cut short for it costs one more pass over the weights. So runs are cut
 * only at a prompt's marks, and other snapshots are taken where the batch ended a run anyway. */
#ifndef HR_ENGINE_SNAPSHOTS_H
#define HR_ENGINE_SNAPSHOTS_H

#include "text/tokenizer.h"

enum {
    HR_MAX_SNAPSHOTS = 6,
    HR_MARK_SPACING = 16,      /* to read fewer tokens again costs about as much as the pass that would save them */
    HR_SNAPSHOT_SPACING = 256, /* of those that are at no mark */
};

typedef struct hr_snapshot {
    size_t position;
    int32_t state; /* a reference to a page of HR_STATE_GROUP, or HR_NONE */
    bool marked;
} hr_snapshot;

typedef struct hr_snapshots {
    hr_snapshot at[HR_MAX_SNAPSHOTS]; /* at rising positions */
    size_t count;
} hr_snapshots;

/* The positions in a prompt at which a later text is likely to part from it. 0 is none. */
typedef struct hr_marks {
    size_t first_message; /* after the first end-of-turn token: chats share their system prompt */
    size_t last_message;  /* after the last: the next turn's template may rewrite all that follows */
    size_t fork;          /* where it parts from the most similar text so far */
    size_t first_output;  /* to be asked again */
} hr_marks;

/* `fork` and `first_output` are below `count`. */
hr_marks hr_marks_find(const hr_tokenizer *tokenizer, const int32_t *tokens, size_t count, size_t fork,
                       size_t first_output);
/* The first mark from `position` on that is worth a snapshot beside these, or SIZE_MAX. */
size_t hr_marks_next(const hr_marks *marks, const hr_snapshots *snapshots, size_t position);

/* The position of the last snapshot, or 0. */
size_t hr_snapshots_end(const hr_snapshots *snapshots);
/* The index of the one that a full set gives up for `next`. */
size_t hr_snapshots_least_useful(const hr_snapshots *snapshots, const hr_snapshot *next);

#endif
