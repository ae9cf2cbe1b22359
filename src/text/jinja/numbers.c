/* Numbers to and from text, whatever the locale. */
#include <math.h>
#include <stdio.h>

#include "base/decimal.h"
#include "text/jinja/text.h"

enum { MAX_PRECISION = 400 };

void hr_jinja_overflow(jinja_run *run)
{
    hr_jinja_refuse(run, "integers beyond 64 bits are not supported");
}

static int digit_at(jinja_value string, size_t offset)
{
    const int byte = offset < string.count ? (uint8_t)string.text[offset] : 0, letter = byte | 0x20;
    return byte >= '0' && byte <= '9' ? byte - '0' : letter >= 'a' && letter <= 'z' ? letter - 'a' + 10 : 99;
}

static bool accept(jinja_value string, size_t *offset, const char *choices)
{
    const bool found = *offset < string.count && string.text[*offset] && strchr(choices, string.text[*offset]);
    *offset += found;
    return found;
}

/* Reads a sign, and gives whether it was a minus. */
static bool read_sign(jinja_value string, size_t *offset)
{
    return !accept(string, offset, "+") && accept(string, offset, "-");
}

/* Reads a digit, or gives -1. One underscore may follow it, if another digit does. */
static int read_digit(jinja_value string, size_t *offset, int64_t base)
{
    const int digit = digit_at(string, *offset);
    if (digit >= base)
        return -1;
    ++*offset;
    if (digit_at(string, *offset + 1) < base)
        accept(string, offset, "_");
    return digit;
}

bool hr_jinja_parse_integer(jinja_run *run, jinja_value string, int64_t base, int64_t *out)
{
    string = hr_jinja_strip(run, string, hr_jinja_none(), JINJA_BOTH);
    hr_jinja_spend(run, string.count);
    size_t offset = 0;
    const bool negative = read_sign(string, &offset);
    const int letter = digit_at(string, offset) == 0 ? digit_at(string, offset + 1) - 10 + 'a' : 0;
    const int prefixed = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
    if (prefixed && (base == 0 || base == prefixed)) {
        base = prefixed;
        offset += 2;
        accept(string, &offset, "_");
    }
    base = base ? base : 10;
    if (base < 2 || base > 36 || digit_at(string, offset) >= base)
        return false;
    bool overflow = false;
    *out = 0;
    for (int digit = read_digit(string, &offset, base); digit >= 0; digit = read_digit(string, &offset, base))
        overflow |=
            __builtin_mul_overflow(*out, base, out) || __builtin_add_overflow(*out, negative ? -digit : digit, out);
    if (offset == string.count && overflow)
        hr_jinja_overflow(run);
    return offset == string.count;
}

static size_t skip_digits(jinja_value string, size_t *offset)
{
    size_t count = 0;
    while (read_digit(string, offset, 10) >= 0)
        count++;
    return count;
}

bool hr_jinja_parse_real(jinja_run *run, jinja_value string, double *out)
{
    string = hr_jinja_strip(run, string, hr_jinja_none(), JINJA_BOTH);
    hr_jinja_spend(run, 10 + string.count);
    size_t offset = 0;
    const double sign = read_sign(string, &offset) ? -1 : 1;
    if (string.count - offset <= 8 && digit_at(string, offset) >= 10) {
        const jinja_value word =
            hr_jinja_change_case(run, hr_jinja_part(run, string, offset, string.count), JINJA_LOWER);
        *out = hr_jinja_spells(word, "nan") ? NAN : sign * INFINITY;
        if (hr_jinja_spells(word, "nan") || hr_jinja_spells(word, "inf") || hr_jinja_spells(word, "infinity"))
            return true;
    }
    size_t digits = skip_digits(string, &offset);
    if (accept(string, &offset, "."))
        digits += skip_digits(string, &offset);
    if (accept(string, &offset, "eE")) {
        read_sign(string, &offset);
        if (skip_digits(string, &offset) == 0)
            return false;
    }
    if (digits == 0 || offset != string.count)
        return false;
    *out = hr_decimal_read(string.text, string.count);
    return true;
}

int64_t hr_jinja_truncate(jinja_run *run, double real)
{
    if (!isfinite(real))
        hr_jinja_fail(run, "cannot make an integer of %s", isnan(real) ? "NaN" : "infinity");
    if (real < -0x1p63 || real >= 0x1p63)
        hr_jinja_overflow(run);
    return (int64_t)real;
}

jinja_value hr_jinja_real_digits(jinja_run *run, double real, char type, int64_t precision, bool alternate)
{
    if (precision > MAX_PRECISION)
        hr_jinja_refuse(run, "a precision above %d is not supported", MAX_PRECISION);
    char format[8], digits[MAX_PRECISION + 330];
    (void)snprintf(format, sizeof format, "%%%s.*%c", alternate ? "#" : "", type);
    hr_jinja_spend(run, 10 + (uint64_t)snprintf(digits, sizeof digits, format, (int)precision, real));
    const size_t start = hr_jinja_begin(run), whole = isfinite(real) ? strspn(digits, "0123456789") : strlen(digits);
    const size_t point = strcspn(digits + whole, "0123456789eE");
    hr_jinja_write_bytes(run, digits, whole, false);
    hr_jinja_write_text(run, point ? "." : "", false);
    hr_jinja_write_text(run, digits + whole + point, false);
    return hr_jinja_take(run, start);
}

double hr_jinja_round(jinja_run *run, double real, int64_t digits)
{
    if (!isfinite(real) || digits > MAX_PRECISION)
        return real;
    if (digits < 0) {
        const double unit = pow(10, -(double)digits);
        return isfinite(unit) ? nearbyint(real / unit) * unit : 0 * real;
    }
    double rounded = 0;
    hr_jinja_parse_real(run, hr_jinja_real_digits(run, fabs(real), 'f', digits, false), &rounded);
    return copysign(rounded, real);
}
