/* Patterns for the markup of a reply. One pattern both reads the markup and, in rules.c, says what a model may write.
 *
 * A pattern is text with the signs below in it. In a reply, and in a pattern once it is resolved, a marker that is a
 * control token is one byte that UTF-8 never has, so no text can spell it. Any other marker is its text. */
#ifndef HR_TEXT_REPLY_PATTERN_H
#define HR_TEXT_REPLY_PATTERN_H

#include "base/arena.h"
#include "text/tokenizer/span.h"

#define HR_SPACE "\1"  /* white space, or none */
#define HR_NAME "\2"   /* of one of the tools */
#define HR_ID "\3"     /* letters and digits */
#define HR_EITHER "\4" /* these three do not nest */
#define HR_OR "\5"
#define HR_DONE "\6"
#define HR_OPTIONAL(pattern) HR_EITHER pattern HR_OR HR_DONE

enum {
    HR_MAX_SPACE = 16, /* so that a model cannot get lost in it */
    HR_ID_LENGTH = 9,
    HR_FIRST_MARKER = 0xf5,
    HR_MAX_MARKERS = 0x100 - HR_FIRST_MARKER,
};

/* The control tokens that have a byte: HR_FIRST_MARKER and up. */
typedef struct hr_markers {
    const char *spellings[HR_MAX_MARKERS];
    int32_t tokens[HR_MAX_MARKERS];
    size_t count;
} hr_markers;

typedef struct hr_names {
    const char **items;
    size_t count;
} hr_names;

typedef enum hr_verdict { HR_NO, HR_NOT_YET, HR_YES } hr_verdict;

typedef struct hr_match {
    const hr_names *names;
    hr_span text;
    bool is_whole;       /* no more text will come */
    size_t length, name; /* of a match, and which name it holds */
} hr_match;

static inline bool hr_is_marker(char byte)
{
    return (uint8_t)byte >= HR_FIRST_MARKER;
}

static inline bool hr_is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* Puts bytes in place of the markers in `*pattern`, which may be NULL. False if memory ran out. */
bool hr_pattern_resolve(const char **pattern, const hr_markers *markers, hr_arena *arena);
/* Whether the text starts with a match. More text changes no verdict but HR_NOT_YET. NULL matches nothing. */
hr_verdict hr_pattern_match(const char *pattern, hr_match *match);

#endif
