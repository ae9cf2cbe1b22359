/* Our exponentials, logarithms and sines against the C library's wider ones, and against their own recorded bits. */
#include <float.h>
#include <math.h>

#include "base/elementary.h"
#include "support/testing.h"

enum { SAMPLES = 20000 };

/* The error is in units in the last place. Where long double is no wider than double, the oracle has one too. */
static void check_close(const char *name, double argument, double found, long double wanted)
{
    const double rounded = (double)wanted;
    const bool is_special = !isfinite(rounded) || wanted == 0;
    const double unit = nextafter(fabs(rounded), INFINITY) - fabs(rounded);
    if (is_special ? !(isnan(found) && isnan(rounded)) && (found != rounded || !signbit(found) != !signbit(rounded))
                   : !(fabsl(found - wanted) <= (long double)unit * (LDBL_MANT_DIG > DBL_MANT_DIG ? 1 : 2)))
        fail_msg("%s of %a is %a, and not %a", name, argument, found, rounded);
}

/* Gives a digest of the results. */
static uint64_t check_all(double x, double exponent)
{
    const float angle = (float)x;
    const struct {
        const char *name;
        double found;
        long double wanted;
    } results[] = {
        {"exp", hr_exp(x), expl(x)},
        {"log", hr_log(x), logl(x)},
        {"log1p", hr_log1p(x), log1pl(x)},
        {"tanh", hr_tanh(x), tanhl(x)},
        {"pow", hr_pow(fabs(x), exponent), powl(fabs(x), exponent)},
        {"sin", hr_sincos(angle).sine, sinl(angle)},
        {"cos", hr_sincos(angle).cosine, cosl(angle)},
    };
    uint64_t digest = 0;
    for (size_t i = 0; i < HR_COUNT(results); i++) {
        check_close(results[i].name, x, results[i].found, results[i].wanted);
        uint64_t bits = 0;
        memcpy(&bits, &results[i].found, sizeof bits);
        digest = hr_mix64(digest + (isnan(results[i].found) ? 1 : bits));
    }
    return digest;
}

/* From -1 to 1. */
static double uniform(uint64_t *seed)
{
    return (double)(int64_t)random_bits(seed) * 0x1p-63;
}

static void numbers_of_every_size_are_right_and_have_the_recorded_bits(void **state)
{
    (void)state;
    static const struct {
        int least, count;
    } exponents[] = {{-1074, 2098}, {-64, 192}, {-3, 14}};
    uint64_t seed = 1, digest = 0;
    for (size_t range = 0; range < HR_COUNT(exponents); range++) {
        for (int i = 0; i < SAMPLES; i++) {
            const double x = ldexp(uniform(&seed), exponents[range].least + i % exponents[range].count);
            digest = hr_mix64(digest + check_all(x, uniform(&seed)));
        }
    }
    assert_int_equal(digest, 0xb36684b5ca805de6);
}

static void the_edges_of_each_range_are_right(void **state)
{
    (void)state;
    const double edges[] = {0,       DBL_TRUE_MIN, DBL_MIN, 0x1p-30, 0.125,  M_SQRT1_2, 0.75,   1,   M_SQRT2,
                            2,       20,           700,     709.78,  709.79, 745.13,    745.14, 750, 0x1p60,
                            FLT_MAX, 1e308,        NAN,     INFINITY};
    for (size_t i = 0; i < HR_COUNT(edges); i++) {
        const double near[] = {edges[i], nextafter(edges[i], 0), nextafter(edges[i], INFINITY)};
        for (size_t j = 0; j < HR_COUNT(near); j++) {
            check_all(near[j], 0);
            check_all(near[j], 0.5);
            check_all(-near[j], -0.75);
        }
    }
}

/* Here nearly all the digits of an angle cancel. The last is the closest that a float comes. */
static void sines_are_right_beside_right_angles(void **state)
{
    (void)state;
    for (int i = 0; i < SAMPLES; i++) {
        check_all(i * M_PI_2, 1);
        check_all(i * 1009 * M_PI_2, 1);
    }
    check_all(0x1.f37c8ap95, 1);
    assert_true(fabs(hr_sincos(0x1.f37c8ap95F).cosine) < 0x1p-29);
}

/* RoPE's periods are rounded again, so one that is a whole number must be exact. */
static void exact_powers_are_exact(void **state)
{
    (void)state;
    for (int root = 1; root < 1000; root++) {
        assert_true(hr_pow(root * root, 0.5) == root);
        assert_true(hr_pow((double)root * root * root * root, 0.75) == root * root * root);
    }
}

static void the_quick_logarithm_is_a_close_bound(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (int i = 0; i < SAMPLES; i++) {
        const double x = ldexp(1.5 + uniform(&seed) / 2, -(i % 64)), under = log(x) - hr_log_from_below(x);
        assert_true(under > -1e-6 && under < 0.06);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_of_every_size_are_right_and_have_the_recorded_bits),
        cmocka_unit_test(the_edges_of_each_range_are_right),
        cmocka_unit_test(sines_are_right_beside_right_angles),
        cmocka_unit_test(exact_powers_are_exact),
        cmocka_unit_test(the_quick_logarithm_is_a_close_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
