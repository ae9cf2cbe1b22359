/* What the kernels share: launching, waiting, sums across threads, and the forms of a row. */
#ifndef HR_BACKENDS_CUDA_KERNELS_COMMON_CUH
#define HR_BACKENDS_CUDA_KERNELS_COMMON_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <float.h>

#include "backends/cuda/kernels.h"

#define DEVICE static __device__ __forceinline__
#define BOTH static __host__ __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define UNROLL_4 _Pragma("unroll 4")
#define ROLLED _Pragma("unroll 1")
#define ARGUMENTS const __grid_constant__

constexpr unsigned ALL_LANES = 0xffffffffU;

BOTH constexpr int ceil_div(int value, int unit)
{
    return (value + unit - 1) / unit;
}

BOTH constexpr int round_up(int value, int unit)
{
    return ceil_div(value, unit) * unit;
}

enum { BLOCK_OVERHEAD = 1024 }; /* bytes of shared memory that the driver takes for each block */

/* What a launch may ask for. It leaves room for a few variables. */
static inline int most_shared_bytes(const hr_cuda_queue *queue)
{
    return queue->shared_bytes - 2 * BLOCK_OVERHEAD;
}

enum { PORTABLE_CLUSTER = 8 };

struct launch_grid {
    dim3 blocks;
    unsigned cluster; /* neighbouring blocks that can reach each other's shared memory */

    launch_grid(dim3 blocks, int cluster = 1) : blocks(blocks), cluster(cluster)
    {
    }

    launch_grid(unsigned blocks) : launch_grid(dim3(blocks))
    {
    }
};

template <typename... Parameters, typename... Arguments>
static void launch(hr_cuda_queue *queue, void (*kernel)(Parameters...), launch_grid grid, int threads,
                   size_t shared_bytes, Arguments... arguments)
{
    cudaLaunchAttribute attributes[3] = {};
    unsigned count = 0;
    if (queue->dependent_launch) {
        attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
#if CUDART_VERSION >= 12050
    if (queue->shared_part != 0) {
        attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
        attributes[count++].val.sharedMemCarveout = 100 * queue->shared_part / queue->shared_bytes;
    }
#endif
    if (grid.cluster > 1) {
        attributes[count].id = cudaLaunchAttributeClusterDimension;
        attributes[count++].val.clusterDim = {grid.cluster, 1, 1};
    }
    if (queue->failure == cudaSuccess && grid.cluster > PORTABLE_CLUSTER)
        queue->failure = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    const cudaLaunchConfig_t config = {grid.blocks, dim3(threads), shared_bytes, queue->stream, attributes, count};
    if (queue->failure == cudaSuccess && shared_bytes > 32 << 10) /* 48 KB, with the variables, need no asking */
        queue->failure =
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_shared_bytes(queue));
    if (queue->failure == cudaSuccess)
        queue->failure = cudaLaunchKernelEx(&config, kernel, arguments...);
}

DEVICE void let_next_kernel_start()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Every kernel calls this, in at least one block, so waiting for one kernel is waiting for all before it. */
DEVICE void wait_for_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void begin_kernel()
{
    let_next_kernel_start();
    wait_for_earlier_kernels();
}

/* Named barriers, for some of a block's warps. `warps` counts those that wait and those that only arrive. */
DEVICE void barrier_wait(int id, int warps)
{
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(32 * warps) : "memory");
}

DEVICE void barrier_arrive(int id, int warps)
{
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(32 * warps) : "memory");
}

DEVICE uint32_t shared_address(const void *at)
{
    return (uint32_t)__cvta_generic_to_shared(at);
}

DEVICE void copy_async(const uint4 *shared, const uint4 *from)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(from) : "memory");
}

DEVICE void prefetch_l1(const void *at)
{
    asm volatile("prefetch.global.L1 [%0];" ::"l"(at));
}

DEVICE void prefetch_l2(const void *at)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

/* In the fragments of a tensor core, a lane is one of 4 in one of 8 quads. */
DEVICE int lane_id()
{
    return threadIdx.x % 32;
}

DEVICE int quad_id()
{
    return threadIdx.x % 32 / 4;
}

DEVICE int quad_lane()
{
    return threadIdx.x % 4;
}

DEVICE int warp_id()
{
    return threadIdx.x / 32;
}

/* Tells the compiler that all lanes have this value. It then lies in a register that the warp shares, and a branch on
 * it is known to keep the warp together. */
DEVICE int uniform(int value)
{
    return __shfl_sync(ALL_LANES, value, 0);
}

/* Over the lanes that differ in the bits from `low` up to `high`. Every lane gets the same bits. */
DEVICE float lanes_sum(float value, int low = 1, int high = 16)
{
    UNROLL
    for (int bit = low; bit <= high; bit *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, bit);
    return value;
}

DEVICE float lanes_max(float value, int low = 1, int high = 16)
{
    UNROLL
    for (int bit = low; bit <= high; bit *= 2)
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, bit));
    return value;
}

/* The sum or maximum over a block. Each call needs 32 floats of shared memory of its own. */
template <bool MAXIMUM = false> DEVICE float block_reduce(float value, float *shared)
{
    value = MAXIMUM ? lanes_max(value) : lanes_sum(value);
    if (lane_id() == 0)
        shared[warp_id()] = value;
    __syncthreads();
    value = lane_id() < blockDim.x / 32 ? shared[lane_id()] : MAXIMUM ? -INFINITY : 0;
    return MAXIMUM ? lanes_max(value) : lanes_sum(value);
}

/* 16 x 8 sums += 16 x 16 values * 16 x 8 values, in bf16 or f16. */
template <bool BF16> DEVICE void mma(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1)
{
#define MMA(type)                                                                                             \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, " \
        "{%0,%1,%2,%3};"                                                                                      \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                          \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
    if constexpr (BF16)
        MMA("bf16");
    else
        MMA("f16");
#undef MMA
}

DEVICE uint32_t two_bf16(float low, float high)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE uint32_t two_f16(float low, float high)
{
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE float f16_value(uint32_t bits)
{
    return __half2float(__ushort_as_half((unsigned short)bits));
}

DEVICE float power_of_two(float exponent)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

/* Its error is small beside 1, which is all that a cap needs. */
DEVICE float quick_tanh(float x)
{
    return 1 - __fdividef(2, __expf(2 * fminf(x, 20)) + 1) + (x != x ? x : 0);
}

DEVICE float vector_value(hr_cuda_vector vector, size_t index)
{
    if (vector.type == HR_F32)
        return ((const float *)vector.data)[index];
    const uint32_t bits = ((const uint16_t *)vector.data)[index];
    return vector.type == HR_F16 ? f16_value(bits) : __uint_as_float(bits << 16);
}

/* A lane of a product owns 32 neighbouring columns of a step, and reads them 8 at a time. So that the four lanes of a
 * quad read one run of memory, a rounded row holds each step as [which 8, which lane, 8]. */
DEVICE int rounded_column(int column)
{
    return column & ~0x78 | column >> 2 & 0x18 | column << 2 & 0x60;
}

DEVICE uint32_t rounded_stride(int width)
{
    return (width + HR_ROUNDED_UNIT - 1) & -HR_ROUNDED_UNIT;
}

DEVICE size_t rounded_index(int width, int token, int column)
{
    return (size_t)(uint32_t)token * rounded_stride(width) + (uint32_t)rounded_column(column);
}

DEVICE int squares_stride(int width)
{
    return round_up(ceil_div(width, HR_TILE_ROWS), HR_SQUARES_UNIT);
}

/* One over the root mean square of a row. One whose squares overflow gives NaN. */
DEVICE float inverse_root(float squares, int width, float epsilon)
{
    const float mean = squares / (float)width + epsilon;
    return mean == 0 ? 0 : mean == INFINITY ? NAN : rsqrtf(mean);
}

/* Columns `first` to `first` + 7 of a row, or zeros past its end. */
DEVICE uint4 round_eight(const float *row, int first, int width)
{
    __align__(16) float x[8];
    if (first + 8 <= width && (uintptr_t)row % sizeof(float4) == 0) {
        *(float4 *)x = ((const float4 *)(row + first))[0];
        *(float4 *)(x + 4) = ((const float4 *)(row + first))[1];
    } else {
        UNROLL
        for (int i = 0; i < 8; i++)
            x[i] = first + i < width ? row[first + i] : 0;
    }
    return {two_bf16(x[0], x[1]), two_bf16(x[2], x[3]), two_bf16(x[4], x[5]), two_bf16(x[6], x[7])};
}

DEVICE void store_rounded(hr_cuda_rows rows, int token, int column, float value)
{
    rows.rounded[rounded_index(rows.width, token, column)] = (uint16_t)two_bf16(value, 0);
}

/* The column and the width are even. */
DEVICE void store_pair(hr_cuda_rows rows, int token, int column, float first, float second)
{
    if (rows.values != NULL)
        *(float2 *)(rows.values + (size_t)token * rows.width + column) = {first, second};
    if (rows.rounded != NULL)
        *(uint32_t *)(rows.rounded + rounded_index(rows.width, token, column)) = two_bf16(first, second);
}

/* Likewise for fours. */
DEVICE void store_four(hr_cuda_rows rows, int token, int column, float4 v)
{
    if (rows.values != NULL)
        *(float4 *)(rows.values + (size_t)token * rows.width + column) = v;
    if (rows.rounded != NULL)
        *(uint2 *)(rows.rounded + rounded_index(rows.width, token, column)) = {two_bf16(v.x, v.y), two_bf16(v.z, v.w)};
}

DEVICE void store_value(hr_cuda_rows rows, int token, int column, float value)
{
    if (rows.values != NULL)
        rows.values[(size_t)token * rows.width + column] = value;
    if (rows.rounded != NULL)
        store_rounded(rows, token, column, value);
}

#endif
