/* The size of a packed matrix, and the kernel that packs it. */
#include "backends/cuda/kernels/pack.cuh"

/* How many warps share K when decoding. It decides the bits, so it is set by the shapes and not by the card: it is the
 * most with which every row of tiles has its block at once on 132 processors of 20 warps, one of which is each block's
 * epilogue. */
static int most_segments(int row_tiles, int columns)
{
    if (row_tiles <= 16) /* such as a router, whose time is that of one warp */
        return 16;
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

bool hr_cuda_runs_type(hr_type type)
{
    return format_of(type).words != 0;
}

hr_cuda_matrix hr_cuda_matrix_describe(hr_type type, size_t rows, size_t columns, bool gated, size_t launch_rows)
{
    hr_cuda_matrix m = {.type = type, .rows = (int)rows, .columns = (int)columns, .gated = gated};
    const int words = format_of(type).words;
    const int unit_words = max(words, HR_STEP_COLUMNS / 32);
    const int units = ceil_div(m.columns, unit_words * 32);
    m.tile_bytes = tile_bytes(type);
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
    return (size_t)matrix->row_tiles * matrix->tiles * matrix->tile_bytes;
}

/* A warp for each tile. */
static __global__ void pack_kernel(ARGUMENTS hr_cuda_pack p, int count)
{
    wait_for_earlier_kernels();
    const int index = blockIdx.x * (blockDim.x / 32) + warp_id();
    if (index < count)
        with_type<ALL_TYPES>(p.matrix.type,
                             [&](auto t) { pack_tile(t, p, index / p.matrix.tiles, index % p.matrix.tiles); });
}

void hr_cuda_queue_pack(hr_cuda_queue *queue, const hr_cuda_pack *pack)
{
    const int count = ceil_div(pack->rows, pack->matrix.gated ? HR_TILE_ROWS / 2 : HR_TILE_ROWS) * pack->matrix.tiles;
    launch(queue, pack_kernel, ceil_div(count, 4), 128, 0, *pack, count);
}
