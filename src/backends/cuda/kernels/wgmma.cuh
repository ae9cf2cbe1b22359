/* What Hopper's kernels share. Its wgmma multiplies 64 rows in the registers of four warps by a matrix in shared
 * memory, and gives the bits of the mma that it stands for.
 *
 * A block has two such groups that sum, and one that feeds them through a ring of stages. A stage holds pieces: what a
 * warp loads as the second operands of two mma, which is 8 rows by one word, written as four matrices of 8 x 8. */
#ifndef HR_BACKENDS_CUDA_KERNELS_WGMMA_CUH
#define HR_BACKENDS_CUDA_KERNELS_WGMMA_CUH

#include "backends/cuda/kernels/cluster.cuh"

enum {
    SUMMING_WARPS = 8,
    FEEDING_WARPS = 4,
    HOPPER_THREADS = 32 * (SUMMING_WARPS + FEEDING_WARPS),
    STAGES = 4,
    PAIR = 2,
    PIECE_BYTES = 32 * sizeof(uint4),
};

/* Shared memory starts with the stages, and then two barriers for each. */
template <int PIECES> struct stage_ring {
    static constexpr int STAGE_BYTES = PIECES * PIECE_BYTES, BYTES = STAGES * STAGE_BYTES + 128;

    DEVICE uint32_t stage(uint32_t step)
    {
        return shared_address(shared_start()) + step % STAGES * STAGE_BYTES;
    }

    DEVICE uint32_t filled(uint32_t step)
    {
        return stage(0) + STAGES * STAGE_BYTES + step % STAGES * 2 * BARRIER_BYTES;
    }

    DEVICE uint32_t emptied(uint32_t step)
    {
        return filled(step) + BARRIER_BYTES;
    }

    /* The whole block calls it. */
    DEVICE void make()
    {
        if (threadIdx.x < STAGES) {
            make_barrier(filled(threadIdx.x), FEEDING_WARPS);
            make_barrier(emptied(threadIdx.x), SUMMING_WARPS);
        }
        __syncthreads();
    }

    /* For a pair of blocks with the same stages, which lie ready in memory. The whole pair calls it. */
    DEVICE void make_paired()
    {
        if (threadIdx.x < STAGES) {
            make_barrier(filled(threadIdx.x), 1);
            make_barrier(emptied(threadIdx.x), PAIR * SUMMING_WARPS);
        }
        share_barriers();
    }

    /* One thread of each block fetches half of every stage for both. It returns when the other is done with this block.
     */
    DEVICE void fill_paired(const uint8_t *stages, int steps)
    {
        const int own = blockIdx.x % PAIR * (STAGE_BYTES / PAIR);
        ROLLED
        for (int step = 0; step < steps + STAGES; step++, stages += STAGE_BYTES) {
            await_barrier(emptied(step), step / STAGES + 1);
            if (step >= steps)
                continue;
            announce_bytes(filled(step), STAGE_BYTES);
            asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
                         "[%0], [%1], %2, [%3], %4;"
                         :
                         : "r"(stage(step) + own), "l"(stages + own), "n"(STAGE_BYTES / PAIR), "r"(filled(step)),
                           "h"((uint16_t)((1 << PAIR) - 1))
                         : "memory");
        }
    }

    /* Each feeding warp gives a quarter of the pieces. */
    DEVICE void fill(uint32_t step, const uint4 (&pieces)[PIECES / FEEDING_WARPS])
    {
        await_barrier(emptied(step), step / STAGES + 1); /* open at first */
        const uint32_t to = stage(step) + (warp_id() - SUMMING_WARPS) * (STAGE_BYTES / FEEDING_WARPS) + lane_id() * 16;
        UNROLL
        for (int i = 0; i < PIECES / FEEDING_WARPS; i++)
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(to + i * PIECE_BYTES),
                         "r"(pieces[i].x), "r"(pieces[i].y), "r"(pieces[i].z), "r"(pieces[i].w)
                         : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        arrive(filled(step));
    }

    DEVICE void await(uint32_t step)
    {
        await_barrier(filled(step), step / STAGES);
    }

    /* A summing warp calls it once its wgmma on the stage have ended. */
    DEVICE void release(uint32_t step)
    {
        arrive_in_cluster(emptied(step));
    }

    DEVICE void arrive(uint32_t barrier)
    {
        __syncwarp();
        asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; @one mbarrier.arrive.shared.b64 _, [%0]; }"
                     :
                     : "r"(barrier)
                     : "memory");
    }
};

/* These move registers from the feeding warps to the summing ones. Each must open its own side of one branch. */
DEVICE void become_feeder()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 88;");
}

DEVICE void become_summer()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 208;");
}

#define FOUR(g) "+f"(sums[g][0]), "+f"(sums[g][1]), "+f"(sums[g][2]), "+f"(sums[g][3])
#define THIRTY_TWO(g) FOUR(g), FOUR(g + 1), FOUR(g + 2), FOUR(g + 3), FOUR(g + 4), FOUR(g + 5), FOUR(g + 6), FOUR(g + 7)
#define FIRST_SUMS                                           \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
    "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define SECOND_SUMS                                                    \
    "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
    "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define OPERANDS "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor), "n"(ADDS ? 1 : 0)
#define WGMMA(type)                                                                                               \
    if constexpr (GROUPS == 8)                                                                                    \
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" FIRST_SUMS                  \
                     "}, {%32,%33,%34,%35}, %36, %37, 1, 1, 0;"                                                   \
                     : THIRTY_TWO(0)                                                                              \
                     : OPERANDS);                                                                                 \
    else                                                                                                          \
        asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {" FIRST_SUMS "," SECOND_SUMS \
                     "}, {%64,%65,%66,%67}, %68, %69, 1, 1, 0;"                                                   \
                     : THIRTY_TWO(0), THIRTY_TWO(8)                                                               \
                     : OPERANDS)

/* Stands for an mma on each of 8 or 16 groups of 8 rows, which have WORDS pieces each. `at` is the first group's half
 * of a piece. Unless it ADDS, the sums start from zero. */
template <bool BF16, int WORDS, bool ADDS = true, int GROUPS>
DEVICE void start_wgmma(float (&sums)[GROUPS][4], uint4 a, uint32_t at)
{
    const uint64_t descriptor = at >> 4 & 0x3fff | 8ULL << 16 | (uint64_t)(WORDS * PIECE_BYTES / 16) << 32;
    if constexpr (BF16) {
        WGMMA("bf16");
    } else {
        WGMMA("f16");
    }
}

/* Keeps the compiler from moving a use of the sums across this place. */
template <int GROUPS> DEVICE void pin_sums(float (&sums)[GROUPS][4])
{
    UNROLL
    for (int g = 0; g < GROUPS; g++)
        asm volatile("" : FOUR(g)::"memory");
}

/* A batch of wgmma stands between these two. */
DEVICE void begin_wgmma()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void commit_wgmma()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits until no more than RUNNING batches run. */
template <int RUNNING> DEVICE void await_wgmma()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(RUNNING) : "memory");
}

#endif
