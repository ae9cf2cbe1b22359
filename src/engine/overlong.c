/* Finds that a huge text cannot fit a context. It is tokenized in slices, until they hold twice the context. A cut adds
 * only a few tokens. */
#include "base/numbers.h"
#include "base/utf8.h"
#include "headrace.h"

enum {
    LEAST_BYTES = 1 << 20, /* a shorter text costs too little to be worth a look */
    SLICE_BYTES = 64 << 10,
    CUT_TOKENS = 64, /* allowed for each cut */
    TOKEN_BYTES = 8, /* a text with fewer for each token of the context is not far past it, and is just counted */
};

size_t hr_tokenizer_overlong(const hr_tokenizer *tokenizer, const char *text, size_t length, size_t context)
{
    if (tokenizer == NULL || text == NULL || length < LEAST_BYTES || length / TOKEN_BYTES < context)
        return 0;
    size_t total = 0;
    for (size_t at = 0, slices = 1; at < length; slices++) {
        const size_t size = hr_utf8_valid_length(text + at, hr_min(length - at, SLICE_BYTES));
        hr_prompt *slice = NULL;
        if (size == 0 || hr_prompt_from_text(tokenizer, text + at, size, HR_PARSE_SPECIAL, &slice, NULL) != HR_OK)
            return 0;
        size_t count = 0;
        hr_prompt_tokens(slice, &count);
        hr_prompt_destroy(slice);
        total += count;
        at += size;
        if (total > 2 * context + slices * CUT_TOKENS)
            return (size_t)((double)total * (double)length / (double)at);
    }
    return 0;
}
