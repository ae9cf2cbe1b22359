/* Reading each token's argmax out of the slots that a product filled. */
#include "backends/cuda/kernels/epilogue.cuh"

/* A warp for each token. */
static __global__ void choice_kernel(ARGUMENTS hr_cuda_choice c)
{
    begin_kernel();
    unsigned long long *slot = c.best + (size_t)blockIdx.x * HR_BEST_SLOTS + lane_id();
    unsigned long long key = *slot;
    *slot = 0;
    const bool saw_nan = __shfl_sync(ALL_LANES, key, NAN_SLOT) != 0;
    key = lane_id() == NAN_SLOT ? 0 : key;
    UNROLL
    for (int bit = 1; bit < 32; bit *= 2)
        key = max(key, __shfl_xor_sync(ALL_LANES, key, bit));
    if (lane_id() != 0)
        return;
    const uint32_t ranked = key >> 32;
    const float value = key == 0 ? NAN : __uint_as_float(ranked >> 31 ? ranked & 0x7fffffff : ~ranked);
    if (c.indices != NULL)
        c.indices[blockIdx.x] =
            key == 0 || (c.strict && (saw_nan || isinf(value))) ? HR_NO_INDEX : (int32_t) ~(uint32_t)key;
    if (c.values != NULL)
        c.values[blockIdx.x] = c.soft_cap > 0 ? c.soft_cap * tanhf(value / c.soft_cap) : value;
}

void hr_cuda_queue_choice(hr_cuda_queue *queue, const hr_cuda_choice *choice, int tokens)
{
    launch(queue, choice_kernel, tokens, 32, 0, *choice);
}
