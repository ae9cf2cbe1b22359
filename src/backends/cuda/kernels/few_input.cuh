/* A summing warp's activations, in product_few.cu. They are asked for after the wait, and then awaited. */
#ifndef HR_BACKENDS_CUDA_KERNELS_FEW_INPUT_CUH
#define HR_BACKENDS_CUDA_KERNELS_FEW_INPUT_CUH

#include "backends/cuda/kernels/epilogue.cuh"

enum { HELD_WORDS = 32 }; /* of one token, which a warp keeps in shared memory */

/* Groups of 8 tokens come through the first cache, which the blocks of a processor share, and are loaded a run of words
 * ahead. */
template <int GROUPS, int WORDS> struct grouped_input {
    static constexpr int RUN = WORDS < 4 / GROUPS ? WORDS : 4 / GROUPS;
    const uint4 *x[GROUPS];
    int at = 0, end; /* of the next run, and of the segment */
    uint4 now[GROUPS][RUN], next[GROUPS][RUN];

    /* The segment is `count` tiles from `first`. */
    __device__ __forceinline__ grouped_input(const hr_cuda_product &p, const hr_cuda_job &job, int first, int count,
                                             uint4 *)
        : end(count * WORDS * 4)
    {
        UNROLL
        for (int g = 0; g < GROUPS; g++)
            x[g] = rounded_input(p, job, job.first + 8 * g + quad_id()) + first * WORDS * 4 + quad_lane();
        load_run();
    }

    __device__ __forceinline__ void load_run()
    {
        UNROLL
        for (int i = 0; i < GROUPS * RUN; i++) {
            uint4 &to = next[i / RUN][i % RUN];
            asm volatile("ld.global.v4.u32 {%0,%1,%2,%3}, [%4];"
                         : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                         : "l"(x[i / RUN] + at + i % RUN * 4)
                         : "memory");
        }
        at = at + RUN * 4 == end ? 0 : at + RUN * 4;
    }

    __device__ __forceinline__ void await()
    {
    }

    __device__ __forceinline__ void open_tile(int, int)
    {
    }

    /* Call for each word in turn. */
    __device__ __forceinline__ void take_word(int word, uint4 (&operands)[GROUPS])
    {
        if (word % RUN == 0) {
            UNROLL /* nvcc miscompiles a memcpy here: it copies the first group alone */
            for (int i = 0; i < GROUPS * RUN; i++)
                now[i / RUN][i % RUN] = next[i / RUN][i % RUN];
            load_run();
        }
        UNROLL
        for (int g = 0; g < GROUPS; g++)
            operands[g] = now[g][word % RUN];
    }
};

/* One token's segment is small, so it is kept in shared memory: whole if it fits, and otherwise in a ring. Its row
 * follows from the block, since each job of one token has a row of its own. */
template <int WORDS> struct single_input {
    static constexpr int SLOTS = HELD_WORDS / WORDS, DEPTH = SLOTS * 3 / 4;
    const uint4 *x;
    uint4 *ring;
    const uint4 *now;
    int turn = 0;

    __device__ __forceinline__ single_input(const hr_cuda_product &p, const hr_cuda_job &, int first, int count,
                                            uint4 *shared)
        : x((const uint4 *)(p.x.rounded + rounded_index(p.x.width, p.sources != NULL ? 0 : blockIdx.y, 0)) +
            first * WORDS * 4 + lane_id()),
          ring(shared)
    {
        if (p.is_unrounded) {
            if (const int column = (first * WORDS + lane_id()) * 32; lane_id() < count * WORDS && column < p.x.width)
                prefetch_l1(p.x.values + column);
            ROLLED
            for (int i = lane_id(); i < count * WORDS * 4; i += 32)
                ring[i] = round_eight(p.x.values, rounded_column((first * WORDS * 4 + i) * 8), p.x.width);
        } else {
            UNROLL
            for (int i = 0; i < HELD_WORDS * 4; i += 32)
                if (i + lane_id() < (count <= SLOTS ? count : DEPTH) * WORDS * 4)
                    copy_async(ring + i + lane_id(), x + i);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    __device__ __forceinline__ void await()
    {
        asm volatile("cp.async.wait_group 0;" ::: "memory");
        __syncwarp();
    }

    __device__ __forceinline__ void open_tile(int across, int count)
    {
        now = ring + (count <= SLOTS ? across : turn & SLOTS - 1) * WORDS * 4 + quad_lane();
        if (count <= SLOTS)
            return;
        asm volatile("cp.async.wait_group %0;" ::"n"(DEPTH - 1) : "memory");
        __syncwarp();
        const int ahead = across + DEPTH < count ? across + DEPTH : across + DEPTH - count;
        if (lane_id() < WORDS * 4)
            copy_async(ring + (turn + DEPTH & SLOTS - 1) * WORDS * 4 + lane_id(), x + ahead * WORDS * 4);
        asm volatile("cp.async.commit_group;" ::: "memory");
        turn++;
    }

    __device__ __forceinline__ void take_word(int word, uint4 (&operands)[1]) const
    {
        operands[0] = now[word * 4];
    }
};

#endif
