/* Packing stored rows into tiles. */
#include "backends/cuda/kernels/tiles.cuh"

/* How many warps share K when decoding. It decides the bits, so it is set by the shapes and not by the card: it is the
 * most with which every row of tiles has its block at once on 132 processors of 20 warps, one of which is each block's
 * epilogue. */
static int most_segments(int row_tiles, int columns)
{
    switch (ceil_div(row_tiles, 132)) {
    case 1:
        return columns > 4096 ? 12 : 8;
    case 3:
        return 5;
    case 4:
        return 4;
    default:
        return 8;
    }
}

hr_cuda_matrix hr_cuda_matrix_describe(hr_type type, size_t rows, size_t columns, bool gated, size_t launch_rows)
{
    hr_cuda_matrix m = {.type = type, .rows = (int)rows, .columns = (int)columns, .gated = gated};
    const int words = format_of(type).words;
    const int unit_words = max(words, HR_STEP_COLUMNS / 32);
    const int units = ceil_div(m.columns, unit_words * 32);
    m.row_tiles = ceil_div(m.rows, gated ? HR_TILE_ROWS / 2 : HR_TILE_ROWS);
    m.tiles = units * unit_words / words;
    m.segment =
        ceil_div(units, most_segments(ceil_div((int)launch_rows, HR_TILE_ROWS), m.columns)) * unit_words / words;
    m.segments = ceil_div(m.tiles, m.segment);
    m.lift = 1 / decoded_scale(type);
    return m;
}

size_t hr_cuda_matrix_bytes(const hr_cuda_matrix *matrix)
{
    return (size_t)matrix->row_tiles * matrix->tiles * tile_bytes(matrix->type);
}

DEVICE uint32_t stored_half(const uint8_t *at)
{
    return at[0] | at[1] << 8;
}

/* The unsigned code of column `i` of a stored block. */
template <hr_type TYPE> DEVICE uint32_t stored_code(const uint8_t *block, int i)
{
    const int group = i / 32, at = i % 32;
    if constexpr (TYPE == HR_Q8_0)
        return block[2 + i] ^ 0x80;
    else if constexpr (TYPE == HR_Q4_0)
        return block[2 + i % 16] >> i / 16 * 4 & 15;
    else if constexpr (TYPE == HR_Q5_0)
        return block[6 + i % 16] >> i / 16 * 4 & 15 | (block[2 + i / 8] >> i % 8 & 1) << 4;
    else if constexpr (TYPE == HR_Q4_K)
        return block[16 + group / 2 * 32 + at] >> group % 2 * 4 & 15;
    else if constexpr (TYPE == HR_Q5_K)
        return block[48 + group / 2 * 32 + at] >> group % 2 * 4 & 15 | (block[16 + at] >> group & 1) << 4;
    else
        return block[group / 4 * 64 + group % 2 * 32 + at] >> group / 2 % 2 * 4 & 15 |
               (block[128 + group / 4 * 32 + at] >> group % 4 * 2 & 3) << 4;
}

/* The scale of a group of a stored Q4_K or Q5_K block, or with `minimum` its minimum. */
DEVICE uint32_t stored_scale(const uint8_t *block, int group, int minimum)
{
    const uint32_t first = block[4 + 4 * minimum + group % 4];
    return group < 4 ? first & 63 : block[8 + group] >> 4 * minimum & 15 | first >> 6 << 4;
}

template <hr_type TYPE> DEVICE void pack_scales(tile<TYPE> &t, const uint8_t *block, int step, int side)
{
    uint32_t *scales = t.r + scale_register(format_of(TYPE));
    const int group = step * 4 + quad_lane(), own = step * 2 + side;
    if constexpr (TYPE == HR_Q6_K) {
        scales[step] |= stored_half(block + 192 + 2 * group) << 16 * side;
        t.quad_word |= stored_half(block + 208) << 16 * side;
    } else if constexpr (format_of(TYPE).offset == 0) {
        const uint32_t minimum = stored_scale(block, group, 1);
        scales[0] |= (stored_scale(block, group, 0) | minimum >> 4 << 6) << 8 * own;
        scales[1] |= (minimum & 15) << 4 * own;
        if (quad_lane() / 2 == side)
            scales[1] |= stored_half(block + quad_lane() % 2 * 2) << 16;
    } else {
        scales[0] |= stored_half(block) << 16 * side;
    }
}

/* Adds one word of one row to a tile that starts as zeros. */
template <hr_type TYPE>
DEVICE void pack_word(tile<TYPE> &t, const hr_cuda_pack &p, const uint8_t *row, int column, int word, int side)
{
    constexpr tile_format f = format_of(TYPE);
    if constexpr (f.bits == 0) {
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
        if (word % 4 == 0)
            pack_scales(t, block, word / 4, side);
        UNROLL
        for (int i = 0; i < 8; i++) {
            const uint32_t code = stored_code<TYPE>(block, column % block_values + i);
            const int quartet = i / 2 % 2, byte = 8 * (i / 4 + i % 2 * 2);
            const bit_place low = low_place(f, word, side, quartet);
            t.r[low.index] |= (f.bits == 8 ? code : code & 15) << (byte + low.bit);
            if constexpr (f.bits == 5 || f.bits == 6) {
                const bit_place high = high_place(f, word, side, quartet);
                t.r[high.index] |= code >> 4 << (byte + high.bit);
            }
        }
    }
}

template <hr_type TYPE> DEVICE void pack_tile(tile<TYPE> t, const hr_cuda_pack &p, int down, int across)
{
    constexpr tile_format f = format_of(TYPE);
    const int tile_rows = p.matrix.gated ? HR_TILE_ROWS / 2 : HR_TILE_ROWS;
    UNROLL
    for (int side = 0; side < 2; side++) {
        const int row = down * tile_rows + quad_id() + (p.matrix.gated ? 0 : side * 8);
        const uint8_t *from = (p.matrix.gated && side == 1 ? p.up_source : p.source) + row * p.row_step;
        UNROLL
        for (int word = 0; word < f.words; word++)
            if (row < p.rows)
                pack_word(t, p, from, word_column(across * f.words + word), word, side);
    }
    uint8_t *to = (uint8_t *)tile_at<TYPE>(p.matrix, p.first_row / tile_rows + down, across);
    UNROLL
    for (int i = 0; i < f.registers; i++)
        *(uint32_t *)(to + register_offset(f.registers, i, lane_id())) = t.r[i];
    if (TYPE == HR_Q6_K && quad_lane() == 0)
        *(uint32_t *)(to + f.registers * 128 + quad_id() * 4) = t.quad_word;
}

/* A warp for each tile. */
static __global__ void pack_kernel(ARGUMENTS hr_cuda_pack p, int count)
{
    wait_for_earlier_kernels();
    const int index = blockIdx.x * (blockDim.x / 32) + warp_id();
    if (index < count)
        with_type(p.matrix.type, [&](auto t) { pack_tile(t, p, index / p.matrix.tiles, index % p.matrix.tiles); });
}

void hr_cuda_queue_pack(hr_cuda_queue *queue, const hr_cuda_pack *pack)
{
    const int count = ceil_div(pack->rows, pack->matrix.gated ? HR_TILE_ROWS / 2 : HR_TILE_ROWS) * pack->matrix.tiles;
    launch(queue, pack_kernel, ceil_div(count, 4), 128, 0, *pack, count);
}
