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
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++) {
            const int nibble = block->nibbles[i % 16] >> (i / 16 * 4) & 15;
            const int fifth = block->fifth_bits[i / 8] >> (i % 8) & 1;
            values[i] = step * (float)((nibble | fifth << 4) - 16);
        }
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
