/* The grammar of a reply, from the same patterns that the parser reads it with. */
#include "text/reply/demands.h"

#include "text/reply/arguments.h"

enum { MAX_LEADING_SPACE = 4 };

/* How much is kept of the schemas of tools that are not strict. Each step down follows a grammar that was too large. */
typedef enum detail { WHOLE, NO_PATTERNS, NO_SCHEMAS } detail;

typedef struct builder {
    hr_reply_form *form;
    hr_grammar *grammar;
    const hr_demands *demands;
    detail detail;
} builder;

static hr_expr space(hr_grammar *g, uint32_t most)
{
    return hr_expr_repeat(g, hr_expr_byte_set(g, " \n\t\r"), 0, most);
}

static hr_expr one_sign(const builder *b, char sign)
{
    hr_grammar *g = b->grammar;
    if (sign == *HR_SPACE)
        return space(g, HR_MAX_SPACE);
    if (sign == *HR_ID) {
        const hr_expr character = HR_CHOICE(g, hr_expr_byte_range(g, '0', '9'), hr_expr_byte_range(g, 'A', 'Z'),
                                            hr_expr_byte_range(g, 'a', 'z'));
        return hr_expr_repeat(g, character, HR_ID_LENGTH, HR_ID_LENGTH);
    }
    if (hr_is_marker(sign))
        return hr_expr_token(g, b->form->dialect.markers.tokens[(uint8_t)sign - HR_FIRST_MARKER]);
    return hr_expr_literal(g, &sign, 1);
}

/* The first `length` bytes of a pattern, which hold no name. */
static hr_expr from_part(const builder *b, const char *pattern, size_t length)
{
    if (length == 0)
        return HR_EPSILON;
    const char *last = pattern;
    hr_expr first = HR_NOTHING;
    if (*pattern != *HR_EITHER)
        first = one_sign(b, *pattern);
    while (*pattern == *HR_EITHER && *last != *HR_DONE) {
        const size_t size = strcspn(last + 1, HR_OR HR_DONE);
        first = HR_CHOICE(b->grammar, first, from_part(b, last + 1, size));
        last += 1 + size;
    }
    return HR_SEQUENCE(b->grammar, first, from_part(b, last + 1, length - (size_t)(last + 1 - pattern)));
}

/* NULL is the empty text. */
static hr_expr from_pattern(const builder *b, const char *pattern)
{
    return from_part(b, pattern, pattern != NULL ? strlen(pattern) : 0);
}

/* Arguments */

static hr_status keep_types(hr_schema *schema, hr_arena *arena, hr_schema_properties *kept, hr_error *error)
{
    HR_TRY(hr_schema_list_properties(schema, kept, error));
    hr_schema_property *items = hr_arena_alloc(arena, kept->count + 1, sizeof *items);
    if (items == NULL)
        return hr_fail_memory(error);
    for (size_t i = 0; i < kept->count; i++) {
        items[i] = kept->items[i];
        items[i].name = hr_arena_string(arena, items[i].name, items[i].length);
        if (items[i].name == NULL)
            return hr_fail_memory(error);
    }
    kept->items = items;
    return HR_OK;
}

static hr_status tagged(const builder *b, size_t index, hr_schema *schema, hr_expr *expr, hr_error *error)
{
    hr_grammar *g = b->grammar;
    /* The reader drops a newline on each side of a value. Were they optional, it could take one of a string's own, and
     * leave a string that the schema does not allow. */
    const hr_expr newline =
        b->demands->tools[index].is_strict ? hr_expr_text(g, "\n") : hr_expr_optional(g, hr_expr_text(g, "\n"));
    const hr_schema_tags tags = {from_pattern(b, HR_TAG_OPEN), hr_expr_text(g, ">\n"),
                                 HR_SEQUENCE(g, newline, hr_expr_text(g, HR_TAG_CLOSE))};
    HR_TRY(hr_schema_tagged(schema, &tags, expr, error));
    return keep_types(schema, &b->form->arena, &b->form->parameters[index], error);
}

static hr_status arguments(const builder *b, size_t index, hr_expr *expr, hr_error *error)
{
    static const hr_json_member closed = {
        {HR_JSON_STRING, sizeof "additionalProperties" - 1, .string = "additionalProperties"}, {HR_JSON_BOOL}};
    static const hr_json no_parameters = {HR_JSON_OBJECT, 1, .members = &closed};
    const hr_tool *tool = &b->demands->tools[index];
    const hr_syntax *syntax = &b->form->dialect.syntax;
    hr_schema_options options = {.name = tool->field, .lenient = !tool->is_strict, .only_objects = true};
    options.no_patterns = options.lenient && b->detail == NO_PATTERNS;
    if (syntax->notation == HR_NOTATION_TAGS)
        options.banned = from_pattern(b, HR_VALUE_END);
    if (syntax->notation == HR_NOTATION_GEMMA) {
        options.sorted_keys = options.bare_keys = true;
        options.quote = from_pattern(b, syntax->quote);
        options.banned = hr_is_marker(*syntax->quote) ? HR_NOTHING : options.quote;
    }
    const hr_json *json = options.lenient && b->detail == NO_SCHEMAS ? NULL : tool->schema;
    hr_schema *schema = NULL;
    HR_TRY(
        hr_schema_open(b->grammar, json == NULL && tool->is_strict ? &no_parameters : json, &options, &schema, error));
    const hr_status status = syntax->notation == HR_NOTATION_TAGS ? tagged(b, index, schema, expr, error)
                                                                  : hr_schema_value(schema, expr, error);
    hr_schema_close(schema);
    return status;
}

/* Calls */

/* One call, from the name on. The heads of a syntax differ only before it. */
static hr_status named_call(const builder *b, hr_expr *expr, hr_error *error)
{
    hr_reply_form *form = b->form;
    const hr_syntax *syntax = &form->dialect.syntax;
    const size_t count = form->tools.count;
    hr_expr *each = hr_arena_alloc(&form->arena, count, sizeof *each);
    form->parameters = hr_arena_alloc(&form->arena, count, sizeof *form->parameters);
    if (each == NULL || form->parameters == NULL)
        return hr_fail_memory(error);
    const char *after_name = strchr(syntax->head, *HR_NAME) + 1;
    /* A schema writes its own brace. */
    const hr_expr between = from_part(b, after_name, strlen(after_name) - (syntax->notation != HR_NOTATION_TAGS));
    for (size_t i = 0; i < count; i++) {
        HR_TRY(arguments(b, i, &each[i], error));
        each[i] = HR_SEQUENCE(b->grammar, hr_expr_text(b->grammar, form->tools.items[i]), between, each[i]);
    }
    *expr = HR_SEQUENCE(b->grammar, hr_expr_choice(b->grammar, each, count), from_pattern(b, syntax->tail));
    return HR_OK;
}

static hr_expr before_name(const builder *b, const char *head)
{
    return from_part(b, head, strcspn(head, HR_NAME));
}

/* Sets the root, and in `marked` those of its texts that start with the trigger. */
static hr_status calls(const builder *b, hr_expr *marked, hr_error *error)
{
    hr_grammar *g = b->grammar;
    const hr_syntax *syntax = &b->form->dialect.syntax;
    hr_expr call = HR_NOTHING, more = HR_EPSILON;
    HR_TRY(named_call(b, &call, error));
    if (syntax->next != NULL && b->demands->is_parallel)
        more = hr_expr_repeat(g, HR_SEQUENCE(g, before_name(b, syntax->next), call), 0, HR_UNBOUNDED);
    /* The turn may end after any space that may start another call, or that space would commit the model to one. */
    const hr_expr rest = HR_SEQUENCE(g, call, more, from_pattern(b, syntax->last), space(g, HR_MAX_SPACE));
    hr_expr *root = &b->form->roots.calls;
    *root = *marked = HR_SEQUENCE(g, before_name(b, syntax->head), rest);
    if (syntax->bare_head != NULL)
        *root = HR_CHOICE(g, *root, HR_SEQUENCE(g, before_name(b, syntax->bare_head), rest));
    if (syntax->false_start != NULL && !b->form->binds_all)
        *root = HR_CHOICE(g, *root, from_pattern(b, syntax->false_start));
    return HR_OK;
}

/* The whole reply */

static hr_status answer(const builder *b, hr_expr *expr, hr_error *error)
{
    const hr_demands *demands = b->demands;
    *expr = hr_expr_any_text(b->grammar, HR_SPELL_PLAIN);
    if (demands->owes_json) {
        const hr_schema_options options = {.name = demands->schema_field, .only_objects = demands->schema == NULL};
        HR_TRY(hr_schema_compile(b->grammar, demands->schema, &options, expr, error));
    }
    if (demands->owes_call)
        *expr = HR_NOTHING;
    return HR_OK;
}

static hr_expr as_text(const builder *b, const char *marker)
{
    return hr_is_marker(*marker) ? HR_NOTHING : from_pattern(b, marker);
}

/* Any text, and then the marker that ends it and `after`, or calls if their trigger counts there. No end of the turn is
 * among that text. */
static hr_expr reasoning(const builder *b, hr_expr after, hr_expr marked_calls)
{
    hr_grammar *g = b->grammar;
    const hr_syntax *syntax = &b->form->dialect.syntax;
    const char *close = b->form->dialect.framing.close;
    if (close == NULL)
        return HR_NOTHING;
    hr_expr ends = as_text(b, close), rest = HR_SEQUENCE(g, from_pattern(b, close), after);
    if (syntax->from & HR_IN_REASONING) {
        ends = HR_CHOICE(g, ends, as_text(b, syntax->trigger));
        rest = HR_CHOICE(g, rest, marked_calls);
    }
    return HR_SEQUENCE(g, hr_expr_without(g, ends), rest);
}

static hr_status whole_reply(const builder *b, bool may_reason, hr_expr marked_calls, hr_roots *roots, hr_error *error)
{
    hr_grammar *g = b->grammar;
    const hr_framing *framing = &b->form->dialect.framing;
    const hr_syntax *syntax = &b->form->dialect.syntax;
    const hr_expr in_text = syntax->from & HR_IN_ANSWER ? roots->calls : HR_NOTHING;
    const hr_expr in_header = syntax->from & HR_IN_ANSWER ? HR_NOTHING : roots->calls;
    hr_expr text = HR_NOTHING;
    HR_TRY(answer(b, &text, error));
    roots->answer = HR_SEQUENCE(g, space(g, MAX_LEADING_SPACE), HR_CHOICE(g, text, in_text));
    roots->opening = HR_CHOICE(g, HR_SEQUENCE(g, from_pattern(b, framing->answer), roots->answer),
                               HR_SEQUENCE(g, from_pattern(b, syntax->lead), in_header));
    roots->reasoning = reasoning(b, roots->opening, marked_calls);
    const hr_expr open =
        HR_SEQUENCE(g, space(g, framing->drops_newlines ? MAX_LEADING_SPACE : 0), from_pattern(b, framing->open));
    if (may_reason)
        roots->opening = HR_CHOICE(g, roots->opening, HR_SEQUENCE(g, open, roots->reasoning));
    return HR_OK;
}

static hr_status build(hr_reply_form *form, const hr_demands *demands, detail kept, bool may_reason, hr_error *error)
{
    hr_grammar_destroy(form->grammar);
    HR_TRY(hr_grammar_create(&form->grammar, error));
    const builder b = {form, form->grammar, demands, kept};
    hr_expr marked_calls = HR_NOTHING;
    if (demands->tool_count > 0)
        HR_TRY(calls(&b, &marked_calls, error));
    if (form->binds_all)
        HR_TRY(whole_reply(&b, may_reason, marked_calls, &form->roots, error));
    const hr_status status = hr_grammar_finish(form->grammar, form->tokenizer, error);
    if (status != HR_OK)
        hr_error_prefix(error, "%s", demands->tool_count > 0 ? "tools" : "response_format");
    return status;
}

hr_status hr_rules_build(hr_reply_form *form, const hr_demands *demands, bool may_reason, hr_error *error)
{
    size_t strict = 0;
    for (size_t i = 0; i < demands->tool_count; i++)
        strict += demands->tools[i].is_strict;
    form->is_loose = strict == 0 && !demands->owes_json;
    hr_status status = build(form, demands, WHOLE, may_reason, error);
    for (detail kept = NO_PATTERNS; kept <= NO_SCHEMAS && status == HR_ERROR_LIMIT && strict < demands->tool_count;
         kept++)
        status = build(form, demands, kept, may_reason, error);
    return status;
}
