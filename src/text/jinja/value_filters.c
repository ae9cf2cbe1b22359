/* The filters that take one string or number. */
#include <math.h>

#include "text/jinja/builtins.h"

static jinja_value filter_default(jinja_run *run, const jinja_call *call)
{
    if (call->self.kind != JINJA_UNDEFINED && (!hr_jinja_truth(call->argument[1]) || hr_jinja_truth(call->self)))
        return call->self;
    (void)run;
    return call->argument[0].kind == JINJA_ABSENT ? hr_jinja_word("") : call->argument[0];
}

static jinja_value filter_attr(jinja_run *run, const jinja_call *call)
{
    const jinja_value found =
        hr_jinja_own_attribute(run, call->self, hr_jinja_need_string(run, call->argument[0], "an attribute's name"));
    return found.kind == JINJA_ABSENT ? hr_jinja_undefined(call->self.kind, call->argument[0]) : found;
}

/* The variant says whether the result is markup. */
static jinja_value filter_string(jinja_run *run, const jinja_call *call)
{
    jinja_value string = hr_jinja_str(run, call->self);
    string.markup |= call->variant;
    return string;
}

/* The variant says whether markup is escaped again. */
static jinja_value filter_escape(jinja_run *run, const jinja_call *call)
{
    jinja_value value = call->self;
    value.markup &= !call->variant;
    return hr_jinja_escape(run, value);
}

static jinja_value filter_case(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_change_case(run, hr_jinja_str(run, call->self), call->variant);
}

static jinja_value filter_trim(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_strip(run, hr_jinja_str(run, call->self), call->argument[0], JINJA_BOTH);
}

static jinja_value filter_center(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_pad(run, hr_jinja_str(run, call->self),
                        hr_jinja_need_integer(run, call->argument[0], 80, "the width"), hr_jinja_word(" "), JINJA_BOTH);
}

static jinja_value filter_replace(jinja_run *run, const jinja_call *call)
{
    jinja_value string = hr_jinja_str(run, call->self);
    string.markup = false;
    return hr_jinja_replace(run, string, hr_jinja_str(run, call->argument[0]), hr_jinja_str(run, call->argument[1]),
                            hr_jinja_need_integer(run, call->argument[2], -1, "the count"));
}

static jinja_value filter_format(jinja_run *run, const jinja_call *call)
{
    jinja_value arguments = call->all.positional;
    if (arguments.count && call->all.keywords->count)
        hr_jinja_fail(run, "'format' takes positional or keyword arguments, not both");
    if (call->all.keywords->count)
        arguments = JINJA_VALUE(JINJA_DICT, .dict = (jinja_dict *)call->all.keywords);
    return hr_jinja_percent(run, hr_jinja_str(run, call->self), arguments);
}

/* A string, or that many spaces. */
static jinja_value indentation(jinja_run *run, jinja_value width)
{
    if (width.kind == JINJA_STRING)
        return width;
    return hr_jinja_pad(run, hr_jinja_word(""), hr_jinja_need_integer(run, width, 4, "the indent"), hr_jinja_word(" "),
                        JINJA_LEFT);
}

static jinja_value filter_indent(jinja_run *run, const jinja_call *call)
{
    const jinja_value string = hr_jinja_need_string(run, call->self, "what is indented"),
                      indent = indentation(run, call->argument[0]);
    const jinja_value lines = hr_jinja_split_lines(run, hr_jinja_concat(run, string, hr_jinja_word("\n")), false);
    const size_t start = hr_jinja_begin(run);
    for (size_t i = 0; i < lines.count; i++) {
        if (i)
            hr_jinja_write_text(run, "\n", hr_jinja_is_literal_at(lines.items[i - 1], lines.items[i - 1].count));
        if (i ? lines.items[i].count || hr_jinja_truth(call->argument[2]) : hr_jinja_truth(call->argument[1]))
            hr_jinja_write(run, indent);
        hr_jinja_write(run, lines.items[i]);
    }
    return hr_jinja_like(string, hr_jinja_take(run, start));
}

static jinja_value filter_truncate(jinja_run *run, const jinja_call *call)
{
    const int64_t length = hr_jinja_need_integer(run, call->argument[0], 255, "the length");
    const int64_t leeway = hr_jinja_need_integer(run, call->argument[3], 5, "the leeway");
    const jinja_value end = hr_jinja_given(call->argument[2]) ? hr_jinja_need_string(run, call->argument[2], "the end")
                                                              : hr_jinja_word("...");
    if (length < end.characters || leeway < 0)
        hr_jinja_fail(run, "'truncate' needs a length that holds its end, and a leeway that is not negative");
    if (hr_jinja_length(call->self) >= 0 && hr_jinja_length(call->self) - length <= leeway)
        return call->self;
    jinja_value kept = hr_jinja_slice(run, hr_jinja_need_string(run, call->self, "what is truncated"), hr_jinja_none(),
                                      hr_jinja_integer(length - end.characters), hr_jinja_none());
    if (!hr_jinja_truth(call->argument[1]))
        kept = hr_jinja_split(run, kept, hr_jinja_word(" "), 1, JINJA_RIGHT).items[0];
    return hr_jinja_concat(run, kept, end);
}

static jinja_value filter_wordcount(jinja_run *run, const jinja_call *call)
{
    const jinja_value string = hr_jinja_str(run, call->self);
    int64_t words = 0;
    bool in_word = false;
    hr_jinja_spend(run, string.characters);
    for (size_t offset = 0; offset < string.count;) {
        const int32_t code = hr_jinja_next(string, &offset);
        const bool letter = code == '_' || hr_jinja_in_class(code, JINJA_ALNUM);
        words += letter && !in_word;
        in_word = letter;
    }
    return hr_jinja_integer(words);
}

static jinja_value filter_tojson(jinja_run *run, const jinja_call *call)
{
    jinja_json_style style = {.comma = hr_jinja_word(", "),
                              .colon = hr_jinja_word(": "),
                              .ascii = hr_jinja_truth(call->argument[0]),
                              .sorted = hr_jinja_truth(call->argument[3])};
    if (hr_jinja_given(call->argument[1])) {
        style.indent = indentation(run, call->argument[1]);
        style.comma = hr_jinja_word(",");
    }
    style.comma.literal = style.colon.literal = call->self.literal;
    if (hr_jinja_given(call->argument[2])) {
        const jinja_value separators = hr_jinja_list(run, call->argument[2]);
        if (separators.count != 2)
            hr_jinja_fail(run, "'tojson' needs two separators, not %u", separators.count);
        style.comma = hr_jinja_need_string(run, separators.items[0], "a separator");
        style.colon = hr_jinja_need_string(run, separators.items[1], "a separator");
    }
    const size_t start = hr_jinja_begin(run);
    hr_jinja_print_json(run, call->self, &style);
    return hr_jinja_take(run, start);
}

static jinja_value with_origin(jinja_run *run, jinja_value number, jinja_value source)
{
    number.literal = hr_jinja_is_literal(run, source);
    return number;
}

static bool as_real(jinja_run *run, jinja_value value, double *real)
{
    hr_jinja_need_defined(run, value);
    if (hr_jinja_is_number(value))
        *real = hr_jinja_number(value);
    return hr_jinja_is_number(value) || (value.kind == JINJA_STRING && hr_jinja_parse_real(run, value, real));
}

static jinja_value filter_float(jinja_run *run, const jinja_call *call)
{
    double real;
    if (as_real(run, call->self, &real))
        return with_origin(run, hr_jinja_real(real), call->self);
    return call->argument[0].kind == JINJA_ABSENT ? hr_jinja_real(0) : call->argument[0];
}

static jinja_value filter_int(jinja_run *run, const jinja_call *call)
{
    int64_t integer = call->self.integer;
    double real;
    if (hr_jinja_is_integer(call->self) ||
        (call->self.kind == JINJA_STRING &&
         hr_jinja_parse_integer(run, call->self, hr_jinja_need_integer(run, call->argument[1], 10, "the base"),
                                &integer)))
        return with_origin(run, hr_jinja_integer(integer), call->self);
    if (as_real(run, call->self, &real) && (isfinite(real) || (isinf(real) && call->self.kind == JINJA_REAL)))
        return with_origin(run, hr_jinja_integer(hr_jinja_truncate(run, real)), call->self);
    return call->argument[0].kind == JINJA_ABSENT ? hr_jinja_integer(0) : call->argument[0];
}

static jinja_value filter_abs(jinja_run *run, const jinja_call *call)
{
    const jinja_value negated = hr_jinja_negate(run, call->self);
    return signbit(hr_jinja_number(call->self)) ? negated : hr_jinja_negate(run, negated);
}

static jinja_value filter_round(jinja_run *run, const jinja_call *call)
{
    const jinja_value value = call->self,
                      method = hr_jinja_given(call->argument[1]) ? call->argument[1] : hr_jinja_word("common");
    const int64_t digits = hr_jinja_need_integer(run, call->argument[0], 0, "the precision");
    if (!hr_jinja_is_number(value))
        hr_jinja_wrong_type(run, "what is rounded", "a number", value);
    if (hr_jinja_spells(method, "ceil") || hr_jinja_spells(method, "floor")) {
        const double scale = pow(10, (double)digits), scaled = hr_jinja_number(value) * scale;
        return with_origin(
            run,
            hr_jinja_real(
                (double)hr_jinja_truncate(run, hr_jinja_spells(method, "ceil") ? ceil(scaled) : floor(scaled)) / scale),
            value);
    }
    if (!hr_jinja_spells(method, "common"))
        hr_jinja_fail(run, "the method of 'round' must be common, ceil or floor");
    if (value.kind == JINJA_REAL)
        return with_origin(run, hr_jinja_real(hr_jinja_round(run, value.real, digits)), value);
    return with_origin(
        run,
        hr_jinja_integer(digits >= 0 ? value.integer
                                     : hr_jinja_truncate(run, hr_jinja_round(run, hr_jinja_number(value), digits))),
        value);
}

const jinja_builtin *hr_jinja_value_filters(void)
{
    static const jinja_builtin filters[] = {
        {"abs", "", filter_abs},
        {"attr", "name", filter_attr},
        {"capitalize", "", filter_case, JINJA_CAPITALIZE},
        {"center", "width?", filter_center},
        {"d", "default_value? boolean?", filter_default},
        {"default", "default_value? boolean?", filter_default},
        {"e", "", filter_escape},
        {"escape", "", filter_escape},
        {"float", "default?", filter_float},
        {"forceescape", "", filter_escape, true},
        {"format", "*", filter_format},
        {"indent", "width? first? blank?", filter_indent},
        {"int", "default? base?", filter_int},
        {"lower", "", filter_case, JINJA_LOWER},
        {"replace", "old new count?", filter_replace},
        {"round", "precision? method?", filter_round},
        {"safe", "", filter_string, true},
        {"string", "", filter_string},
        {"title", "", filter_case, JINJA_TITLE_WORDS},
        {"tojson", "ensure_ascii? indent? separators? sort_keys?", filter_tojson},
        {"trim", "chars?", filter_trim},
        {"truncate", "length? killwords? end? leeway?", filter_truncate},
        {"upper", "", filter_case, JINJA_UPPER},
        {"wordcount", "", filter_wordcount},
        {"filesizeformat"},
        {"pprint"},
        {"random"},
        {"striptags"},
        {"urlencode"},
        {"urlize"},
        {"wordwrap"},
        {"xmlattr"},
        {0},
    };
    return filters;
}
