/* Encoders: each packs what fit.c chose into the layout of blocks.h. */
#include <math.h>

#include "formats/fit.h"

void hr_encode_f32(const float *values, void *blocks, size_t block_count)
{
    memcpy(blocks, values, block_count * sizeof *values);
}

void hr_encode_f16(const float *values, void *blocks, size_t block_count)
{
    hr_stored_f16 *stored = blocks;
    for (size_t i = 0; i < block_count; i++)
        stored[i] = hr_f16_store(values[i]);
}

void hr_encode_bf16(const float *values, void *blocks, size_t block_count)
{
    for (size_t i = 0; i < block_count; i++) {
        const uint16_t bits = hr_float_to_bf16(values[i]);
        memcpy((uint8_t *)blocks + i * sizeof bits, &bits, sizeof bits);
    }
}

/* Byte i takes the low four bits of codes i and i + `count`, each raised by `bias`. */
static void pack_nibbles(const int8_t *codes, int bias, size_t count, uint8_t *nibbles)
{
    for (size_t i = 0; i < count; i++)
        nibbles[i] = (uint8_t)(((codes[i] + bias) & 15) | ((codes[i + count] + bias) & 15) << 4);
}

void hr_encode_q4_0(const float *values, void *blocks, size_t block_count)
{
    hr_q4_0_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        int8_t codes[HR_SMALL_BLOCK];
        block->step = hr_f16_store(hr_fit_small(values, 4, codes));
        pack_nibbles(codes, 8, 16, block->nibbles);
    }
}

void hr_encode_q5_0(const float *values, void *blocks, size_t block_count)
{
    hr_q5_0_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        int8_t codes[HR_SMALL_BLOCK];
        *block = (hr_q5_0_block){.step = hr_f16_store(hr_fit_small(values, 5, codes))};
        pack_nibbles(codes, 16, 16, block->nibbles);
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++)
            block->fifth_bits[i / 8] |= (uint8_t)((codes[i] >= 0) << (i % 8));
    }
}

void hr_encode_q8_0(const float *values, void *blocks, size_t block_count)
{
    hr_q8_0_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK)
        block->step = hr_f16_store(hr_fit_small(values, 8, block->codes));
}

static void pack_k_block(const hr_k_fit *fit, hr_k_scales *scales, uint8_t *nibbles)
{
    scales->step_unit = hr_f16_store(fit->step_unit);
    scales->depth_unit = hr_f16_store(fit->depth_unit);
    for (size_t g = 0; g < 4; g++) {
        scales->packed[g] = (uint8_t)(fit->steps[g] | (fit->steps[g + 4] >> 4) << 6);
        scales->packed[g + 4] = (uint8_t)(fit->depths[g] | (fit->depths[g + 4] >> 4) << 6);
        scales->packed[g + 8] = (uint8_t)((fit->steps[g + 4] & 15) | (fit->depths[g + 4] & 15) << 4);
    }
    for (size_t g = 0; g < HR_K_GROUPS; g += 2)
        pack_nibbles(fit->codes + g * HR_SMALL_BLOCK, 0, HR_SMALL_BLOCK, nibbles + g / 2 * HR_SMALL_BLOCK);
}

void hr_encode_q4_k(const float *values, void *blocks, size_t block_count)
{
    hr_q4_k_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_K_BLOCK) {
        hr_k_fit fit;
        hr_fit_k(values, 4, &fit);
        pack_k_block(&fit, &block->scales, block->nibbles);
    }
}

void hr_encode_q5_k(const float *values, void *blocks, size_t block_count)
{
    hr_q5_k_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_K_BLOCK) {
        hr_k_fit fit;
        hr_fit_k(values, 5, &fit);
        pack_k_block(&fit, &block->scales, block->nibbles);
        memset(block->fifth_bits, 0, sizeof block->fifth_bits);
        for (size_t i = 0; i < HR_K_BLOCK; i++)
            block->fifth_bits[i % HR_SMALL_BLOCK] |= (uint8_t)((fit.codes[i] >> 4) << (i / HR_SMALL_BLOCK));
    }
}

void hr_encode_q6_k(const float *values, void *blocks, size_t block_count)
{
    hr_q6_k_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_K_BLOCK) {
        int8_t codes[HR_K_BLOCK];
        block->step_unit = hr_f16_store(hr_fit_signed_k(values, 6, block->steps, codes));
        for (size_t half = 0; half < 2; half++)
            pack_nibbles(codes + half * 128, 32, 64, block->nibbles + half * 64);
        memset(block->top_bits, 0, sizeof block->top_bits);
        for (size_t i = 0; i < HR_K_BLOCK; i++)
            block->top_bits[i / 128 * 32 + i % 32] |= (uint8_t)(((codes[i] + 32) >> 4) << (i % 128 / 32 * 2));
    }
}

void hr_encode_q4_1(const float *values, void *blocks, size_t block_count)
{
    hr_q4_1_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        int8_t codes[HR_SMALL_BLOCK];
        float base = 0;
        block->step = hr_f16_store(hr_fit_based(values, 4, &base, codes));
        block->base = hr_f16_store(base);
        pack_nibbles(codes, 0, 16, block->nibbles);
    }
}

void hr_encode_q5_1(const float *values, void *blocks, size_t block_count)
{
    hr_q5_1_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        int8_t codes[HR_SMALL_BLOCK];
        float base = 0;
        *block = (hr_q5_1_block){.step = hr_f16_store(hr_fit_based(values, 5, &base, codes))};
        block->base = hr_f16_store(base);
        pack_nibbles(codes, 0, 16, block->nibbles);
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++)
            block->fifth_bits[i / 8] |= (uint8_t)((codes[i] >> 4) << (i % 8));
    }
}

/* Adds the low two bits of each code to `pairs`, which start as zeros. */
static void pack_pairs(const int8_t *codes, uint8_t *pairs)
{
    for (size_t i = 0; i < HR_K_BLOCK; i++)
        pairs[i / 128 * 32 + i % 32] |= (uint8_t)((codes[i] & 3) << (i % 128 / 32 * 2));
}

void hr_encode_q2_k(const float *values, void *blocks, size_t block_count)
{
    hr_q2_k_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_K_BLOCK) {
        hr_k_fit fit;
        hr_fit_k(values, 2, &fit);
        *block = (hr_q2_k_block){.step_unit = hr_f16_store(fit.step_unit), .depth_unit = hr_f16_store(fit.depth_unit)};
        for (size_t g = 0; g < HR_Q6_K_GROUPS; g++)
            block->scales[g] = (uint8_t)(fit.steps[g] | fit.depths[g] << 4);
        pack_pairs(fit.codes, block->pairs);
    }
}

void hr_encode_q3_k(const float *values, void *blocks, size_t block_count)
{
    hr_q3_k_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_K_BLOCK) {
        int8_t steps[HR_Q6_K_GROUPS], codes[HR_K_BLOCK];
        *block = (hr_q3_k_block){.step_unit = hr_f16_store(hr_fit_signed_k(values, 3, steps, codes))};
        pack_nibbles(steps, 32, 8, block->steps);
        for (size_t g = 0; g < HR_Q6_K_GROUPS; g++)
            block->steps[8 + g % 4] |= (uint8_t)(((steps[g] + 32) >> 4) << (g / 4 * 2));
        pack_pairs(codes, block->pairs);
        for (size_t i = 0; i < HR_K_BLOCK; i++)
            block->third_bits[i % 32] |= (uint8_t)((codes[i] >= 0) << (i / 32));
    }
}

void hr_encode_iq4_nl(const float *values, void *blocks, size_t block_count)
{
    hr_iq4_nl_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        int8_t codes[HR_SMALL_BLOCK];
        block->step = hr_f16_store(hr_fit_iq4_nl(values, codes));
        pack_nibbles(codes, 0, 16, block->nibbles);
    }
}

void hr_encode_iq4_xs(const float *values, void *blocks, size_t block_count)
{
    hr_iq4_xs_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_K_BLOCK) {
        int8_t steps[HR_K_GROUPS], codes[HR_K_BLOCK];
        *block = (hr_iq4_xs_block){.step_unit = hr_f16_store(hr_fit_iq4_xs(values, steps, codes))};
        for (size_t g = 0; g < HR_K_GROUPS; g++) {
            block->low_steps[g / 2] |= (uint8_t)(((steps[g] + 32) & 15) << (g % 2 * 4));
            block->top_steps[g / 4] |= (uint8_t)(((steps[g] + 32) >> 4) << (g % 4 * 2));
            pack_nibbles(codes + g * HR_SMALL_BLOCK, 0, 16, block->nibbles + 16 * g);
        }
    }
}

void hr_encode_mxfp4(const float *values, void *blocks, size_t block_count)
{
    hr_mxfp4_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        int8_t codes[HR_SMALL_BLOCK];
        block->exponent = hr_fit_mxfp4(values, codes);
        pack_nibbles(codes, 0, 16, block->nibbles);
    }
}

/* Rounds to nearest, ties to even, and stops at the largest finite code. */
static uint8_t float_to_e4m3(float value)
{
    const float size = fminf(fabsf(value), HR_E4M3_LARGEST);
    const uint32_t bits = hr_float_bits(size);
    const uint32_t rest =
        size < 0x1p-6F ? (uint32_t)rintf(size * 0x1p9F) : (bits - (120U << 23) + 0x7ffff + (bits >> 20 & 1)) >> 20;
    return (uint8_t)(rest | (hr_float_bits(value) >> 24 & 0x80));
}

void hr_encode_fp8(const float *values, void *blocks, size_t block_count)
{
    hr_fp8_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++, values += HR_SMALL_BLOCK) {
        float scale = 0;
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++)
            scale = fmaxf(scale, isfinite(values[i]) ? fabsf(values[i]) / HR_E4M3_LARGEST : 0);
        memcpy(block->scale, &scale, sizeof scale);
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++)
            block->codes[i] = scale > 0 ? float_to_e4m3(values[i] / scale) : 0;
    }
}
