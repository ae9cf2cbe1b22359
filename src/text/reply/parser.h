/* Reading the text of a reply as reasoning, answer and calls.
 *
 * Text is held only until a pattern has a verdict, and more text changes no verdict, so the parts do not depend on how
 * the text is split. */
#ifndef HR_TEXT_REPLY_PARSER_H
#define HR_TEXT_REPLY_PARSER_H

#include "headrace.h"
#include "text/reply/arguments.h"
#include "text/reply/form.h"

/* A stretch of the text of hr_parts. An empty one shows where a marker was. */
typedef struct hr_stretch {
    hr_part_kind kind;
    size_t start, length;
} hr_stretch;

/* Zeros are empty. When memory runs out, `text.failed` is set. */
typedef struct hr_parts {
    hr_bytes text;
    hr_stretch *items;
    size_t count, capacity;
} hr_parts;

/* Joins the text to the last stretch if that is of its kind. */
void hr_parts_add(hr_parts *parts, hr_part_kind kind, const char *text, size_t length);
void hr_parts_clear(hr_parts *parts);
void hr_parts_free(hr_parts *parts);

/* Set the first three, and zero the rest. */
typedef struct hr_parser {
    const hr_dialect *dialect;
    const hr_reply_form *form; /* with NULL, no call is read and no white space is dropped */
    hr_place place;
    bool reads_prompt; /* a marker of reasoning counts anywhere, and no call is read */

    hr_bytes held;   /* the caller appends here */
    hr_bytes spaces; /* dropped if a marker follows */
    bool has_moved;  /* a marker led to this place, */
    bool has_text;   /* and more than white space has come since */
    hr_place before_call;
    hr_arguments arguments;

    /* The caller takes these, and empties them. */
    hr_parts parts;
    hr_bytes triggered; /* all that had come from a trigger on, when it was found */
    bool was_no_call;   /* a trigger led to none */
} hr_parser;

/* Reads what it can of the held text, and with `is_whole` all of it. */
hr_status hr_parser_run(hr_parser *parser, bool is_whole, hr_error *error);
void hr_parser_free(hr_parser *parser);

#endif
