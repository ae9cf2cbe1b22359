/* The keywords on a value as a whole: its type, constants, bounds on numbers, and bounds on sizes. */
#include "text/schema/shapes.h"

#include <math.h>
#include <string.h>

enum { INTEGER = HR_SCHEMA_ANY + 1 };

static unsigned type_named(const hr_json *name)
{
    static const char *const names[] = {"null", "boolean", "number", "string", "array", "object", "integer"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (hr_json_equals(name, names[i]))
            return 1U << i;
    return 0;
}

void hr_keyword_type(const hr_use *use, hr_shape *shape)
{
    const bool listed = use->value->kind == HR_JSON_ARRAY;
    unsigned types = hr_json_bool(hr_json_get(use->claim.json, "nullable"), false) ? HR_SCHEMA_NULL : 0;
    for (size_t i = 0; i < (listed ? use->value->count : 1) && hr_schema_spend(use->schema, 1); i++) {
        const unsigned type = type_named(listed ? &use->value->items[i] : use->value);
        if (!type) {
            hr_use_obstruct(use, shape, HR_ERROR_FORMAT,
                            "must be null, boolean, integer, number, string, array or object, or a list of those");
            return;
        }
        types |= type;
    }
    if (shape->type == HR_SCHEMA_NUMBER && (types & (INTEGER | HR_SCHEMA_NUMBER)) == INTEGER)
        *(use->claim.negated ? &shape->numbers.fractional : &shape->numbers.integral) = true;
    else if (((types & shape->type) != 0) == use->claim.negated)
        return;
    if (shape->type == HR_SCHEMA_OBJECT && !use->claim.negated)
        shape->typed = true;
    hr_use_keep(use, shape);
}

/* Keeps the numbers on one side of `limit`. */
static hr_shape *bound(const hr_use *use, hr_shape *shape, const hr_json *limit, bool upper, bool exclusive)
{
    char digits[HR_BOUND_DIGITS];
    hr_bound made;
    if (!shape || !hr_schema_spend(use->schema, limit->kind == HR_JSON_REAL || exclusive ? 32 : 1))
        return NULL;
    if (!hr_bound_make(limit, upper, exclusive, use->claim.wide, digits, &made))
        return (hr_json_number(limit, 0) > 0) == upper ? shape : NULL;
    hr_bound *kept = hr_schema_alloc(use->schema, 1, sizeof *kept);
    made.digits = hr_schema_copy_text(use->schema, made.digits, strlen(made.digits));
    if (!kept || !made.digits)
        return NULL;
    *kept = made;
    hr_numbers_narrow(&shape->numbers, kept, upper);
    return hr_numbers_are_none(&shape->numbers) ? NULL : shape;
}

static void apply_bound(const hr_use *use, hr_shape *shape, bool upper, bool exclusive)
{
    const bool negated = use->claim.negated;
    if (isnan(hr_json_number(use->value, NAN)))
        hr_use_obstruct(use, shape, HR_ERROR_FORMAT, "must be a number");
    else
        hr_use_keep(use, bound(use, shape, use->value, upper != negated, exclusive != negated));
}

/* In draft 4 and OpenAPI 3.0, an exclusive keyword is a flag on the plain one. */

void hr_keyword_minimum(const hr_use *use, hr_shape *shape)
{
    apply_bound(use, shape, false, hr_json_bool(hr_json_get(use->claim.json, "exclusiveMinimum"), false));
}

void hr_keyword_maximum(const hr_use *use, hr_shape *shape)
{
    apply_bound(use, shape, true, hr_json_bool(hr_json_get(use->claim.json, "exclusiveMaximum"), false));
}

static void apply_exclusive(const hr_use *use, hr_shape *shape, bool upper)
{
    if (use->value->kind != HR_JSON_BOOL)
        apply_bound(use, shape, upper, true);
    else if (!use->claim.negated)
        hr_use_keep(use, shape);
}

void hr_keyword_exclusive_minimum(const hr_use *use, hr_shape *shape)
{
    apply_exclusive(use, shape, false);
}

void hr_keyword_exclusive_maximum(const hr_use *use, hr_shape *shape)
{
    apply_exclusive(use, shape, true);
}

void hr_keyword_multiple_of(const hr_use *use, hr_shape *shape)
{
    const double step = hr_json_number(use->value, 0);
    if (!(step > 0) || isinf(step))
        hr_use_obstruct(use, shape, HR_ERROR_FORMAT, "must be a number above 0");
    else if (use->claim.negated)
        hr_use_obstruct(use, shape, HR_ERROR_UNSUPPORTED, "cannot be enforced under not, if or oneOf: try anyOf");
    else if (hr_schema_spend(use->schema, 32) && hr_numbers_step(&shape->numbers, use->value))
        hr_use_keep(use, shape);
    else
        hr_use_obstruct(use, shape, HR_ERROR_UNSUPPORTED, "has too many digits to be enforced: use an enum");
}

static void apply_count(const hr_use *use, hr_shape *shape, bool upper)
{
    double count = hr_json_number(use->value, -1);
    if (!(count >= 0) || count != floor(count)) {
        hr_use_obstruct(use, shape, HR_ERROR_FORMAT, "must be a whole number that is not negative");
        return;
    }
    if (use->claim.negated) {
        count += upper ? 1 : -1;
        upper = !upper;
    }
    /* No reply comes near 4 billion characters. */
    if (upper ? count < 0 : count >= HR_UNBOUNDED)
        return;
    if (upper && count < shape->max)
        shape->max = (uint32_t)count;
    if (!upper && count > shape->min) {
        shape->min = (uint32_t)count;
        if (shape->type == HR_SCHEMA_OBJECT)
            shape->min_source = use->value;
    }
    hr_use_keep(use, shape);
}

void hr_keyword_min_count(const hr_use *use, hr_shape *shape)
{
    apply_count(use, shape, false);
}

void hr_keyword_max_count(const hr_use *use, hr_shape *shape)
{
    apply_count(use, shape, true);
}

#define TEXT(text) ((hr_json){.kind = HR_JSON_STRING, .count = sizeof(text) - 1, .string = (text)})

static hr_json object_of(const hr_json_member *members, uint32_t count)
{
    return (hr_json){.kind = HR_JSON_OBJECT, .count = count, .members = members};
}

/* A constant array or object, as a subschema with a constant for each of its parts. */
static const hr_json *spell_out(hr_schema *schema, const hr_json *value)
{
    hr_json *made = hr_schema_recall(schema, HR_MEMO_CONSTANT, value, NULL);
    if (made)
        return made;
    const uint32_t count = value->count;
    hr_json_member *keywords = hr_schema_alloc(schema, 3 + 2 * (size_t)count, sizeof *keywords);
    made = hr_schema_alloc(schema, 1 + (size_t)count, sizeof *made);
    if (!keywords || !made)
        return NULL;
    hr_json_member *constants = keywords + 3;
    hr_json_member *properties = constants + count;
    hr_json *items = made + 1;
    const bool is_array = value->kind == HR_JSON_ARRAY;
    for (size_t i = 0; i < count; i++) {
        constants[i] = (hr_json_member){TEXT("const"), is_array ? value->items[i] : value->members[i].value};
        items[i] = is_array ? object_of(&constants[i], 1) : value->members[i].key;
        properties[i] = (hr_json_member){items[i], object_of(&constants[i], 1)};
    }
    const hr_json list = {.kind = HR_JSON_ARRAY, .count = count, .items = items};
    const hr_json size = {.kind = HR_JSON_INTEGER, .integer = count};
    const hr_json no = {.kind = HR_JSON_BOOL};
    if (is_array) {
        keywords[0] = (hr_json_member){TEXT("prefixItems"), list};
        keywords[1] = (hr_json_member){TEXT("minItems"), size};
        keywords[2] = (hr_json_member){TEXT("maxItems"), size};
    } else {
        keywords[0] = (hr_json_member){TEXT("properties"), object_of(properties, count)};
        keywords[1] = (hr_json_member){TEXT("required"), list};
        keywords[2] = (hr_json_member){TEXT("additionalProperties"), no};
    }
    *made = object_of(keywords, 3);
    hr_schema_remember(schema, HR_MEMO_CONSTANT, value, NULL, made);
    return made;
}

static unsigned type_of(const hr_json *value)
{
    static const unsigned types[] = {
        [HR_JSON_NULL] = HR_SCHEMA_NULL,   [HR_JSON_BOOL] = HR_SCHEMA_BOOLEAN,  [HR_JSON_INTEGER] = HR_SCHEMA_NUMBER,
        [HR_JSON_LONG] = HR_SCHEMA_NUMBER, [HR_JSON_REAL] = HR_SCHEMA_NUMBER,   [HR_JSON_STRING] = HR_SCHEMA_STRING,
        [HR_JSON_ARRAY] = HR_SCHEMA_ARRAY, [HR_JSON_OBJECT] = HR_SCHEMA_OBJECT,
    };
    return isfinite(hr_json_number(value, 0)) ? types[value->kind] : 0;
}

static void equal_number(const hr_use *use, hr_shape *shape, const hr_json *value)
{
    if (use->claim.negated) {
        hr_use_keep(use, bound(use, hr_shape_copy(use->schema, shape), value, true, true));
        hr_use_keep(use, bound(use, shape, value, false, true));
    } else {
        shape->numbers.integral |= value->kind != HR_JSON_REAL;
        hr_use_keep(use, bound(use, bound(use, shape, value, true, false), value, false, false));
    }
}

/* `value` is of the shape's type. */
static void equal(const hr_use *use, hr_shape *shape, const hr_json *value)
{
    const bool negated = use->claim.negated;
    switch (shape ? shape->type : 0) {
    case HR_SCHEMA_NULL:
        hr_use_keep(use, negated ? NULL : shape);
        break;
    case HR_SCHEMA_BOOLEAN:
        shape->booleans &= value->boolean != negated ? 2 : 1;
        hr_use_keep(use, shape);
        break;
    case HR_SCHEMA_NUMBER:
        equal_number(use, shape, value);
        break;
    case HR_SCHEMA_STRING:
        shape->strings = hr_strings_filter(use->schema, shape->strings, hr_strings_one(use->schema, value), negated);
        hr_use_keep(use, shape);
        break;
    default:
        hr_claim_apply(use->schema, hr_use_claim(use, spell_out(use->schema, value)), shape, use->out);
    }
}

void hr_keyword_const(const hr_use *use, hr_shape *shape)
{
    if (type_of(use->value) == shape->type)
        equal(use, shape, use->value);
    else if (use->claim.negated)
        hr_use_keep(use, shape);
}

static void outside_enum(const hr_use *use, hr_shape *shape)
{
    const unsigned type = shape->type;
    hr_shapes shapes = {0};
    hr_use each = *use;
    each.out = &shapes;
    hr_use_keep(&each, shape);
    for (size_t i = 0; i < use->value->count && hr_schema_spend(use->schema, 1); i++) {
        if (type_of(&use->value->items[i]) != type)
            continue;
        hr_shape *next = shapes.first;
        for (shapes = (hr_shapes){0}; (shape = next);) {
            next = shape->next;
            equal(&each, shape, &use->value->items[i]);
        }
    }
    hr_shapes_join(use->schema, use->out, shapes);
}

void hr_keyword_enum(const hr_use *use, hr_shape *shape)
{
    hr_schema *schema = use->schema;
    if (shape->type == HR_SCHEMA_STRING) {
        shape->strings =
            hr_strings_filter(schema, shape->strings, hr_strings_listed(schema, use->value), use->claim.negated);
        hr_use_keep(use, shape);
    } else if (use->claim.negated) {
        outside_enum(use, shape);
    } else {
        for (size_t i = 0; i < use->value->count && hr_schema_spend(schema, 1); i++)
            if (type_of(&use->value->items[i]) == shape->type)
                equal(use, hr_shape_copy(schema, shape), &use->value->items[i]);
    }
}
