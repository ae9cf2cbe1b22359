/* The parser of statements. Each function starts after its tag's name, and stops before the last "%}". */
#include "text/jinja/parser.h"

static jinja_node *parse_body(jinja_parser *parser, const char *end, bool branches);

/* Reads the rest of an opening tag, and the statements up to `end`. With `branches` it also stops at `elif` and
 * `else`. It stops at the name of the tag that it finds. */
static jinja_node *parse_block(jinja_parser *parser, const char *end, bool branches)
{
    hr_jinja_accept(parser, ":");
    hr_jinja_expect(parser, "%}");
    hr_jinja_nest(parser);
    jinja_node *body = parse_body(parser, end, branches);
    parser->nesting--;
    return body;
}

static jinja_node *parse_scope(jinja_parser *parser, const char *end, bool branches, bool in_loop)
{
    jinja_node *node = hr_jinja_node(parser, NODE_SCOPE, NULL);
    const bool was_in_loop = parser->in_loop;
    parser->in_loop = in_loop;
    node->b = parse_block(parser, end, branches);
    parser->in_loop = was_in_loop;
    if (!branches)
        hr_jinja_expect(parser, end);
    return node;
}

static void check_target(jinja_parser *parser, const jinja_node *target)
{
    for (const jinja_node *item = target->kind == NODE_TUPLE ? target->a : NULL; item; item = item->next)
        check_target(parser, item);
    if (target->kind != NODE_TUPLE && target->kind != NODE_NAME)
        hr_jinja_fail(parser->run, "only names can be assigned to");
}

static jinja_node *parse_target(jinja_parser *parser)
{
    jinja_node *target = hr_jinja_parse_primary(parser);
    check_target(parser, target);
    return target;
}

static jinja_node *parse_set_target(jinja_parser *parser)
{
    jinja_node *target = parse_target(parser);
    return target->kind == NODE_NAME && hr_jinja_accept(parser, ".")
               ? hr_jinja_named_node(parser, NODE_ATTRIBUTE, target)
               : target;
}

static jinja_node *parse_if(jinja_parser *parser)
{
    jinja_node *node = hr_jinja_node(parser, NODE_IF, NULL), **link = &node->a;
    bool last = false;
    do {
        jinja_node *branch =
            hr_jinja_node(parser, NODE_BRANCH, last ? NULL : hr_jinja_parse_tuple(parser, hr_jinja_parse_condition));
        branch->b = parse_block(parser, "endif", true);
        link = hr_jinja_link(link, branch);
        if (last)
            break;
        last = hr_jinja_accept(parser, "else");
    } while (last || hr_jinja_accept(parser, "elif"));
    hr_jinja_expect(parser, "endif");
    return node;
}

static jinja_node *parse_for(jinja_parser *parser)
{
    jinja_node *node = hr_jinja_node(parser, NODE_FOR, hr_jinja_parse_tuple(parser, parse_target));
    hr_jinja_expect(parser, "in");
    node->b = hr_jinja_parse_tuple(parser, hr_jinja_parse_condition);
    node->c = hr_jinja_accept(parser, "if") ? hr_jinja_parse_expression(parser) : NULL;
    node->flags = hr_jinja_accept(parser, "recursive") ? JINJA_RECURSIVE : 0;
    node->d = parse_scope(parser, "endfor", true, true);
    if (hr_jinja_accept(parser, "else"))
        node->d->next = parse_scope(parser, "endfor", false, parser->in_loop && !node->flags);
    else
        hr_jinja_expect(parser, "endfor");
    return node;
}

static jinja_node *parse_capture(jinja_parser *parser, jinja_node *target, jinja_node *filters, const char *end)
{
    jinja_node *node = hr_jinja_node(parser, NODE_CAPTURE, target);
    while (hr_jinja_accept(parser, "|"))
        filters = hr_jinja_parse_filter(parser, filters);
    node->c = filters;
    node->b = parse_scope(parser, end, false, parser->in_loop);
    return node;
}

static jinja_node *parse_set(jinja_parser *parser)
{
    jinja_node *target = hr_jinja_parse_tuple(parser, parse_set_target);
    if (!hr_jinja_accept(parser, "="))
        return parse_capture(parser, target, NULL, "endset");
    jinja_node *node = hr_jinja_node(parser, NODE_SET, target);
    node->b = hr_jinja_parse_tuple(parser, hr_jinja_parse_expression);
    return node;
}

static jinja_node *parse_with(jinja_parser *parser)
{
    jinja_node *bindings = NULL, **link = &bindings;
    while (!hr_jinja_token_is(parser->token, "%}")) {
        if (bindings)
            hr_jinja_expect(parser, ",");
        jinja_node *binding = hr_jinja_node(parser, NODE_SET, hr_jinja_parse_tuple(parser, parse_target));
        hr_jinja_expect(parser, "=");
        binding->b = hr_jinja_parse_expression(parser);
        link = hr_jinja_link(link, binding);
    }
    jinja_node *node = parse_scope(parser, "endwith", false, parser->in_loop);
    node->a = bindings;
    return node;
}

static void parse_parameters(jinja_parser *parser, jinja_node *macro)
{
    jinja_node **link = &macro->a;
    for (bool optional = false; !hr_jinja_accept(parser, ")");) {
        if (macro->a)
            hr_jinja_expect(parser, ",");
        jinja_node *parameter = hr_jinja_named_node(parser, NODE_KEYWORD, NULL);
        if (hr_jinja_accept(parser, "="))
            parameter->a = hr_jinja_parse_expression(parser);
        else if (optional)
            hr_jinja_fail(parser->run, "'%.*s' needs a default, as the parameter before it has one",
                          JINJA_SHOW(parameter->value));
        optional = parameter->a != NULL;
        link = hr_jinja_link(link, parameter);
    }
}

static void parse_macro_body(jinja_parser *parser, jinja_node *macro, const char *end)
{
    const uint32_t outer = parser->mentions;
    parser->mentions = 0;
    macro->b = parse_scope(parser, end, false, false)->b;
    macro->flags = parser->mentions;
    parser->mentions |= outer;
    for (const jinja_node *parameter = macro->a; parameter; parameter = parameter->next)
        macro->flags &= ~hr_jinja_name_flag(parameter->value);
}

static jinja_node *parse_macro(jinja_parser *parser)
{
    jinja_node *macro = hr_jinja_named_node(parser, NODE_MACRO, NULL);
    hr_jinja_expect(parser, "(");
    parse_parameters(parser, macro);
    parse_macro_body(parser, macro, "endmacro");
    return macro;
}

static jinja_node *parse_call(jinja_parser *parser)
{
    jinja_node *node = hr_jinja_node(parser, NODE_CALLER, NULL);
    node->b = hr_jinja_node(parser, NODE_MACRO, NULL);
    node->b->value = hr_jinja_word("caller");
    if (hr_jinja_accept(parser, "("))
        parse_parameters(parser, node->b);
    node->a = hr_jinja_parse_expression(parser);
    if (node->a->kind != NODE_CALL)
        hr_jinja_fail(parser->run, "'call' must be followed by a call of a macro");
    parse_macro_body(parser, node->b, "endcall");
    return node;
}

static jinja_node *parse_statement(jinja_parser *parser, const char *end)
{
    static const char *const refused[] = {"autoescape", "block", "extends", "from", "import", "include"};
    if (hr_jinja_accept(parser, "if"))
        return parse_if(parser);
    if (hr_jinja_accept(parser, "for"))
        return parse_for(parser);
    if (hr_jinja_accept(parser, "set"))
        return parse_set(parser);
    if (hr_jinja_accept(parser, "with"))
        return parse_with(parser);
    if (hr_jinja_accept(parser, "macro"))
        return parse_macro(parser);
    if (hr_jinja_accept(parser, "call"))
        return parse_call(parser);
    if (hr_jinja_accept(parser, "filter"))
        return parse_capture(parser, NULL, hr_jinja_parse_filter(parser, NULL), "endfilter");
    if (hr_jinja_accept(parser, "generation"))
        return parse_scope(parser, "endgeneration", false, false);
    if (hr_jinja_accept(parser, "print"))
        return hr_jinja_node(parser, NODE_PRINT, hr_jinja_parse_expression(parser));
    const jinja_value name = hr_jinja_named_node(parser, NODE_NAME, NULL)->value;
    if (hr_jinja_spells(name, "break") || hr_jinja_spells(name, "continue")) {
        if (!parser->in_loop)
            hr_jinja_fail(parser->run, "'%.*s' is outside a loop", JINJA_SHOW(name));
        return hr_jinja_node(parser, hr_jinja_spells(name, "break") ? NODE_BREAK : NODE_CONTINUE, NULL);
    }
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++)
        if (hr_jinja_spells(name, refused[i]))
            hr_jinja_refuse(parser->run, "the tag '%s' is not supported", refused[i]);
    if (end)
        hr_jinja_fail(parser->run, "unknown tag '%.*s'; the block that is open needs '%s'", JINJA_SHOW(name), end);
    hr_jinja_fail(parser->run, "unknown tag '%.*s'", JINJA_SHOW(name));
}

static jinja_node *parse_text(jinja_parser *parser)
{
    jinja_node *text = hr_jinja_node(parser, NODE_CONSTANT, NULL), *node = hr_jinja_node(parser, NODE_PRINT, text);
    text->value = parser->token.value;
    hr_jinja_advance(parser);
    return node;
}

static jinja_node *parse_body(jinja_parser *parser, const char *end, bool branches)
{
    const uint32_t opened = parser->token.line;
    jinja_node *first = NULL, **link = &first;
    while (parser->token.kind != JINJA_TOKEN_END) {
        if (parser->token.kind == JINJA_TOKEN_TEXT && parser->token.value.count == 0) {
            hr_jinja_advance(parser);
        } else if (parser->token.kind == JINJA_TOKEN_TEXT) {
            link = hr_jinja_link(link, parse_text(parser));
        } else if (hr_jinja_accept(parser, "{{")) {
            link = hr_jinja_link(
                link, hr_jinja_node(parser, NODE_PRINT, hr_jinja_parse_tuple(parser, hr_jinja_parse_expression)));
            hr_jinja_expect(parser, "}}");
        } else {
            hr_jinja_expect(parser, "{%");
            if ((end && hr_jinja_token_is(parser->token, end)) ||
                (branches && (hr_jinja_token_is(parser->token, "elif") || hr_jinja_token_is(parser->token, "else"))))
                return first;
            link = hr_jinja_link(link, parse_statement(parser, end));
            hr_jinja_expect(parser, "%}");
        }
    }
    if (end)
        hr_jinja_fail(parser->run, "the template ends, but the block that starts on line %u needs '%s'", opened, end);
    return first;
}

/* Jinja refuses an unknown filter or test at once, unless it stands directly in a condition's branches, where it may
 * never be reached. This walk also bounds the height of the tree, which chains of operators build with no nesting. */
static void check_tree(jinja_run *run, const jinja_node *node, bool conditional)
{
    for (; node; node = node->next) {
        run->line = node->line;
        if ((node->kind == NODE_FILTER || node->kind == NODE_TEST) && !node->builtin && !conditional)
            hr_jinja_need_builtin(run, NULL, node->kind == NODE_FILTER ? "filter" : "test", node->value);
        const bool inside = node->kind == NODE_IF || node->kind == NODE_CHOICE ||
                            (conditional && node->kind != NODE_SCOPE && node->kind != NODE_MACRO);
        const jinja_node *const children[] = {node->a, node->b, node->c, node->d};
        hr_jinja_enter(run);
        for (size_t i = 0; i < 4; i++)
            check_tree(run, children[i], inside);
        hr_jinja_leave(run);
    }
}

const jinja_node *hr_jinja_parse_source(jinja_run *run, jinja_value source)
{
    jinja_parser parser = {.run = run, .lexer = {.source = source}};
    hr_jinja_advance(&parser);
    hr_jinja_advance(&parser);
    const jinja_node *body = parse_body(&parser, NULL, false);
    check_tree(run, body, false);
    return body;
}
