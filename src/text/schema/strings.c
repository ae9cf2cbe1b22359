/* Sets of strings, and the keywords `pattern` and `format`. */
#include "text/schema/shapes.h"

#include <string.h>

#include "text/schema/formats.h"
#include "text/schema/patterns.h"

hr_strings hr_strings_one(hr_schema *schema, const hr_json *string)
{
    if (!hr_schema_spend(schema, string->count / 4))
        return (hr_strings){0};
    return (hr_strings){hr_expr_literal(schema->grammar, string->string, string->count),
                        hr_expr_spelled(schema->grammar, string->string, string->count, HR_SPELL_JSON_SHORT)};
}

hr_strings hr_strings_listed(hr_schema *schema, const hr_json *array)
{
    hr_strings *strings = hr_schema_recall(schema, HR_MEMO_ENUM, array, NULL);
    if (strings)
        return *strings;
    strings = hr_schema_alloc(schema, 1, sizeof *strings);
    hr_expr *plain = hr_schema_alloc(schema, array->count, 2 * sizeof *plain);
    if (!strings || !plain)
        return (hr_strings){0};
    hr_expr *escaped = plain + array->count;
    for (size_t i = 0; i < array->count; i++) {
        if (array->items[i].kind == HR_JSON_STRING) {
            const hr_strings one = hr_strings_one(schema, &array->items[i]);
            plain[i] = one.plain;
            escaped[i] = one.escaped;
        }
    }
    *strings = (hr_strings){hr_expr_choice(schema->grammar, plain, array->count),
                            hr_expr_choice(schema->grammar, escaped, array->count)};
    hr_schema_remember(schema, HR_MEMO_ENUM, array, NULL, strings);
    return *strings;
}

hr_strings hr_strings_either(hr_schema *schema, hr_strings a, hr_strings b)
{
    return (hr_strings){HR_CHOICE(schema->grammar, a.plain, b.plain), HR_CHOICE(schema->grammar, a.escaped, b.escaped)};
}

hr_strings hr_strings_filter(hr_schema *schema, hr_strings a, hr_strings b, bool outside)
{
    if (!outside && a.plain == schema->all_strings.plain)
        return b;
    hr_expr (*const filter)(hr_grammar *, hr_expr, hr_expr) = outside ? hr_expr_except : hr_expr_both;
    const hr_expr plain = filter(schema->grammar, a.plain, b.plain);
    return (hr_strings){plain, plain == HR_NOTHING ? HR_NOTHING : filter(schema->grammar, a.escaped, b.escaped)};
}

bool hr_strings_hold(hr_schema *schema, hr_strings strings, const hr_json *string)
{
    if (strings.plain == schema->all_strings.plain)
        return true;
    return hr_schema_spend(schema, 1 + string->count / 4) &&
           hr_expr_matches(schema->grammar, strings.plain, string->string, string->count);
}

hr_strings hr_shape_strings(hr_schema *schema, const hr_shape *shape)
{
    hr_grammar *grammar = schema->grammar;
    if (shape->min == 0 && shape->max == HR_UNBOUNDED)
        return shape->strings;
    const hr_strings lengths = {
        hr_expr_repeat(grammar, hr_expr_any_char(grammar, HR_SPELL_PLAIN), shape->min, shape->max),
        hr_expr_repeat(grammar, hr_expr_any_char(grammar, HR_SPELL_JSON_SHORT), shape->min, shape->max),
    };
    return hr_strings_filter(schema, shape->strings, lengths, false);
}

/* Compiles a pattern once. Its address is its name. */
static hr_status compile(hr_schema *schema, const char *pattern, size_t length, bool wide, hr_strings *strings,
                         hr_error *error)
{
    const hr_memo memo = wide ? HR_MEMO_WIDE_PATTERN : HR_MEMO_NARROW_PATTERN;
    hr_strings *kept = hr_schema_recall(schema, memo, pattern, NULL);
    *strings = kept ? *kept : (hr_strings){0};
    if (kept || !hr_schema_spend(schema, length))
        return HR_OK;
    HR_TRY(hr_schema_pattern(schema->grammar, pattern, length, HR_SPELL_PLAIN, wide, &strings->plain, error));
    HR_TRY(hr_schema_pattern(schema->grammar, pattern, length, HR_SPELL_JSON_SHORT, wide, &strings->escaped, error));
    kept = hr_schema_alloc(schema, 1, sizeof *kept);
    if (kept)
        *kept = *strings;
    hr_schema_remember(schema, memo, pattern, NULL, kept);
    return HR_OK;
}

bool hr_use_pattern(const hr_use *use, hr_shape *shape, const hr_json *pattern, bool match_binds, hr_strings *strings)
{
    const bool wide = match_binds == (use->claim.negated == use->claim.wide);
    hr_error error;
    const hr_status status = use->schema->options.no_patterns
                                 ? hr_fail(&error, HR_ERROR_UNSUPPORTED, "patterns are turned off")
                                 : compile(use->schema, pattern->string, pattern->count, wide, strings, &error);
    if (status == HR_OK)
        return true;
    hr_error_prefix(&error, "cannot be enforced");
    hr_use_obstruct(use, shape, status, error.message);
    return false;
}

void hr_keyword_pattern(const hr_use *use, hr_shape *shape)
{
    hr_strings strings;
    if (hr_use_pattern(use, shape, use->value, false, &strings)) {
        shape->strings = hr_strings_filter(use->schema, shape->strings, strings, use->claim.negated);
        hr_use_keep(use, shape);
    }
}

void hr_keyword_format(const hr_use *use, hr_shape *shape)
{
    const hr_string_format *format = hr_string_format_named(use->value);
    if (!format) {
        hr_use_keep(use, use->claim.negated ? NULL : shape);
        return;
    }
    const bool narrow = use->claim.negated == use->claim.wide;
    const char *text = narrow ? format->narrow : format->wide;
    const hr_json pattern = {.kind = HR_JSON_STRING, .count = (uint32_t)strlen(text), .string = text};
    hr_shape formatted = {.max = narrow && format->longest ? format->longest : HR_UNBOUNDED};
    if (hr_use_pattern(use, shape, &pattern, false, &formatted.strings)) {
        const hr_strings strings = hr_shape_strings(use->schema, &formatted);
        shape->strings = hr_strings_filter(use->schema, shape->strings, strings, use->claim.negated);
        hr_use_keep(use, shape);
    }
}
