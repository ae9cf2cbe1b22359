/* What the parsers of expressions and of statements share. */
#ifndef HR_TEXT_JINJA_PARSER_H
#define HR_TEXT_JINJA_PARSER_H

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

enum { JINJA_MAX_NESTING = 100 }; /* of brackets and blocks in the source */

typedef struct jinja_parser {
    jinja_run *run;
    jinja_lexer lexer;
    jinja_token token, ahead;
    uint32_t nesting;
    uint32_t mentions; /* the flags of the macro being parsed */
    bool in_loop;
} jinja_parser;

/* parser.c. A `word` is a name or a symbol. */

void hr_jinja_advance(jinja_parser *parser);
bool hr_jinja_token_is(jinja_token token, const char *word);
bool hr_jinja_accept(jinja_parser *parser, const char *word);
void hr_jinja_expect(jinja_parser *parser, const char *word);
_Noreturn void hr_jinja_unexpected(jinja_parser *parser, const char *wanted);
/* The caller undoes it with `parser->nesting--`. */
void hr_jinja_nest(jinja_parser *parser);
jinja_node *hr_jinja_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *a);
/* Reads a name into a new node. */
jinja_node *hr_jinja_named_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *a);

/* The flag of a name that has a special meaning in a macro, or 0. */
uint32_t hr_jinja_name_flag(jinja_value name);

/* Appends to a list, given the place of its last link, and gives the new last link. */
static inline jinja_node **hr_jinja_link(jinja_node **link, jinja_node *node)
{
    *link = node;
    return &node->next;
}

/* expressions.c */

jinja_node *hr_jinja_parse_expression(jinja_parser *parser);
/* An expression that stops before an `if`. */
jinja_node *hr_jinja_parse_condition(jinja_parser *parser);
jinja_node *hr_jinja_parse_primary(jinja_parser *parser);
/* One item, or several with commas and no brackets. */
jinja_node *hr_jinja_parse_tuple(jinja_parser *parser, jinja_node *(*parse_item)(jinja_parser *parser));
/* Reads one filter, after its bar. */
jinja_node *hr_jinja_parse_filter(jinja_parser *parser, jinja_node *input);

#endif
