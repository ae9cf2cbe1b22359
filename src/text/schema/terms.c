/* Terms and their shapes: making them, working them out, and proving that they hold no value. */
#include "text/schema/shapes.h"

hr_shape *hr_shape_new(hr_schema *schema, unsigned type)
{
    hr_shape *shape = hr_schema_alloc(schema, 1, sizeof *shape);
    hr_region *region = hr_schema_alloc(schema, 1, sizeof *region);
    if (!shape || !region)
        return NULL;
    shape->type = type;
    shape->max = HR_UNBOUNDED;
    if (type == HR_SCHEMA_BOOLEAN) {
        shape->booleans = 3;
    } else if (type == HR_SCHEMA_STRING) {
        shape->strings = schema->all_strings;
    } else if (type == HR_SCHEMA_ARRAY) {
        shape->rest = schema->any;
    } else if (type == HR_SCHEMA_OBJECT) {
        *region = (hr_region){.keys = schema->all_strings, .term = schema->any};
        shape->regions = region;
    }
    return shape;
}

hr_shape *hr_shape_copy(hr_schema *schema, const hr_shape *shape)
{
    hr_shape *copy = shape ? hr_schema_alloc(schema, 1, sizeof *copy) : NULL;
    if (copy)
        *copy = *shape;
    return copy;
}

void hr_shapes_add(hr_schema *schema, hr_shapes *shapes, hr_shape *shape)
{
    if (!shape || shape->min > shape->max)
        return;
    if (++shapes->count > HR_SCHEMA_MAX_SHAPES)
        hr_schema_fail(schema, HR_ERROR_LIMIT, NULL,
                       "the schema gives one value more than %d alternatives: use fewer anyOf, oneOf and not together",
                       HR_SCHEMA_MAX_SHAPES);
    shape->next = NULL;
    *(shapes->last ? &shapes->last->next : &shapes->first) = shape;
    shapes->last = shape;
}

void hr_shapes_join(hr_schema *schema, hr_shapes *shapes, hr_shapes more)
{
    for (hr_shape *shape = more.first, *next = NULL; shape && hr_schema_spend(schema, 1); shape = next) {
        next = shape->next;
        hr_shapes_add(schema, shapes, shape);
    }
}

void hr_terms_start(hr_schema *schema)
{
    hr_term *terms = hr_schema_alloc(schema, 2, sizeof *terms);
    if (!terms)
        return;
    schema->any = &terms[0];
    schema->never = &terms[1];
    terms[0].worked = terms[1].worked = HR_DONE;
    for (unsigned type = 1; type < HR_SCHEMA_ANY; type <<= 1)
        hr_shapes_add(schema, &schema->any->shapes, hr_shape_new(schema, type));
}

hr_term *hr_term_and(hr_schema *schema, hr_term *term, hr_claim claim)
{
    claim.json = hr_schema_essence(schema, claim.json);
    if (!claim.json || claim.json->kind == HR_JSON_BOOL)
        return hr_json_bool(claim.json, true) != claim.negated ? term : schema->never;
    if (term == schema->never)
        return term;
    for (const hr_term *held = term; held && hr_schema_spend(schema, 1); held = held->rest) {
        if (held->claim.json != claim.json || (held->claim.wide && !claim.wide))
            continue;
        if (held->claim.negated == claim.negated)
            return term;
        if (!held->claim.wide)
            return schema->never;
    }
    const unsigned memo = HR_MEMO_TERM + claim.negated + 2 * claim.wide;
    hr_term *joined = hr_schema_recall(schema, memo, term, claim.json);
    if (joined)
        return joined;
    joined = hr_schema_alloc(schema, 1, sizeof *joined);
    if (!joined)
        return schema->never;
    *joined = (hr_term){.rest = term, .claim = claim};
    hr_schema_remember(schema, memo, term, claim.json, joined);
    return joined;
}

static void work_out(hr_schema *schema, hr_term *term)
{
    term->worked = HR_BEGUN;
    hr_shapes shapes = {0};
    for (const hr_shape *shape = term->rest->shapes.first; shape; shape = shape->next)
        hr_claim_apply(schema, term->claim, hr_shape_copy(schema, shape), &shapes);
    for (hr_shape *shape = shapes.first, *next = NULL; shape; shape = next) {
        next = shape->next;
        if (!hr_shape_is_empty(schema, shape, 0))
            hr_shapes_add(schema, &term->shapes, shape);
    }
    term->worked = HR_DONE;
}

/* Gives false if the term rests on one that is being worked out, which only a proof can come upon. */
static bool reach(hr_schema *schema, hr_term *term)
{
    while (term->worked != HR_DONE) {
        hr_term *first = term;
        while (first->rest->worked != HR_DONE && hr_schema_spend(schema, 1))
            first = first->rest;
        if (first->worked == HR_BEGUN || hr_schema_failed(schema))
            return false;
        work_out(schema, first);
    }
    return true;
}

hr_shape *hr_term_shapes(hr_schema *schema, hr_term *term)
{
    return reach(schema, term) ? term->shapes.first : NULL;
}

bool hr_term_is_empty(hr_schema *schema, hr_term *term, unsigned depth)
{
    if (term == schema->never)
        return true;
    if (depth == 0 || schema->depth > HR_SCHEMA_EAGER_DEPTH || !reach(schema, term))
        return false;
    for (const hr_shape *shape = term->shapes.first; shape; shape = shape->next)
        if (!hr_shape_is_empty(schema, shape, depth - 1))
            return false;
    return true;
}

static bool array_is_empty(hr_schema *schema, const hr_shape *shape, unsigned depth)
{
    for (size_t i = 0; i < shape->min && i < shape->prefix_count && hr_schema_spend(schema, 1); i++)
        if (hr_term_is_empty(schema, shape->prefix[i], depth))
            return true;
    return shape->min > shape->prefix_count && hr_term_is_empty(schema, shape->rest, depth);
}

static bool object_is_empty(hr_schema *schema, const hr_shape *shape, unsigned depth)
{
    size_t required = 0;
    for (size_t i = 0; i < shape->property_count && hr_schema_spend(schema, 1); i++) {
        const hr_property *property = &shape->properties[i];
        required += property->required;
        if (property->required && hr_term_is_empty(schema, property->term, depth))
            return true;
    }
    return required > shape->max || (!shape->regions && shape->min > shape->property_count);
}

bool hr_shape_is_empty(hr_schema *schema, const hr_shape *shape, unsigned depth)
{
    if (!hr_schema_spend(schema, 1))
        return true;
    switch (shape->type) {
    case HR_SCHEMA_BOOLEAN:
        return shape->booleans == 0;
    case HR_SCHEMA_NUMBER:
        return hr_numbers_are_none(&shape->numbers);
    case HR_SCHEMA_STRING:
        return hr_shape_strings(schema, shape).plain == HR_NOTHING;
    case HR_SCHEMA_ARRAY:
        return array_is_empty(schema, shape, depth);
    case HR_SCHEMA_OBJECT:
        return object_is_empty(schema, shape, depth);
    default:
        return false;
    }
}
