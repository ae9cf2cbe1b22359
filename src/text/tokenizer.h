/* Text to tokens and back, for the tokenizer of either format. */
#ifndef HR_TEXT_TOKENIZER_H
#define HR_TEXT_TOKENIZER_H

#include "formats/gguf_writer.h"
#include "formats/source.h"

typedef struct hr_tokenizer hr_tokenizer;

/* A growing list. A zeroed struct is empty; free `ids` with free(). */
typedef struct hr_tokens {
    int32_t *ids;
    size_t count, capacity;
} hr_tokens;

typedef struct hr_encode_options {
    bool add_special;       /* add BOS and the like, unless the text already gives it */
    bool parse_special;     /* match control tokens. Other added tokens are always matched */
    const uint8_t *literal; /* one for each byte of the text, or NULL: no control token covers a nonzero one */
} hr_encode_options;

/* The tokenizer keeps nothing of `source`. */
hr_status hr_tokenizer_load(const hr_source *source, hr_tokenizer **tokenizer, hr_error *error);
void hr_tokenizer_free(hr_tokenizer *tokenizer);
size_t hr_tokenizer_count(const hr_tokenizer *tokenizer);

/* Appends to `tokens`. Text that is not UTF-8 is an error. Threads may share a tokenizer. */
hr_status hr_tokenizer_encode(const hr_tokenizer *tokenizer, const char *text, size_t length,
                              const hr_encode_options *options, hr_tokens *tokens, hr_error *error);

/* Appends one text's tokens, or a pair's, with those that the tokenizer puts round them. `second` may be NULL.
 * `*second_type` is how many of the appended tokens come before the first of type 1, or 0 if all have type 0. */
hr_status hr_tokenizer_frame(const hr_tokenizer *tokenizer, const hr_tokens *first, const hr_tokens *second,
                             hr_tokens *out, size_t *second_type, hr_error *error);
/* How many tokens that adds, and how many of them go before a single text. */
size_t hr_tokenizer_frame_size(const hr_tokenizer *tokenizer, bool is_pair);
size_t hr_tokenizer_opening_size(const hr_tokenizer *tokenizer);
/* From now on EOS follows each text, unless some token already does. */
void hr_tokenizer_append_end(hr_tokenizer *tokenizer);

bool hr_tokenizer_is_control(const hr_tokenizer *tokenizer, int32_t token);
/* Whether a reply ends here: EOS and the end-of-turn tokens that the model's files name or spell. */
bool hr_tokenizer_is_end(const hr_tokenizer *tokenizer, int32_t token);
/* Whether a message of a chat ends here. In harmony that takes in more than the ends of replies. */
bool hr_tokenizer_ends_message(const hr_tokenizer *tokenizer, int32_t token);

/* Streaming decode. Set the options and zero the rest. */
typedef struct hr_decoder {
    bool at_start;     /* the next token opens a text, so a space that the tokenizer put there is dropped */
    bool show_control; /* control tokens give their spelling, not nothing */
    bool gives_bytes;  /* bytes go out as they are, whole characters or not */
    char pending[4];   /* the start of a character */
    size_t pending_length;
} hr_decoder;

/* Appends the characters that `token` completes; bytes that can never be UTF-8 become U+FFFD. An id past the
 * vocabulary, as in a padded head, gives nothing. */
void hr_decoder_push(hr_decoder *decoder, const hr_tokenizer *tokenizer, int32_t token, hr_bytes *out);
/* Appends U+FFFD if a character was left unfinished. */
void hr_decoder_finish(hr_decoder *decoder, hr_bytes *out);

/* Writes the tokenizer.ggml.* keys, with the vocabulary padded to `rows` tokens. */
hr_status hr_tokenizer_export(const hr_tokenizer *tokenizer, size_t rows, hr_gguf_metadata *metadata, hr_error *error);
/* For a reranker: writes the frame of a pair, unless it is the one that readers assume. */
void hr_tokenizer_export_pair(const hr_tokenizer *tokenizer, hr_gguf_metadata *metadata);

#endif
