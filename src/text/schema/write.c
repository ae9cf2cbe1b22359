/* Writing terms and shapes into the grammar. */
#include "text/schema/shapes.h"

/* White space is bounded, so that a model cannot fill its reply with it. */
enum { DEEPEST_INDENT = 64 };

hr_expr hr_write_gap(hr_schema *schema)
{
    hr_grammar *grammar = schema->grammar;
    const hr_expr indent = HR_CHOICE(grammar, hr_expr_repeat(grammar, hr_expr_text(grammar, " "), 0, DEEPEST_INDENT),
                                     hr_expr_repeat(grammar, hr_expr_text(grammar, "\t"), 1, DEEPEST_INDENT / 4));
    return HR_CHOICE(grammar, HR_EPSILON, hr_expr_text(grammar, " "),
                     HR_SEQUENCE(grammar, hr_expr_text(grammar, "\n"), indent));
}

hr_expr hr_write_comma(hr_schema *schema)
{
    return HR_SEQUENCE(schema->grammar, hr_expr_text(schema->grammar, ","), hr_write_gap(schema));
}

hr_expr hr_write_unbanned(hr_schema *schema, hr_expr text)
{
    const hr_expr banned = schema->options.banned;
    return banned ? hr_expr_both(schema->grammar, text, hr_expr_without(schema->grammar, banned)) : text;
}

hr_expr hr_write_quoted(hr_schema *schema, hr_strings strings)
{
    const bool raw = schema->options.quote != HR_NOTHING;
    const hr_expr quote = raw ? schema->options.quote : hr_expr_text(schema->grammar, "\"");
    return HR_SEQUENCE(schema->grammar, quote, hr_write_unbanned(schema, raw ? strings.plain : strings.escaped), quote);
}

static hr_expr write_string(hr_schema *schema, const hr_shape *shape)
{
    hr_grammar *grammar = schema->grammar;
    hr_strings strings = hr_shape_strings(schema, shape);
    /* Elsewhere an escape that JSON does not need would only be a second way to spell the same thing. */
    if (shape->strings.plain == schema->all_strings.plain)
        strings.escaped = hr_expr_repeat(grammar, hr_expr_any_char(grammar, HR_SPELL_JSON), shape->min, shape->max);
    return hr_write_quoted(schema, strings);
}

static hr_expr write_array(hr_schema *schema, const hr_shape *shape)
{
    hr_grammar *grammar = schema->grammar;
    const hr_expr gap = hr_write_gap(schema);
    const hr_expr comma = hr_write_comma(schema);
    const hr_expr bracket = hr_expr_text(grammar, "]");
    const hr_expr close = HR_SEQUENCE(grammar, gap, bracket);
    /* The first item has no comma, so it is written as part of the prefix. */
    uint32_t count = shape->prefix_count > 1 ? (uint32_t)shape->prefix_count : 1;
    count = count < shape->max ? count : shape->max;
    hr_expr rest = count > 0 ? close : bracket;
    if (count < shape->max) {
        const hr_expr item = HR_SEQUENCE(grammar, comma, hr_write_term(schema, shape->rest));
        const uint32_t more = shape->max == HR_UNBOUNDED ? HR_UNBOUNDED : shape->max - count;
        rest = HR_SEQUENCE(grammar, hr_expr_repeat(grammar, item, shape->min > count ? shape->min - count : 0, more),
                           close);
    }
    for (size_t i = count; i-- > 0;) {
        const hr_expr item = hr_write_term(schema, i < shape->prefix_count ? shape->prefix[i] : shape->rest);
        rest = HR_SEQUENCE(grammar, i > 0 ? comma : HR_EPSILON, item, rest);
        if (i >= shape->min)
            rest = HR_CHOICE(grammar, rest, i > 0 ? close : bracket);
    }
    return HR_SEQUENCE(grammar, hr_expr_text(grammar, "["), gap, rest);
}

bool hr_write_admits(hr_schema *schema, const hr_shape *shape)
{
    const hr_obstacle *obstacle = schema->options.lenient ? NULL : shape->obstacle;
    if (obstacle && !hr_shape_is_empty(schema, shape, HR_SCHEMA_PROOF_DEPTH))
        hr_schema_fail(schema, obstacle->status, obstacle->where, "%s", obstacle->reason);
    return !obstacle && hr_schema_spend(schema, 16);
}

hr_expr hr_write_shape(hr_schema *schema, hr_shape *shape)
{
    hr_grammar *grammar = schema->grammar;
    hr_expr expr = HR_NOTHING;
    switch (hr_write_admits(schema, shape) ? shape->type : 0) {
    case HR_SCHEMA_NULL:
        expr = hr_expr_text(grammar, "null");
        break;
    case HR_SCHEMA_BOOLEAN:
        expr = HR_CHOICE(grammar, shape->booleans & 1 ? hr_expr_text(grammar, "false") : HR_NOTHING,
                         shape->booleans & 2 ? hr_expr_text(grammar, "true") : HR_NOTHING);
        break;
    case HR_SCHEMA_NUMBER:
        if (hr_schema_spend(schema, 64 + 16 * (size_t)shape->numbers.step) &&
            !hr_numbers_write(grammar, &shape->numbers, &expr))
            hr_schema_fail(schema, HR_ERROR_MEMORY, NULL, "out of memory");
        break;
    case HR_SCHEMA_STRING:
        expr = write_string(schema, shape);
        break;
    case HR_SCHEMA_ARRAY:
        expr = write_array(schema, shape);
        break;
    case HR_SCHEMA_OBJECT:
        expr = hr_write_object(schema, shape);
        break;
    default:
        break;
    }
    shape->expr = expr;
    return expr;
}

static void write_shapes(hr_schema *schema, hr_term *term)
{
    schema->depth++;
    hr_shape *shape = hr_term_shapes(schema, term);
    hr_expr *exprs = hr_schema_alloc(schema, term->shapes.count, sizeof *exprs);
    size_t count = 0;
    for (; shape && exprs; shape = shape->next)
        exprs[count++] = hr_write_shape(schema, shape);
    schema->depth--;
    term->expr = count > 0 ? hr_expr_choice(schema->grammar, exprs, count) : HR_NOTHING;
    if (term->rule)
        hr_expr_define(schema->grammar, term->rule, term->expr);
    term->written = HR_DONE;
    *(schema->last_written ? &schema->last_written->next_written : &schema->first_written) = term;
    schema->last_written = term;
}

/* A term becomes a rule only if it holds itself, or lies so deep that it is left for later to spare the stack. */
hr_expr hr_write_term(hr_schema *schema, hr_term *term)
{
    if (term->written == HR_NOT_BEGUN) {
        term->written = HR_BEGUN;
        if (schema->depth < HR_SCHEMA_EAGER_DEPTH / 2) {
            write_shapes(schema, term);
        } else {
            term->next_waiting = schema->waiting;
            schema->waiting = term;
        }
    }
    if (term->written == HR_BEGUN && !term->rule)
        term->rule = hr_expr_rule(schema->grammar);
    return term->rule && (term->written == HR_BEGUN || term->expr) ? term->rule : term->expr;
}

/* A term that was never written, as one that is raw text in a tag, is given the benefit of the doubt. */
static bool may_end(hr_schema *schema, const hr_term *term)
{
    return hr_schema_spend(schema, 1) && (term->finite || term->written == HR_NOT_BEGUN);
}

bool hr_shape_is_finite(hr_schema *schema, const hr_shape *shape)
{
    bool finite = true;
    if (shape->type == HR_SCHEMA_ARRAY) {
        for (size_t i = 0; i < shape->min && i <= shape->prefix_count; i++)
            finite &= may_end(schema, i < shape->prefix_count ? shape->prefix[i] : shape->rest);
    } else if (shape->type == HR_SCHEMA_OBJECT) {
        size_t members = 0;
        for (const hr_region *region = shape->regions; region; region = region->next)
            members |= may_end(schema, region->term);
        for (size_t i = 0; i < shape->property_count; i++) {
            members += may_end(schema, shape->properties[i].term);
            finite &= !shape->properties[i].required || may_end(schema, shape->properties[i].term);
        }
        finite &= members >= shape->min || (shape->regions && members > 0);
    }
    return finite;
}

void hr_write_finish(hr_schema *schema)
{
    for (hr_term *term = NULL; (term = schema->waiting);) {
        schema->waiting = term->next_waiting;
        write_shapes(schema, term);
    }
    for (bool changed = true; changed;) {
        changed = false;
        for (hr_term *term = schema->first_written; term && hr_schema_spend(schema, 1); term = term->next_written) {
            for (const hr_shape *shape = term->shapes.first; shape && !term->finite; shape = shape->next) {
                term->finite = shape->expr && hr_shape_is_finite(schema, shape);
                changed |= term->finite;
            }
        }
    }
}
