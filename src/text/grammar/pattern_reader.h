/* Reading the characters, escapes and classes of an ECMA-262 pattern. */
#ifndef HR_TEXT_GRAMMAR_PATTERN_READER_H
#define HR_TEXT_GRAMMAR_PATTERN_READER_H

#include "text/grammar/chars.h"

typedef struct hr_pattern_reader {
    hr_grammar *grammar;
    const char *text; /* valid UTF-8 */
    size_t length, at;
    hr_reading reading;
    hr_char_set set;
    /* Of the set that is being read */
    bool is_inverted, as_python;
    bool differs;      /* Python's reading may change the result */
    bool needs_tables; /* and so may its \d and \w, which are costly */
    hr_error *error;
} hr_pattern_reader;

/* Moves past `text` if that is next. */
bool hr_pattern_take(hr_pattern_reader *reader, const char *text);
/* Reads a character, a dot, an escape or a class into `set`. The pattern is not at its end. */
hr_status hr_pattern_read_set(hr_pattern_reader *reader);

#define hr_pattern_fault(reader, what) \
    hr_fail((reader)->error, HR_ERROR_FORMAT, "the pattern has %s, near byte %zu", (what), (reader)->at)
#define hr_pattern_refuse(reader, what) \
    hr_fail((reader)->error, HR_ERROR_UNSUPPORTED, "the pattern has %s; write it without", (what))

#endif
