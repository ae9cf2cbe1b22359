/* Arithmetic and the other binary operators, by Python's rules. */
#include <math.h>

#include "text/jinja/builtins.h"

const char *hr_jinja_operator_symbol(jinja_operator operation)
{
    static const char *const symbols[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                          "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};
    return symbols[operation];
}

static int64_t integer_power(jinja_run *run, int64_t base, int64_t exponent)
{
    int64_t result = 1;
    for (; exponent; exponent >>= 1)
        if (((exponent & 1) && __builtin_mul_overflow(result, base, &result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            hr_jinja_overflow(run);
    return result;
}

static int64_t integer_arithmetic(jinja_run *run, jinja_operator operation, int64_t a, int64_t b)
{
    if (operation == JINJA_POWER)
        return integer_power(run, a, b);
    if (operation == JINJA_MODULO || operation == JINJA_FLOOR_DIVIDE) {
        if (b == -1) /* the one divisor that can overflow */
            return operation == JINJA_MODULO ? 0 : integer_arithmetic(run, JINJA_SUBTRACT, 0, a);
        const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        return operation == JINJA_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
    int64_t result;
    if (operation == JINJA_ADD        ? __builtin_add_overflow(a, b, &result)
        : operation == JINJA_SUBTRACT ? __builtin_sub_overflow(a, b, &result)
                                      : __builtin_mul_overflow(a, b, &result))
        hr_jinja_overflow(run);
    return result;
}

static double real_arithmetic(jinja_run *run, jinja_operator operation, double a, double b)
{
    switch (operation) {
    case JINJA_ADD:
        return a + b;
    case JINJA_SUBTRACT:
        return a - b;
    case JINJA_MULTIPLY:
        return a * b;
    case JINJA_DIVIDE:
        return a / b;
    case JINJA_POWER:
        if (isfinite(a) && isfinite(b) && !isfinite(pow(a, b)))
            hr_jinja_fail(run, "the power is not a finite real number");
        return pow(a, b);
    default: {
        hr_jinja_spend(run, 50); /* fmod is slow on numbers that lie far apart */
        const double rest = fmod(a, b);
        const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
        if (operation == JINJA_MODULO)
            return rounded_up ? rest + b : copysign(rest, b);
        return copysign(round((a - rest) / b) - rounded_up, a / b);
    }
    }
}

static jinja_value arithmetic(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right)
{
    if ((operation == JINJA_DIVIDE || operation == JINJA_FLOOR_DIVIDE || operation == JINJA_MODULO) &&
        hr_jinja_number(right) == 0)
        hr_jinja_fail(run, "division by zero");
    const bool whole = hr_jinja_is_integer(left) && hr_jinja_is_integer(right) && operation != JINJA_DIVIDE &&
                       (operation != JINJA_POWER || right.integer >= 0);
    jinja_value result =
        whole ? hr_jinja_integer(integer_arithmetic(run, operation, left.integer, right.integer))
              : hr_jinja_real(real_arithmetic(run, operation, hr_jinja_number(left), hr_jinja_number(right)));
    result.literal = left.literal || right.literal;
    return result;
}

static jinja_value repeat(jinja_run *run, jinja_value value, int64_t times)
{
    if (value.kind == JINJA_STRING) {
        const size_t start = hr_jinja_begin(run);
        hr_jinja_write_times(run, value, times);
        return hr_jinja_like(value, hr_jinja_take(run, start));
    }
    const size_t copies = times > 0 && value.count ? (size_t)times : 0, size = value.count * sizeof value;
    jinja_value *items = hr_jinja_alloc(run, copies, size);
    hr_jinja_spend_bytes(run, copies * size);
    for (size_t i = 0; i < copies; i++)
        memcpy(items + i * value.count, value.items, size);
    return hr_jinja_sequence(run, value.kind, items, copies * value.count);
}

static jinja_value add_sequences(jinja_run *run, jinja_value left, jinja_value right)
{
    if (!left.markup && !right.markup)
        return hr_jinja_concat(run, left, right);
    left = hr_jinja_escape(run, left);
    jinja_value sum = hr_jinja_concat(run, left, hr_jinja_escape(run, right));
    sum.markup = true;
    return sum;
}

static bool compare(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right)
{
    if (operation == JINJA_EQUAL || operation == JINJA_NOT_EQUAL)
        return hr_jinja_equal(run, left, right) == (operation == JINJA_EQUAL);
    if (operation == JINJA_IN || operation == JINJA_NOT_IN)
        return hr_jinja_contains(run, right, left) == (operation == JINJA_IN);
    const int order = hr_jinja_order(run, left, right);
    if (order == 0)
        return operation == JINJA_LESS_EQUAL || operation == JINJA_GREATER_EQUAL;
    return order == (operation == JINJA_LESS || operation == JINJA_LESS_EQUAL ? -1 : 1);
}

static bool is_sequence(jinja_value value)
{
    return value.kind == JINJA_STRING || hr_jinja_is_array(value);
}

jinja_value hr_jinja_operate(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right)
{
    if (operation >= JINJA_EQUAL)
        return hr_jinja_bool(compare(run, operation, left, right));
    if (operation == JINJA_CONCAT) {
        left = hr_jinja_str(run, left);
        return hr_jinja_concat(run, left, hr_jinja_str(run, right));
    }
    if (hr_jinja_is_number(left) && hr_jinja_is_number(right))
        return arithmetic(run, operation, left, right);
    if (operation == JINJA_ADD && is_sequence(left) && left.kind == right.kind)
        return add_sequences(run, left, right);
    if (operation == JINJA_MULTIPLY && is_sequence(left) && hr_jinja_is_integer(right))
        return repeat(run, left, right.integer);
    if (operation == JINJA_MULTIPLY && hr_jinja_is_integer(left) && is_sequence(right))
        return repeat(run, right, left.integer);
    if (operation == JINJA_MODULO && left.kind == JINJA_STRING)
        return hr_jinja_percent(run, left, right);
    hr_jinja_need_defined(run, left);
    hr_jinja_need_defined(run, right);
    hr_jinja_fail(run, "cannot apply '%s' to %s and %s", hr_jinja_operator_symbol(operation), hr_jinja_type(left.kind),
                  hr_jinja_type(right.kind));
}

jinja_value hr_jinja_negate(jinja_run *run, jinja_value value)
{
    if (!hr_jinja_is_number(value))
        hr_jinja_wrong_type(run, "what follows a sign", "a number", value);
    return arithmetic(run, JINJA_MULTIPLY, value, hr_jinja_integer(-1));
}
