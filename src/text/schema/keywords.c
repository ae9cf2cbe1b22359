/* The table of keywords, and applying all those of a subschema to a shape. */
#include "text/schema/shapes.h"

#include <stdio.h>
#include <string.h>

typedef enum value_kind { ANYTHING, SCHEMA, FLAG, NUMBER, TEXT, LIST, MAP } value_kind;

/* Keywords that declare properties come before those that only name them, so that the declared order stands. Those
 * that branch come last, when the shape is at its narrowest. */
typedef enum stage { SORT, DECLARE, REFINE, BRANCH, STAGE_COUNT } stage;

typedef struct keyword {
    const char *name;
    hr_keyword *apply;
    unsigned types; /* values of any other type meet it */
    value_kind kind;
    stage stage;
} keyword;

static void refuse(const hr_use *use, hr_shape *shape)
{
    hr_use_obstruct(use, shape, HR_ERROR_UNSUPPORTED, "cannot be enforced: remove it, and check the reply afterwards");
}

/* These matter only if something can be left unevaluated. */
static void unevaluated(const hr_use *use, hr_shape *shape)
{
    const bool closed = shape->type == HR_SCHEMA_OBJECT
                            ? hr_json_get(use->claim.json, "additionalProperties") != NULL
                            : hr_json_is(hr_json_get(use->claim.json, "items"), HR_JSON_OBJECT);
    if (shape->type == HR_SCHEMA_OBJECT)
        shape->wants_others = true;
    if (!closed && !hr_json_bool(use->value, false))
        refuse(use, shape);
    else if (!use->claim.negated)
        hr_use_keep(use, shape);
}

static const keyword keywords[] = {
    {"type", hr_keyword_type, HR_SCHEMA_ANY, ANYTHING, SORT},
    {"const", hr_keyword_const, HR_SCHEMA_ANY, ANYTHING, REFINE},
    {"enum", hr_keyword_enum, HR_SCHEMA_ANY, LIST, REFINE},
    {"$ref", hr_keyword_ref, HR_SCHEMA_ANY, TEXT, DECLARE},
    {"allOf", hr_keyword_all_of, HR_SCHEMA_ANY, LIST, DECLARE},
    {"anyOf", hr_keyword_any_of, HR_SCHEMA_ANY, LIST, BRANCH},
    {"oneOf", hr_keyword_one_of, HR_SCHEMA_ANY, LIST, BRANCH},
    {"not", hr_keyword_not, HR_SCHEMA_ANY, SCHEMA, BRANCH},
    {"if", hr_keyword_if, HR_SCHEMA_ANY, SCHEMA, BRANCH},
    {"minimum", hr_keyword_minimum, HR_SCHEMA_NUMBER, NUMBER, REFINE},
    {"maximum", hr_keyword_maximum, HR_SCHEMA_NUMBER, NUMBER, REFINE},
    {"exclusiveMinimum", hr_keyword_exclusive_minimum, HR_SCHEMA_NUMBER, ANYTHING, REFINE},
    {"exclusiveMaximum", hr_keyword_exclusive_maximum, HR_SCHEMA_NUMBER, ANYTHING, REFINE},
    {"multipleOf", hr_keyword_multiple_of, HR_SCHEMA_NUMBER, NUMBER, REFINE},
    {"minLength", hr_keyword_min_count, HR_SCHEMA_STRING, NUMBER, REFINE},
    {"maxLength", hr_keyword_max_count, HR_SCHEMA_STRING, NUMBER, REFINE},
    {"pattern", hr_keyword_pattern, HR_SCHEMA_STRING, TEXT, REFINE},
    {"format", hr_keyword_format, HR_SCHEMA_STRING, TEXT, REFINE},
    {"prefixItems", hr_keyword_prefix_items, HR_SCHEMA_ARRAY, LIST, DECLARE},
    {"items", hr_keyword_items, HR_SCHEMA_ARRAY, ANYTHING, DECLARE},
    {"additionalItems", hr_keyword_additional_items, HR_SCHEMA_ARRAY, SCHEMA, DECLARE},
    {"minItems", hr_keyword_min_count, HR_SCHEMA_ARRAY, NUMBER, REFINE},
    {"maxItems", hr_keyword_max_count, HR_SCHEMA_ARRAY, NUMBER, REFINE},
    {"uniqueItems", hr_keyword_unique_items, HR_SCHEMA_ARRAY, FLAG, BRANCH},
    {"properties", hr_keyword_properties, HR_SCHEMA_OBJECT, MAP, DECLARE},
    {"required", hr_keyword_required, HR_SCHEMA_OBJECT, LIST, REFINE},
    {"patternProperties", hr_keyword_pattern_properties, HR_SCHEMA_OBJECT, MAP, REFINE},
    {"additionalProperties", hr_keyword_additional_properties, HR_SCHEMA_OBJECT, SCHEMA, REFINE},
    {"propertyNames", hr_keyword_property_names, HR_SCHEMA_OBJECT, SCHEMA, REFINE},
    {"minProperties", hr_keyword_min_count, HR_SCHEMA_OBJECT, NUMBER, REFINE},
    {"maxProperties", hr_keyword_max_count, HR_SCHEMA_OBJECT, NUMBER, REFINE},
    {"dependentRequired", hr_keyword_dependencies, HR_SCHEMA_OBJECT, MAP, BRANCH},
    {"dependentSchemas", hr_keyword_dependencies, HR_SCHEMA_OBJECT, MAP, BRANCH},
    {"dependencies", hr_keyword_dependencies, HR_SCHEMA_OBJECT, MAP, BRANCH},
    {"unevaluatedItems", unevaluated, HR_SCHEMA_ARRAY, SCHEMA, REFINE},
    {"unevaluatedProperties", unevaluated, HR_SCHEMA_OBJECT, SCHEMA, REFINE},
    {"contains", refuse, HR_SCHEMA_ARRAY, SCHEMA, REFINE},
    {"$dynamicRef", refuse, HR_SCHEMA_ANY, TEXT, REFINE},
    {"$recursiveRef", refuse, HR_SCHEMA_ANY, TEXT, REFINE},
};
enum { KEYWORD_COUNT = sizeof keywords / sizeof *keywords };

/* One of the keywords that a subschema has. */
typedef struct step {
    const keyword *keyword;
    const hr_json *value;
} step;

/* Finds the keywords in the order written. The last of a repeated one counts, and null stands for absence. */
static size_t find_steps(const hr_json *json, step found[KEYWORD_COUNT])
{
    size_t count = 0;
    for (size_t i = 0; i < json->count; i++) {
        const keyword *known = keywords;
        while (known < keywords + KEYWORD_COUNT && !hr_json_equals(&json->members[i].key, known->name))
            known++;
        if (known == keywords + KEYWORD_COUNT)
            continue;
        size_t at = 0;
        while (at < count && found[at].keyword != known)
            at++;
        found[at] = (step){known, &json->members[i].value};
        count += at == count;
    }
    return count;
}

/* The keywords of an object in the order to apply them, and then one that is NULL. */
static const step *steps_of(hr_schema *schema, const hr_json *json)
{
    static const step none = {0};
    step *steps = hr_schema_recall(schema, HR_MEMO_KEYWORDS, json, NULL);
    if (steps || !hr_schema_spend(schema, 4 * (size_t)json->count))
        return steps ? steps : &none;
    step found[KEYWORD_COUNT];
    const size_t count = find_steps(json, found);
    steps = hr_schema_alloc(schema, count + 1, sizeof *steps);
    if (!steps)
        return &none;
    step *next = steps;
    for (stage now = SORT; now < STAGE_COUNT; now++)
        for (size_t i = 0; i < count; i++)
            if (found[i].keyword->stage == now &&
                (found[i].value->kind != HR_JSON_NULL || found[i].keyword->apply == hr_keyword_const))
                *next++ = found[i];
    hr_schema_remember(schema, HR_MEMO_KEYWORDS, json, NULL, steps);
    return steps;
}

const hr_json *hr_schema_essence(hr_schema *schema, const hr_json *json)
{
    for (size_t hops = 0; hops < HR_SCHEMA_EAGER_DEPTH && hr_json_is(json, HR_JSON_OBJECT); hops++) {
        const step *steps = steps_of(schema, json);
        if (!steps[0].keyword)
            return NULL;
        if (steps[1].keyword || steps[0].keyword->apply != hr_keyword_ref || steps[0].value->kind != HR_JSON_STRING)
            break;
        const hr_json *target = hr_schema_resolve(schema, json, steps[0].value);
        if (!target)
            break;
        json = target;
    }
    return json;
}

void hr_use_keep(const hr_use *use, hr_shape *shape)
{
    hr_shapes_add(use->schema, use->out, shape);
}

void hr_use_obstruct(const hr_use *use, hr_shape *shape, hr_status status, const char *reason)
{
    const size_t size = strlen(use->name) + strlen(reason) + 2;
    hr_obstacle *obstacle = hr_schema_alloc(use->schema, 1, sizeof *obstacle);
    char *text = hr_schema_alloc(use->schema, size, 1);
    if (!obstacle || !text)
        return;
    snprintf(text, size, "%s %s", use->name, reason);
    *obstacle = (hr_obstacle){use->value, status, text};
    if (use->lost) {
        *use->lost = obstacle;
        return;
    }
    shape->obstacle = shape->obstacle ? shape->obstacle : obstacle;
    hr_use_keep(use, shape);
}

hr_claim hr_use_claim(const hr_use *use, const hr_json *json)
{
    return (hr_claim){json, use->claim.negated, use->claim.wide};
}

static bool is_of_kind(const hr_json *value, value_kind kind)
{
    static const unsigned allowed[] = {
        [ANYTHING] = ~0U,
        [SCHEMA] = 1 << HR_JSON_BOOL | 1 << HR_JSON_OBJECT,
        [FLAG] = 1 << HR_JSON_BOOL,
        [NUMBER] = 1 << HR_JSON_INTEGER | 1 << HR_JSON_LONG | 1 << HR_JSON_REAL,
        [TEXT] = 1 << HR_JSON_STRING,
        [LIST] = 1 << HR_JSON_ARRAY,
        [MAP] = 1 << HR_JSON_OBJECT,
    };
    return allowed[kind] >> value->kind & 1;
}

static void apply_step(hr_use use, const step *applied, hr_shape *shape)
{
    static const char *const faults[] = {
        [SCHEMA] = "must be a schema: an object, true or false",
        [FLAG] = "must be true or false",
        [NUMBER] = "must be a number",
        [TEXT] = "must be a string",
        [LIST] = "must be an array",
        [MAP] = "must be an object",
    };
    const keyword *known = applied->keyword;
    use.name = known->name;
    use.value = applied->value;
    /* A keyword may look through its neighbours. */
    if (!shape || !hr_schema_spend(use.schema, 1 + use.claim.json->count / 8))
        return;
    /* Old drafts ignore the neighbours of $ref, and most tools that write them do not. Both readings must hold. */
    const bool ignored = use.schema->before_2019 && use.claim.negated != use.claim.wide &&
                         known->apply != hr_keyword_ref && hr_json_get(use.claim.json, "$ref");
    if (ignored || !(known->types & shape->type))
        hr_use_keep(&use, use.claim.negated ? NULL : shape);
    else if (is_of_kind(use.value, known->kind))
        known->apply(&use, shape);
    else
        hr_use_obstruct(&use, shape, HR_ERROR_FORMAT, faults[known->kind]);
}

/* A value meets a subschema if it meets every keyword. */
static void affirm(hr_schema *schema, hr_claim claim, hr_shape *shape, hr_shapes *out)
{
    hr_shapes shapes = {0};
    hr_shapes_add(schema, &shapes, shape);
    for (const step *applied = steps_of(schema, claim.json); applied->keyword; applied++) {
        hr_shape *next = shapes.first;
        shapes = (hr_shapes){0};
        while ((shape = next)) {
            next = shape->next;
            apply_step((hr_use){.schema = schema, .claim = claim, .out = &shapes}, applied, shape);
        }
    }
    hr_shapes_join(schema, out, shapes);
}

/* The quick proof for a discriminated union: the shape needs a property whose constant the subschema rules out. */
static bool differs_in_tag(hr_schema *schema, const hr_shape *shape, const hr_json *json)
{
    const hr_json *declared = hr_json_get(json, "properties");
    if (shape->type != HR_SCHEMA_OBJECT || !hr_json_is(declared, HR_JSON_OBJECT) || hr_json_get(json, "$ref"))
        return false;
    for (size_t i = 0; i < declared->count && hr_schema_spend(schema, 1 + shape->property_count / 16); i++) {
        const hr_json *tag = hr_schema_essence(schema, &declared->members[i].value);
        if (!hr_json_is(tag, HR_JSON_OBJECT) || !hr_schema_spend(schema, tag->count / 8) ||
            (!hr_json_get(tag, "const") && !hr_json_get(tag, "enum")))
            continue;
        for (size_t j = 0; j < shape->property_count; j++) {
            const hr_property *property = &shape->properties[j];
            if (property->required && hr_schema_same_name(property->name, &declared->members[i].key) &&
                hr_term_is_empty(schema, hr_term_and(schema, property->term, (hr_claim){tag, .wide = true}), 1))
                return true;
        }
    }
    return false;
}

static bool is_disjoint(hr_schema *schema, const hr_shape *shape, const hr_json *json)
{
    if (!hr_schema_spend(schema, json->count / 8) || differs_in_tag(schema, shape, json))
        return true;
    hr_shapes shared = {0};
    affirm(schema, (hr_claim){json, .wide = true}, hr_shape_copy(schema, shape), &shared);
    for (const hr_shape *both = shared.first; both; both = both->next)
        if (!hr_shape_is_empty(schema, both, 0) && !hr_shape_is_empty(schema, both, HR_SCHEMA_PROOF_DEPTH))
            return false;
    return true;
}

/* A value fails a subschema if it fails any keyword. Ways of failing that have no shape are left out, unless no other
 * way remains. */
static void deny(hr_schema *schema, hr_claim claim, hr_shape *shape, hr_shapes *out)
{
    if (!claim.wide && is_disjoint(schema, shape, claim.json)) {
        hr_shapes_add(schema, out, shape);
        return;
    }
    hr_shapes ways = {0};
    const hr_obstacle *lost = NULL;
    const hr_use use = {.schema = schema, .claim = claim, .out = &ways, .lost = &lost};
    for (const step *applied = steps_of(schema, claim.json); applied->keyword; applied++)
        apply_step(use, applied, hr_shape_copy(schema, shape));

    const size_t before = out->count;
    if (!lost || (!claim.wide && !schema->options.lenient)) {
        for (hr_shape *way = ways.first, *next = NULL; way; way = next) {
            next = way->next;
            if (!hr_shape_is_empty(schema, way, HR_SCHEMA_PROOF_DEPTH))
                hr_shapes_add(schema, out, way);
        }
    }
    if (lost && out->count == before) {
        shape->obstacle = lost;
        hr_shapes_add(schema, out, shape);
    }
}

void hr_claim_apply(hr_schema *schema, hr_claim claim, hr_shape *shape, hr_shapes *out)
{
    if (!shape || !hr_schema_spend(schema, 1))
        return;
    const hr_json *given = claim.json;
    claim.json = hr_schema_essence(schema, given);
    if (!claim.json || claim.json->kind == HR_JSON_BOOL) {
        hr_shapes_add(schema, out, hr_json_bool(claim.json, true) != claim.negated ? shape : NULL);
    } else if (claim.json->kind != HR_JSON_OBJECT) {
        const hr_use use = {.schema = schema, .name = "a schema", .value = claim.json, .out = out};
        hr_use_obstruct(&use, shape, HR_ERROR_FORMAT, "must be an object, true or false");
    } else if (schema->depth >= HR_SCHEMA_MAX_DEPTH) {
        hr_schema_fail(schema, HR_ERROR_LIMIT, claim.json,
                       "$ref leads in a circle with no property or item on the way, or more than %d schemas deep",
                       HR_SCHEMA_MAX_DEPTH);
    } else {
        schema->depth++;
        (claim.json != given ? hr_claim_follow : claim.negated ? deny : affirm)(schema, claim, shape, out);
        schema->depth--;
    }
}
