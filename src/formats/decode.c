/* Plain decoders. The order of the products is that of the `gguf` package, so the bits are the same. */
#include "formats/blocks.h"

void hr_decode_f32(const void *blocks, float *values, size_t block_count)
{
    memcpy(values, blocks, block_count * sizeof *values);
}

void hr_decode_f16(const void *blocks, float *values, size_t block_count)
{
    const hr_stored_f16 *stored = blocks;
    for (size_t i = 0; i < block_count; i++)
        values[i] = hr_f16_load(stored[i]);
}

void hr_decode_bf16(const void *blocks, float *values, size_t block_count)
{
    for (size_t i = 0; i < block_count; i++) {
        uint16_t bits = 0;
        memcpy(&bits, (const uint8_t *)blocks + i * sizeof bits, sizeof bits);
        values[i] = hr_bf16_to_float(bits);
    }
}

/* Code i of 32 in the layout of Q4_0, and of Q5_0. */
static inline int four_bit_code(const uint8_t *nibbles, size_t i)
{
    return nibbles[i % 16] >> (i / 16 * 4) & 15;
}

static inline int five_bit_code(const uint8_t *nibbles, const uint8_t *fifth_bits, size_t i)
{
    return four_bit_code(nibbles, i) | (fifth_bits[i / 8] >> (i % 8) & 1) << 4;
}

void hr_decode_q4_0(const void *blocks, float *restrict values, size_t block_count)
{
    const hr_q4_0_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        const float step = hr_f16_load(block->step);
        for (size_t i = 0; i < 16; i++) {
            values[i] = step * (float)((block->nibbles[i] & 15) - 8);
            values[i + 16] = step * (float)((block->nibbles[i] >> 4) - 8);
        }
    }
}

void hr_decode_q5_0(const void *blocks, float *restrict values, size_t block_count)
{
    const hr_q5_0_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        const float step = hr_f16_load(block->step);
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++)
            values[i] = step * (float)(five_bit_code(block->nibbles, block->fifth_bits, i) - 16);
    }
}

void hr_decode_q8_0(const void *blocks, float *restrict values, size_t block_count)
{
    const hr_q8_0_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        const float step = hr_f16_load(block->step);
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++)
            values[i] = step * (float)block->codes[i];
    }
}

static void decode_k_block(const hr_k_scales *scales, const uint8_t *nibbles, const uint8_t *fifth_bits,
                           float *restrict values)
{
    const float step_unit = hr_f16_load(scales->step_unit);
    const float depth_unit = hr_f16_load(scales->depth_unit);
    const uint8_t *packed = scales->packed;
    for (size_t g = 0; g < HR_K_GROUPS; g++, values += HR_SMALL_BLOCK) {
        const int steps = g < 4 ? packed[g] & 63 : (packed[g + 4] & 15) | (packed[g - 4] >> 6) << 4;
        const int depths = g < 4 ? packed[g + 4] & 63 : packed[g + 4] >> 4 | (packed[g] >> 6) << 4;
        const float step = step_unit * (float)steps;
        const float depth = depth_unit * (float)depths;
        const uint8_t *low = nibbles + g / 2 * HR_SMALL_BLOCK;
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++) {
            const int code = (low[i] >> (g % 2 * 4) & 15) | (fifth_bits[i] >> g & 1) << 4;
            values[i] = step * (float)code - depth;
        }
    }
}

void hr_decode_q4_k(const void *blocks, float *values, size_t block_count)
{
    static const uint8_t no_fifth_bits[HR_SMALL_BLOCK];
    const hr_q4_k_block *block = blocks;
    for (size_t b = 0; b < block_count; b++)
        decode_k_block(&block[b].scales, block[b].nibbles, no_fifth_bits, values + b * HR_K_BLOCK);
}

void hr_decode_q5_k(const void *blocks, float *values, size_t block_count)
{
    const hr_q5_k_block *block = blocks;
    for (size_t b = 0; b < block_count; b++)
        decode_k_block(&block[b].scales, block[b].nibbles, block[b].fifth_bits, values + b * HR_K_BLOCK);
}

void hr_decode_q6_k(const void *blocks, float *restrict values, size_t block_count)
{
    const hr_q6_k_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++) {
        const float step_unit = hr_f16_load(block->step_unit);
        for (size_t g = 0; g < HR_Q6_K_GROUPS; g++, values += HR_Q6_K_GROUP) {
            const float step = step_unit * (float)block->steps[g];
            const size_t half = g / 8;
            const size_t quarter = g % 8 / 2;
            const uint8_t *low = block->nibbles + half * 64 + g % 4 * HR_Q6_K_GROUP;
            const uint8_t *top = block->top_bits + half * 32 + g % 2 * HR_Q6_K_GROUP;
            for (size_t i = 0; i < HR_Q6_K_GROUP; i++) {
                const int code = (low[i] >> (quarter / 2 * 4) & 15) | (top[i] >> (quarter * 2) & 3) << 4;
                values[i] = step * (float)(code - 32);
            }
        }
    }
}

void hr_decode_q4_1(const void *blocks, float *restrict values, size_t block_count)
{
    const hr_q4_1_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        const float step = hr_f16_load(block->step), base = hr_f16_load(block->base);
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++)
            values[i] = step * (float)four_bit_code(block->nibbles, i) + base;
    }
}

void hr_decode_q5_1(const void *blocks, float *restrict values, size_t block_count)
{
    const hr_q5_1_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        const float step = hr_f16_load(block->step), base = hr_f16_load(block->base);
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++)
            values[i] = step * (float)five_bit_code(block->nibbles, block->fifth_bits, i) + base;
    }
}

/* The low two bits of code i of group g, in Q2_K and Q3_K. */
static inline int two_bit_code(const uint8_t *pairs, size_t g, size_t i)
{
    return pairs[g / 8 * 32 + g % 2 * HR_Q6_K_GROUP + i] >> (g % 8 / 2 * 2) & 3;
}

void hr_decode_q2_k(const void *blocks, float *restrict values, size_t block_count)
{
    const hr_q2_k_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++) {
        for (size_t g = 0; g < HR_Q6_K_GROUPS; g++, values += HR_Q6_K_GROUP) {
            const float step = hr_f16_load(block->step_unit) * (float)(block->scales[g] & 15);
            const float depth = hr_f16_load(block->depth_unit) * (float)(block->scales[g] >> 4);
            for (size_t i = 0; i < HR_Q6_K_GROUP; i++)
                values[i] = step * (float)two_bit_code(block->pairs, g, i) - depth;
        }
    }
}

void hr_decode_q3_k(const void *blocks, float *restrict values, size_t block_count)
{
    const hr_q3_k_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++) {
        for (size_t g = 0; g < HR_Q6_K_GROUPS; g++, values += HR_Q6_K_GROUP) {
            const int low = block->steps[g % 8] >> (g / 8 * 4) & 15, top = block->steps[8 + g % 4] >> (g / 4 * 2) & 3;
            const float step = hr_f16_load(block->step_unit) * (float)((low | top << 4) - 32);
            const uint8_t *third_bits = block->third_bits + g % 2 * HR_Q6_K_GROUP;
            for (size_t i = 0; i < HR_Q6_K_GROUP; i++)
                values[i] =
                    step * (float)((two_bit_code(block->pairs, g, i) | (third_bits[i] >> (g / 2) & 1) << 2) - 4);
        }
    }
}

static const float iq4_levels[] = {HR_IQ4_LEVELS};

static void decode_levels(float step, const float *levels, const uint8_t *nibbles, float *restrict values)
{
    for (size_t i = 0; i < 16; i++) {
        values[i] = step * levels[nibbles[i] & 15];
        values[i + 16] = step * levels[nibbles[i] >> 4];
    }
}

void hr_decode_iq4_nl(const void *blocks, float *values, size_t block_count)
{
    const hr_iq4_nl_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK)
        decode_levels(hr_f16_load(block->step), iq4_levels, block->nibbles, values);
}

void hr_decode_iq4_xs(const void *blocks, float *values, size_t block_count)
{
    const hr_iq4_xs_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++)
        for (size_t g = 0; g < HR_K_GROUPS; g++, values += HR_SMALL_BLOCK)
            decode_levels(hr_f16_load(block->step_unit) * (float)hr_iq4_xs_step(block, g), iq4_levels,
                          block->nibbles + 16 * g, values);
}

void hr_decode_mxfp4(const void *blocks, float *values, size_t block_count)
{
    static const float levels[] = {HR_MXFP4_LEVELS};
    const hr_mxfp4_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK)
        decode_levels(hr_mxfp4_step(block->exponent), levels, block->nibbles, values);
}

void hr_decode_fp8(const void *blocks, float *restrict values, size_t block_count)
{
    const hr_fp8_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        float scale = 0;
        memcpy(&scale, block->scale, sizeof scale);
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++)
            values[i] = hr_e4m3_to_float(block->codes[i]) * scale;
    }
}
