/* What some families mean by their tokens, which their files leave out or get wrong. A family is known by its tokens,
 * since fine-tunes change its name and conversions its architecture. */
#ifndef HR_TEXT_TOKENIZER_CONVENTIONS_H
#define HR_TEXT_TOKENIZER_CONVENTIONS_H

#include "text/tokenizer/pipeline.h"

/* Marks the tokens that end a reply by their spelling, and makes them and the markers of channels control tokens. */
void hr_apply_conventions(hr_tokenizer *tokenizer);

bool hr_is_gemma4(const hr_vocabulary *vocabulary);
/* Whether it is one of Gemma 4's markers that llama.cpp's parser sees only if the file calls it a plain added token. */
bool hr_is_gemma4_marker(hr_span spelling);

/* The added tokens of Phi swallow white space, and llama.cpp's converter does not record that. */
typedef struct hr_stripping {
    const char *telltale; /* a token that only this family has */
    bool before;          /* they swallow it on both sides, not only after them */
    const char *exempt[3];
} hr_stripping;

/* We do record it: tokenizer.ggml.token_strip has these bits for each token. */
enum { HR_STRIPS_BEFORE = 1, HR_STRIPS_AFTER = 2 };

/* NULL for any other family. */
const hr_stripping *hr_usual_stripping(const hr_vocabulary *vocabulary);
hr_added_token hr_stripped_as_usual(const hr_stripping *usual, hr_span spelling, int32_t id);

#endif
