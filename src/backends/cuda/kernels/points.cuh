/* The tiles of the codebook types: IQ1, IQ2 and IQ3.
 *
 * A lane's registers are one string of bits, with its four blocks in turn. A block has four words, each of which is its
 * points and then its signs, and then the block's steps. The tail has the f16 step unit of both rows. */
#ifndef HR_BACKENDS_CUDA_KERNELS_POINTS_CUH
#define HR_BACKENDS_CUDA_KERNELS_POINTS_CUH

#include "backends/cuda/kernels/tiles.cuh"
#include "formats/codebooks.h"

struct point_format {
    int points, point_bits; /* in a word */
    int sign_bits;          /* 7 leave the last to parity. IQ1_M has its shift here, and IQ1_S above its step */
    int steps, step_bits;   /* in a block */
    float divisor;
};

BOTH constexpr point_format point_format_of(hr_type type)
{
    switch (type) {
    case HR_IQ1_S:
        return {1, 11, 0, 1, 4, 1};
    case HR_IQ1_M:
        return {1, 11, 1, 2, 3, 1};
    case HR_IQ2_XXS:
        return {1, 8, 7, 1, 4, 8};
    case HR_IQ2_XS:
        return {1, 9, 7, 2, 4, 8};
    case HR_IQ2_S:
        return {1, 10, 8, 2, 4, 8};
    case HR_IQ3_XXS:
        return {2, 8, 7, 1, 4, 4};
    case HR_IQ3_S:
        return {2, 9, 8, 1, 4, 1};
    default:
        return {};
    }
}

/* Where a word's fields start. */
struct point_place {
    int points, signs, step;
};

BOTH constexpr point_place point_place_of(point_format f, int word, int side)
{
    const int word_bits = f.points * f.point_bits + f.sign_bits;
    const int block = (word / 4 * 2 + side) * (4 * word_bits + f.steps * f.step_bits);
    const int points = block + word % 4 * word_bits;
    return {points, points + f.points * f.point_bits, block + 4 * word_bits + word % 4 * f.steps / 4 * f.step_bits};
}

template <hr_type TYPE> DEVICE uint32_t field(const tile<TYPE> &t, int at, int bits)
{
    const uint32_t low = t.r[at / 32];
    return (at % 32 + bits > 32 ? __funnelshift_r(low, t.r[at / 32 + 1], at % 32) : low >> at % 32) & (1U << bits) - 1;
}

template <hr_type TYPE> DEVICE void put_field(tile<TYPE> &t, int at, int bits, uint32_t value)
{
    value &= (1U << bits) - 1;
    t.r[at / 32] |= value << at % 32;
    if (at % 32 + bits > 32)
        t.r[at / 32 + 1] |= value >> 32 - at % 32;
}

#define POINT(value) value,
alignas(16) static __device__ const uint16_t iq1_points[] = {HR_IQ1_POINTS(POINT)};
alignas(16) static __device__ const uint16_t iq2_xxs_points[] = {HR_IQ2_XXS_POINTS(POINT)};
alignas(16) static __device__ const uint16_t iq2_xs_points[] = {HR_IQ2_XS_POINTS(POINT)};
alignas(16) static __device__ const uint16_t iq2_s_points[] = {HR_IQ2_S_POINTS(POINT)};
alignas(16) static __device__ const uint16_t iq3_xxs_points[] = {HR_IQ3_XXS_POINTS(POINT)};
alignas(16) static __device__ const uint16_t iq3_s_points[] = {HR_IQ3_S_POINTS(POINT)};
#undef POINT

template <hr_type TYPE> DEVICE const uint16_t *codebook()
{
    return TYPE == HR_IQ2_XXS   ? iq2_xxs_points
           : TYPE == HR_IQ2_XS  ? iq2_xs_points
           : TYPE == HR_IQ2_S   ? iq2_s_points
           : TYPE == HR_IQ3_XXS ? iq3_xxs_points
           : TYPE == HR_IQ3_S   ? iq3_s_points
                                : iq1_points;
}

BOTH constexpr int codebook_bytes(hr_type type)
{
    return point_format_of(type).points != 0 ? 2 << point_format_of(type).point_bits : 0;
}

/* A load from the first cache would come back behind the weights that are on their way. So a product at HR_FAST keeps
 * its codebook at the end of its shared memory. */
template <hr_type TYPE> DEVICE uint16_t *shared_codebook()
{
    return (uint16_t *)(shared_end() - codebook_bytes(TYPE));
}

/* A barrier must follow. */
template <hr_type TYPE> DEVICE void share_codebook(int thread, int threads)
{
    ROLLED
    for (int i = thread; i < codebook_bytes(TYPE) / 16; i += threads)
        ((uint4 *)shared_codebook<TYPE>())[i] = ((const uint4 *)codebook<TYPE>())[i];
}

/* The level of each digit, as a byte. Those of IQ1 are raised by 1. */
BOTH constexpr uint64_t digit_levels(hr_type type)
{
    uint64_t levels = 0;
    for (int digit = 7; digit >= 0; digit--)
        levels = levels << 8 | (type == HR_IQ3_S                       ? HR_IQ3_S_LEVEL(digit, 0)
                                : type == HR_IQ3_XXS                   ? HR_IQ3_XXS_LEVEL(digit, 0)
                                : type == HR_IQ1_S || type == HR_IQ1_M ? HR_IQ1_LEVEL(digit, 0) + 1
                                                                       : HR_IQ2_LEVEL(digit, 0));
    return levels;
}

/* A word's levels, each in the low byte of 16 bits whose top bit is its sign. */
template <hr_type TYPE>
DEVICE void point_pairs(const tile<TYPE> &t, const uint16_t *points, int word, int side, uint32_t (&pairs)[4])
{
    constexpr point_format f = point_format_of(TYPE);
    constexpr uint64_t levels = digit_levels(TYPE);
    const point_place at = point_place_of(f, word, side);
    uint32_t quartets[2]; /* of two points, or the even and odd values of one */
    UNROLL
    for (int q = 0; q < 2; q++) {
        const uint32_t point = points[field(t, at.points + q % f.points * f.point_bits, f.point_bits)];
        quartets[q] = f.points == 2 ? permute((uint32_t)levels, levels >> 32, point)
                                    : permute((uint32_t)levels, 0, point >> 2 * q & 0x3333);
    }
    uint32_t signs = f.sign_bits >= 7 ? field(t, at.signs, f.sign_bits) : 0;
    if constexpr (f.sign_bits == 7)
        signs += __popc(signs) << 7;
    UNROLL
    for (int p = 0; p < 4; p++) /* the product takes bits 2p and 2p + 1 to bits 15 and 31 */
        pairs[p] = permute(quartets[0], quartets[1], f.points == 2 ? 0x8180 + 0x202 * p : 0x8480 + 0x101 * p) |
                   signs * (0x40008000U >> 2 * p) & 0x80008000;
}

/* As code_factors. */
template <hr_type TYPE> DEVICE float2 point_factors(const tile<TYPE> &t, int word, int side, float x_lift, float y_lift)
{
    constexpr point_format f = point_format_of(TYPE);
    const point_place at = point_place_of(f, word, side);
    const float unit = f16_value(t.tail >> 16 * side);
    const float step = unit * (float)(2 * field(t, at.step, f.sign_bits >= 7 ? 4 : 3) + 1);
    if constexpr (f.sign_bits >= 7)
        return {step * (x_lift / f.divisor), 0};
    const bool is_lowered = field(t, TYPE == HR_IQ1_M ? at.signs : at.step + 3, 1);
    return {step * x_lift, step * (is_lowered ? -1.125F * y_lift : -0.875F * y_lift)};
}

#endif
