/* Plain decoders of the codebook types. No product here rounds, so their order does not matter. */
#include "formats/blocks.h"
#include "formats/codebooks.h"

#define AS_IS(point) point,
static const uint16_t iq1_points[] = {HR_IQ1_POINTS(AS_IS)};
static const uint16_t iq2_xxs_points[] = {HR_IQ2_XXS_POINTS(AS_IS)};
static const uint16_t iq2_xs_points[] = {HR_IQ2_XS_POINTS(AS_IS)};
static const uint16_t iq2_s_points[] = {HR_IQ2_S_POINTS(AS_IS)};
static const uint16_t iq3_xxs_points[] = {HR_IQ3_XXS_POINTS(AS_IS)};
static const uint16_t iq3_s_points[] = {HR_IQ3_S_POINTS(AS_IS)};

enum { RUN = 8, RUNS = HR_K_BLOCK / RUN };

static float step_of(float unit, uint32_t step)
{
    return unit * (float)(2 * step + 1);
}

static uint32_t with_even_parity(uint32_t seven)
{
    return seven | (uint32_t)__builtin_parity(seven) << 7;
}

static float with_sign(float value, uint32_t signs, size_t i)
{
    return signs >> i & 1 ? -value : value;
}

static void decode_iq2_run(float step, uint32_t point, uint32_t signs, float *values)
{
    for (size_t i = 0; i < RUN; i++) {
        const uint32_t level = HR_IQ2_LEVEL(point, i);
        values[i] = with_sign(step * (float)level, signs, i);
    }
}

void hr_decode_iq2_xxs(const void *blocks, float *values, size_t block_count)
{
    const hr_iq2_xxs_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++) {
        for (size_t r = 0; r < RUNS; r++, values += RUN) {
            const uint8_t *rest = block->groups[r / 4].signs_and_step;
            decode_iq2_run(step_of(hr_f16_load(block->step_unit) / 8, hr_bit_field(rest, 28, 4)),
                           iq2_xxs_points[block->groups[r / 4].points[r % 4]],
                           with_even_parity(hr_bit_field(rest, r % 4 * 7, 7)), values);
        }
    }
}

void hr_decode_iq2_xs(const void *blocks, float *values, size_t block_count)
{
    const hr_iq2_xs_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++)
        for (size_t r = 0; r < RUNS; r++, values += RUN)
            decode_iq2_run(step_of(hr_f16_load(block->step_unit) / 8, hr_bit_field(block->steps, r / 2 * 4, 4)),
                           iq2_xs_points[hr_bit_field(block->points_and_signs, 16 * r, 9)],
                           with_even_parity(hr_bit_field(block->points_and_signs, 16 * r + 9, 7)), values);
}

void hr_decode_iq2_s(const void *blocks, float *values, size_t block_count)
{
    const hr_iq2_s_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++)
        for (size_t r = 0; r < RUNS; r++, values += RUN)
            decode_iq2_run(step_of(hr_f16_load(block->step_unit) / 8, hr_bit_field(block->steps, r / 2 * 4, 4)),
                           iq2_s_points[block->points[r] | hr_bit_field(block->top_bits, 2 * r, 2) << 8],
                           block->signs[r], values);
}

void hr_decode_iq3_xxs(const void *blocks, float *values, size_t block_count)
{
    const hr_iq3_xxs_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++) {
        for (size_t r = 0; r < RUNS; r++, values += RUN) {
            const uint8_t *rest = block->signs_and_steps + r / 4 * 4;
            const float step = step_of(hr_f16_load(block->step_unit) / 4, hr_bit_field(rest, 28, 4));
            const uint32_t signs = with_even_parity(hr_bit_field(rest, r % 4 * 7, 7));
            for (size_t i = 0; i < RUN; i++) {
                const uint32_t point = iq3_xxs_points[block->points[2 * r + i / 4]];
                values[i] = with_sign(step * (float)HR_IQ3_XXS_LEVEL(point, i % 4), signs, i);
            }
        }
    }
}

void hr_decode_iq3_s(const void *blocks, float *values, size_t block_count)
{
    const hr_iq3_s_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++) {
        for (size_t quad = 0; quad < HR_K_BLOCK / 4; quad++, values += 4) {
            const float step = step_of(hr_f16_load(block->step_unit), hr_bit_field(block->steps, quad / 8 * 4, 4));
            const uint32_t point = iq3_s_points[block->points[quad] | hr_bit_field(block->top_bits, quad, 1) << 8];
            const uint32_t signs = hr_bit_field(block->signs, 4 * quad, 4);
            for (size_t i = 0; i < 4; i++)
                values[i] = with_sign(step * (float)HR_IQ3_S_LEVEL(point, i), signs, i);
        }
    }
}

static void decode_iq1_run(float step, int point, bool is_lowered, float *values)
{
    for (size_t i = 0; i < RUN; i++)
        values[i] = step * ((float)HR_IQ1_LEVEL(point, i) + (is_lowered ? -0.125F : 0.125F));
}

void hr_decode_iq1_s(const void *blocks, float *values, size_t block_count)
{
    const hr_iq1_s_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++) {
        for (size_t r = 0; r < RUNS; r++, values += RUN) {
            const uint8_t *rest = block->rest + r / 4 * 2;
            decode_iq1_run(step_of(hr_f16_load(block->step_unit), hr_bit_field(rest, 12, 3)),
                           iq1_points[block->points[r] | hr_bit_field(rest, r % 4 * 3, 3) << 8],
                           hr_bit_field(rest, 15, 1), values);
        }
    }
}

void hr_decode_iq1_m(const void *blocks, float *values, size_t block_count)
{
    const hr_iq1_m_block *block = blocks;
    for (size_t b = 0; b < block_count; b++, block++) {
        const float unit = hr_f16_load(hr_iq1_m_unit(block));
        for (size_t r = 0; r < RUNS; r++, values += RUN)
            decode_iq1_run(step_of(unit, hr_bit_field(block->steps, r / 8 * 16 + r % 8 / 2 * 3, 3)),
                           iq1_points[block->points[r] | hr_bit_field(block->rest, 4 * r, 3) << 8],
                           hr_bit_field(block->rest, 4 * r + 3, 1), values);
    }
}
