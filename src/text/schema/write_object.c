/* Writing objects, between braces or as tags: their keys, and the order and number of their members. */
#include "text/schema/shapes.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Any order takes a state for each subset. */
enum { MOST_IN_ANY_ORDER = 5 };

typedef struct layout {
    const hr_schema_tags *tags; /* NULL between braces */
    const hr_schema_properties *known;
    hr_expr separator, close, close_empty;
    hr_expr *members; /* one for each property, and then one for all other keys */
} layout;

static hr_expr write_key(hr_schema *schema, hr_strings keys)
{
    hr_grammar *grammar = schema->grammar;
    if (!schema->options.bare_keys)
        return hr_write_quoted(schema, keys);
    const hr_expr marks =
        HR_CHOICE(grammar, hr_expr_byte_range(grammar, 0, ' '), hr_expr_byte_set(grammar, "\"',:{}[]<>"));
    const hr_expr word = hr_expr_except(grammar, hr_expr_without(grammar, marks), HR_EPSILON);
    const hr_expr words =
        HR_SEQUENCE(grammar, word,
                    hr_expr_repeat(grammar, HR_SEQUENCE(grammar, hr_expr_text(grammar, " "), word), 0, HR_UNBOUNDED));
    const hr_expr bare = hr_write_unbanned(schema, hr_expr_both(grammar, keys.plain, words));
    return HR_CHOICE(grammar, bare, hr_write_quoted(schema, keys));
}

/* The raw texts that a reader could take for a value of one of `types`, and some more. */
static hr_expr mistakable(hr_schema *schema, unsigned types)
{
    static const char *const patterns[] = {
        "^\\s*(null|None)\\s*$",
        "^\\s*([Tt]rue|[Ff]alse)\\s*$",
        "^\\s*(-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+-]?\\d+)?|NaN|-?Infinity)\\s*$",
        NULL,
        "^\\s*\\[[^]*\\]\\s*$",
        "^\\s*\\{[^]*\\}\\s*$",
    };
    hr_expr texts = HR_NOTHING;
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++) {
        hr_expr one = HR_NOTHING;
        /* Only the grammar's own failure, which it keeps, can stop these. */
        if (patterns[i] && types >> i & 1 &&
            hr_expr_pattern(schema->grammar, patterns[i], strlen(patterns[i]), HR_SPELL_PLAIN, HR_READ_ECMA, &one,
                            NULL) == HR_OK)
            texts = HR_CHOICE(schema->grammar, texts, one);
    }
    return texts;
}

static unsigned known_types(hr_schema *schema, const hr_schema_properties *known, const hr_json *name)
{
    unsigned types = known->other_types;
    for (size_t i = 0; i < known->count && hr_schema_spend(schema, i % 16 == 0); i++) {
        const hr_schema_property *property = &known->items[i];
        if (!name)
            types |= property->types;
        else if (property->length == name->count && memcmp(property->name, name->string, name->count) == 0)
            return property->types;
    }
    return types;
}

/* Many templates print the three constants as Python does, so their models write them so. */
static hr_expr with_python_spellings(hr_grammar *grammar, hr_expr value)
{
    static const char *const constants[][2] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};
    for (size_t i = 0; i < sizeof constants / sizeof *constants && hr_expr_is_regular(grammar, value); i++)
        if (hr_expr_matches(grammar, value, constants[i][0], strlen(constants[i][0])))
            value = HR_CHOICE(grammar, value, hr_expr_text(grammar, constants[i][1]));
    return value;
}

static hr_expr write_raw_value(hr_schema *schema, hr_term *term, unsigned types)
{
    hr_grammar *grammar = schema->grammar;
    const hr_expr mistaken = schema->options.lenient ? HR_NOTHING : mistakable(schema, types);
    hr_shape *shape = hr_term_shapes(schema, term);
    hr_expr *exprs = hr_schema_alloc(schema, term->shapes.count, sizeof *exprs);
    size_t count = 0;
    for (; shape && exprs; shape = shape->next) {
        if (shape->type == HR_SCHEMA_NULL || shape->type == HR_SCHEMA_BOOLEAN)
            exprs[count++] = with_python_spellings(grammar, hr_write_shape(schema, shape));
        else if (shape->type != HR_SCHEMA_STRING)
            exprs[count++] = hr_write_shape(schema, shape);
        else if (hr_write_admits(schema, shape))
            exprs[count++] =
                hr_write_unbanned(schema, hr_expr_except(grammar, hr_shape_strings(schema, shape).plain, mistaken));
    }
    return count > 0 ? hr_expr_choice(grammar, exprs, count) : HR_NOTHING;
}

/* `name` is NULL for keys that are not declared. */
static hr_expr write_member(hr_schema *schema, const layout *laid, hr_strings keys, const hr_json *name, hr_term *term)
{
    hr_grammar *grammar = schema->grammar;
    if (keys.plain == HR_NOTHING)
        return HR_NOTHING;
    if (!laid->tags) {
        const hr_expr space = hr_expr_optional(grammar, hr_expr_text(grammar, " "));
        const hr_expr key = write_key(schema, keys);
        return HR_SEQUENCE(grammar, key, hr_expr_text(grammar, ":"), space, hr_write_term(schema, term));
    }
    hr_expr key = keys.plain;
    if (!name) {
        const hr_expr marks =
            HR_CHOICE(grammar, hr_expr_byte_range(grammar, 0, ' '), hr_expr_byte_set(grammar, "\"<>"));
        key = hr_expr_both(grammar, key, hr_expr_except(grammar, hr_expr_without(grammar, marks), HR_EPSILON));
    }
    const hr_expr value = write_raw_value(schema, term, known_types(schema, laid->known, name));
    return HR_SEQUENCE(grammar, laid->tags->before_name, key, laid->tags->before_value, value, laid->tags->after_value);
}

/* Whoever lists an object's properties and says no more means those alone, as llama.cpp takes it too. Given leave to
 * invent keys, small models do so without end. But what a lenient schema leaves free may have declared more. */
const hr_region *hr_shape_other_keys(const hr_schema *schema, const hr_shape *shape)
{
    bool declares = false;
    for (size_t i = 0; i < shape->property_count; i++)
        declares |= shape->properties[i].declared_by != NULL;
    const bool is_record = declares && shape->typed && !shape->wants_others && shape->min == 0;
    return is_record && !(schema->options.lenient && shape->obstacle) ? NULL : shape->regions;
}

/* Other keys leave out the declared ones in every spelling, so none comes twice or escapes its own subschema. */
static bool write_members(hr_schema *schema, const hr_shape *shape, layout *laid)
{
    const size_t count = shape->property_count;
    laid->members = hr_schema_alloc(schema, count + 1, 3 * sizeof *laid->members);
    if (!laid->members)
        return false;
    hr_expr *plain = laid->members + count + 1;
    hr_expr *escaped = plain + count;
    for (size_t i = 0; i < count; i++) {
        const hr_property *property = &shape->properties[i];
        const hr_strings key = hr_strings_one(schema, property->name);
        plain[i] = key.plain;
        escaped[i] = key.escaped;
        laid->members[i] = write_member(schema, laid, key, property->name, property->term);
    }
    for (const hr_region *region = hr_shape_other_keys(schema, shape); region; region = region->next) {
        const hr_strings declared = {hr_expr_choice(schema->grammar, plain, count),
                                     hr_expr_choice(schema->grammar, escaped, count)};
        const hr_strings keys = hr_strings_filter(schema, region->keys, declared, true);
        const hr_expr member = write_member(schema, laid, keys, NULL, region->term);
        laid->members[count] = HR_CHOICE(schema->grammar, laid->members[count], member);
    }
    return true;
}

/* What follows `count` declared members. Other keys may repeat one another, so only one counts toward the minimum. */
static hr_expr write_others(hr_schema *schema, const hr_shape *shape, const layout *laid, uint32_t count, uint32_t max)
{
    hr_grammar *grammar = schema->grammar;
    if (count + 1 < shape->min || count > max)
        return HR_NOTHING;
    const hr_expr none = count < shape->min ? HR_NOTHING : count > 0 ? laid->close : laid->close_empty;
    if (count == max)
        return none;
    const hr_expr other = laid->members[shape->property_count];
    const hr_expr more = hr_expr_repeat(grammar, HR_SEQUENCE(grammar, laid->separator, other), 0,
                                        max == HR_UNBOUNDED ? max : max - count - 1);
    return HR_CHOICE(grammar, none,
                     HR_SEQUENCE(grammar, count > 0 ? laid->separator : HR_EPSILON, other, more, laid->close));
}

/* Works back from the end. `rest[c]` is what may follow once `c` members are written; counts from `last` on are alike.
 */
static hr_expr in_declared_order(hr_schema *schema, const hr_shape *shape, const layout *laid)
{
    hr_grammar *grammar = schema->grammar;
    const size_t count = shape->property_count;
    const uint32_t max = shape->max >= count && laid->members[count] == HR_NOTHING ? HR_UNBOUNDED : shape->max;
    size_t last = max != HR_UNBOUNDED ? (size_t)max + 1 : shape->min > 1 ? shape->min : 1;
    last = last < count ? last : count;
    hr_expr *rest = hr_schema_alloc(schema, last + 1 + count + 1, sizeof *rest);
    if (!rest)
        return HR_NOTHING;
    for (uint32_t c = 0; c <= last; c++)
        rest[c] = write_others(schema, shape, laid, c, max);
    /* The ways to start are joined at the end, since one at a time would cost by the square. */
    hr_expr *starts = rest + last + 1;
    size_t start_count = 0;
    starts[start_count++] = rest[0];
    for (size_t i = count; i-- > 0 && hr_schema_spend(schema, 4 * last);) {
        const bool required = shape->properties[i].required;
        start_count = required ? 0 : start_count;
        starts[start_count++] = HR_SEQUENCE(grammar, laid->members[i], rest[1]);
        const hr_expr member = HR_SEQUENCE(grammar, laid->separator, laid->members[i]);
        for (size_t c = 1; c <= last && c <= i; c++) {
            if (c == last)
                rest[c] = HR_SEQUENCE(grammar, required ? member : hr_expr_optional(grammar, member), rest[c]);
            else
                rest[c] =
                    HR_CHOICE(grammar, HR_SEQUENCE(grammar, member, rest[c + 1]), required ? HR_NOTHING : rest[c]);
        }
    }
    rest[0] = hr_expr_choice(grammar, starts, start_count);
    if (rest[0] == HR_NOTHING && shape->min > 1 && laid->members[count] != HR_NOTHING)
        hr_schema_fail(schema, HR_ERROR_UNSUPPORTED, shape->min_source,
                       "minProperties cannot be enforced where it needs two keys that are not declared, since they "
                       "could be the same: declare them in properties");
    return rest[0];
}

/* `optional` members come anywhere, and may repeat. A few `required` ones come in any order, and a state is the set of
 * those written; more keep their order, and a state is their count. `rest` has room for the states. */
static hr_expr in_any_order(hr_grammar *grammar, const layout *laid, const hr_expr *required, size_t count,
                            hr_expr optional, hr_expr *rest)
{
    const bool by_set = count <= MOST_IN_ANY_ORDER;
    const size_t last = by_set ? ((size_t)1 << count) - 1 : count;
    const hr_expr some = hr_expr_repeat(grammar, HR_SEQUENCE(grammar, laid->separator, optional), 0, HR_UNBOUNDED);
    hr_expr next = HR_NOTHING;
    rest[last] = HR_SEQUENCE(grammar, some, laid->close);
    for (size_t state = last; state-- > 0;) {
        next = by_set ? HR_NOTHING : HR_SEQUENCE(grammar, required[state], rest[state + 1]);
        for (size_t i = 0; by_set && i < count; i++)
            if (!(state >> i & 1))
                next = HR_CHOICE(grammar, next, HR_SEQUENCE(grammar, required[i], rest[state | (size_t)1 << i]));
        rest[state] = HR_SEQUENCE(grammar, some, laid->separator, next);
    }
    return HR_CHOICE(grammar, count > 0 ? next : laid->close_empty, HR_SEQUENCE(grammar, optional, rest[0]));
}

static hr_expr write_body(hr_schema *schema, const hr_shape *shape, layout *laid)
{
    if (!write_members(schema, shape, laid))
        return HR_NOTHING;
    if (!schema->options.lenient)
        return in_declared_order(schema, shape, laid);
    const size_t count = shape->property_count;
    hr_expr *required = hr_schema_alloc(schema, 2 * count + (1 << MOST_IN_ANY_ORDER), sizeof *required);
    if (!required)
        return HR_NOTHING;
    size_t required_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (shape->properties[i].required) {
            required[required_count++] = laid->members[i];
            laid->members[i] = HR_NOTHING;
        }
    }
    const hr_expr optional = hr_expr_choice(schema->grammar, laid->members, count + 1);
    return in_any_order(schema->grammar, laid, required, required_count, optional, required + count);
}

static int compare_names(const void *a, const void *b)
{
    const char *first = ((const hr_property *)a)->name->string, *second = ((const hr_property *)b)->name->string;
    const int order = strcasecmp(first, second);
    return order != 0 ? order : strcmp(first, second);
}

static hr_shape sorted(hr_schema *schema, hr_shape shape)
{
    hr_property *copy = hr_schema_alloc(schema, shape.property_count, sizeof *copy);
    if (copy) {
        shape.properties = memcpy(copy, shape.properties, shape.property_count * sizeof *copy);
        qsort(copy, shape.property_count, sizeof *copy, compare_names);
    }
    return shape;
}

hr_expr hr_write_object(hr_schema *schema, const hr_shape *shape)
{
    hr_grammar *grammar = schema->grammar;
    const hr_shape ordered = schema->options.sorted_keys && shape->property_count > 1 ? sorted(schema, *shape) : *shape;
    const hr_expr gap = hr_write_gap(schema);
    const hr_expr brace = hr_expr_text(grammar, "}");
    layout laid = {
        .separator = hr_write_comma(schema), .close = HR_SEQUENCE(grammar, gap, brace), .close_empty = brace};
    const hr_expr body = write_body(schema, &ordered, &laid);
    return HR_SEQUENCE(grammar, hr_expr_text(grammar, "{"), gap, body);
}

hr_expr hr_write_tagged(hr_schema *schema, const hr_shape *shape, const hr_schema_tags *tags,
                        const hr_schema_properties *known)
{
    layout laid = {tags, known, .separator = HR_EPSILON, .close = HR_EPSILON, .close_empty = HR_EPSILON};
    return hr_write_admits(schema, shape) ? write_body(schema, shape, &laid) : HR_NOTHING;
}
