/* The packer of each weight type's tiles. formats/blocks.h describes the stored blocks. */
#ifndef HR_BACKENDS_CUDA_KERNELS_PACK_CUH
#define HR_BACKENDS_CUDA_KERNELS_PACK_CUH

#include "backends/cuda/kernels/points.cuh"
#include "formats/blocks.h"

DEVICE uint32_t stored_half(const uint8_t *at)
{
    return at[0] | at[1] << 8;
}

DEVICE uint32_t stored_word(const uint8_t *at)
{
    return stored_half(at) | stored_half(at + 2) << 16;
}

/* Item `i` of a list with several in each byte, the lowest first. The bits above it are not cleared. */
DEVICE uint32_t stored_item(const uint8_t *list, int bits, int i)
{
    return list[i * bits / 8] >> i * bits % 8;
}

/* Code `i` of 32, as Q4_0 has them. */
DEVICE uint32_t stored_nibble(const uint8_t *nibbles, int i)
{
    return nibbles[i % 16] >> i / 16 * 4 & 15;
}

/* Two bits of code `i` of 256, as Q2_K has them. */
DEVICE uint32_t stored_two_bits(const uint8_t *pairs, int i)
{
    return pairs[i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3;
}

/* The unsigned code of column `i` of a stored block. */
template <hr_type TYPE> DEVICE uint32_t stored_code(const uint8_t *block, int i)
{
    constexpr tile_format f = format_of(TYPE);
    const uint8_t *end = block + f.block_bytes;
    const int group = i / 32, at = i % 32;
    if constexpr (TYPE == HR_Q8_0)
        return block[2 + i] ^ 0x80;
    else if constexpr (TYPE == HR_FP8)
        return block[i];
    else if constexpr (f.words == 4 && f.bits == 4)
        return stored_nibble(end - 16, i);
    else if constexpr (f.words == 4)
        return stored_nibble(end - 16, i) | (stored_item(end - 20, 1, i) & 1) << 4;
    else if constexpr (TYPE == HR_IQ4_XS)
        return stored_nibble(block + 8 + group * 16, at);
    else if constexpr (TYPE == HR_Q2_K)
        return stored_two_bits(block + 16, i);
    else if constexpr (TYPE == HR_Q3_K)
        return stored_two_bits(block + 32, i) | (block[at] >> group & 1) << 2;
    else if constexpr (TYPE == HR_Q4_K)
        return block[16 + group / 2 * 32 + at] >> group % 2 * 4 & 15;
    else if constexpr (TYPE == HR_Q5_K)
        return block[48 + group / 2 * 32 + at] >> group % 2 * 4 & 15 | (block[16 + at] >> group & 1) << 4;
    else
        return block[group / 4 * 64 + group % 2 * 32 + at] >> group / 2 % 2 * 4 & 15 | stored_two_bits(block + 128, i)
                                                                                           << 4;
}

/* The scale of a group of a stored Q4_K or Q5_K block, or with `minimum` its minimum. */
DEVICE uint32_t stored_scale(const uint8_t *block, int group, int minimum)
{
    const uint32_t first = block[4 + 4 * minimum + group % 4];
    return group < 4 ? first & 63 : block[8 + group] >> 4 * minimum & 15 | first >> 6 << 4;
}

/* The byte that scales span `i` of a stored block. */
template <hr_type TYPE> DEVICE uint8_t stored_scale_byte(const uint8_t *block, int i)
{
    if constexpr (TYPE == HR_Q3_K)
        return (block[96 + i % 8] >> i / 8 * 4 & 15 | (block[104 + i % 4] >> i / 4 * 2 & 3) << 4) - 32;
    else if constexpr (TYPE == HR_IQ4_XS)
        return (stored_item(block + 4, 4, i) & 15 | (stored_item(block + 2, 2, i) & 3) << 4) - 32;
    else
        return block[(TYPE == HR_Q6_K ? 192 : 0) + i];
}

/* Call for the first word of each span. code_factors has the layouts. */
template <hr_type TYPE> DEVICE void pack_scales(tile<TYPE> &t, const uint8_t *block, int word, int side)
{
    constexpr tile_format f = format_of(TYPE);
    uint32_t *scales = t.r + scale_register(f);
    const int group = word / 4 * 4 + quad_lane(), at = scale_byte(f, word, side);
    if constexpr (TYPE == HR_MXFP4) {
        t.tail |= block[0] << 8 * side;
    } else if constexpr (TYPE == HR_FP8) {
        scales[side] = stored_word(block + 32);
    } else if constexpr (f.words == 4) {
        scales[0] |= stored_half(block) << 16 * side;
        if constexpr (f.offset == 0)
            scales[1] |= stored_half(block + 2) << 16 * side;
    } else if constexpr (f.tail != 0) {
        scales[at / 4] |= (uint32_t)stored_scale_byte<TYPE>(block, (group * 4 + word % 4) / f.span) << at % 4 * 8;
        if constexpr (TYPE != HR_Q2_K)
            t.tail |= stored_half(block + (TYPE == HR_IQ4_XS ? 0 : f.block_bytes - 2)) << 16 * side;
        else if (quad_lane() / 2 == side)
            t.tail = stored_half(block + 80 + quad_lane() % 2 * 2);
    } else {
        const uint32_t minimum = stored_scale(block, group, 1);
        scales[0] |= (stored_scale(block, group, 0) | minimum >> 4 << 6) << 8 * at;
        scales[1] |= (minimum & 15) << 4 * at;
        if (quad_lane() / 2 == side)
            scales[1] |= stored_half(block + quad_lane() % 2 * 2) << 16;
    }
}

/* Where minifloat_pair finds an MXFP4 code of pair `p`, in its half of a register. */
DEVICE uint32_t spread_mxfp4(uint32_t code, int p)
{
    return p < 3 ? ((code & 8) << 12 | (code & 7) << 6) >> 3 * p : (code & 12) << 11 | (code & 3) << 10;
}

template <hr_type TYPE> DEVICE void pack_code(tile<TYPE> &t, uint32_t code, int word, int side, int i)
{
    constexpr tile_format f = format_of(TYPE);
    const int quartet = i / 2 % 2, byte = i / 4 + i % 2 * 2;
    UNROLL
    for (int runs = 0, first = 0; runs < MOST_RUNS; runs++) {
        if (first == f.bits)
            break;
        const bit_run run = code_run(f, word, side, quartet, first);
        if constexpr (TYPE == HR_MXFP4)
            t.r[run.index] |= spread_mxfp4(code, i / 2) << i % 2 * 16;
        else if constexpr (f.coding == LEVELS)
            t.r[run.index] |= code << (16 * quartet + 4 * byte);
        else
            t.r[run.index] |= (code >> first & (1 << run.count) - 1) << (8 * byte + run.bit);
        first += run.count;
    }
}

/* The fields of 8 values of a codebook type. Each may have stray bits above it. */
struct stored_run {
    uint32_t points[2], signs, step;
};

template <hr_type TYPE> DEVICE stored_run stored_run_at(const uint8_t *block, int run)
{
    const int group = run / 4, own = run % 4;
    if constexpr (TYPE == HR_IQ1_S) {
        const hr_iq1_s_block &b = *(const hr_iq1_s_block *)block;
        const uint32_t rest = stored_half(b.rest + 2 * group);
        return {{b.points[run] | rest >> 3 * own << 8}, 0, rest >> 12};
    } else if constexpr (TYPE == HR_IQ1_M) {
        const hr_iq1_m_block &b = *(const hr_iq1_m_block *)block;
        const uint32_t rest = stored_item(b.rest, 4, run);
        return {{b.points[run] | rest << 8}, rest >> 3, stored_half(b.steps + run / 8 * 2) >> run / 2 % 4 * 3};
    } else if constexpr (TYPE == HR_IQ2_XXS) {
        const auto &g = ((const hr_iq2_xxs_block *)block)->groups[group];
        const uint32_t rest = stored_word(g.signs_and_step);
        return {{g.points[own]}, rest >> 7 * own, rest >> 28};
    } else if constexpr (TYPE == HR_IQ2_XS) {
        const hr_iq2_xs_block &b = *(const hr_iq2_xs_block *)block;
        const uint32_t both = stored_half(b.points_and_signs + 2 * run);
        return {{both}, both >> 9, stored_item(b.steps, 4, run / 2)};
    } else if constexpr (TYPE == HR_IQ2_S) {
        const hr_iq2_s_block &b = *(const hr_iq2_s_block *)block;
        return {{b.points[run] | stored_item(b.top_bits, 2, run) << 8}, b.signs[run], stored_item(b.steps, 4, run / 2)};
    } else if constexpr (TYPE == HR_IQ3_XXS) {
        const hr_iq3_xxs_block &b = *(const hr_iq3_xxs_block *)block;
        const uint32_t rest = stored_word(b.signs_and_steps + 4 * group);
        return {{b.points[2 * run], b.points[2 * run + 1]}, rest >> 7 * own, rest >> 28};
    } else {
        const hr_iq3_s_block &b = *(const hr_iq3_s_block *)block;
        const uint32_t tops = stored_item(b.top_bits, 2, run);
        return {{b.points[2 * run] | tops << 8, b.points[2 * run + 1] | tops >> 1 << 8},
                b.signs[run],
                stored_item(b.steps, 4, group)};
    }
}

template <hr_type TYPE> DEVICE uint32_t stored_step_unit(const uint8_t *block)
{
    if constexpr (TYPE != HR_IQ1_M)
        return stored_half(block);
    const uint8_t *steps = ((const hr_iq1_m_block *)block)->steps;
    return steps[1] >> 4 | steps[3] >> 4 << 4 | steps[5] >> 4 << 8 | steps[7] >> 4 << 12;
}

template <hr_type TYPE> DEVICE void pack_points(tile<TYPE> &t, const uint8_t *block, int run, int word, int side)
{
    constexpr point_format f = point_format_of(TYPE);
    const point_place at = point_place_of(f, word, side);
    const stored_run stored = stored_run_at<TYPE>(block, run);
    UNROLL
    for (int i = 0; i < f.points; i++)
        put_field(t, at.points + i * f.point_bits, f.point_bits, stored.points[i]);
    put_field(t, at.signs, f.sign_bits, stored.signs);
    put_field(t, at.step, f.step_bits, stored.step);
    t.tail |= stored_step_unit<TYPE>(block) << 16 * side;
}

/* Adds one word of one row to a tile that starts as zeros. */
template <hr_type TYPE>
DEVICE void pack_word(tile<TYPE> &t, const hr_cuda_pack &p, const uint8_t *row, int column, int word, int side)
{
    constexpr tile_format f = format_of(TYPE);
    if constexpr (f.coding == FLOATS) {
        UNROLL
        for (int i = 0; i < 8; i++) {
            if (column + i >= p.matrix.columns)
                break;
            const uint8_t *value = row + (column + i) * p.column_step;
            if constexpr (TYPE == HR_F32)
                t.r[side * 8 + i] = *(const uint32_t *)value;
            else
                t.r[(word * 2 + side) * 4 + i / 2] |= (uint32_t) * (const uint16_t *)value << i % 2 * 16;
        }
    } else {
        constexpr int block_values = f.words == 8 ? 256 : 32;
        if (column / block_values * block_values >= p.matrix.columns)
            return;
        const uint8_t *block = row + (size_t)(column / block_values) * f.block_bytes;
        if constexpr (f.coding == POINTS) {
            pack_points(t, block, column % block_values / 8, word, side);
        } else {
            if (word % f.span == 0)
                pack_scales(t, block, word, side);
            UNROLL_IF_COMMON
            for (int i = 0; i < 8; i++)
                pack_code(t, stored_code<TYPE>(block, column % block_values + i), word, side, i);
        }
    }
}

template <hr_type TYPE> DEVICE void pack_tile(tile<TYPE> t, const hr_cuda_pack &p, int down, int across)
{
    constexpr tile_format f = format_of(TYPE);
    const int tile_rows = p.matrix.gated ? HR_TILE_ROWS / 2 : HR_TILE_ROWS;
    UNROLL_IF_COMMON
    for (int side = 0; side < 2; side++) {
        const int row = down * tile_rows + quad_id() + (p.matrix.gated ? 0 : side * 8);
        const uint8_t *from = (p.matrix.gated && side == 1 ? p.up_source : p.source) + row * p.row_step;
        UNROLL_IF_COMMON
        for (int word = 0; word < f.words; word++)
            if (row < p.rows)
                pack_word(t, p, from, word_column(across * f.words + word), word, side);
    }
    store_tile(t, (uint8_t *)tile_at<TYPE>(p.matrix, p.first_row / tile_rows + down, across));
}

#endif
