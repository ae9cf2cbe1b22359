/* Lets a kernel run on the host: each thread of a block is a coroutine, which waits at shuffles, barriers and mma.
 *
 * Threads run as far as they can, first to last in one block and last to first in the next, so a missing barrier shows.
 * The arithmetic of f16 is that of the toolkit's headers. A tensor core's sums are in f32, from left to right. */
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cuda_runtime.h>
#include <functional>
#include <ucontext.h>

#undef __shared__
#undef __forceinline__
#undef __grid_constant__
#undef __launch_bounds__
#define __shared__ static
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __builtin_assume(fact)
#define __noinline__
#define __expf expf
#define __ldcs(at) (*(at))
#define __uint_as_float hr_bits_float
#define __fdividef(a, b) ((a) / (b))
#define __float2int_rn(x) ((int)nearbyintf(x))
#define __cvta_generic_to_shared(pointer) 0
#define __syncthreads() barrier_wait(0, (int)blockDim.x / 32)
#define __syncwarp() ((void)exchange(0))
#define rsqrtf(x) (1 / sqrtf(x))
using std::max;

static int min(int a, int b)
{
    return std::min(a, b);
}

enum { MOST_WARPS = 8, NAMED_BARRIERS = 16, STACK_BYTES = 1 << 18 };

static uint3 threadIdx, blockIdx;
static dim3 blockDim;

static struct {
    ucontext_t context;
    bool has_ended;
    unsigned exchanges;
    char stack[STACK_BYTES];
} threads[32 * MOST_WARPS];

static struct meeting {
    int arrived;
    unsigned round;
} meetings[NAMED_BARRIERS + MOST_WARPS];

static ucontext_t host;
static std::function<void()> thread_body;
static bool has_moved;

static void meet(meeting &m, int count, bool waits)
{
    const unsigned round = m.round;
    has_moved = true;
    if (++m.arrived == count)
        m = {0, round + 1};
    while (waits && m.round == round)
        swapcontext(&threads[threadIdx.x].context, &host);
}

/* Gives what each lane of the warp offered. */
template <typename T> static const T *exchange(T own)
{
    static T offered[MOST_WARPS][2][32];
    T *all = offered[threadIdx.x / 32][threads[threadIdx.x].exchanges++ % 2];
    all[threadIdx.x % 32] = own;
    meet(meetings[NAMED_BARRIERS + threadIdx.x / 32], 32, true);
    return all;
}

template <typename T> static T __shfl_sync(unsigned, T value, int from)
{
    return exchange(value)[from];
}

template <typename T> static T __shfl_xor_sync(unsigned, T value, int bits)
{
    return exchange(value)[threadIdx.x % 32 ^ bits];
}

template <typename T> static T __shfl_up_sync(unsigned, T value, unsigned step)
{
    return exchange(value)[threadIdx.x % 32 < step ? threadIdx.x % 32 : threadIdx.x % 32 - step];
}

static bool __any_sync(unsigned, bool holds)
{
    const bool *all = exchange(holds);
    return std::count(all, all + 32, true) > 0;
}

static uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors)
{
    uint32_t result = 0;
    for (int i = 0; i < 4; i++)
        result |= (uint32_t)(((uint64_t)high << 32 | low) >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

static void barrier_wait(int id, int warps)
{
    meet(meetings[id], 32 * warps, true);
}

/* The functions of common.cuh that are machine instructions get other names, and are never called. */
#define launch unused_launch
#define barrier_wait unused_barrier_wait
#define barrier_arrive unused_barrier_arrive
#define prefetch_l1 unused_prefetch_l1
#define prefetch_l2 unused_prefetch_l2
#define mma unused_mma
#define two_f16 unused_two_f16
#define power_of_two unused_power_of_two
#define store_pair unused_store_pair
#define store_value unused_store_value
#include "backends/cuda/kernels/common.cuh"
#undef launch
#undef barrier_wait
#undef barrier_arrive
#undef prefetch_l1
#undef prefetch_l2
#undef mma
#undef two_f16
#undef power_of_two
#undef store_pair
#undef store_value

#define barrier_arrive(id, warps) meet(meetings[id], 32 * (warps), false)
#define prefetch_l1(at) ((void)*(const volatile uint8_t *)(at))
#define prefetch_l2 prefetch_l1
#define power_of_two exp2f

static void store_value(hr_cuda_rows rows, int token, int column, float value)
{
    rows.values[token * rows.width + column] = value;
}

static void store_pair(hr_cuda_rows rows, int token, int column, float first, float second)
{
    store_value(rows, token, column, first);
    store_value(rows, token, column + 1, second);
}

static uint32_t two_f16(float low, float high)
{
    return __half_as_ushort(__float2half_rn(low)) | (uint32_t)__half_as_ushort(__float2half_rn(high)) << 16;
}

/* The fragments of m16n8k16. */
template <bool BF16> static void mma(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1)
{
    static_assert(!BF16);
    struct fragments {
        float values[6][2];
    } own;
    const uint32_t words[6] = {a.x, a.y, a.z, a.w, b0, b1};
    for (int i = 0; i < 12; i++)
        own.values[i / 2][i % 2] = f16_value(words[i / 2] >> i % 2 * 16);
    const fragments *all = exchange(own);
    for (int i = 0; i < 4; i++) {
        const fragments *row = all + 4 * quad_id(), *column = all + 4 * (2 * quad_lane() + i % 2);
        for (int k = 0; k < 16; k++)
            sums[i] += row[k % 8 / 2].values[k / 8 * 2 + i / 2][k % 2] * column[k % 8 / 2].values[4 + k / 8][k % 2];
    }
}

static void run_thread()
{
    thread_body();
    threads[threadIdx.x].has_ended = has_moved = true;
}

/* False if its threads wait for one another for ever. */
static bool run_block()
{
    static bool is_backwards;
    is_backwards = !is_backwards;
    for (auto *thread = threads; thread < threads + blockDim.x; thread++) {
        getcontext(&thread->context);
        thread->context.uc_stack = {.ss_sp = thread->stack, .ss_size = STACK_BYTES};
        thread->context.uc_link = &host;
        makecontext(&thread->context, run_thread, 0);
        thread->has_ended = false;
        thread->exchanges = 0;
    }
    std::fill(std::begin(meetings), std::end(meetings), meeting{});
    for (bool has_any_moved = true; has_any_moved;) {
        has_any_moved = false;
        for (unsigned first = 0; first < blockDim.x; first += 32) {
            do {
                has_moved = false;
                for (unsigned i = first; i < first + 32; i++) {
                    threadIdx.x = is_backwards ? blockDim.x - 1 - i : i;
                    if (!threads[threadIdx.x].has_ended)
                        swapcontext(&host, &threads[threadIdx.x].context);
                }
                has_any_moved |= has_moved;
            } while (has_moved);
        }
    }
    return std::all_of(threads, threads + blockDim.x, [](const auto &thread) { return thread.has_ended; });
}

template <typename Kernel, typename... Arguments>
static void launch(hr_cuda_queue *queue, Kernel kernel, dim3 grid, int block_threads, size_t, Arguments... arguments)
{
    thread_body = [&] { kernel(arguments...); };
    blockDim = dim3(block_threads);
    for (unsigned i = 0; i < grid.x * grid.y * grid.z; i++) {
        blockIdx = {i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y};
        if (!run_block())
            queue->failure = cudaErrorLaunchFailure;
    }
}
