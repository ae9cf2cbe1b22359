/* The decoder of each weight type's tiles.
 *
 * At HR_FAST a weight is decoded to bf16, whose range is that of f32, so no activation needs a scale. A code of up to
 * 8 bits, read as a bf16, is code * 2^-133; so a mask and one fused multiply-add decode a pair. */
#ifndef HR_BACKENDS_CUDA_KERNELS_DECODE_CUH
#define HR_BACKENDS_CUDA_KERNELS_DECODE_CUH

#include "backends/cuda/kernels/points.cuh"
#include "formats/blocks.h"

/* The sizes of 8 of IQ4's levels, as bytes. The first 8 are the negative ones. */
BOTH constexpr uint64_t level_sizes(int first)
{
    constexpr int levels[] = {HR_IQ4_LEVELS};
    uint64_t sizes = 0;
    for (int i = first + 7; i >= first; i--)
        sizes = sizes << 8 | (first == 0 ? -levels[i] : levels[i]);
    return sizes;
}

/* 128 more than the levels of 4 nibbles. Each look-up gives 0 for the codes of the other. */
DEVICE uint32_t quartet_levels(uint32_t nibbles, int quartet)
{
    constexpr uint64_t below = level_sizes(0), above = level_sizes(8);
    return 0x80808080 + permute((uint32_t)above, above >> 32, (nibbles ^ 0x88888888) >> 16 * quartet) -
           permute((uint32_t)below, below >> 32, nibbles >> 16 * quartet);
}

template <hr_type TYPE> DEVICE uint32_t quartet_codes(const tile<TYPE> &t, int word, int side, int quartet)
{
    constexpr tile_format f = format_of(TYPE);
    if constexpr (f.coding == LEVELS)
        return quartet_levels(t.r[code_run(f, word, side, quartet).index], quartet);
    uint32_t codes = 0;
    UNROLL
    for (int i = 0, first = 0; i < MOST_RUNS; i++) {
        if (first == f.bits)
            break;
        const bit_run run = code_run(f, word, side, quartet, first);
        const uint32_t bits = t.r[run.index];
        const uint32_t moved = run.bit > first ? bits >> (run.bit - first) : bits << (first - run.bit);
        codes |= moved & ((1 << run.count) - 1 << first) * 0x01010101U;
        first += run.count;
    }
    return codes;
}

/* A weight is code * x + y.
 *
 * A type with blocks of 32 has one register of two d, and one of two bases if it has those. Q3_K, Q6_K and IQ4_XS have
 * a signed byte for each span, and both d in the tail. Q2_K has its stored bytes, and in the tail this lane's one of
 * the quad's d, dmin, d and dmin. Q4_K and Q5_K have one register with a byte for each block (its scale, then the top 2
 * bits of its minimum), and another with the low 4 bits of the minimums, under what Q2_K has in its tail. */
template <hr_type TYPE> DEVICE float2 code_factors(const tile<TYPE> &t, int word, int side, float x_lift, float y_lift)
{
    constexpr tile_format f = format_of(TYPE);
    const uint32_t *scales = t.r + scale_register(f);
    const int block = word / 4 * 2 + side, at = scale_byte(f, word, side);
    if constexpr (f.coding == POINTS) {
        return point_factors(t, word, side, x_lift, y_lift);
    } else if constexpr (f.words == 4) {
        const float d = f16_value(scales[0] >> 16 * side);
        return {d * x_lift, f.offset != 0 ? d * (-f.offset * y_lift) : f16_value(scales[1] >> 16 * side) * y_lift};
    } else if constexpr (f.offset != 0) {
        const float d = f16_value(t.tail >> 16 * side), scale = (float)(int8_t)(scales[at / 4] >> at % 4 * 8);
        return {d * x_lift * scale, d * (-f.offset * y_lift) * scale};
    } else if constexpr (TYPE == HR_Q2_K) {
        const uint32_t byte = scales[at / 4] >> at % 4 * 8;
        const float d = f16_value(__shfl_sync(ALL_LANES, t.tail, 2 * side, 4));
        const float dmin = f16_value(__shfl_sync(ALL_LANES, t.tail, 2 * side + 1, 4));
        return {d * x_lift * (float)(byte & 15), dmin * -y_lift * (float)(byte >> 4 & 15)};
    } else {
        const uint32_t byte = scales[0] >> 8 * block;
        const float d = f16_value(__shfl_sync(ALL_LANES, scales[1], 2 * side, 4) >> 16);
        const float dmin = f16_value(__shfl_sync(ALL_LANES, scales[1], 2 * side + 1, 4) >> 16);
        return {d * x_lift * (float)(byte & 63),
                dmin * -y_lift * (float)(scales[1] >> 4 * block & 15 | byte >> 2 & 48)};
    }
}

/* A minifloat is a bf16 once its sign and the lowest bit of its exponent are in place, but is then too small by this
 * factor. Their scales span all of f32, so it cannot be folded into those. */
BOTH constexpr float minifloat_lift(hr_type type)
{
    return type == HR_MXFP4 ? 0x1p127F : 0x1p120F;
}

/* Three pairs of MXFP4 are a shift from their places, and the last has the bits that are left. */
template <hr_type TYPE> DEVICE uint32_t minifloat_pair(const tile<TYPE> &t, int word, int side, int p)
{
    const uint32_t codes = t.r[code_run(format_of(TYPE), word, side, p % 2).index];
    if constexpr (TYPE == HR_FP8) {
        const uint32_t high_bytes = p / 2 ? codes : codes << 8;
        return high_bytes & 0x80008000 | high_bytes >> 4 & 0x07f007f0;
    }
    return p < 3 ? codes << 3 * p & 0x81c081c0
                 : codes << 1 & 0x80008000 | codes >> 5 & 0x01000100 | codes >> 4 & 0x00c000c0;
}

/* The 8 weights of a word, as the plain decoders give them. */
template <hr_type TYPE> DEVICE void decode_exact(const tile<TYPE> &t, int word, int side, float (&weights)[8])
{
    constexpr tile_format f = format_of(TYPE);
    if constexpr (f.coding == FLOATS) {
        UNROLL
        for (int i = 0; i < 8; i++) {
            const uint32_t bits = TYPE == HR_F32 ? t.r[side * 8 + i] : t.r[(word * 2 + side) * 4 + i / 2] >> i % 2 * 16;
            weights[i] = TYPE == HR_F16 ? f16_value(bits) : __uint_as_float(TYPE == HR_F32 ? bits : bits << 16);
        }
    } else if constexpr (f.coding == MINIFLOATS) {
        const float scale = TYPE == HR_MXFP4 ? hr_mxfp4_step(t.tail >> 8 * side & 0xff)
                                             : __uint_as_float(t.r[scale_register(f) + side]);
        UNROLL
        for (int i = 0; i < 8; i++)
            weights[i] = __uint_as_float(minifloat_pair(t, word, side, i / 2) >> i % 2 * 16 << 16) *
                         minifloat_lift(TYPE) * scale;
    } else if constexpr (f.coding == POINTS) {
        const float2 factors = code_factors(t, word, side, 1, 1);
        uint32_t pairs[4];
        point_pairs(t, codebook<TYPE>(), word, side, pairs);
        UNROLL
        for (int i = 0; i < 8; i++) {
            const uint32_t level = pairs[i / 2] >> i % 2 * 16;
            weights[i] = fmaf((float)(level & 0xff), level & 0x8000 ? -factors.x : factors.x, factors.y);
        }
    } else {
        const float2 factors = code_factors(t, word, side, 1, 1);
        UNROLL
        for (int i = 0; i < 8; i++) {
            const uint32_t code = quartet_codes(t, word, side, i / 2 % 2) >> 8 * (i / 4 + i % 2 * 2) & 0xff;
            weights[i] = fmaf((float)code, factors.x, factors.y);
        }
    }
}

DEVICE uint32_t multiply_pair(uint32_t a, uint32_t b)
{
    return fma_pair(a, b, 0x80008000);
}

/* Whether no scale of a tile is above 1, as is usual. They can then take the lift after all, with the same results. */
DEVICE bool has_small_scales(const tile<HR_MXFP4> &t)
{
    return __all_sync(ALL_LANES, (t.tail & 0x8080) == 0);
}

/* The factors of the two blocks that are being decoded, as pairs of bf16. */
template <hr_type TYPE> struct pair_factors {
    uint32_t x[2], y[2];
    bool is_small = false; /* a constant, which has_small_scales allows */

    /* Call for each word in turn. */
    __device__ __forceinline__ void update(const tile<TYPE> &t, int word)
    {
        constexpr tile_format f = format_of(TYPE);
        if constexpr (f.coding != FLOATS) {
            UNROLL
            for (int side = 0; side < 2; side++)
                if (word % f.span == 0)
                    update_side(t, word, side);
        }
    }

    __device__ __forceinline__ void update_side(const tile<TYPE> &t, int word, int side)
    {
        if constexpr (TYPE == HR_MXFP4) { /* hr_mxfp4_step: the second line passes through its two subnormal steps */
            const uint32_t exponents = __byte_perm(t.tail, 0, 0x4040 + 0x101 * side);
            x[side] = is_small ? exponents * 128 + 0x3f003f00
                               : max((int)(exponents * 128 - 0x00800080), (int)(exponents * 32 + 0x00200020));
        } else if constexpr (TYPE == HR_FP8) { /* y is what x rounds off, since one scale may serve a whole matrix */
            const float scale = __uint_as_float(t.r[scale_register(format_of(TYPE)) + side]);
            x[side] = two_bf16(scale, scale);
            const float rest = scale - __uint_as_float(x[side] << 16);
            y[side] = two_bf16(rest, rest);
        } else {
            const float2 factors = code_factors(t, word, side, 0x1p104F, decoded_scale(TYPE));
            x[side] = two_bf16(factors.x, factors.x);
            y[side] = two_bf16(factors.y, factors.y);
        }
    }
};

template <hr_type TYPE>
DEVICE void decode_pairs(const tile<TYPE> &t, const pair_factors<TYPE> &factors, int word, int side,
                         uint32_t (&pairs)[4])
{
    constexpr tile_format f = format_of(TYPE);
    const uint32_t &x = factors.x[side], &y = factors.y[side];
    if constexpr (TYPE == HR_BF16) {
        UNROLL
        for (int p = 0; p < 4; p++)
            pairs[p] = t.r[(word * 2 + side) * 4 + p];
    } else if constexpr (f.coding == FLOATS) {
        float weights[8];
        decode_exact(t, word, side, weights);
        UNROLL
        for (int p = 0; p < 4; p++)
            pairs[p] = two_bf16(weights[2 * p], weights[2 * p + 1]);
    } else if constexpr (f.coding == MINIFLOATS) {
        const uint32_t lift = (__float_as_uint(minifloat_lift(TYPE)) >> 16) * 0x10001;
        UNROLL
        for (int p = 0; p < 4; p++) {
            const uint32_t codes = minifloat_pair(t, word, side, p);
            const uint32_t levels = factors.is_small ? codes : multiply_pair(codes, lift);
            pairs[p] = TYPE == HR_FP8 ? fma_pair(levels, x, multiply_pair(levels, y)) : multiply_pair(levels, x);
        }
    } else if constexpr (f.coding == POINTS) {
        point_pairs(t, shared_codebook<TYPE>(), word, side, pairs);
        UNROLL
        for (int p = 0; p < 4; p++)
            pairs[p] = fma_pair(pairs[p], x, y);
    } else if constexpr (f.coding == INTEGERS && f.bits == 4) {
        /* An upper nibble stays where it is, and takes a sixteenth of the scale. */
        const uint32_t codes = t.r[code_run(f, word, side, 0).index], sixteenth = multiply_pair(x, 0x3d803d80);
        UNROLL
        for (int p = 0; p < 4; p++)
            pairs[p] = fma_pair(codes >> p / 2 * 8 & 0x000f000fU << p % 2 * 4, p % 2 ? sixteenth : x, y);
    } else {
        UNROLL
        for (int p = 0; p < 4; p++)
            pairs[p] = fma_pair(__byte_perm(quartet_codes(t, word, side, p % 2), 0, p / 2 ? 0x4341 : 0x4240), x, y);
    }
}

/* The weight operands of a word's two mma, which take the two halves of a lane's 8 activations. */
template <hr_type TYPE>
DEVICE void decode_fast(const tile<TYPE> &t, pair_factors<TYPE> &factors, int word, uint4 (&a)[2])
{
    uint32_t upper[4], lower[4];
    factors.update(t, word);
    decode_pairs(t, factors, word, 0, upper);
    decode_pairs(t, factors, word, 1, lower);
    a[0] = {upper[0], lower[0], upper[1], lower[1]};
    a[1] = {upper[2], lower[2], upper[3], lower[3]};
}

#endif
