/* A vocabulary laid out for masks: a trie of its tokens' bytes, and bit sets of its tokens by what they hold.
 *
 * Characters fall into classes, each one range of code points. A *slice* is the tokens made of whole characters of
 * some classes, up to some length. Where a grammar takes any such text, it takes the slice, with no walk of the trie.
 */
#ifndef HR_TEXT_GRAMMAR_TOKEN_INDEX_H
#define HR_TEXT_GRAMMAR_TOKEN_INDEX_H

#include "text/grammar/grammar.h"

enum {
    HR_CLASS_COUNT = 58,
    HR_SPACE_CLASS = 6,
    /* A space that starts a token is apart from the others. Half of all words have one, and many patterns take it. */
    HR_LEADING_CLASS = HR_CLASS_COUNT,
    HR_BROKEN_CLASS,      /* of bytes that are no whole character. No slice has it */
    HR_SLICE_LENGTH = 32, /* most characters of a token in a slice */
};

/* A bit for each class. */
typedef uint64_t hr_classes;

hr_code_range hr_class_range(size_t index);

/* The root is node 0. Children are neighbours, in the order of their bytes. Where tokens have the same bytes, each
 * after the first has a childless node of its own. */
typedef struct hr_trie_node {
    hr_classes classes; /* of all tokens that end here or below */
    uint32_t children, child_count;
    int32_t token; /* that ends here, or -1 */
    uint8_t byte;
    uint8_t longest; /* characters of the longest of those tokens, or UINT8_MAX for more */
} hr_trie_node;

/* The tokens that match as bytes. Each bit set has `words` words. */
typedef struct hr_spelled_tokens {
    hr_trie_node *trie;
    hr_trie_node *beyond_plain; /* a trie of those outside the longest plain slice, about one in a hundred */
    uint64_t *holding;          /* for each class, the last two too: the tokens that have it */
    uint64_t *up_to;            /* for each length from 0 to HR_SLICE_LENGTH: the tokens that are no longer */
    uint64_t *not_plain;        /* the tokens that have a class outside `plain` */
} hr_spelled_tokens;

typedef struct hr_token_index {
    size_t words;
    hr_classes plain; /* what a JSON string holds with no escape */
    hr_spelled_tokens inner;
    hr_spelled_tokens opening; /* as they are at the start of a text; zeros if that is no different */
    hr_tokens ends;
} hr_token_index;

/* The index belongs to the tokenizer, and is built by the first thread that asks. */
hr_status hr_token_index_of(const hr_tokenizer *tokenizer, const hr_token_index **index, hr_error *error);
void hr_token_index_destroy(hr_token_index *index);

/* Appends the bytes that a token matches as: none for a control token or an end token. */
void hr_token_append_bytes(const hr_tokenizer *tokenizer, int32_t token, bool at_start, hr_bytes *out);
/* Writes the tokens that have a class outside `classes`. */
void hr_tokens_outside(const hr_spelled_tokens *tokens, size_t words, hr_classes classes, uint64_t *out);

static inline void hr_mask_set(uint64_t *mask, size_t token)
{
    mask[token / 64] |= 1ULL << token % 64;
}

#endif
