/* A reply in progress: its options, and its tokens turned into a queue of pieces of text. */
#ifndef HR_ENGINE_REPLY_H
#define HR_ENGINE_REPLY_H

#include "engine/stops.h"
#include "headrace.h"
#include "text/reply/reader.h"

/* A zeroed struct is no reply. */
typedef struct hr_reply {
    hr_sampling sampling; /* with the seed in use; its arrays are in `arena` */
    hr_arena arena;
    hr_stops stops;
    hr_reader reader;
    hr_bytes held;                        /* answer that may yet become a stop string */
    hr_parts parts;                       /* what the last token lets out */
    struct hr_queued_piece *first, *last; /* not yet taken */
    struct hr_queued_piece *taken;        /* the piece that the caller holds */
} hr_reply;

/* Copies `sampling`, whose biases were checked. The prompt is not empty. The caller frees the reply, on failure too. */
hr_status hr_reply_begin(hr_reply *reply, const hr_sampling *sampling, const hr_tokenizer *tokenizer,
                         const int32_t *prompt, size_t count, hr_error *error);
void hr_reply_free(hr_reply *reply);

/* Whether the next token has a mask. It holds until the next hr_reply_add, and may change with any token. */
bool hr_reply_is_bound(const hr_reply *reply);
/* Token t may come next if bit t % 64 of word t / 64 is set. The words cover the tokenizer's tokens, and no id past
 * those may come. `*mask` is NULL if the reply is not bound, and otherwise lasts until the next call on the reply. */
hr_status hr_reply_mask(hr_reply *reply, const uint64_t **mask, hr_error *error);

/* Queues a copy of `piece` with its text. Its `finish` comes in as the limit that the token reaches, if any, and
 * goes out changed if the token itself ends the reply. */
hr_status hr_reply_add(hr_reply *reply, const hr_tokenizer *tokenizer, hr_piece *piece, hr_error *error);
/* Likewise for a token of the prompt, which has no text. These come before any other. */
hr_status hr_reply_add_prompt(hr_reply *reply, const hr_piece *piece, hr_error *error);
/* The oldest piece, which lasts until the next call of this function, or NULL. */
const hr_piece *hr_reply_take(hr_reply *reply);

#endif
