/* Reading the tokens of one reply: the parts that each lets out, and the tokens that may follow it. */
#ifndef HR_TEXT_REPLY_READER_H
#define HR_TEXT_REPLY_READER_H

#include "text/reply/parser.h"

/* Zeros are a reader that has not begun. */
typedef struct hr_reader {
    const hr_tokenizer *tokenizer;
    hr_decoder decoder;
    hr_parser parser;    /* its `parts` are those of the last token */
    bool is_reasoning;   /* of the last token, as in hr_piece */
    bool was_in_text;    /* the last token was reasoning and had no marker */
    hr_grammar *grammar; /* its own copy of the form's, once needed, so that no other reply can change its costs */
    hr_matcher matcher;  /* its grammar is NULL while the reply is free */
    uint64_t *mask;
} hr_reader;

/* Starts where the prompt, which is not empty, leaves off. With no `form`, only the channels that control tokens mark
 * are told apart. The arena outlives the reader, which the caller frees, on failure too. */
hr_status hr_reader_begin(hr_reader *reader, const hr_tokenizer *tokenizer, const hr_reply_form *form,
                          const int32_t *prompt, size_t count, hr_arena *arena, hr_error *error);
void hr_reader_free(hr_reader *reader);

/* Takes the next token, or with HR_NO_TOKEN none. After the last, nothing is held back. */
hr_status hr_reader_add(hr_reader *reader, int32_t token, bool is_last, hr_error *error);

/* As in engine/reply.h. */
bool hr_reader_is_bound(const hr_reader *reader);
hr_status hr_reader_mask(hr_reader *reader, const uint64_t **mask, hr_error *error);

#endif
