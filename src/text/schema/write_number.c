/* The texts of a set of numbers. The digits are bounded, so that none is infinite as a double and none runs on. */
#include "text/schema/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_DIGITS = 20,   /* on each side of the point, unless a bound needs more: every 64-bit integer fits */
    EXACT_DIGITS = 15,  /* so many survive in a double */
    DOUBLE_DIGITS = 17, /* so many tell all doubles apart */
    LARGEST_POWER = 99,
};

static hr_expr digit_range(hr_grammar *grammar, int first, int last)
{
    return first > last ? HR_NOTHING : hr_expr_byte_range(grammar, (uint8_t)first, (uint8_t)last);
}

static hr_expr digits(hr_grammar *grammar, int min, int max)
{
    return hr_expr_repeat(grammar, digit_range(grammar, '0', '9'), (uint32_t)min,
                          max < 0 ? HR_UNBOUNDED : (uint32_t)max);
}

static hr_expr decimals(hr_grammar *grammar, int most)
{
    return most == 0 ? HR_NOTHING : HR_SEQUENCE(grammar, hr_expr_text(grammar, "."), digits(grammar, 1, most));
}

static hr_expr whole_part(hr_grammar *grammar, int most)
{
    return HR_CHOICE(grammar, hr_expr_text(grammar, "0"),
                     HR_SEQUENCE(grammar, digit_range(grammar, '1', '9'), digits(grammar, 0, most - 1)));
}

/* The bound's digit at `place` and then `same`, or a digit on the allowed side of it and then `free`. Place 0 is the
 * first after the point. */
static hr_expr compare_digit(hr_grammar *grammar, const hr_bound *bound, int place, bool upper, hr_expr same,
                             hr_expr free)
{
    const int index = bound->point + place;
    const int digit = index >= 0 && index < (int)strlen(bound->digits) ? bound->digits[index] : '0';
    const hr_expr inside = upper ? digit_range(grammar, '0', digit - 1) : digit_range(grammar, digit + 1, '9');
    return HR_CHOICE(grammar, HR_SEQUENCE(grammar, digit_range(grammar, digit, digit), same),
                     HR_SEQUENCE(grammar, inside, free));
}

/* Those of `texts`, which have no sign or exponent, that are within the size of `bound`. */
static hr_expr within(hr_grammar *grammar, hr_expr texts, const hr_bound *bound, bool upper)
{
    if (!bound)
        return texts;
    const int places = (int)strlen(bound->digits) - bound->point;
    const hr_expr any_digits = digits(grammar, 0, -1);
    hr_expr rest = upper ? hr_expr_repeat(grammar, hr_expr_text(grammar, "0"), 0, HR_UNBOUNDED) : any_digits;
    for (int place = places - 1; place >= 0; place--) {
        rest = compare_digit(grammar, bound, place, upper, rest, any_digits);
        rest = upper ? hr_expr_optional(grammar, rest) : rest;
    }
    rest = HR_SEQUENCE(grammar, hr_expr_text(grammar, "."), rest);
    rest = upper || places <= 0 ? hr_expr_optional(grammar, rest) : rest;

    const hr_expr any_decimals = hr_expr_optional(grammar, decimals(grammar, -1));
    const int length = bound->point > 1 ? bound->point : 1;
    for (int i = 0; i < length; i++)
        rest = compare_digit(grammar, bound, -1 - i, upper, rest,
                             HR_SEQUENCE(grammar, digits(grammar, i, i), any_decimals));
    const hr_expr other_length = upper ? digits(grammar, 1, length - 1) : digits(grammar, length + 1, -1);
    return hr_expr_both(grammar, texts, HR_CHOICE(grammar, rest, HR_SEQUENCE(grammar, other_length, any_decimals)));
}

/* An automaton whose state is the remainder so far: first in the whole part, then after each decimal place. */
static bool multiples(hr_grammar *grammar, uint32_t step, int power, hr_expr *expr)
{
    const uint32_t places = power < 0 ? (uint32_t)-power : 0;
    const size_t state_count = (size_t)step * (places + 1);
    bool *accepting = calloc(state_count, sizeof *accepting);
    hr_automaton_edge *edges = calloc(state_count * 20, sizeof *edges);
    const bool allocated = accepting && edges;
    const hr_expr point = hr_expr_text(grammar, ".");
    size_t count = 0;
    for (uint32_t state = 0; allocated && state < state_count; state++) {
        const uint32_t place = state / step;
        uint32_t padded = state % step;
        for (uint32_t i = place; i < places; i++)
            padded = padded * 10 % step;
        accepting[state] = padded == 0;
        for (uint32_t digit = 0; digit < 10; digit++) {
            const hr_expr label = digit_range(grammar, '0' + (int)digit, '0' + (int)digit);
            const uint32_t remainder = (state % step * 10 + digit) % step;
            if (place == 0)
                edges[count++] = (hr_automaton_edge){state, remainder, label};
            if (place < places)
                edges[count++] = (hr_automaton_edge){state, (place + 1) * step + remainder,
                                                     place == 0 ? HR_SEQUENCE(grammar, point, label) : label};
        }
    }
    *expr = allocated ? hr_expr_automaton(grammar, accepting, state_count, edges, count) : HR_NOTHING;
    free(accepting);
    free(edges);
    const hr_expr zero = hr_expr_text(grammar, "0");
    if (power > 0)
        *expr = HR_CHOICE(grammar, zero,
                          HR_SEQUENCE(grammar, *expr, hr_expr_repeat(grammar, zero, (uint32_t)power, (uint32_t)power)));
    return allocated;
}

/* Such as 2.5e-7, for each power of ten that lies whole between the bounds. */
static hr_expr scientific(hr_grammar *grammar, const hr_bound *low, const hr_bound *high)
{
    const hr_expr mark = hr_expr_byte_set(grammar, "eE");
    const hr_expr any_decimals = hr_expr_optional(grammar, decimals(grammar, MOST_DIGITS));
    if (!low && !high)
        return HR_SEQUENCE(grammar, whole_part(grammar, MOST_DIGITS), any_decimals, mark,
                           hr_expr_optional(grammar, hr_expr_byte_set(grammar, "+-")), digits(grammar, 1, 2));
    if (high && !high->digits[0])
        return HR_NOTHING;
    const int first = low && low->point > -LARGEST_POWER ? low->point : -LARGEST_POWER;
    const int last = high && high->point - 2 < LARGEST_POWER ? high->point - 2 : LARGEST_POWER;
    const hr_expr plus = hr_expr_optional(grammar, hr_expr_text(grammar, "+"));
    const hr_expr zero = hr_expr_optional(grammar, hr_expr_text(grammar, "0"));
    hr_expr powers[2 * LARGEST_POWER + 1];
    size_t count = 0;
    /* Past 1e22 a power of ten is no double, so next to a bound that large a text could round to the wrong side. */
    for (int power = first; power <= last; power++) {
        char size[16];
        snprintf(size, sizeof size, "%d", abs(power));
        if (power < 22 || !high || power < last)
            powers[count++] = HR_SEQUENCE(grammar, power < 0 ? hr_expr_text(grammar, "-") : plus,
                                          abs(power) < 10 ? zero : HR_EPSILON, hr_expr_text(grammar, size));
    }
    return HR_SEQUENCE(grammar, digit_range(grammar, '1', '9'), any_decimals, mark,
                       hr_expr_choice(grammar, powers, count));
}

/* The texts with no sign whose size is from `low`, which is not 0, to `high`. `stepped` holds the multiples. */
static hr_expr sizes(hr_grammar *grammar, const hr_numbers *numbers, const hr_bound *low, const hr_bound *high,
                     hr_expr stepped)
{
    int whole = numbers->step ? EXACT_DIGITS : MOST_DIGITS;
    whole = low && low->point >= whole ? low->point + 1 : whole;
    const int places = high && DOUBLE_DIGITS - high->point > MOST_DIGITS ? DOUBLE_DIGITS - high->point : MOST_DIGITS;
    hr_expr texts = whole_part(grammar, whole);
    /* A text with a point is read as a double, and a longer one could round past an integer that is its bound. */
    const hr_expr pointed =
        HR_SEQUENCE(grammar, whole_part(grammar, low || high ? EXACT_DIGITS : MOST_DIGITS), decimals(grammar, places));
    if (numbers->fractional) {
        const hr_expr before = hr_expr_repeat(grammar, hr_expr_byte_range(grammar, '.', '9'), 0, EXACT_DIGITS);
        texts = hr_expr_both(grammar, pointed, HR_SEQUENCE(grammar, before, digit_range(grammar, '1', '9')));
    } else if (!numbers->integral) {
        texts = HR_CHOICE(grammar, texts, pointed);
    }
    texts = within(grammar, within(grammar, texts, low, false), high, true);
    if (numbers->step)
        return hr_expr_both(grammar, texts, stepped);
    return numbers->integral || numbers->fractional ? texts : HR_CHOICE(grammar, texts, scientific(grammar, low, high));
}

bool hr_numbers_write(hr_grammar *grammar, const hr_numbers *numbers, hr_expr *expr)
{
    const hr_bound *low = numbers->low;
    const hr_bound *high = numbers->high;
    hr_expr stepped = HR_NOTHING;
    hr_expr positive = HR_NOTHING;
    hr_expr negative = HR_NOTHING;
    if (numbers->step && !multiples(grammar, numbers->step, numbers->step_power, &stepped))
        return false;
    if (!high || !high->negative)
        positive = sizes(grammar, numbers, low && !low->negative && low->digits[0] ? low : NULL, high, stepped);
    if (!low || low->negative)
        negative = sizes(grammar, numbers, high && high->negative ? high : NULL, low, stepped);
    *expr = HR_CHOICE(grammar, positive, HR_SEQUENCE(grammar, hr_expr_text(grammar, "-"), negative));
    return true;
}
