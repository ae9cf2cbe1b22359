/* The few primitive steps that every normalizer and pre-tokenizer is made of. */
#ifndef HR_TEXT_TOKENIZER_STEPS_H
#define HR_TEXT_TOKENIZER_STEPS_H

#include "base/arena.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

enum { HR_MAX_STEPS = 32 };

#define HR_SPACE_MARK "\xe2\x96\x81" /* U+2581, which SentencePiece writes for a space */

typedef enum hr_step_kind {
    HR_STEP_SPLIT,     /* cuts at `pattern`. Every other kind rewrites */
    HR_STEP_REPLACE,   /* `pattern` by `text` */
    HR_STEP_PREFIX,    /* puts `text` in front */
    HR_STEP_NORMALIZE, /* to `form` */
    HR_STEP_LOWERCASE,
    HR_STEP_STRIP_START,
    HR_STEP_STRIP_END,
    HR_STEP_BYTE_LEVEL, /* spells each byte as a printable character */
    HR_STEP_MAP,        /* each character by `map` */
} hr_step_kind;

/* Appends what a character becomes. */
typedef void hr_character_map(int32_t code, hr_bytes *out);

/* What becomes of the matches of a split. */
typedef enum hr_split_rule {
    HR_SPLIT_ISOLATED,
    HR_SPLIT_REMOVED,
    HR_SPLIT_WITH_PREVIOUS,
    HR_SPLIT_WITH_NEXT,
    HR_SPLIT_CONTIGUOUS,
} hr_split_rule;

typedef enum hr_prefix_rule {
    HR_PREFIX_ALWAYS,
    HR_PREFIX_IF_MISSING,
    HR_PREFIX_FIRST_IF_MISSING, /* and only at the start of the whole text */
} hr_prefix_rule;

typedef struct hr_step {
    hr_step_kind kind;
    hr_pattern pattern;
    hr_span text;
    hr_unicode_form form;
    hr_character_map *map;
    hr_prefix_rule prefix;
    hr_split_rule split;
    bool invert; /* a split's gaps count as its matches */
    bool is_regex;
} hr_step;

/* A zeroed struct is empty. */
typedef struct hr_steps {
    hr_step items[HR_MAX_STEPS];
    size_t count;
    hr_arena strings;
} hr_steps;

/* Copies the step's strings, and compiles its pattern if `is_regex` is set. */
hr_status hr_steps_add(hr_steps *steps, hr_step step, hr_error *error);
/* The steps that most pipelines have: isolating the matches of a regular expression, and marking spaces. */
hr_status hr_steps_add_isolate(hr_steps *steps, const char *regex, hr_error *error);
hr_status hr_steps_add_space_mark(hr_steps *steps, hr_span mark, hr_error *error);
void hr_steps_close(hr_steps *steps);

/* Holds what a step wrote. A zeroed struct is ready, and one can be used again. */
typedef struct hr_rewritten {
    hr_bytes text, literal;
} hr_rewritten;

void hr_rewritten_free(hr_rewritten *rewritten);

/* Applies a step that is no split. `*text` then lies in `storage`, or still in the place where it was. */
hr_status hr_step_rewrite(const hr_step *step, hr_searcher *searcher, hr_rewritten *storage, hr_span *text,
                          hr_error *error);
/* Applies steps with no split among them, with one `storage` for each. */
hr_status hr_steps_rewrite(const hr_steps *steps, hr_searcher *searcher, hr_rewritten *storage, hr_span *text,
                           hr_error *error);

typedef hr_status hr_piece_visitor(void *user, hr_span piece);
/* Visits the pieces that a split makes, but for empty ones. */
hr_status hr_step_split(const hr_step *step, hr_searcher *searcher, hr_span text, hr_piece_visitor *visit, void *user,
                        hr_error *error);

#endif
