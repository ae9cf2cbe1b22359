/* Small arithmetic: sizes, and the 16-bit float formats. */
#ifndef HR_BASE_NUMBERS_H
#define HR_BASE_NUMBERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define HR_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* A function that the GPU's kernels call too. */
#if defined(__CUDACC__)
#define HR_PORTABLE static inline __host__ __device__
#else
#define HR_PORTABLE static inline
#endif

static inline size_t hr_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t hr_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t hr_ceil_div(size_t value, size_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline size_t hr_round_up(size_t value, size_t unit)
{
    return hr_ceil_div(value, unit) * unit;
}

/* These two stop at SIZE_MAX, which no allocation or file can match, so an overflow fails the next check. */
static inline size_t hr_size_mul(size_t a, size_t b)
{
    size_t product = 0;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t hr_size_add(size_t a, size_t b)
{
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

HR_PORTABLE uint32_t hr_float_bits(float value)
{
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

HR_PORTABLE float hr_bits_float(uint32_t bits)
{
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float hr_bf16_to_float(uint16_t value)
{
    return hr_bits_float((uint32_t)value << 16);
}

/* Rounds to nearest, ties to even. */
static inline uint16_t hr_float_to_bf16(float value)
{
    const uint32_t bits = hr_float_bits(value);
    if ((bits & 0x7fffffffU) > 0x7f800000U)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fffU + (bits >> 16 & 1)) >> 16);
}

static inline float hr_f16_to_float(uint16_t value)
{
    const uint32_t sign = (uint32_t)(value & 0x8000) << 16;
    const uint32_t rest = value & 0x7fffU;
    if (rest >= 0x7c00)
        return hr_bits_float(sign | 0x7f800000U | rest << 13);
    if (rest < 0x400)
        return hr_bits_float(sign | hr_float_bits((float)rest * 0x1p-24F));
    return hr_bits_float(sign | ((rest << 13) + (112U << 23)));
}

/* Rounds to nearest, ties to even. */
static inline uint16_t hr_float_to_f16(float value)
{
    const uint32_t sign = hr_float_bits(value) >> 16 & 0x8000;
    const uint32_t rest = hr_float_bits(value) & 0x7fffffffU;
    if (rest > 0x7f800000U)
        return (uint16_t)(sign | 0x7e00);
    if (rest >= 0x477ff000U) /* 65520 and up */
        return (uint16_t)(sign | 0x7c00);
    if (rest < 0x38800000U) /* subnormal: floats from 0.5 up are 2^-24 apart, so the addition rounds for us */
        return (uint16_t)(sign | (hr_float_bits(hr_bits_float(rest) + 0.5F) - 0x3f000000U));
    return (uint16_t)(sign | (rest - (112U << 23) + 0xfff + (rest >> 13 & 1)) >> 13);
}

/* A well-mixed function of `value` (the SplitMix64 finaliser), for hashes and counter-based random numbers. */
HR_PORTABLE uint64_t hr_mix64(uint64_t value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ULL;
    value = (value ^ value >> 27) * 0x94d049bb133111ebULL;
    return value ^ value >> 31;
}

#endif
