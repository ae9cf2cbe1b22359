/* WordPiece, which is BERT's way from a word to tokens, and the normalizer and pre-tokenizer that go with it. */
#ifndef HR_TEXT_TOKENIZER_WORDPIECE_H
#define HR_TEXT_TOKENIZER_WORDPIECE_H

#include "text/tokenizer.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/vocabulary.h"

#define HR_USUAL_CONTINUATION "##"
#define HR_SEPARATOR_KEY "tokenizer.ggml.seperator_token_id" /* as GGUF spells it */

enum {
    HR_USUAL_WORD_LIMIT = 100,
    HR_MAX_WORD_LIMIT = 1024, /* a word takes time with the square of its length */
    HR_MAX_CONTINUATION = 15,
};

typedef struct hr_wordpiece {
    bool is_used;
    char continuation[HR_MAX_CONTINUATION + 1]; /* what a token inside a word starts with */
    size_t word_limit;                          /* a word of more characters is unknown */
    int32_t unknown;
} hr_wordpiece;

/* wordpiece.c */

/* Reads the "model" of a tokenizer.json, whose tokens are in the vocabulary already. */
hr_status hr_wordpiece_read(hr_wordpiece *model, const hr_vocabulary *vocabulary, const hr_json *json, hr_error *error);
/* Reads the member `name`, which holds the mark of a continuation. */
hr_status hr_wordpiece_read_mark(const hr_json *json, const char *name, char mark[HR_MAX_CONTINUATION + 1],
                                 hr_error *error);
/* Appends the tokens of `word`, which is not empty: the longest that fits at each place, or else one unknown token. */
hr_status hr_wordpiece_encode(const hr_wordpiece *model, const hr_vocabulary *vocabulary, hr_span word, hr_tokens *out,
                              hr_error *error);
/* What a token that follows another adds to the text. Gives whether a space goes before that. */
bool hr_wordpiece_decode(hr_span continuation, bool cleans_up, hr_span *spelling);

/* wordpiece_gguf.c */

/* GGUF marks the tokens that start a word, where tokenizer.json marks the others. Both replace `out`. */
void hr_wordpiece_from_gguf(hr_span spelling, hr_token_kind kind, hr_bytes *out);
void hr_wordpiece_to_gguf(hr_span spelling, hr_token_kind kind, hr_bytes *out);

/* bert_steps.c */

typedef struct hr_bert_normalizer {
    bool cleans, spaces_han, strips_accents, lowercases;
} hr_bert_normalizer;

hr_status hr_steps_add_bert_normalizer(hr_steps *steps, hr_bert_normalizer options, hr_error *error);
hr_status hr_steps_add_bert_words(hr_steps *steps, hr_error *error);
/* Whether the steps are just what one of those calls adds. */
bool hr_steps_are_bert_normalizer(const hr_steps *steps, hr_bert_normalizer *options);
bool hr_steps_are_bert_words(const hr_steps *steps);

/* vocab_txt.c */

/* Makes the tokenizer.json that transformers would make of a BERT folder's vocab.txt and tokenizer_config.json, which
 * is `config` and may be NULL. `*root` is NULL for any other folder. */
hr_status hr_vocab_txt_read(const hr_source *source, const hr_json *config, hr_arena *arena, const hr_json **root,
                            hr_error *error);

#endif
