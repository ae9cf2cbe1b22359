/* The tokens, spelled as their files spell them, and the merges between them. */
#ifndef HR_TEXT_TOKENIZER_VOCABULARY_H
#define HR_TEXT_TOKENIZER_VOCABULARY_H

#include "base/bytes.h"
#include "text/tokenizer/span.h"

enum {
    HR_NO_TOKEN = -1,
    HR_ID_BITS = 22,
    HR_MAX_TOKENS = (1 << HR_ID_BITS) - 1,
    HR_MAX_MERGES = HR_MAX_TOKENS,
    HR_MAX_TOKEN_BYTES = 16384,
};

/* The numbers are those of GGUF, but for the first. */
typedef enum hr_token_kind {
    HR_TOKEN_ABSENT = 0, /* a gap between ids */
    HR_TOKEN_NORMAL = 1,
    HR_TOKEN_UNKNOWN = 2, /* a control token that also stands for text with no token */
    HR_TOKEN_CONTROL = 3,
    HR_TOKEN_ADDED = 4, /* matched whole, wherever it is spelled */
    HR_TOKEN_UNUSED = 5,
    HR_TOKEN_BYTE = 6, /* spelled <0xNN> */
} hr_token_kind;

typedef struct hr_token {
    uint32_t offset; /* in `spellings` */
    uint16_t length;
    uint8_t kind;
    bool ends_reply;
} hr_token;

/* A merge is filed under the token that it makes, so loading one takes a single lookup. */
typedef struct hr_merge {
    uint64_t result : HR_ID_BITS;
    uint64_t cut : 16;          /* bytes of the result that come from the left part */
    uint64_t next : HR_ID_BITS; /* another merge with this result, as its rank plus one; or 0 */
} hr_merge;

typedef struct hr_vocabulary {
    hr_token *tokens;
    size_t count;
    hr_bytes spellings;
    hr_merge *merges; /* by rank: the first is applied first */
    size_t merge_count;
    uint32_t *first_merges; /* for each token, like hr_merge.next */
    /* Open addressing by spelling. A slot holds an id plus one, under ten bits of the hash, which spare most visits
     * to the wrong token. */
    uint32_t *slots;
    size_t slot_count;
    uint64_t seed; /* random, so that no file can be made to collide */
} hr_vocabulary;

/* Makes room for ids below `id_limit` and for `merge_limit` merges. `count` grows as tokens are set. */
hr_status hr_vocabulary_open(hr_vocabulary *vocabulary, size_t id_limit, size_t merge_limit, hr_error *error);
void hr_vocabulary_close(hr_vocabulary *vocabulary);

/* Sets a token that is absent so far. Of two with one spelling, the later is found. An unused one never is. */
hr_status hr_vocabulary_set(hr_vocabulary *vocabulary, int32_t id, hr_span spelling, hr_token_kind kind,
                            hr_error *error);
int32_t hr_vocabulary_find(const hr_vocabulary *vocabulary, hr_span spelling);

/* Starts to fetch the slot of two parts joined. Loading mostly waits for these, so it asks for a batch ahead. */
void hr_vocabulary_prefetch(const hr_vocabulary *vocabulary, hr_span left, hr_span right);

/* Appends a merge, which overrides an equal one. False if the two parts joined are no token. */
bool hr_vocabulary_add_merge(hr_vocabulary *vocabulary, hr_span left, hr_span right);
/* Cuts "left right" at its space. False if it has none. */
bool hr_merge_parts(hr_span line, hr_span *left, hr_span *right);
/* The merge of two tokens, by their spellings, or NULL. */
const hr_merge *hr_vocabulary_find_merge(const hr_vocabulary *vocabulary, hr_span left, hr_span right);

static inline hr_span hr_vocabulary_spelling(const hr_vocabulary *vocabulary, int32_t id)
{
    return (hr_span){vocabulary->spellings.data + vocabulary->tokens[id].offset, vocabulary->tokens[id].length};
}

static inline bool hr_vocabulary_has(const hr_vocabulary *vocabulary, int64_t id)
{
    return id >= 0 && (uint64_t)id < vocabulary->count && vocabulary->tokens[id].kind != HR_TOKEN_ABSENT;
}

static inline bool hr_kind_is_control(hr_token_kind kind)
{
    return kind == HR_TOKEN_CONTROL || kind == HR_TOKEN_UNKNOWN;
}

#endif
