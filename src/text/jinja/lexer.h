/* Cuts a template into tokens. */
#ifndef HR_TEXT_JINJA_LEXER_H
#define HR_TEXT_JINJA_LEXER_H

#include "text/jinja/text.h"

typedef enum jinja_token_kind {
    JINJA_TOKEN_END,
    JINJA_TOKEN_TEXT,
    JINJA_TOKEN_NAME,
    JINJA_TOKEN_CONSTANT, /* a string or a number */
    JINJA_TOKEN_SYMBOL,   /* an operator, a bracket, or the edge of a tag: {{ }} {% %} */
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    uint32_t line;
    jinja_value value;
} jinja_token;

/* Set `source`, which has only LF for line ends, and zero the rest. */
typedef struct jinja_lexer {
    jinja_value source;
    size_t at;
    size_t counted; /* the offset up to which `newlines` were counted */
    uint32_t newlines, brackets;
    const char *closer; /* what ends the tag that we are in, or NULL */
} jinja_lexer;

jinja_token hr_jinja_next_token(jinja_run *run, jinja_lexer *lexer);

#endif
