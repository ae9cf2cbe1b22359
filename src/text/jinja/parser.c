/* Reading tokens and making nodes. */
#include "text/jinja/parser.h"

void hr_jinja_advance(jinja_parser *parser)
{
    parser->token = parser->ahead;
    parser->ahead = hr_jinja_next_token(parser->run, &parser->lexer);
    parser->run->line = parser->token.line;
}

bool hr_jinja_token_is(jinja_token token, const char *word)
{
    return (token.kind == JINJA_TOKEN_NAME || token.kind == JINJA_TOKEN_SYMBOL) && hr_jinja_spells(token.value, word);
}

bool hr_jinja_accept(jinja_parser *parser, const char *word)
{
    const bool found = hr_jinja_token_is(parser->token, word);
    if (found)
        hr_jinja_advance(parser);
    return found;
}

void hr_jinja_unexpected(jinja_parser *parser, const char *wanted)
{
    if (parser->token.kind == JINJA_TOKEN_END)
        hr_jinja_fail(parser->run, "expected %s, but the template ends", wanted);
    const jinja_value found = hr_jinja_repr(parser->run, parser->token.value);
    hr_jinja_fail(parser->run, "expected %s, not %.*s", wanted, JINJA_SHOW(found));
}

void hr_jinja_expect(jinja_parser *parser, const char *word)
{
    if (hr_jinja_accept(parser, word))
        return;
    const jinja_value quoted = hr_jinja_repr(parser->run, hr_jinja_word(word));
    char wanted[32] = {0};
    memcpy(wanted, quoted.text, quoted.count);
    hr_jinja_unexpected(parser, wanted);
}

void hr_jinja_nest(jinja_parser *parser)
{
    if (++parser->nesting > JINJA_MAX_NESTING)
        hr_jinja_stop(parser->run, HR_ERROR_LIMIT, "brackets and blocks passed the depth limit of %d",
                      JINJA_MAX_NESTING);
}

jinja_node *hr_jinja_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *a)
{
    jinja_node *node = hr_jinja_alloc(parser->run, 1, sizeof *node);
    *node = (jinja_node){.kind = kind, .line = parser->token.line, .a = a};
    return node;
}

jinja_node *hr_jinja_named_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *a)
{
    if (parser->token.kind != JINJA_TOKEN_NAME)
        hr_jinja_unexpected(parser, "a name");
    jinja_node *node = hr_jinja_node(parser, kind, a);
    node->value = parser->token.value;
    node->hash = hr_jinja_hash(parser->run, node->value);
    hr_jinja_advance(parser);
    return node;
}

uint32_t hr_jinja_name_flag(jinja_value name)
{
    if (hr_jinja_spells(name, "varargs"))
        return JINJA_VARARGS;
    if (hr_jinja_spells(name, "kwargs"))
        return JINJA_KWARGS;
    return hr_jinja_spells(name, "caller") ? JINJA_CALLER : 0;
}
