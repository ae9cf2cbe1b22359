/* Byte-pair encoding of one word, in the order of a list of merges or of the tokens' scores. */
#ifndef HR_TEXT_TOKENIZER_BPE_H
#define HR_TEXT_TOKENIZER_BPE_H

#include "text/tokenizer.h"
#include "text/tokenizer/vocabulary.h"

typedef struct hr_bpe {
    float *scores;      /* one for each token, the highest joined first; NULL to follow the merges */
    bool whole_words;   /* a word that is a token is taken as it is ("ignore_merges") */
    bool byte_fallback; /* a character with no token becomes its byte tokens */
    int32_t bytes[256];
    int32_t unknown;   /* stands for a character that is still left; with HR_NO_TOKEN it is dropped */
    bool fuse_unknown; /* one stands for a run of them */
} hr_bpe;

/* Finds the tokens spelled <0xNN>, gives them their kind, and turns byte fallback on. */
void hr_bpe_use_bytes(hr_bpe *bpe, hr_vocabulary *vocabulary);
/* The byte that such a spelling stands for, or -1. */
int hr_bpe_spelled_byte(hr_span spelling);

/* One thread's working memory. A zeroed struct is ready. */
typedef struct hr_bpe_work {
    struct hr_bpe_symbol *symbols;
    size_t symbol_count, symbol_capacity;
    struct hr_bpe_pair *heap;
    size_t heap_count, heap_capacity;
    uint32_t last_rank; /* of the latest join */
} hr_bpe_work;

void hr_bpe_work_free(hr_bpe_work *work);

/* Appends the tokens of `word`, which is not empty. No join makes a control token. */
hr_status hr_bpe_encode(const hr_bpe *bpe, const hr_vocabulary *vocabulary, hr_bpe_work *work, hr_span word,
                        hr_tokens *out, hr_error *error);

hr_status hr_tokens_append(hr_tokens *tokens, int32_t id, hr_error *error);

#endif
