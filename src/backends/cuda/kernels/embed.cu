/* Reading rows back out of packed tables. */
#include "backends/cuda/kernels/decode.cuh"

enum { WARPS = 8 };

/* A value of a row. A warp takes one word of the row of tiles: each of its quads gets one column of the row's quad. */
template <hr_type TYPE> DEVICE float read_value(tile<TYPE> t, const hr_cuda_matrix &matrix, int row, int word)
{
    constexpr int words = format_of(TYPE).words;
    load_tile(t, tile_at<TYPE>(matrix, row / HR_TILE_ROWS, word / words));
    float values[8], value = 0;
    decode_exact(t, word % words, row / 8 % 2, values);
    UNROLL
    for (int i = 0; i < 8; i++) {
        const float theirs = __shfl_sync(ALL_LANES, values[i], row % 8 * 4 + quad_lane());
        value = quad_id() == i ? theirs : value;
    }
    return value;
}

/* The grid is [tokens, blocks of words]. */
static __global__ void __launch_bounds__(32 * WARPS) embed_kernel(ARGUMENTS hr_cuda_embed e)
{
    let_next_kernel_start();
    const hr_cuda_place place = e.places[blockIdx.x];
    const int word = blockIdx.y * WARPS + warp_id(), column = word_column(word) + quad_id();
    float value = 0;
    ROLLED
    for (int pass = 0; pass < 3 && word / 4 * HR_STEP_COLUMNS < e.out.width; pass++) {
        const hr_cuda_matrix &matrix = e.tables[pass];
        const int row = pass == 0 ? place.token : pass == 1 ? place.position : place.type;
        if (matrix.data != NULL)
            with_type<ALL_TYPES>(matrix.type, [&](auto t) {
                const float own = read_value(t, matrix, row, word);
                value = pass == 0 ? own * e.scale : value + own;
            });
    }
    wait_for_earlier_kernels();
    if (column < e.out.width)
        store_value(e.out, blockIdx.x, column, value);
}

void hr_cuda_queue_embed(hr_cuda_queue *queue, const hr_cuda_embed *embed, int tokens)
{
    launch(queue, embed_kernel, dim3(tokens, ceil_div(embed->out.width, 32 * WARPS)), 32 * WARPS, 0, *embed);
}
