/* Softmax.
 *
 * Order: how a row is cut into segments and shared among threads follows from its width alone. */
#include "backends/cuda/kernels/common.cuh"

enum { SOFTMAX_ITEMS = 16 };

/* exp((x - maximum) / temperature), which is 0 for -inf whatever the maximum. */
template <bool EXTREME> DEVICE float softmax_weight(float x, float maximum, float temperature)
{
    if (x == -INFINITY)
        return 0;
    if constexpr (EXTREME) /* the difference, or the inverse, may need f64's range */
        return __expf((float)(((double)x - maximum) / temperature));
    return __expf((x - maximum) * (1 / temperature));
}

/* A block holds one segment. A row of several takes two launches: the first finds each segment's maximum and sum. */
template <bool EXTREME> static __global__ void softmax_kernel(ARGUMENTS hr_cuda_softmax s, int segments, bool write)
{
    __shared__ float shared[2][32];
    begin_kernel();
    const size_t first = (size_t)(blockIdx.x % segments) * HR_SOFTMAX_SEGMENT;
    const size_t start = blockIdx.x / segments * s.width + first;
    const int count = (int)min(s.width - first, (size_t)HR_SOFTMAX_SEGMENT);
    float values[SOFTMAX_ITEMS], maximum = -INFINITY, sum = 0;
    UNROLL
    for (int i = 0; i < SOFTMAX_ITEMS; i++) {
        const int c = i * blockDim.x + threadIdx.x;
        values[i] = c < count ? s.x[start + c] : -INFINITY;
        maximum = fmaxf(maximum, values[i]);
    }
    const bool is_second = write && segments > 1;
    float2 *parts = (float2 *)s.segments + blockIdx.x / segments * segments;
    for (int i = threadIdx.x; is_second && i < segments; i += blockDim.x)
        maximum = fmaxf(maximum, parts[i].x);
    maximum = block_reduce<true>(maximum, shared[0]);
    UNROLL
    for (int i = 0; i < SOFTMAX_ITEMS; i++) {
        values[i] = softmax_weight<EXTREME>(values[i], maximum, s.temperature);
        sum += is_second ? 0 : values[i];
    }
    for (int i = threadIdx.x; is_second && i < segments; i += blockDim.x)
        sum = fmaf(parts[i].y, softmax_weight<EXTREME>(parts[i].x, maximum, s.temperature), sum);
    sum = block_reduce(sum, shared[1]);
    if (!write) {
        if (threadIdx.x == 0)
            parts[blockIdx.x % segments] = {maximum, sum};
        return;
    }
    const float factor = sum == 0 ? 0 : 1 / sum;
    UNROLL
    for (int i = 0; i < SOFTMAX_ITEMS; i++)
        if (i * blockDim.x + threadIdx.x < count)
            s.out[start + i * blockDim.x + threadIdx.x] = values[i] * factor;
}

void hr_cuda_queue_softmax(hr_cuda_queue *queue, const hr_cuda_softmax *softmax, int rows)
{
    const int segments = (int)((softmax->width - 1) / HR_SOFTMAX_SEGMENT + 1);
    const int threads = round_up(ceil_div((int)min(softmax->width, (size_t)HR_SOFTMAX_SEGMENT), SOFTMAX_ITEMS), 32);
    const bool extreme = softmax->temperature < 0x1p-60F || softmax->temperature > 0x1p60F;
    for (int write = segments == 1; write < 2; write++)
        launch(queue, extreme ? softmax_kernel<true> : softmax_kernel<false>, rows * segments, threads, 0, *softmax,
               segments, write == 1);
}
