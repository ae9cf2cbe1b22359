/* The middle of a norm pair whose two ends are folded into products: the one before it left the squares of its result,
 * and those after it will finish the second norm. No warp then waits for another, so a row is spread over many blocks.
 *
 * Order: the squares of a row are summed by one warp. */
#include "backends/cuda/kernels/common.cuh"

enum { THREADS = 128 };

/* Every lane gets the same bits. */
DEVICE float sum_squares(const float *squares, int stride)
{
    float sum = 0;
    UNROLL_4
    for (int at = lane_id(); at < stride / 4; at += 32) {
        const float4 part = ((const float4 *)squares)[at];
        sum += part.x + part.y + (part.z + part.w);
    }
    return lanes_sum(sum);
}

/* The grid is [tokens, blocks of columns]. A thread has four neighbouring columns, and so a quad has a tile's. */
static __global__ void __launch_bounds__(THREADS) middle_kernel(ARGUMENTS hr_cuda_norm_middle n)
{
    let_next_kernel_start();
    const int token = blockIdx.x, width = n.residual.width, stride = squares_stride(width);
    const int own = 4 * (blockIdx.y * THREADS + threadIdx.x), column = min(own, width - 4);
    const size_t at = (size_t)token * width + column;
    const float4 w1 = *(const float4 *)(n.weight + column), w2 = *(const float4 *)(n.next.weight + column);
    wait_for_earlier_kernels();
    const float4 x = *(const float4 *)(n.x + at);
    float4 y = *(const float4 *)(n.residual.values + at);
    const float factor = inverse_root(sum_squares(n.squares + (size_t)token * stride, stride), width, n.epsilon);
    y = {fmaf(x.x * factor, w1.x, y.x) * n.scale, fmaf(x.y * factor, w1.y, y.y) * n.scale,
         fmaf(x.z * factor, w1.z, y.z) * n.scale, fmaf(x.w * factor, w1.w, y.w) * n.scale};
    const float squares = lanes_sum(fmaf(y.x, y.x, y.y * y.y) + fmaf(y.z, y.z, y.w * y.w), 1, 2);
    if (own >= width)
        return;
    store_four(n.residual, token, column, y);
    store_four({NULL, n.rounded, width}, token, column, {y.x * w2.x, y.y * w2.y, y.z * w2.z, y.w * w2.w});
    if (quad_lane() == 0)
        n.next.squares[(size_t)token * stride + column / HR_TILE_ROWS] = squares;
}

void hr_cuda_queue_norm_middle(hr_cuda_queue *queue, const hr_cuda_norm_middle *middle, int tokens)
{
    launch(queue, middle_kernel, dim3(tokens, ceil_div(middle->residual.width, 4 * THREADS)), THREADS, 0, *middle);
}
