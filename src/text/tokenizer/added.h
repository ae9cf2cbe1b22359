/* Added tokens, which are found in a text by their spelling before it is cut into words. */
#ifndef HR_TEXT_TOKENIZER_ADDED_H
#define HR_TEXT_TOKENIZER_ADDED_H

#include "text/tokenizer/vocabulary.h"

/* Bounds the bytes that are read at each place in a text. */
enum { HR_MAX_ADDED_BYTES = 1024 };

typedef struct hr_added_token {
    int32_t id;
    bool strip_before, strip_after; /* it swallows the white space on that side */
    bool single_word;               /* it does not count next to a letter or digit */
} hr_added_token;

/* A trie over bytes. A zeroed struct is empty. */
typedef struct hr_added_set {
    uint32_t roots[256]; /* the node for each first byte; node 0 is none */
    struct hr_added_node *nodes;
    size_t node_count, node_capacity;
    hr_added_token *tokens;
    size_t count, capacity;
} hr_added_set;

hr_status hr_added_insert(hr_added_set *set, hr_span spelling, hr_added_token token, hr_error *error);
void hr_added_close(hr_added_set *set);

typedef struct hr_added_match {
    int32_t id;
    size_t start, end; /* with the white space that it swallows */
} hr_added_match;

/* Finds the leftmost token from `from` on, and there the longest. A control token counts only if `parse_control` is
 * set and none of its bytes is literal. */
bool hr_added_find(const hr_added_set *set, const hr_vocabulary *vocabulary, bool parse_control, hr_span text,
                   size_t from, hr_added_match *match);

#endif
