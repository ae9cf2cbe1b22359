/* Where snapshots are taken, and which are kept. */
#include "engine/snapshots.h"

#include "base/numbers.h"
#include "plan/plan.h"

/* How much more a snapshot at a mark is worth than one that closes the same gap elsewhere. */
enum { MARK_WORTH = 4 };

hr_marks hr_marks_find(const hr_tokenizer *tokenizer, const int32_t *tokens, size_t count, size_t fork,
                       size_t first_output)
{
    hr_marks marks = {.fork = fork, .first_output = first_output};
    for (size_t position = 1; position < count; position++) {
        if (!hr_tokenizer_ends_message(tokenizer, tokens[position - 1]))
            continue;
        marks.last_message = position;
        if (marks.first_message == 0)
            marks.first_message = position;
    }
    return marks;
}

size_t hr_marks_next(const hr_marks *marks, const hr_snapshots *snapshots, size_t position)
{
    size_t last_marked = 0;
    for (size_t s = 0; s < snapshots->count; s++)
        if (snapshots->at[s].marked)
            last_marked = snapshots->at[s].position;
    const size_t least = hr_max(position, last_marked + HR_MARK_SPACING);
    const size_t all[] = {marks->first_message, marks->last_message, marks->fork, marks->first_output};
    size_t next = SIZE_MAX;
    for (size_t i = 0; i < HR_COUNT(all); i++)
        if (all[i] >= least)
            next = hr_min(next, all[i]);
    return next;
}

size_t hr_snapshots_end(const hr_snapshots *snapshots)
{
    return snapshots->count > 0 ? snapshots->at[snapshots->count - 1].position : 0;
}

/* The gap that its loss would leave, as a share of all that follows the gap's start. Dropping the least of these leaves
 * snapshots close together near the end and far apart early on, so a rewind costs in proportion to its length. */
static double worth(const hr_snapshots *snapshots, size_t s, size_t end)
{
    const size_t before = s > 0 ? snapshots->at[s - 1].position : 0;
    const double share = (double)(snapshots->at[s + 1].position - before) / (double)(end - before);
    return snapshots->at[s].marked ? MARK_WORTH * share : share;
}

size_t hr_snapshots_least_useful(const hr_snapshots *snapshots, const hr_snapshot *next)
{
    /* A window has one after each message. The first, which other chats often share, and the latest stay. */
    if (next->state == HR_NONE)
        return 1;

    size_t first_marked = 0;
    while (first_marked < snapshots->count && !snapshots->at[first_marked].marked)
        first_marked++;
    size_t least = first_marked == 0 ? 1 : 0;
    for (size_t s = least + 1; s + 1 < snapshots->count; s++)
        if (s != first_marked && worth(snapshots, s, next->position) < worth(snapshots, least, next->position))
            least = s;
    return least;
}
