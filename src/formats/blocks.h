/* The layouts of the quantised blocks, and their codecs. Every field is bytes, so a block may lie anywhere. */
#ifndef HR_FORMATS_BLOCKS_H
#define HR_FORMATS_BLOCKS_H

#include "base/numbers.h"

enum {
    HR_SMALL_BLOCK = 32, /* values in a block of Q4_0, Q5_0 or Q8_0, and in a group of Q4_K or Q5_K */
    HR_K_BLOCK = 256,
    HR_K_GROUPS = HR_K_BLOCK / HR_SMALL_BLOCK,
    HR_Q6_K_GROUP = 16, /* of Q2_K and Q3_K too */
    HR_Q6_K_GROUPS = HR_K_BLOCK / HR_Q6_K_GROUP,
};

typedef struct hr_stored_f16 {
    uint8_t low, high;
} hr_stored_f16;

static inline float hr_f16_load(hr_stored_f16 stored)
{
    return hr_f16_to_float((uint16_t)(stored.low | stored.high << 8));
}

static inline hr_stored_f16 hr_f16_store(float value)
{
    const uint16_t bits = hr_float_to_f16(value);
    return (hr_stored_f16){(uint8_t)bits, (uint8_t)(bits >> 8)};
}

/* Up to 9 bits that start at bit `first` of some bytes, and lie in two of them at most. */
static inline uint32_t hr_bit_field(const uint8_t *bytes, size_t first, size_t count)
{
    const uint32_t both = bytes[first / 8] | (uint32_t)bytes[(first + count - 1) / 8] << 8;
    return both >> first % 8 & ((1U << count) - 1);
}

/* value = step * (code - 8). Byte i holds code i in its low half and code i + 16 in its high half. */
typedef struct hr_q4_0_block {
    hr_stored_f16 step;
    uint8_t nibbles[16];
} hr_q4_0_block;

/* value = step * (code - 16). As Q4_0, with the fifth bit of code i in bit i of `fifth_bits`. */
typedef struct hr_q5_0_block {
    hr_stored_f16 step;
    uint8_t fifth_bits[4], nibbles[16];
} hr_q5_0_block;

/* value = step * code. */
typedef struct hr_q8_0_block {
    hr_stored_f16 step;
    int8_t codes[32];
} hr_q8_0_block;

/* What opens Q4_K and Q5_K: value = (step_unit * step) * code - depth_unit * depth, where each of the eight groups
 * has a 6-bit step and depth. Bytes 0 to 3 hold the steps of groups 0 to 3 and bytes 4 to 7 their depths. Groups 4
 * to 7 have their low four bits in bytes 8 to 11, and their top two in the spare bits of the first eight bytes. */
typedef struct hr_k_scales {
    hr_stored_f16 step_unit, depth_unit;
    uint8_t packed[12];
} hr_k_scales;

/* Each 32 bytes hold one group in their low halves and the next in their high halves. */
typedef struct hr_q4_k_block {
    hr_k_scales scales;
    uint8_t nibbles[128];
} hr_q4_k_block;

/* As Q4_K, with the fifth bit of code i of group g in bit g of byte i. */
typedef struct hr_q5_k_block {
    hr_k_scales scales;
    uint8_t fifth_bits[32], nibbles[128];
} hr_q5_k_block;

/* value = (step_unit * step) * (code - 32), with a step for each 16 values. Each half of the block has 64 bytes of
 * nibbles, the low halves first, and 32 bytes of top bits, where bits 2q and 2q + 1 serve its quarter q. */
typedef struct hr_q6_k_block {
    uint8_t nibbles[128], top_bits[64];
    int8_t steps[HR_Q6_K_GROUPS];
    hr_stored_f16 step_unit;
} hr_q6_k_block;

/* value = step * code + base, with the codes of Q4_0 and of Q5_0. */
typedef struct hr_q4_1_block {
    hr_stored_f16 step, base;
    uint8_t nibbles[16];
} hr_q4_1_block;

typedef struct hr_q5_1_block {
    hr_stored_f16 step, base;
    uint8_t fifth_bits[4], nibbles[16];
} hr_q5_1_block;

/* value = (step_unit * step) * code - depth_unit * depth. Each 16 values have a byte of `scales`, with the step in its
 * low half and the depth in its high half. Each half of the block has 32 bytes of `pairs`, where bits 2q and 2q + 1
 * serve its quarter q. */
typedef struct hr_q2_k_block {
    uint8_t scales[16], pairs[64];
    hr_stored_f16 step_unit, depth_unit;
} hr_q2_k_block;

/* value = (step_unit * (step - 32)) * (code - 4), with a 6-bit step for each 16 values. `pairs` are those of Q2_K, and
 * the third bit of code 32g + i is bit g of byte i. Step s has its low four bits in half s / 8 of byte s % 8, and its
 * top two in pair s / 4 of byte 8 + s % 4. */
typedef struct hr_q3_k_block {
    uint8_t third_bits[32], pairs[64], steps[12];
    hr_stored_f16 step_unit;
} hr_q3_k_block;

/* value = step * HR_IQ4_LEVELS[code], with the codes of Q4_0. */
#define HR_IQ4_LEVELS -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
typedef struct hr_iq4_nl_block {
    hr_stored_f16 step;
    uint8_t nibbles[16];
} hr_iq4_nl_block;

/* value = (step_unit * (step - 32)) * HR_IQ4_LEVELS[code]. Each group of 32 has 16 bytes of nibbles as in Q4_0, and a
 * 6-bit step: nibble g of `low_steps`, and pair g of `top_steps`. */
typedef struct hr_iq4_xs_block {
    hr_stored_f16 step_unit;
    uint8_t top_steps[2], low_steps[4], nibbles[128];
} hr_iq4_xs_block;

static inline int hr_iq4_xs_step(const hr_iq4_xs_block *block, size_t g)
{
    return (int)(hr_bit_field(block->low_steps, 4 * g, 4) | hr_bit_field(block->top_steps, 2 * g, 2) << 4) - 32;
}

/* value = 2^(exponent - 128) * HR_MXFP4_LEVELS[code], with the codes of Q4_0. The levels are E2M1 values, doubled. */
#define HR_MXFP4_LEVELS 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12
typedef struct hr_mxfp4_block {
    uint8_t exponent, nibbles[16];
} hr_mxfp4_block;

/* The two lowest steps are subnormal. As in GGUF's readers, an exponent of 255 is a number like the rest. */
HR_PORTABLE float hr_mxfp4_step(uint32_t exponent)
{
    return hr_bits_float(exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23);
}

/* value = E4M3(code) * scale, rounded to f32. No file holds this block: it is made from an F8_E4M3 tensor and its
 * scales. A block that had a NaN code has a NaN scale, so those two codes need no care, and count as 480 in size. */
typedef struct hr_fp8_block {
    uint8_t codes[32], scale[4];
} hr_fp8_block;

#define HR_E4M3_LARGEST 448.0F

HR_PORTABLE float hr_e4m3_to_float(uint32_t code)
{
    const uint32_t rest = code & 0x7f;
    const float size = rest < 8 ? (float)rest * 0x1p-9F : hr_bits_float((rest << 20) + (120U << 23));
    return hr_bits_float(hr_float_bits(size) | (code & 0x80) << 24);
}

/* The codebook types. A run of 8 values (4 in IQ3) is a point of a codebook in codebooks.h. In IQ2 and IQ3,
 *
 *     value = (step_unit * (2 * step + 1) / divisor) * level * sign
 *
 * with a 4-bit step, and a sign bit that is set for minus. Where 7 sign bits serve 8 values, the last makes the count
 * of minuses even. Words are little-endian. */

/* Divisor 8. Each 32 values have four points, and a word with 4 x 7 sign bits and then the step. */
typedef struct hr_iq2_xxs_block {
    hr_stored_f16 step_unit;
    struct {
        uint8_t points[4], signs_and_step[4];
    } groups[HR_K_GROUPS];
} hr_iq2_xxs_block;

/* Divisor 8. Each 8 values have 16 bits: 9 of point, then 7 of signs. Each 16 have a nibble of `steps`. */
typedef struct hr_iq2_xs_block {
    hr_stored_f16 step_unit;
    uint8_t points_and_signs[64], steps[8];
} hr_iq2_xs_block;

/* Divisor 8. Each 8 values have a byte of `points`, a pair of `top_bits` above it, and a byte of `signs`. Each 16 have
 * a nibble of `steps`. */
typedef struct hr_iq2_s_block {
    hr_stored_f16 step_unit;
    uint8_t points[32], signs[32], top_bits[8], steps[8];
} hr_iq2_s_block;

/* Divisor 4. Each 32 values have a word as in IQ2_XXS. */
typedef struct hr_iq3_xxs_block {
    hr_stored_f16 step_unit;
    uint8_t points[64], signs_and_steps[32];
} hr_iq3_xxs_block;

/* Divisor 1. Each 4 values have a byte of `points` and a bit of `top_bits` above it. Each 32 have a nibble of `steps`.
 */
typedef struct hr_iq3_s_block {
    hr_stored_f16 step_unit;
    uint8_t points[64], top_bits[8], signs[32], steps[4];
} hr_iq3_s_block;

/* value = (step_unit * (2 * step + 1)) * (level + 1/8), or level - 1/8 where the shift bit is set. Each 8 values have a
 * byte of `points`. Each 32 have 16 bits of `rest`: 4 x 3 top bits of their points, a 3-bit step, and the shift bit. */
typedef struct hr_iq1_s_block {
    hr_stored_f16 step_unit;
    uint8_t points[32], rest[16];
} hr_iq1_s_block;

/* As IQ1_S, but each 8 values have a nibble of `rest`: 3 top bits, then the shift bit. Each 64 have 16 bits of `steps`:
 * a 3-bit step for each 16 values, then a nibble of the f16 step_unit, the lowest first. */
typedef struct hr_iq1_m_block {
    uint8_t points[32], rest[16], steps[8];
} hr_iq1_m_block;

static inline hr_stored_f16 hr_iq1_m_unit(const hr_iq1_m_block *block)
{
    const uint8_t *steps = block->steps;
    return (hr_stored_f16){(uint8_t)(steps[1] >> 4 | (steps[3] & 0xf0)), (uint8_t)(steps[5] >> 4 | (steps[7] & 0xf0))};
}

typedef void hr_block_decoder(const void *blocks, float *values, size_t block_count);
typedef void hr_block_encoder(const float *values, void *blocks, size_t block_count);

hr_block_decoder hr_decode_f32, hr_decode_f16, hr_decode_bf16, hr_decode_q4_0, hr_decode_q5_0, hr_decode_q8_0,
    hr_decode_q4_k, hr_decode_q5_k, hr_decode_q6_k, hr_decode_q4_1, hr_decode_q5_1, hr_decode_q2_k, hr_decode_q3_k,
    hr_decode_iq4_nl, hr_decode_iq4_xs, hr_decode_mxfp4, hr_decode_fp8, hr_decode_iq1_s, hr_decode_iq1_m,
    hr_decode_iq2_xxs, hr_decode_iq2_xs, hr_decode_iq2_s, hr_decode_iq3_xxs, hr_decode_iq3_s;
hr_block_encoder hr_encode_f32, hr_encode_f16, hr_encode_bf16, hr_encode_q4_0, hr_encode_q5_0, hr_encode_q8_0,
    hr_encode_q4_k, hr_encode_q5_k, hr_encode_q6_k, hr_encode_q4_1, hr_encode_q5_1, hr_encode_q2_k, hr_encode_q3_k,
    hr_encode_iq4_nl, hr_encode_iq4_xs, hr_encode_mxfp4, hr_encode_fp8;

#endif
