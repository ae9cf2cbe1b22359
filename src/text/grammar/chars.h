/* Sets of characters, as ranges of code points and as ranges of their bytes. */
#ifndef HR_TEXT_GRAMMAR_CHARS_H
#define HR_TEXT_GRAMMAR_CHARS_H

#include "text/grammar/nodes.h"

enum {
    HR_LAST_CODE = 0x10ffff,
    HR_MAX_UTF8_BOXES = 24, /* for one range */
};

/* The characters whose bytes each lie within their bounds. */
typedef struct hr_utf8_box {
    uint8_t first[4], last[4];
    uint8_t length;
} hr_utf8_box;

/* Cuts the characters of a range into boxes, and gives their count. */
size_t hr_utf8_boxes(hr_code_range range, hr_utf8_box boxes[HR_MAX_UTF8_BOXES]);

/* A zeroed struct is empty. Its memory counts as the grammar's, and so do its failures. */
typedef struct hr_char_set {
    hr_code_range *ranges;
    size_t count, capacity;
} hr_char_set;

void hr_char_set_add(hr_grammar *grammar, hr_char_set *set, int32_t first, int32_t last);
/* Swaps the ranges from `from` on for their complement. */
void hr_char_set_invert(hr_grammar *grammar, hr_char_set *set, size_t from);
void hr_char_set_free(hr_grammar *grammar, hr_char_set *set);

/* Adds what \d, \s or \w stands for in ECMA-262, or in Python. */
void hr_char_set_add_class(hr_grammar *grammar, hr_char_set *set, int32_t letter, bool is_unicode);
/* Adds what \p{name} stands for. False for a name that we do not know. */
bool hr_char_set_add_property(hr_grammar *grammar, hr_char_set *set, const char *name, size_t length);

#endif
