/* Bounds and steps of numbers, in exact decimals. */
#include "text/schema/numbers.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/decimal.h"

/* A step needs a state for each remainder at each decimal place. */
enum { MOST_STEP_STATES = 4096, LARGEST_STEP_POWER = 14 };

/* Reads a number as JSON writes it, and leaves its digits at the start of `text`. */
static hr_bound read_bound(char *text)
{
    hr_bound bound = {.digits = text, .negative = text[0] == '-'};
    size_t count = 0;
    bool fraction = false;
    const char *at = text + bound.negative;
    for (; *at && *at != 'e'; at++) {
        if (*at == '.') {
            fraction = true;
        } else if (count > 0 || *at != '0') {
            text[count++] = *at;
            bound.point += !fraction;
        } else {
            bound.point -= fraction;
        }
    }
    bound.point += *at ? (int)strtol(at + 1, NULL, 10) : 0;
    while (count > 0 && text[count - 1] == '0')
        count--;
    text[count] = '\0';
    return count > 0 ? bound : (hr_bound){.digits = text};
}

static int sign(const hr_bound *bound)
{
    return bound->negative ? -1 : bound->digits[0] != '\0';
}

static int compare(const hr_bound *a, const hr_bound *b)
{
    if (sign(a) != sign(b))
        return sign(a) - sign(b);
    const int by_size = a->point != b->point ? a->point - b->point : strcmp(a->digits, b->digits);
    return sign(a) * by_size;
}

static hr_bound shortest(double value, char digits[HR_BOUND_DIGITS])
{
    /* The room is enough, so nothing is allocated. */
    hr_bytes text = {.data = digits, .capacity = HR_BOUND_DIGITS};
    hr_decimal_write(&text, value);
    return read_bound(digits);
}

bool hr_bound_make(const hr_json *limit, bool upper, bool exclusive, bool wide, char digits[HR_BOUND_DIGITS],
                   hr_bound *bound)
{
    double value = hr_json_number(limit, 0);
    /* Rounding keeps order, so a text that reaches the next double is still past the limit when it is read. */
    exclusive = exclusive && !wide;
    if (exclusive && isfinite(value))
        value = nextafter(value, upper ? -INFINITY : INFINITY);
    if (!isfinite(value))
        return false;
    if (!exclusive && limit->kind != HR_JSON_REAL) {
        if (limit->kind == HR_JSON_LONG)
            snprintf(digits, HR_BOUND_DIGITS, "%.*s", (int)limit->count, limit->string);
        else
            snprintf(digits, HR_BOUND_DIGITS, "%" PRId64, limit->integer);
        *bound = read_bound(digits);
        return true;
    }
    *bound = shortest(value, digits);
    if (fabs(value) < 0x1p53)
        return true;
    /* A reader with exact integers compares them with the double itself, which differs from its shortest digits. */
    char whole[HR_BOUND_DIGITS];
    snprintf(whole, sizeof whole, "%.0f", value);
    const hr_bound exact = read_bound(whole);
    if ((compare(&exact, bound) < 0) == (upper != wide)) {
        memcpy(digits, whole, strlen(whole) + 1);
        bound->point = exact.point;
    }
    return true;
}

void hr_numbers_narrow(hr_numbers *numbers, const hr_bound *bound, bool upper)
{
    const hr_bound **held = upper ? &numbers->high : &numbers->low;
    if (!*held || (compare(bound, *held) < 0) == upper)
        *held = bound;
}

static uint64_t greatest_divisor(uint64_t a, uint64_t b)
{
    return b == 0 ? a : greatest_divisor(b, a % b);
}

/* The least common multiple of `fine` and of `coarse` times ten to the power `shift`, over that power. */
static uint64_t common_multiple(uint64_t fine, uint64_t coarse, int shift)
{
    for (int i = 0; i < shift; i++)
        fine /= greatest_divisor(fine, 10);
    return fine / greatest_divisor(fine, coarse) * coarse;
}

bool hr_numbers_step(hr_numbers *numbers, const hr_json *step)
{
    char digits[HR_BOUND_DIGITS];
    hr_bound read;
    if (!hr_bound_make(step, false, false, false, digits, &read) || strlen(read.digits) > 4)
        return false;
    uint64_t factor = strtoul(read.digits, NULL, 10);
    int power = read.point - (int)strlen(read.digits);
    if (factor == 0)
        return false;
    if (numbers->step && numbers->step_power < power) {
        factor = common_multiple(numbers->step, factor, power - numbers->step_power);
    } else if (numbers->step) {
        factor = common_multiple(factor, numbers->step, numbers->step_power - power);
        power = numbers->step_power;
    }
    for (; factor % 10 == 0; factor /= 10)
        power++;
    if (abs(power) > LARGEST_STEP_POWER || factor * (uint64_t)(power < 0 ? 1 - power : 1) > MOST_STEP_STATES)
        return false;
    numbers->step = (uint32_t)factor;
    numbers->step_power = power;
    numbers->integral |= power >= 0;
    return true;
}

bool hr_numbers_are_none(const hr_numbers *numbers)
{
    const int order = numbers->low && numbers->high ? compare(numbers->low, numbers->high) : -1;
    if (order == 0 &&
        ((int)strlen(numbers->low->digits) > numbers->low->point ? numbers->integral : numbers->fractional))
        return true;
    return order > 0 || (numbers->integral && numbers->fractional);
}
