/* The keywords that apply other subschemas to the same value: $ref, allOf, anyOf, oneOf, not, if and dependencies. */
#include "text/schema/shapes.h"

enum { TARGETS_REMEMBERED = 32 };

static hr_shapes only(hr_schema *schema, const hr_shape *shape)
{
    hr_shapes shapes = {0};
    hr_shapes_add(schema, &shapes, hr_shape_copy(schema, shape));
    return shapes;
}

/* Those values of `shapes` that meet a subschema, or that fail it. */
static hr_shapes filter(const hr_use *use, hr_shapes shapes, const hr_json *json, bool negated)
{
    hr_shapes out = {0};
    for (hr_shape *shape = shapes.first, *next = NULL; shape; shape = next) {
        next = shape->next;
        hr_claim_apply(use->schema, (hr_claim){json, negated, use->claim.wide}, shape, &out);
    }
    return out;
}

static hr_shapes part(const hr_use *use, const hr_shape *shape, const hr_json *json, bool negated)
{
    return filter(use, only(use->schema, shape), json, negated);
}

static void keep_all(const hr_use *use, hr_shapes shapes)
{
    hr_shapes_join(use->schema, use->out, shapes);
}

/* A shape remembers the last targets that it met. Without that, definitions that each take the next one twice would
 * cost twice as much with each. */
void hr_claim_follow(hr_schema *schema, hr_claim claim, hr_shape *shape, hr_shapes *out)
{
    const hr_claims *met = shape->followed;
    for (size_t i = 0; met && i < TARGETS_REMEMBERED; i++, met = met->rest) {
        if (met->claim.json == claim.json && met->claim.negated == claim.negated && met->claim.wide == claim.wide) {
            hr_shapes_add(schema, out, shape);
            return;
        }
    }
    hr_shapes shapes = {0};
    hr_claim_apply(schema, claim, shape, &shapes);
    for (shape = shapes.first; shape; shape = shape->next) {
        hr_claims *followed = hr_schema_alloc(schema, 1, sizeof *followed);
        if (!followed)
            return;
        *followed = (hr_claims){shape->followed, claim};
        shape->followed = followed;
    }
    hr_shapes_join(schema, out, shapes);
}

void hr_keyword_ref(const hr_use *use, hr_shape *shape)
{
    hr_schema *schema = use->schema;
    const hr_claim claim = hr_use_claim(use, hr_schema_resolve(schema, use->claim.json, use->value));
    if (!claim.json) {
        if (use->value->string[0] == '#')
            hr_use_obstruct(use, shape, HR_ERROR_FORMAT, "names nothing in this schema");
        else
            hr_use_obstruct(use, shape, HR_ERROR_UNSUPPORTED,
                            "leads out of this schema, and nothing is fetched: copy its target into $defs");
        return;
    }
    hr_claim_follow(schema, claim, shape, use->out);
}

static void every_branch(const hr_use *use, const hr_shape *shape)
{
    hr_shapes shapes = only(use->schema, shape);
    for (size_t i = 0; i < use->value->count && shapes.first; i++)
        shapes = filter(use, shapes, &use->value->items[i], use->claim.negated);
    keep_all(use, shapes);
}

static void some_branch(const hr_use *use, const hr_shape *shape)
{
    for (size_t i = 0; i < use->value->count && !hr_schema_failed(use->schema); i++)
        keep_all(use, part(use, shape, &use->value->items[i], use->claim.negated));
}

void hr_keyword_all_of(const hr_use *use, hr_shape *shape)
{
    (use->claim.negated ? some_branch : every_branch)(use, shape);
}

void hr_keyword_any_of(const hr_use *use, hr_shape *shape)
{
    (use->claim.negated ? every_branch : some_branch)(use, shape);
}

/* The values that meet no branch, or two. */
static void not_one_of(const hr_use *use, const hr_shape *shape)
{
    const hr_json *branches = use->value;
    every_branch(use, shape);
    for (size_t i = 0; i < branches->count && !hr_schema_failed(use->schema); i++) {
        const hr_shapes met = part(use, shape, &branches->items[i], false);
        for (const hr_shape *one = met.first; one; one = one->next)
            for (size_t j = i + 1; j < branches->count && !hr_schema_failed(use->schema); j++)
                keep_all(use, part(use, one, &branches->items[j], false));
    }
}

/* A oneOf of titled constants is a common way to write a long enum, and would take time by the square. */
static bool has_distinct_strings(hr_schema *schema, const hr_json *branches)
{
    size_t members = 0;
    for (size_t i = 0; i < branches->count; i++) {
        const hr_json *constant = hr_json_get(&branches->items[i], "const");
        if (!hr_json_is(constant, HR_JSON_STRING) || hr_json_get(&branches->items[i], "$ref") ||
            !hr_schema_spend(schema, 1 + members / 8))
            return false;
        members += branches->items[i].count + constant->count / 64;
        for (size_t j = 0; j < i; j++)
            if (hr_schema_same_name(constant, hr_json_get(&branches->items[j], "const")))
                return false;
    }
    return true;
}

void hr_keyword_one_of(const hr_use *use, hr_shape *shape)
{
    const hr_json *branches = use->value;
    if (use->claim.negated) {
        not_one_of(use, shape);
    } else if (use->claim.wide || use->schema->options.lenient || has_distinct_strings(use->schema, branches)) {
        some_branch(use, shape);
    } else {
        for (size_t i = 0; i < branches->count && !hr_schema_failed(use->schema); i++) {
            hr_shapes shapes = part(use, shape, &branches->items[i], false);
            for (size_t j = 0; j < branches->count && shapes.first; j++)
                if (j != i)
                    shapes = filter(use, shapes, &branches->items[j], true);
            keep_all(use, shapes);
        }
    }
}

void hr_keyword_not(const hr_use *use, hr_shape *shape)
{
    keep_all(use, part(use, shape, use->value, !use->claim.negated));
}

void hr_keyword_if(const hr_use *use, hr_shape *shape)
{
    const hr_json *then = hr_json_get(use->claim.json, "then");
    const hr_json *otherwise = hr_json_get(use->claim.json, "else");
    if (!then && !otherwise) {
        hr_use_keep(use, use->claim.negated ? NULL : shape);
        return;
    }
    keep_all(use, filter(use, part(use, shape, use->value, false), then, use->claim.negated));
    keep_all(use, filter(use, part(use, shape, use->value, true), otherwise, use->claim.negated));
}

/* Keeps the values that have the member's key, and that meet or fail what it asks: a subschema, or a list of names. */
static void apply_dependency(const hr_use *use, const hr_shape *shape, const hr_json_member *member)
{
    hr_shape *having = hr_shape_with(use->schema, shape, &member->key, true);
    hr_use names = *use;
    names.value = &member->value;
    if (having && member->value.kind == HR_JSON_ARRAY)
        hr_keyword_required(&names, having);
    else
        hr_claim_apply(use->schema, hr_use_claim(use, &member->value), having, use->out);
}

void hr_keyword_dependencies(const hr_use *use, hr_shape *shape)
{
    if (use->claim.negated) {
        for (size_t i = 0; i < use->value->count; i++)
            apply_dependency(use, shape, &use->value->members[i]);
        return;
    }
    hr_shapes shapes = only(use->schema, shape);
    hr_use each = *use;
    each.out = &shapes;
    for (size_t i = 0; i < use->value->count && shapes.first; i++) {
        const hr_shape *before = shapes.first;
        for (shapes = (hr_shapes){0}; before; before = before->next) {
            hr_use_keep(&each, hr_shape_with(use->schema, before, &use->value->members[i].key, false));
            apply_dependency(&each, before, &use->value->members[i]);
        }
    }
    keep_all(use, shapes);
}
