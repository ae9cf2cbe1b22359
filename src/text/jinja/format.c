/* Python's two kinds of formatting, `%` and str.format, which share one description of a field. */
#include <math.h>

#include "text/jinja/builtins.h"

typedef struct field {
    jinja_value fill;
    char align, sign, group, type; /* each 0 unless given */
    bool alternate;
    int64_t width, precision; /* the precision is -1 unless given */
} field;

typedef struct reader {
    jinja_value text;
    size_t at;
} reader;

/* Reads one of `choices`, or gives 0. */
static char accept(reader *in, const char *choices)
{
    if (in->at == in->text.count || !in->text.text[in->at] || !strchr(choices, in->text.text[in->at]))
        return 0;
    return in->text.text[in->at++];
}

static jinja_value read_until(jinja_run *run, reader *in, const char *stops)
{
    const size_t start = in->at;
    while (in->at < in->text.count && !(in->text.text[in->at] && strchr(stops, in->text.text[in->at])))
        in->at++;
    hr_jinja_spend(run, 1 + (in->at - start) / 4);
    return hr_jinja_part(run, in->text, start, in->at);
}

static int64_t read_count(jinja_run *run, reader *in)
{
    int64_t count = 0;
    for (char digit = accept(in, "0123456789"); digit; digit = accept(in, "0123456789")) {
        count = count * 10 + (digit - '0');
        hr_jinja_check_text(run, (uint64_t)count);
    }
    return count;
}

static void write_field(jinja_run *run, const field *spec, const char *prefix, jinja_value body, char default_align)
{
    const int64_t missing = spec->width - (int64_t)strlen(prefix) - body.characters;
    const int align = spec->align ? spec->align : default_align;
    const int64_t left = align == '>' ? missing : align == '^' ? missing / 2 : 0, inner = align == '=' ? missing : 0;
    hr_jinja_write_times(run, spec->fill, left);
    hr_jinja_write_text(run, prefix, body.literal);
    hr_jinja_write_padded(run, body, spec->fill, inner, missing - left - inner);
}

static void write_string(jinja_run *run, const field *spec, jinja_value string, char default_align)
{
    if (spec->precision >= 0 && spec->precision < string.characters)
        string = hr_jinja_part(run, string, 0, hr_jinja_offset(run, string, (size_t)spec->precision));
    write_field(run, spec, "", string, default_align);
}

static jinja_value integer_digits(jinja_run *run, int64_t integer, char type, int64_t least)
{
    const unsigned base = type == 'b' ? 2 : type == 'o' ? 8 : type == 'x' || type == 'X' ? 16 : 10;
    uint64_t magnitude = integer < 0 ? -(uint64_t)integer : (uint64_t)integer;
    char digits[64];
    size_t count = 0;
    do {
        digits[sizeof digits - ++count] = (type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef")[magnitude % base];
        magnitude /= base;
    } while (magnitude);
    return hr_jinja_pad(run, hr_jinja_string(digits + sizeof digits - count, count, false), least, hr_jinja_word("0"),
                        JINJA_LEFT);
}

static jinja_value real_digits(jinja_run *run, const field *spec, double real)
{
    const int64_t precision = spec->precision < 0 ? 6 : spec->precision;
    if (spec->type == '%')
        return hr_jinja_concat(run, hr_jinja_real_digits(run, real * 100, 'f', precision, spec->alternate),
                               hr_jinja_word("%"));
    if (!spec->type && spec->precision >= 0)
        hr_jinja_refuse(run, "a precision with no type is not supported in a format; add 'f' or 'g'");
    return spec->type ? hr_jinja_real_digits(run, real, spec->type, precision, spec->alternate)
                      : hr_jinja_repr(run, hr_jinja_real(real));
}

static void write_number(jinja_run *run, const field *spec, jinja_value value)
{
    const bool whole = spec->type ? strchr("diuboxX", spec->type) != NULL : value.kind != JINJA_REAL;
    if (whole ? !hr_jinja_is_integer(value) : !hr_jinja_is_number(value))
        hr_jinja_wrong_type(run, "the value of a numeric field", whole ? "an integer" : "a number", value);
    const bool radix = spec->type && strchr("boxX", spec->type);
    const jinja_value digits = whole ? integer_digits(run, value.integer, spec->type, spec->precision)
                                     : real_digits(run, spec, fabs(hr_jinja_number(value)));
    size_t leading = radix ? digits.count : 0;
    while (leading < digits.count && digits.text[leading] >= '0' && digits.text[leading] <= '9')
        leading++;
    const size_t start = hr_jinja_begin(run);
    for (size_t i = 0; i < digits.count; i++) {
        if (spec->group && i > 0 && i < leading && (leading - i) % (radix ? 4 : 3) == 0)
            hr_jinja_write_bytes(run, &spec->group, 1, value.literal);
        hr_jinja_write_bytes(run, digits.text + i, 1, value.literal);
    }
    char prefix[4] = {0}, *end = prefix;
    if (signbit(hr_jinja_number(value)) && !isnan(hr_jinja_number(value)))
        *end++ = '-';
    else if (spec->sign && spec->sign != '-')
        *end++ = spec->sign;
    if (radix && spec->alternate) {
        end[0] = '0';
        end[1] = spec->type;
    }
    jinja_value body = hr_jinja_take(run, start);
    body.literal = value.literal;
    write_field(run, spec, prefix, body, '>');
}

static jinja_value character_of(jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_STRING && value.characters == 1)
        return value;
    if (!hr_jinja_is_integer(value) || value.integer < 0 || value.integer > 0x10FFFF || (value.integer >> 11) == 0x1B)
        hr_jinja_fail(run, "a 'c' field needs one character, or its code");
    const size_t start = hr_jinja_begin(run);
    hr_jinja_write_code(run, (int32_t)value.integer, value.literal);
    return hr_jinja_take(run, start);
}

static jinja_value next_argument(jinja_run *run, jinja_value arguments, size_t index)
{
    if (index >= (arguments.kind == JINJA_TUPLE ? arguments.count : 1))
        hr_jinja_fail(run, "the format has more fields than arguments");
    return arguments.kind == JINJA_TUPLE ? arguments.items[index] : arguments;
}

static field read_percent_field(jinja_run *run, reader *in)
{
    field spec = {.fill = hr_jinja_word(" "), .precision = -1};
    bool zeros = false;
    for (char flag = accept(in, "-+ #0"); flag; flag = accept(in, "-+ #0")) {
        zeros |= flag == '0';
        spec.alternate |= flag == '#';
        if (flag == '-')
            spec.align = '<';
        if (flag == '+' || (flag == ' ' && !spec.sign))
            spec.sign = flag;
    }
    spec.width = read_count(run, in);
    if (accept(in, "."))
        spec.precision = read_count(run, in);
    accept(in, "hlL");
    spec.type = accept(in, "srcdiuoxXeEfFgG");
    if (!spec.type)
        hr_jinja_refuse(run, "the format '%.*s' has a field that is not supported", JINJA_SHOW(in->text));
    if (zeros && !spec.align && !strchr("src", spec.type)) {
        spec.align = '=';
        spec.fill = hr_jinja_word("0");
    }
    return spec;
}

static void write_percent_field(jinja_run *run, const field *spec, jinja_value value)
{
    if (value.kind == JINJA_REAL && strchr("diu", spec->type))
        value = JINJA_VALUE(JINJA_INTEGER, .literal = value.literal, .integer = hr_jinja_truncate(run, value.real));
    if (strchr("src", spec->type))
        write_string(run, spec,
                     spec->type == 's'   ? hr_jinja_str(run, value)
                     : spec->type == 'r' ? hr_jinja_repr(run, value)
                                         : character_of(run, value),
                     '>');
    else
        write_number(run, spec, value);
}

jinja_value hr_jinja_percent(jinja_run *run, jinja_value format, jinja_value arguments)
{
    const size_t start = hr_jinja_begin(run);
    size_t used = 0;
    reader in = {format};
    hr_jinja_spend(run, format.count);
    for (hr_jinja_write(run, read_until(run, &in, "%")); accept(&in, "%");
         hr_jinja_write(run, read_until(run, &in, "%"))) {
        if (accept(&in, "%")) {
            hr_jinja_write_part(run, format, in.at - 1, in.at);
            continue;
        }
        jinja_value value;
        if (accept(&in, "(")) {
            const jinja_value key = read_until(run, &in, ")");
            value = accept(&in, ")") && arguments.kind == JINJA_DICT ? hr_jinja_dict_get(run, arguments.dict, key)
                                                                     : JINJA_VALUE(JINJA_ABSENT);
            if (value.kind == JINJA_ABSENT)
                hr_jinja_fail(run, "the format needs a dict with the key '%.*s'", JINJA_SHOW(key));
        } else {
            value = next_argument(run, arguments, used++);
        }
        const field spec = read_percent_field(run, &in);
        write_percent_field(run, &spec,
                            format.markup && !hr_jinja_is_number(value) ? hr_jinja_escape(run, value) : value);
    }
    /* Python lets anything that can be indexed go unused. */
    const bool optional = arguments.kind == JINJA_DICT || arguments.kind == JINJA_LIST ||
                          arguments.kind == JINJA_RANGE || arguments.kind == JINJA_UNDEFINED;
    if (used < (arguments.kind == JINJA_TUPLE ? arguments.count : !optional))
        hr_jinja_fail(run, "the format has fewer fields than arguments");
    return hr_jinja_like(format, hr_jinja_take(run, start));
}

static field read_brace_field(jinja_run *run, jinja_value text, bool numeric)
{
    field spec = {.fill = hr_jinja_word(" "), .precision = -1};
    reader in = {text, text.count ? hr_jinja_offset(run, text, 1) : 0};
    const jinja_value fill = hr_jinja_part(run, text, 0, in.at);
    spec.align = accept(&in, "<>^=");
    const bool filled = spec.align != 0;
    if (filled) {
        spec.fill = fill;
    } else {
        in.at = 0;
        spec.align = accept(&in, "<>^=");
    }
    spec.sign = accept(&in, "+- ");
    spec.alternate = accept(&in, "#");
    if (!filled && accept(&in, "0")) {
        spec.fill = hr_jinja_word("0");
        if (!spec.align && numeric)
            spec.align = '=';
    }
    spec.width = read_count(run, &in);
    spec.group = accept(&in, ",_");
    if (accept(&in, "."))
        spec.precision = read_count(run, &in);
    spec.type = accept(&in, numeric ? "dboxXeEfFgG%" : "s");
    if (in.at < text.count || (spec.group && spec.align == '='))
        hr_jinja_refuse(run, "the format '%.*s' is not supported for a %s", JINJA_SHOW(text),
                        numeric ? "number" : "string");
    return spec;
}

/* Reads the name of a field, such as `0`, `name.key` or nothing, and gives its value. */
static jinja_value read_brace_value(jinja_run *run, reader *in, jinja_value arguments, const jinja_dict *keywords,
                                    size_t *used)
{
    const jinja_value name = read_until(run, in, ".[!:}");
    int64_t index = 0;
    jinja_value value;
    if (name.count == 0 || hr_jinja_parse_integer(run, name, 10, &index))
        value = next_argument(run, arguments, name.count ? (size_t)index : (*used)++);
    else
        value = hr_jinja_dict_get(run, keywords, name);
    if (value.kind == JINJA_ABSENT)
        hr_jinja_fail(run, "the format needs the argument '%.*s'", JINJA_SHOW(name));
    for (char step = accept(in, ".["); step; step = accept(in, ".[")) {
        const jinja_value key = read_until(run, in, step == '.' ? ".[!:}" : "]");
        if (accept(in, "]"))
            value = hr_jinja_get_item(run, value,
                                      hr_jinja_parse_integer(run, key, 10, &index) ? hr_jinja_integer(index) : key);
        else
            value = hr_jinja_get_attribute(run, value, key);
    }
    if (!accept(in, "!"))
        return value;
    const char conversion = accept(in, "rs");
    if (!conversion)
        hr_jinja_refuse(run, "only the conversions !r and !s are supported in a format");
    return conversion == 'r' ? hr_jinja_repr(run, value) : hr_jinja_str(run, value);
}

jinja_value hr_jinja_format(jinja_run *run, jinja_value format, jinja_value arguments, const jinja_dict *keywords)
{
    const size_t start = hr_jinja_begin(run);
    size_t used = 0;
    reader in = {format};
    hr_jinja_spend(run, format.count);
    for (hr_jinja_write(run, read_until(run, &in, "{}")); in.at < format.count;
         hr_jinja_write(run, read_until(run, &in, "{}"))) {
        const char brace[2] = {accept(&in, "{}")};
        if (accept(&in, brace)) {
            hr_jinja_write_part(run, format, in.at - 1, in.at);
            continue;
        }
        if (*brace == '}')
            hr_jinja_fail(run, "the format has a single '}'");
        const jinja_value value = read_brace_value(run, &in, arguments, keywords, &used);
        const jinja_value text = accept(&in, ":") ? read_until(run, &in, "}") : hr_jinja_word("");
        if (!accept(&in, "}"))
            hr_jinja_fail(run, "the format has a field that is not closed");
        const field spec = read_brace_field(run, text, hr_jinja_is_number(value));
        if (text.count == 0)
            hr_jinja_print(run, value);
        else if (hr_jinja_is_number(value))
            write_number(run, &spec, value);
        else
            write_string(run, &spec, hr_jinja_need_string(run, value, "the value of a field with a format"), '<');
    }
    return hr_jinja_take(run, start);
}
