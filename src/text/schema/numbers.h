/* Sets of numbers, and the texts of those that stay in the set both as decimals and once rounded to a double. */
#ifndef HR_TEXT_SCHEMA_NUMBERS_H
#define HR_TEXT_SCHEMA_NUMBERS_H

#include "base/json.h"
#include "text/grammar/grammar.h"

enum { HR_BOUND_DIGITS = 320 }; /* holds the largest double in full */

/* An inclusive bound: 0.DIGITS times ten to the power `point`. */
typedef struct hr_bound {
    const char *digits; /* neither the first nor the last is 0, so zero has none */
    int point;
    bool negative;
} hr_bound;

/* Zeros are all numbers. */
typedef struct hr_numbers {
    const hr_bound *low, *high; /* or NULL */
    uint32_t step;              /* if given, they are multiples of this times ten to the power `step_power` */
    int step_power;
    bool integral, fractional;
} hr_numbers;

/* The bound for a JSON number, with its digits in `digits`. Where readers could differ it moves inward, unless it is
 * `wide`. Gives false if it lies past the doubles. */
bool hr_bound_make(const hr_json *limit, bool upper, bool exclusive, bool wide, char digits[HR_BOUND_DIGITS],
                   hr_bound *bound);
void hr_numbers_narrow(hr_numbers *numbers, const hr_bound *bound, bool upper);
/* Keeps the multiples of a number above 0. Gives false, and changes nothing, if that would take too many states. */
bool hr_numbers_step(hr_numbers *numbers, const hr_json *step);
/* True only where that is plain to see. */
bool hr_numbers_are_none(const hr_numbers *numbers);
/* Gives false if memory ran out. */
bool hr_numbers_write(hr_grammar *grammar, const hr_numbers *numbers, hr_expr *expr);

#endif
