/* What the kernels build from a tier's vectors: partial loads, exp, and the activations. */
#include <math.h>

enum { CACHE_LINE = 64 };

/* Adding this to a float below 2^22 rounds it to the nearest integer, which shows in the low bits of the sum. */
static const float rounder = 0x1.8p23F;

/* For HR_FETCH_BYTES of a stream. Pages side by side win a quarter on a Xeon, and lose a tenth on Zen 3 and 5. */
HR_INLINE void prefetch_lines(const uint8_t *at)
{
#if defined(FETCHES_SPREAD)
    if (!__builtin_cpu_is("amd")) {
        hr_fetch_ahead(at);
        return;
    }
#endif
    UNROLLED
    for (size_t i = 0; i < HR_FETCH_BYTES; i += CACHE_LINE)
        __builtin_prefetch(at + 4096 + i, 0, 3);
}

/* For a stream that reads `bytes` from `at` in `parts`, and has come to part `part`. */
HR_INLINE void prefetch_ahead(const uint8_t *at, size_t bytes, size_t part, size_t parts)
{
    const size_t steps = hr_ceil_div(bytes, HR_FETCH_BYTES);
    for (size_t step = steps * part / parts; step < steps * (part + 1) / parts; step++)
        prefetch_lines(at + step * HR_FETCH_BYTES);
}

/* The same for one whose steps are `bytes` each, which is a power of two or at least HR_FETCH_BYTES. */
HR_INLINE void prefetch_step(const uint8_t *at, size_t bytes)
{
    if (bytes >= HR_FETCH_BYTES || (uintptr_t)at % HR_FETCH_BYTES < bytes)
        prefetch_ahead(at, bytes, 0, 1);
}

/* a * factor + sum, which a tier may have an instruction for. */
#if !defined(HAS_FMA_BY)
#define vf_fma_by(a, factor, sum) vf_fma(a, vf_set(factor), sum)
#endif

/* Loads up to `count` floats, and fills the other lanes. */
HR_INLINE vf vf_load_some(const float *from, size_t count, float fill)
{
    if (__builtin_expect(count >= HR_LANES, 1))
        return vf_load(from);
    float lanes[HR_LANES];
    vf_store(lanes, vf_set(fill));
    for (size_t i = 0; i < count; i++)
        lanes[i] = from[i];
    return vf_load(lanes);
}

HR_INLINE void vf_store_some(float *to, size_t count, vf a)
{
    if (__builtin_expect(count >= HR_LANES, 1)) {
        vf_store(to, a);
        return;
    }
    float lanes[HR_LANES];
    vf_store(lanes, a);
    for (size_t i = 0; i < count; i++)
        to[i] = lanes[i];
}

/* e^x within 2 ulp. It is 0 below -87, where floats turn subnormal and slow, and stays e^88 above 88. NaN stays. */
HR_INLINE vf vf_exp(vf x)
{
    static const float taylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    const vf clamped = vf_min(vf_set(88), vf_max(vf_set(-87), x));
    /* x = n ln 2 + r. With the exponent's bias added too, the low bits of `shifted` are the exponent of 2^n. */
    const vf shifted = vf_fma(clamped, vf_set(1.44269504F), vf_set(rounder + 127));
    const vf n = vf_sub(shifted, vf_set(rounder + 127));
    const vf r = vf_fma(n, vf_set(-1.42860682e-6F), vf_fma(n, vf_set(-0x1.62e4p-1F), clamped));
    vf series = vf_set(1.0F / 5040);
    UNROLLED
    for (size_t i = 0; i < HR_COUNT(taylor); i++)
        series = vf_fma(series, r, vf_set(taylor[i]));
    return vf_if_less(x, vf_set(-87), vf_set(0), vf_mul(series, vf_from_bits(vi_left(vi_bits(shifted), 23))));
}

/* x / (1 + e^exponent) */
HR_INLINE vf vf_gate(vf x, vf exponent)
{
    return vf_if_less(vf_set(88), exponent, vf_mul(x, vf_set(0)), vf_div(x, vf_add(vf_set(1), vf_exp(exponent))));
}

/* Near 0 the form with exp cancels, so the series serves there. */
HR_INLINE vf vf_tanh(vf x)
{
    static const float taylor[] = {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1};
    const vf square = vf_mul(x, x);
    vf series = vf_set(62.0F / 2835);
    UNROLLED
    for (size_t i = 0; i < HR_COUNT(taylor); i++)
        series = vf_fma(series, square, vf_set(taylor[i]));
    const vf far = vf_sub(vf_set(1), vf_div(vf_set(2), vf_add(vf_exp(vf_add(x, x)), vf_set(1))));
    return vf_if_less(square, vf_set(0.09F), vf_mul(series, x), far);
}

/* x * P(a normal value < x). The chance of the tail beyond |x| is e^(a polynomial) / 2, which is a minimax fit up to 6,
 * within 5e-8. Past that the tail is under 1e-9. */
HR_INLINE vf vf_gelu_erf(vf x)
{
    static const float fit[] = {1.43358338e-05F, -6.95207491e-05F, -0.000231407641F, 0.00506108161F,
                                -0.0364896245F,  -0.318270445F,    -0.797887862F};
    const vf size = vf_from_bits(vi_and(vi_bits(x), vi_set(0x7fffffff)));
    vf series = vf_set(-8.62177899e-07F);
    UNROLLED
    for (size_t i = 0; i < HR_COUNT(fit); i++)
        series = vf_fma(series, size, vf_set(fit[i]));
    const vf tail = vf_if_less(size, vf_set(6), vf_mul(vf_exp(vf_mul(series, size)), vf_set(0.5F)), vf_set(0));
    return vf_mul(x, vf_if_less(x, vf_set(0), tail, vf_sub(vf_set(1), tail)));
}

HR_INLINE vf vf_silu(vf x)
{
    return vf_gate(x, vf_sub(vf_set(0), x));
}

HR_INLINE vf vf_activate(vf x, hr_activation activation)
{
    switch (activation) {
    case HR_SILU:
        return vf_silu(x);
    case HR_GELU_TANH: /* (1 + tanh u) / 2 = 1 / (1 + e^-2u), with u = sqrt(2 / pi) (x + 0.044715 x^3) */
        return vf_gate(x, vf_mul(x, vf_fma(vf_mul(x, x), vf_set(-0.0713548163F), vf_set(-1.59576912F))));
    case HR_GELU_ERF:
        return vf_gelu_erf(x);
    case HR_SIGMOID:
        return vf_gate(vf_set(1), vf_sub(vf_set(0), x));
    case HR_TANH:
        return vf_tanh(x);
    case HR_CLAMPED_SWIGLU:
        x = vf_min(vf_set(HR_SWIGLU_LIMIT), x);
        return vf_gate(x, vf_mul(x, vf_set(-HR_SWIGLU_ALPHA)));
    case HR_IDENTITY:
        break;
    }
    return x;
}

/* What the activation of a gate is multiplied by. */
HR_INLINE vf vf_up_value(vf up, hr_activation activation)
{
    if (activation != HR_CLAMPED_SWIGLU)
        return up;
    return vf_add(vf_min(vf_set(HR_SWIGLU_LIMIT), vf_max(vf_set(-HR_SWIGLU_LIMIT), up)), vf_set(1));
}
