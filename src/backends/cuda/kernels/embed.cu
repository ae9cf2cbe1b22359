/* Reading rows back out of packed tables. */
#include "backends/cuda/kernels/decode.cuh"

/* out = the row * scale, or out += the row. The block's warps share the tiles. */
template <hr_type TYPE>
DEVICE void read_row(tile<TYPE> t, const hr_cuda_matrix &matrix, int row, float scale, bool add, float *out)
{
    constexpr int words = format_of(TYPE).words;
    for (int across = warp_id(); across < matrix.tiles; across += blockDim.x / 32) {
        load_tile(t, tile_at<TYPE>(matrix, row / HR_TILE_ROWS, across));
        UNROLL_IF_COMMON
        for (int word = 0; word < words; word++) {
            float upper[8], lower[8];
            decode_exact(t, word, 0, upper);
            decode_exact(t, word, 1, lower);
            const int column = word_column(across * words + word);
            UNROLL
            for (int i = 0; i < 8; i++) {
                const float value = row & 8 ? lower[i] : upper[i];
                if (quad_id() == row % 8 && column + i < matrix.columns)
                    out[column + i] = add ? out[column + i] + value : value * scale;
            }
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
