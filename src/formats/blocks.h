/* The layouts of the quantised blocks, and their codecs. Every field is bytes, so a block may lie anywhere. */
#ifndef HR_FORMATS_BLOCKS_H
#define HR_FORMATS_BLOCKS_H

#include "base/numbers.h"

enum {
    HR_SMALL_BLOCK = 32, /* values in a block of Q4_0, Q5_0 or Q8_0, and in a group of Q4_K or Q5_K */
    HR_K_BLOCK = 256,
    HR_K_GROUPS = HR_K_BLOCK / HR_SMALL_BLOCK,
    HR_Q6_K_GROUP = 16,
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

typedef void hr_block_decoder(const void *blocks, float *values, size_t block_count);
typedef void hr_block_encoder(const float *values, void *blocks, size_t block_count);

hr_block_decoder hr_decode_f32, hr_decode_f16, hr_decode_bf16, hr_decode_q4_0, hr_decode_q5_0, hr_decode_q8_0,
    hr_decode_q4_k, hr_decode_q5_k, hr_decode_q6_k;
hr_block_encoder hr_encode_f32, hr_encode_f16, hr_encode_bf16, hr_encode_q4_0, hr_encode_q5_0, hr_encode_q8_0,
    hr_encode_q4_k, hr_encode_q5_k, hr_encode_q6_k;

#endif
