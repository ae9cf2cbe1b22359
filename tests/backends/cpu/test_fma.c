/* The portable multiply-add has the bits of the C library's fmaf, also where rounding twice would not. */
#include "support/testing.h"

#include "backends/cpu/fma.h"

/* With few digits, exact ties are common. */
static float random_float(uint64_t *seed, int exponent, int spread)
{
    const uint64_t bits = random_bits(seed);
    const uint32_t digits = (uint32_t)bits & 0x807fffffU & ~0U << (bits >> 32) % 24;
    return ldexpf(hr_bits_float(0x3f800000U | digits), exponent + (int)((bits >> 40) % (uint64_t)spread));
}

/* Gives the number of lanes in which a plain sum in f64 is wrong. */
static int check_lanes(const float *a, const float *b, const float *c)
{
    float found[HR_LANES];
    memcpy(found, c, sizeof found);
    hr_fma_lanes(a, b, found);
    int hard = 0;
    for (int i = 0; i < HR_LANES; i++) {
        const float wanted = fmaf(a[i], b[i], c[i]);
        assert_true(isnan(wanted) ? isnan(found[i]) : hr_float_bits(found[i]) == hr_float_bits(wanted));
        hard += !isnan(wanted) && (float)((double)a[i] * b[i] + c[i]) != wanted;
    }
    return hard;
}

static void random_sums_round_once(void **state)
{
    (void)state;
    static const int exponents[] = {-80, -66, -6, 56}; /* products from below the subnormals to past the largest */
    uint64_t seed = 1;
    int hard = 0;
    for (size_t round = 0; round < 40000; round++) {
        const int exponent = exponents[round % HR_COUNT(exponents)];
        float a[HR_LANES], b[HR_LANES], c[HR_LANES];
        for (int i = 0; i < HR_LANES; i++) {
            a[i] = random_float(&seed, exponent, 12);
            b[i] = random_float(&seed, exponent, 12);
            c[i] = random_float(&seed, 2 * exponent - 70, 120);
        }
        hard += check_lanes(a, b, c);
    }
    assert_true(hard > 100);
}

static void edges_round_once(void **state)
{
    (void)state;
    /* The first two products fall just short of half a step of c: a subnormal, and the largest float. */
    const float a[HR_LANES] = {0x1.000002p-75F, 0x1.000002p52F, 0, -0.0F, INFINITY, INFINITY, NAN, 1, 0x1p-149F};
    const float b[HR_LANES] = {0x1.fffffcp-76F, 0x1.fffffcp50F, -1, 1, 0, 1, 1, 1, -0x1p-149F};
    const float c[HR_LANES] = {0x1.000004p-127F, FLT_MAX, 0, -0.0F, 1, -INFINITY, 1, -1, 0};
    assert_int_equal(check_lanes(a, b, c), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_sums_round_once), cmocka_unit_test(edges_round_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
