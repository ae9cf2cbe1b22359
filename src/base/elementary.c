/* Elementary functions from operations that IEEE 754 rounds in one way only.
 *
 * Each takes its argument to a small range with almost no error, sums a Taylor series there, and adds the largest term
 * last, so that the result is rounded little more than once. Series are summed in pairs of terms, which overlap in the
 * processor. fma() is a slow call on some machines, so only the functions that are never hot use it. */
#include "base/elementary.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/numbers.h"

/* The sum of two numbers, which holds more digits than one. */
typedef struct wide {
    double high, low;
} wide;

/* The high part has 32 bits, so its products with small integers are exact. */
static const wide ln2 = {0x1.62e42fee00000p-1, 0x1.a39ef35793c76p-33};

static uint64_t bits_of(double value)
{
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static double from_bits(uint64_t bits)
{
    double value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* For an exponent from -1022 to 1023. */
static double two_to(int exponent)
{
    return from_bits((uint64_t)(exponent + 1023) << 52);
}

static wide exact_sum(double a, double b)
{
    const double sum = a + b, from_b = sum - a;
    return (wide){sum, (a - (sum - from_b)) + (b - from_b)};
}

/* Exponentials */

enum { STEPS = 32 };

/* 2^(i / STEPS) */
static const wide steps[STEPS] = {
    {0x1.0000000000000p+0, 0},
    {0x1.059b0d3158574p+0, 0x1.d73e2a475b465p-55},
    {0x1.0b5586cf9890fp+0, 0x1.8a62e4adc610bp-54},
    {0x1.11301d0125b51p+0, -0x1.6c51039449b3ap-54},
    {0x1.172b83c7d517bp+0, -0x1.19041b9d78a76p-55},
    {0x1.1d4873168b9aap+0, 0x1.e016e00a2643cp-54},
    {0x1.2387a6e756238p+0, 0x1.9b07eb6c70573p-54},
    {0x1.29e9df51fdee1p+0, 0x1.612e8afad1255p-55},
    {0x1.306fe0a31b715p+0, 0x1.6f46ad23182e4p-55},
    {0x1.371a7373aa9cbp+0, -0x1.63aeabf42eae2p-54},
    {0x1.3dea64c123422p+0, 0x1.ada0911f09ebcp-55},
    {0x1.44e086061892dp+0, 0x1.89b7a04ef80d0p-59},
    {0x1.4bfdad5362a27p+0, 0x1.d4397afec42e2p-56},
    {0x1.5342b569d4f82p+0, -0x1.07abe1db13cadp-55},
    {0x1.5ab07dd485429p+0, 0x1.6324c054647adp-54},
    {0x1.6247eb03a5585p+0, -0x1.383c17e40b497p-54},
    {0x1.6a09e667f3bcdp+0, -0x1.bdd3413b26456p-54},
    {0x1.71f75e8ec5f74p+0, -0x1.16e4786887a99p-55},
    {0x1.7a11473eb0187p+0, -0x1.41577ee04992fp-55},
    {0x1.82589994cce13p+0, -0x1.d4c1dd41532d8p-54},
    {0x1.8ace5422aa0dbp+0, 0x1.6e9f156864b27p-54},
    {0x1.93737b0cdc5e5p+0, -0x1.75fc781b57ebcp-57},
    {0x1.9c49182a3f090p+0, 0x1.c7c46b071f2bep-56},
    {0x1.a5503b23e255dp+0, -0x1.d2f6edb8d41e1p-54},
    {0x1.ae89f995ad3adp+0, 0x1.7a1cd345dcc81p-54},
    {0x1.b7f76f2fb5e47p+0, -0x1.5584f7e54ac3bp-56},
    {0x1.c199bdd85529cp+0, 0x1.11065895048ddp-55},
    {0x1.cb720dcef9069p+0, 0x1.503cbd1e949dbp-56},
    {0x1.d5818dcfba487p+0, 0x1.2ed02d75b3707p-55},
    {0x1.dfc97337b9b5fp+0, -0x1.1a5cd4f184b5cp-54},
    {0x1.ea4afa2a490dap+0, -0x1.e9c23179c2893p-54},
    {0x1.f50765b6e4540p+0, 0x1.9d3e12dd8a18bp-54},
};

/* e^(x + tail) is the result times 2^*doublings, to about 58 bits. |x| is under 750, and the tail is tiny. */
static inline wide exp_parts(double x, double tail, int *doublings)
{
    const double rounder = 0x1.8p52; /* added to a number, it leaves the nearest integer in the low bits */
    const double rounded = x * (STEPS * M_LOG2E) + rounder, count = (int32_t)bits_of(rounded);
    const double r = (x - count * (ln2.high / STEPS)) + (tail - count * (ln2.low / STEPS)), r2 = r * r;
    const double series = r + r2 * ((1.0 / 2 + r * (1.0 / 6)) + r2 * ((1.0 / 24 + r * (1.0 / 120)) + r2 * (1.0 / 720)));
    const wide step = steps[bits_of(rounded) % STEPS];
    *doublings = (int32_t)(bits_of(rounded) / STEPS);
    return (wide){step.high, step.low + step.high * series};
}

static inline double exp_of_sum(double x, double tail)
{
    int doublings = 0;
    if (fabs(x) < 700) {
        const wide power = exp_parts(x, tail, &doublings);
        return (power.high + power.low) * two_to(doublings);
    }
    if (!(fabs(x) < 750))
        return x < 0 ? 0 : x + INFINITY;
    const wide power = exp_parts(x, tail, &doublings);
    return (power.high + power.low) * two_to(doublings / 2) * two_to(doublings - doublings / 2);
}

double hr_exp(double x)
{
    return exp_of_sum(x, 0);
}

double hr_tanh(double x)
{
    const double z = x * x;
    if (!(fabs(x) >= 0.125)) { /* where e^2x - 1 would lose digits */
        const double late = (-1382.0 / 155925 + z * (21844.0 / 6081075)) +
                            z * z * (-929569.0 / 638512875 + z * (6404582.0 / 10854718875));
        return copysign(x + x * z * (-1.0 / 3 + z * (2.0 / 15 + z * (-17.0 / 315 + z * (62.0 / 2835 + z * late)))), x);
    }
    int doublings = 0;
    const wide parts = exp_parts(2 * fmin(fabs(x), 20), 0, &doublings), power = exact_sum(parts.high, parts.low);
    const wide above = exact_sum(power.high, -two_to(-doublings)), below = exact_sum(power.high, two_to(-doublings));
    const double ratio = above.high / below.high;
    const double rest = fma(-ratio, below.high, above.high) + (above.low + power.low) - ratio * (below.low + power.low);
    return copysign(ratio + rest / below.high, x);
}

/* Logarithms */

/* log(x * 2^doublings) + tail, for a normal x above 0. With 1 + f between the roots of 1/2 and 2, and s = f / (2 + f),
 * log(1 + f) is 2 atanh(s), and the first term of that, 2s, is f - f^2/2 + s f^2/2. */
static inline double log_of_normal(double x, int doublings, double tail)
{
    const uint64_t field = (bits_of(x) + (bits_of(1) - bits_of(M_SQRT1_2))) >> 52;
    const double f = from_bits(bits_of(x) + bits_of(1) - (field << 52)) - 1, count = (int)field - 1023 + doublings;
    const double s = f / (2 + f), z = s * s, z2 = z * z, z4 = z2 * z2, half_square = f * f / 2;
    const double early = (2.0 / 3 + z * (2.0 / 5)) + z2 * (2.0 / 7 + z * (2.0 / 9));
    const double late =
        (2.0 / 11 + z * (2.0 / 13)) + z2 * (2.0 / 15 + z * (2.0 / 17)) + z4 * (2.0 / 19 + z * (2.0 / 21));
    const double small = s * (half_square + z * (early + z4 * late)) + (count * ln2.low + tail);
    return count * ln2.high + (f + (small - half_square));
}

double hr_log(double x)
{
    if (x >= DBL_MIN && x <= DBL_MAX)
        return log_of_normal(x, 0, 0);
    if (x > 0 && x < DBL_MIN)
        return log_of_normal(x * 0x1p52, -52, 0);
    return x == 0 ? -INFINITY : x < 0 ? NAN : x;
}

double hr_log1p(double x)
{
    if (!(x > -1 && x < 0x1p60))
        return hr_log(1 + x);
    if (fabs(x) < 0x1p-30)
        return x - x * x / 2;
    const wide sum = exact_sum(1, x);
    return log_of_normal(sum.high, 0, sum.low / sum.high);
}

double hr_pow(double base, double exponent)
{
    if (!(base > 0 && base <= DBL_MAX))
        return exponent == 0 ? 1 : hr_exp(exponent * hr_log(base));
    /* One step of Newton's method finds what the logarithm lost in its rounding. */
    int doublings = 0;
    const double logarithm = hr_log(base), product = exponent * logarithm;
    const wide back = exp_parts(logarithm, 0, &doublings);
    const double scaled = ldexp(base, -doublings), lost = (scaled - back.high - back.low) / scaled;
    return exp_of_sum(product, fma(exponent, logarithm, -product) + exponent * lost);
}

/* Sines */

/* The high word of two that are shifted left by 0 to 63 bits. */
static uint64_t shifted(uint64_t high, uint64_t low, unsigned count)
{
    return high << count | low >> 1 >> (63 - count);
}

static uint64_t high_product(uint64_t a, uint64_t b)
{
#if defined(__SIZEOF_INT128__)
    return (uint64_t)((__uint128_t)a * b >> 64);
#else
    const uint64_t first = (a >> 32) * (uint32_t)b + ((uint64_t)(uint32_t)a * (uint32_t)b >> 32);
    const uint64_t second = (uint32_t)a * (b >> 32) + (uint32_t)first;
    return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32);
#endif
}

/* Takes the nearest number of right angles from a finite angle of at least 1/2. It works in turns, as fractions of 128
 * bits, so that whole turns overflow and are gone. */
static wide reduce(float angle, unsigned *right_angles)
{
    /* 1 / 2 pi, from the 64 bits before its point; and pi / 4, from its point */
    static const uint64_t turns_in_radian[] = {0, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410,
                                               0x7f9458eaf7aef158};
    const uint64_t quarter_pi = 0xc90fdaa22168c235;

    const uint32_t bits = hr_float_bits(angle), skipped = (bits >> 23) - (127 + 23) + 64;
    const uint64_t *words = turns_in_radian + skipped / 64;
    const uint64_t digits = (bits & 0x7fffff) | 0x800000, unit_low = shifted(words[1], words[2], skipped % 64);
    const uint64_t turns = shifted(words[0], words[1], skipped % 64) * digits + high_product(unit_low, digits);
    const uint64_t turns_low = unit_low * digits;
    *right_angles = (unsigned)((turns + (1ULL << 61)) >> 62);

    /* No float is within 2^-32 of a right angle, so the high word of the rest is never zero. */
    const uint64_t negative = -(turns >> 61 & 1), eighths = shifted(turns, turns_low, 3) ^ negative;
    const int zeros = __builtin_clzll(eighths);
    const uint64_t radians = high_product(shifted(eighths, turns_low << 3 ^ negative, (unsigned)zeros), quarter_pi);
    const double scale = from_bits(bits_of(two_to(-53 - zeros)) | negative << 63);
    return (wide){(double)(int64_t)(radians >> 11) * scale, (double)(int64_t)(radians & 0x7ff) * 0x1p-11 * scale};
}

hr_sine_cosine hr_sincos(float angle)
{
    if (!isfinite(angle))
        return (hr_sine_cosine){NAN, NAN};
    unsigned right_angles = 0;
    const wide rest = fabsf(angle) < 0.75F ? (wide){fabsf(angle), 0} : reduce(fabsf(angle), &right_angles);
    const double x = rest.high, z = x * x, z2 = z * z, z4 = z2 * z2;
    const double odd =
        (-1.0 / 6 + z * (1.0 / 120)) + z2 * (-1.0 / 5040 + z * (1.0 / 362880)) +
        z4 * ((-1.0 / 39916800 + z * (1.0 / 6227020800)) + z2 * (-1.0 / 1307674368000 + z * (1.0 / 355687428096000)));
    const double even = (1.0 / 24 - z * (1.0 / 720)) + z2 * (1.0 / 40320 - z * (1.0 / 3628800)) +
                        z4 * ((1.0 / 479001600 - z * (1.0 / 87178291200)) + z2 * (1.0 / 20922789888000));
    const double start = 1 - z / 2;
    const double sine = x + (x * z * odd + rest.low * start);
    const double cosine = start + ((1 - start - z / 2) + (z2 * even - rest.low * x));
    const double circle[] = {sine, cosine, -sine, -cosine, sine};
    return (hr_sine_cosine){copysign(1, angle) * circle[right_angles], circle[right_angles + 1]};
}
