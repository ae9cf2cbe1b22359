/* Reuse between sequences: taking what another has computed, and leaving to another what it is about to compute. */
#ifndef HR_ENGINE_REUSE_H
#define HR_ENGINE_REUSE_H

#include "engine/sequence.h"

/* How many of its tokens a sequence could do without computing. */
size_t hr_reuse_limit(const hr_sequence *sequence);
/* Where its text parts from the most similar other one, computed or not. */
size_t hr_reuse_fork(const hr_sequence *sequence);
/* Takes over what another sequence has computed of this one's text, if that is more than it has. */
void hr_reuse_borrow(hr_sequence *sequence);

/* Whether the leader has yet to compute a part of the follower's text that is worth waiting for. */
bool hr_reuse_is_coming(const hr_sequence *leader, const hr_sequence *follower);
/* Shortens a run of `count` tokens to end where a follower parts from it, if it could not be rewound to there. */
size_t hr_reuse_cut_run(const hr_sequence *leader, size_t count);
/* Lets the running sequences borrow whose texts part from the leader's after `start`, and no later than `end`. */
void hr_reuse_offer(const hr_sequence *leader, size_t start, size_t end);

#endif
