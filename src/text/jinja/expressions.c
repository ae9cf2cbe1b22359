/* The parser of expressions. From loosest to tightest: if-else, or, and, not, comparisons, + and -, ~, * and /, **,
 * filters and tests, signs, and what follows a primary. */
#include "text/jinja/parser.h"

static bool at(const jinja_parser *parser, const char *word)
{
    return hr_jinja_token_is(parser->token, word);
}

/* Whether another item follows in brackets. It reads the comma before it, or the closing bracket. */
static bool more_items(jinja_parser *parser, const char *close, bool first)
{
    if (!first && !hr_jinja_accept(parser, ",")) {
        hr_jinja_expect(parser, close);
        return false;
    }
    return !hr_jinja_accept(parser, close);
}

static jinja_node *parse_collection(jinja_parser *parser, jinja_node_kind kind, const char *close)
{
    jinja_node *node = hr_jinja_node(parser, kind, NULL), **link = &node->a;
    while (more_items(parser, close, link == &node->a)) {
        link = hr_jinja_link(link, hr_jinja_parse_expression(parser));
        if (kind == NODE_DICT) {
            hr_jinja_expect(parser, ":");
            link = hr_jinja_link(link, hr_jinja_parse_expression(parser));
        }
    }
    return node;
}

static jinja_node *parse_name(jinja_parser *parser)
{
    jinja_node *node = hr_jinja_named_node(parser, NODE_NAME, NULL);
    const jinja_value name = node->value;
    if (hr_jinja_spells(name, "true") || hr_jinja_spells(name, "True") || hr_jinja_spells(name, "false") ||
        hr_jinja_spells(name, "False")) {
        node->kind = NODE_CONSTANT;
        node->value = hr_jinja_bool(name.count == strlen("true"));
    } else if (hr_jinja_spells(name, "none") || hr_jinja_spells(name, "None")) {
        node->kind = NODE_CONSTANT;
        node->value = hr_jinja_none();
    }
    node->builtin = hr_jinja_lookup(hr_jinja_globals(), name);
    parser->mentions |= hr_jinja_name_flag(name);
    return node;
}

static jinja_node *parse_constant(jinja_parser *parser)
{
    jinja_node *node = hr_jinja_node(parser, NODE_CONSTANT, NULL);
    node->value = parser->token.value;
    hr_jinja_advance(parser);
    if (node->value.kind != JINJA_STRING)
        return node;
    for (; parser->token.kind == JINJA_TOKEN_CONSTANT && parser->token.value.kind == JINJA_STRING;
         hr_jinja_advance(parser))
        node->value = hr_jinja_concat(parser->run, node->value, parser->token.value);
    node->value.store = NULL; /* threads share the tree, so nothing may grow in place in it */
    return node;
}

jinja_node *hr_jinja_parse_primary(jinja_parser *parser)
{
    if (parser->token.kind == JINJA_TOKEN_NAME)
        return parse_name(parser);
    if (parser->token.kind == JINJA_TOKEN_CONSTANT)
        return parse_constant(parser);
    if (hr_jinja_accept(parser, "["))
        return parse_collection(parser, NODE_LIST, "]");
    if (hr_jinja_accept(parser, "{"))
        return parse_collection(parser, NODE_DICT, "}");
    if (!hr_jinja_accept(parser, "("))
        hr_jinja_unexpected(parser, "an expression");
    hr_jinja_nest(parser);
    jinja_node *node = at(parser, ")") ? hr_jinja_node(parser, NODE_TUPLE, NULL)
                                       : hr_jinja_parse_tuple(parser, hr_jinja_parse_expression);
    parser->nesting--;
    hr_jinja_expect(parser, ")");
    return node;
}

jinja_node *hr_jinja_parse_tuple(jinja_parser *parser, jinja_node *(*parse_item)(jinja_parser *parser))
{
    jinja_node *first = parse_item(parser), **link = &first->next;
    if (!at(parser, ","))
        return first;
    while (hr_jinja_accept(parser, ",") && !at(parser, ")") && !at(parser, "}}") && !at(parser, "%}"))
        link = hr_jinja_link(link, parse_item(parser));
    return hr_jinja_node(parser, NODE_TUPLE, first);
}

/* Reads what follows the opening bracket. */
static jinja_node *parse_arguments(jinja_parser *parser)
{
    jinja_node *first = NULL, **link = &first;
    for (bool named = false; more_items(parser, ")", link == &first);) {
        jinja_node *wrapper = NULL;
        if (hr_jinja_accept(parser, "*")) {
            wrapper = hr_jinja_node(parser, NODE_SPREAD, NULL);
        } else if (hr_jinja_accept(parser, "**")) {
            wrapper = hr_jinja_node(parser, NODE_SPREAD_DICT, NULL);
        } else if (hr_jinja_token_is(parser->ahead, "=")) {
            wrapper = hr_jinja_named_node(parser, NODE_KEYWORD, NULL);
            hr_jinja_advance(parser);
        } else if (named) {
            hr_jinja_fail(parser->run, "a positional argument cannot follow a keyword or '*'");
        }
        jinja_node *value = hr_jinja_parse_expression(parser);
        if (wrapper)
            wrapper->a = value;
        named |= wrapper != NULL;
        link = hr_jinja_link(link, wrapper ? wrapper : value);
    }
    return first;
}

static jinja_node *parse_bound(jinja_parser *parser)
{
    return at(parser, ":") || at(parser, "]") ? NULL : hr_jinja_parse_expression(parser);
}

static jinja_node *parse_subscript(jinja_parser *parser, jinja_node *value)
{
    jinja_node *node = hr_jinja_node(parser, NODE_ITEM, value);
    node->b = at(parser, ":") ? NULL : hr_jinja_parse_tuple(parser, hr_jinja_parse_expression);
    if (hr_jinja_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->c = parse_bound(parser);
        node->d = hr_jinja_accept(parser, ":") ? parse_bound(parser) : NULL;
    }
    hr_jinja_expect(parser, "]");
    return node;
}

static jinja_node *parse_dot(jinja_parser *parser, jinja_node *value)
{
    if (parser->token.value.kind != JINJA_INTEGER)
        return hr_jinja_named_node(parser, NODE_ATTRIBUTE, value);
    jinja_node *node = hr_jinja_node(parser, NODE_ITEM, value);
    node->b = parse_constant(parser);
    return node;
}

static jinja_node *parse_call(jinja_parser *parser, jinja_node *callee)
{
    jinja_node *node = hr_jinja_node(parser, NODE_CALL, callee);
    node->line = callee->line;
    node->b = parse_arguments(parser);
    return node;
}

static jinja_node *parse_postfix(jinja_parser *parser, jinja_node *node)
{
    for (;;) {
        if (hr_jinja_accept(parser, "."))
            node = parse_dot(parser, node);
        else if (hr_jinja_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (hr_jinja_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

jinja_node *hr_jinja_parse_filter(jinja_parser *parser, jinja_node *input)
{
    jinja_node *node = hr_jinja_named_node(parser, NODE_FILTER, input);
    node->builtin = hr_jinja_find_filter(node->value);
    node->b = hr_jinja_accept(parser, "(") ? parse_arguments(parser) : NULL;
    return node;
}

static jinja_node *parse_test(jinja_parser *parser, jinja_node *input)
{
    const bool negated = hr_jinja_accept(parser, "not");
    jinja_node *node = hr_jinja_named_node(parser, NODE_TEST, input);
    node->builtin = hr_jinja_lookup(hr_jinja_tests(), node->value);
    const bool named =
        parser->token.kind == JINJA_TOKEN_NAME && !at(parser, "else") && !at(parser, "or") && !at(parser, "and");
    if (at(parser, "is"))
        hr_jinja_fail(parser->run, "tests cannot be chained with 'is'");
    if (hr_jinja_accept(parser, "("))
        node->b = parse_arguments(parser);
    else if (named || parser->token.kind == JINJA_TOKEN_CONSTANT || at(parser, "[") || at(parser, "{"))
        node->b = parse_postfix(parser, hr_jinja_parse_primary(parser));
    return negated ? hr_jinja_node(parser, NODE_NOT, node) : node;
}

static jinja_node *parse_signed(jinja_parser *parser)
{
    if (!at(parser, "-") && !at(parser, "+"))
        return parse_postfix(parser, hr_jinja_parse_primary(parser));
    jinja_node *node = hr_jinja_node(parser, at(parser, "-") ? NODE_MINUS : NODE_PLUS, NULL);
    hr_jinja_advance(parser);
    hr_jinja_nest(parser);
    node->a = parse_signed(parser);
    parser->nesting--;
    return node;
}

static jinja_node *parse_filtered(jinja_parser *parser)
{
    for (jinja_node *node = parse_signed(parser);;) {
        if (hr_jinja_accept(parser, "|"))
            node = hr_jinja_parse_filter(parser, node);
        else if (hr_jinja_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (hr_jinja_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

/* Reads one of a run of operators into a new node, or gives NULL. */
static jinja_node *accept_operator(jinja_parser *parser, jinja_operator first, jinja_operator last)
{
    for (jinja_operator operation = first; operation <= last; operation++) {
        const bool found = operation == JINJA_NOT_IN
                               ? hr_jinja_token_is(parser->ahead, "in") && hr_jinja_accept(parser, "not")
                               : at(parser, hr_jinja_operator_symbol(operation));
        if (!found)
            continue;
        jinja_node *node = hr_jinja_node(parser, NODE_BINARY, NULL);
        node->operation = operation;
        hr_jinja_advance(parser);
        return node;
    }
    return NULL;
}

static jinja_node *parse_binary(jinja_parser *parser, size_t level)
{
    static const jinja_operator levels[][2] = {{JINJA_ADD, JINJA_SUBTRACT},
                                               {JINJA_CONCAT, JINJA_CONCAT},
                                               {JINJA_MULTIPLY, JINJA_MODULO},
                                               {JINJA_POWER, JINJA_POWER}};
    if (level == sizeof levels / sizeof *levels)
        return parse_filtered(parser);
    for (jinja_node *left = parse_binary(parser, level + 1);;) {
        jinja_node *node = accept_operator(parser, levels[level][0], levels[level][1]);
        if (!node)
            return left;
        node->a = left;
        node->b = parse_binary(parser, level + 1);
        left = node;
    }
}

static jinja_node *parse_comparison(jinja_parser *parser)
{
    jinja_node *left = parse_binary(parser, 0), *first = NULL, **link = &first;
    for (jinja_node *step = accept_operator(parser, JINJA_EQUAL, JINJA_NOT_IN); step;
         step = accept_operator(parser, JINJA_EQUAL, JINJA_NOT_IN)) {
        step->b = parse_binary(parser, 0);
        link = hr_jinja_link(link, step);
    }
    if (!first)
        return left;
    jinja_node *node = hr_jinja_node(parser, NODE_COMPARE, left);
    node->b = first;
    return node;
}

static jinja_node *parse_not(jinja_parser *parser)
{
    if (!hr_jinja_accept(parser, "not"))
        return parse_comparison(parser);
    hr_jinja_nest(parser);
    jinja_node *node = hr_jinja_node(parser, NODE_NOT, parse_not(parser));
    parser->nesting--;
    return node;
}

static jinja_node *parse_and(jinja_parser *parser)
{
    jinja_node *node = parse_not(parser);
    while (hr_jinja_accept(parser, "and")) {
        node = hr_jinja_node(parser, NODE_AND, node);
        node->b = parse_not(parser);
    }
    return node;
}

jinja_node *hr_jinja_parse_condition(jinja_parser *parser)
{
    jinja_node *node = parse_and(parser);
    while (hr_jinja_accept(parser, "or")) {
        node = hr_jinja_node(parser, NODE_OR, node);
        node->b = parse_and(parser);
    }
    return node;
}

jinja_node *hr_jinja_parse_expression(jinja_parser *parser)
{
    hr_jinja_nest(parser);
    jinja_node *node = hr_jinja_parse_condition(parser);
    while (hr_jinja_accept(parser, "if")) {
        jinja_node *choice = hr_jinja_node(parser, NODE_CHOICE, hr_jinja_parse_condition(parser));
        choice->b = node;
        choice->c = hr_jinja_accept(parser, "else") ? hr_jinja_parse_expression(parser) : NULL;
        node = choice;
    }
    parser->nesting--;
    return node;
}
