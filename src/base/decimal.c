/* Doubles to and from text. The C library does the rounding, but never sees or supplies a decimal point. */
#include "base/decimal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* No double needs more than 767 digits to be told from its neighbours; the rest count only as zero or not. */
enum { MOST_DIGITS = 780, LARGEST_EXPONENT = 1000000000 };

static long long read_exponent(const char *text, size_t length)
{
    long long value = 0;
    for (size_t i = 0; i < length && value < LARGEST_EXPONENT; i++)
        if (text[i] >= '0' && text[i] <= '9')
            value = value * 10 + (text[i] - '0');
    return length > 0 && text[0] == '-' ? -value : value;
}

double hr_decimal_read(const char *text, size_t length)
{
    char digits[MOST_DIGITS + 32] = "0";
    size_t count = 1;
    long long exponent = 0;
    bool fraction = false;
    size_t at = 0;
    for (; at < length && text[at] != 'e' && text[at] != 'E'; at++) {
        fraction |= text[at] == '.';
        if (text[at] < '0' || text[at] > '9')
            continue;
        exponent -= fraction;
        if (count == MOST_DIGITS) {
            exponent++;
            if (text[at] != '0')
                digits[count - 1] = '1';
        } else if (count > 1 || text[at] != '0') {
            digits[count++] = text[at];
        }
    }
    if (at < length)
        exponent += read_exponent(text + at + 1, length - at - 1);
    snprintf(digits + count, sizeof digits - count, "e%lld", exponent);
    const double value = strtod(digits, NULL);
    return length > 0 && text[0] == '-' ? -value : value;
}

/* Finds the shortest digits of a value that is not negative, and gives the power of ten of the first. */
static int shortest_digits(double value, char digits[24])
{
    for (int count = 1;; count++) {
        char text[48];
        snprintf(text, sizeof text, "%.*e", count - 1, value);
        const char *mark = strchr(text, 'e');
        const int exponent = (int)read_exponent(mark + 1, strlen(mark + 1));
        unsigned long long whole = 0;
        for (const char *c = text; c < mark; c++)
            if (*c >= '0' && *c <= '9')
                whole = whole * 10 + (unsigned)(*c - '0');
        /* Above a power of two the doubles are twice as far apart, so the next decimal up may fit where the
         * nearest does not. */
        for (unsigned up = 0; up < 2; up++) {
            snprintf(text, sizeof text, "%llue%d", whole + up, exponent - count + 1);
            if (strtod(text, NULL) == value || count == 17)
                return exponent + snprintf(digits, 24, "%llu", whole + up) - count;
        }
    }
}

void hr_decimal_write(hr_bytes *out, double value)
{
    static const char zeros[] = "0000000000000000";
    char digits[24];
    const int exponent = shortest_digits(fabs(value), digits);
    const int count = (int)strlen(digits);
    if (signbit(value))
        hr_bytes_append_byte(out, '-');
    if (exponent < -4 || exponent >= 16)
        hr_bytes_printf(out, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, exponent);
    else if (exponent < 0)
        hr_bytes_printf(out, "0.%.*s%s", -exponent - 1, zeros, digits);
    else if (count <= exponent + 1)
        hr_bytes_printf(out, "%s%.*s.0", digits, exponent + 1 - count, zeros);
    else
        hr_bytes_printf(out, "%.*s.%s", exponent + 1, digits, digits + exponent + 1);
}
