/* What the tokenizer needs to know of characters. All text here is valid UTF-8. */
#ifndef HR_TEXT_TOKENIZER_UNICODE_H
#define HR_TEXT_TOKENIZER_UNICODE_H

#include "base/bytes.h"
#include "text/tokenizer/span.h"

typedef enum hr_unicode_form { HR_NFC, HR_NFD, HR_NFKC, HR_NFKD } hr_unicode_form;

/* The length of a first part of `text`, which is not empty, that normalises apart from the rest. */
size_t hr_unicode_chunk(hr_span text);
void hr_unicode_normalize(hr_span text, hr_unicode_form form, hr_bytes *out);
void hr_unicode_lowercase(hr_span text, hr_bytes *out);

bool hr_unicode_is_space(int32_t code);
/* Bytes of white space at either end. */
size_t hr_unicode_leading_space(hr_span text);
size_t hr_unicode_trailing_space(hr_span text);
bool hr_unicode_starts_with_word(hr_span text);
bool hr_unicode_ends_with_word(hr_span text);

/* Gives `text`, or a copy in `storage` in which each character that an older PCRE2 does not know is swapped for an
 * old one of the same category and length. */
hr_span hr_unicode_backdate(hr_span text, hr_bytes *storage);

/* Byte-level vocabularies spell each byte as one printable character. The second gives -1 for any other. */
int32_t hr_byte_to_printable(uint8_t byte);
int hr_printable_to_byte(int32_t code);

#endif
