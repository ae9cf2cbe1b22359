/* Reading rows back out of packed tables. */
#include "backends/cuda/kernels/decode.cuh"

/* out = the row * scale, or out += the row. The block's warps share the tiles. This code runs once in a step, so
 * it is fetched from memory each time, and a short loop is quicker than a long run. */
template <hr_type TYPE>
DEVICE void read_row(tile<TYPE> t, const hr_cuda_matrix &matrix, int row, float scale, bool add, float *out)
{
    constexpr int words = format_of(TYPE).words;
    for (int across = warp_id(); across < matrix.tiles; across += blockDim.x / 32) {
        load_tile(t, tile_at<TYPE>(matrix, row / HR_TILE_ROWS, across));
        ROLLED
        for (int word = 0; word < words; word++) {
            float values[8];
            decode_exact(t, word, row / 8 % 2, values);
            const int column = word_column(across * words + word);
            float value = values[0]; /* each of the 8 quads stores one column of the row's quad */
            UNROLL
            for (int i = 0; i < 8; i++) {
                const float theirs = __shfl_sync(ALL_LANES, values[i], row % 8 * 4 + quad_lane());
                value = quad_id() == i ? theirs : value;
            }
            if (const int own = column + quad_id(); own < matrix.columns)
                out[own] = add ? out[own] + value : value * scale;
        }
    }
}

static __global__ void __launch_bounds__(512) embed_kernel(ARGUMENTS hr_cuda_embed e)
{
    begin_kernel();
    const hr_cuda_place place = e.places[blockIdx.x];
    float *out = e.out.values + (size_t)blockIdx.x * e.out.width;
    ROLLED
    for (int pass = 0; pass < 3; pass++) {
        const hr_cuda_matrix &matrix = e.tables[pass];
        if (matrix.data == NULL)
            continue;
        const int row = pass == 0 ? place.token : pass == 1 ? place.position : place.type;
        with_type<ALL_TYPES>(matrix.type, [&](auto t) { read_row(t, matrix, row, e.scale, pass != 0, out); });
        __syncthreads();
    }
    for (int column = threadIdx.x; e.out.rounded != NULL && column < e.out.width; column += blockDim.x)
        store_rounded(e.out, blockIdx.x, column, out[column]);
}

void hr_cuda_queue_embed(hr_cuda_queue *queue, const hr_cuda_embed *embed, int tokens)
{
    launch(queue, embed_kernel, tokens, 32 * min(embed->tables[0].tiles, 16), 0, *embed);
}
