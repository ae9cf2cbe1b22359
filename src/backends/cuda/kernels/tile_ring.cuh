/* Bringing a warp's tiles from memory through a ring in shared memory, several at a time.
 *
 * Loads into registers cannot do that: the compiler counts them all on one scoreboard, so a warp that waits for its
 * oldest tile waits for its newest too. Here each slot has a barrier. Hopper fills a slot with one bulk copy, and
 * earlier cards with 16 bytes from each lane at a time. */
#ifndef HR_BACKENDS_CUDA_KERNELS_TILE_RING_CUH
#define HR_BACKENDS_CUDA_KERNELS_TILE_RING_CUH

#include "backends/cuda/kernels/barriers.cuh"
#include "backends/cuda/kernels/tiles.cuh"

/* The older spelling of a bulk copy may reach other blocks. Some cards after Hopper do that with a system call, for
 * which the driver keeps gigabytes, so it must not be in code that they compile. */
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12080
#define BULK_COPY "cp.async.bulk.shared::cta"
#elif defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define BULK_COPY "cp.async.bulk.shared::cluster"
#endif

enum { MOST_SLOTS = 16, RING_HEAD = MOST_SLOTS * BARRIER_BYTES };

/* The rings of a launch. */
struct ring_layout {
    int start, bytes; /* of the first in the block's shared memory, and of each */
    bool bulk;        /* if the code has it */
    bool once;        /* the tiles are seldom read again, so they should be the first to leave the second cache */
};

static inline int ring_bytes(hr_type type, int slots)
{
    return round_up(RING_HEAD + min(slots, (int)MOST_SLOTS) * tile_bytes(type), RING_HEAD);
}

/* Has the second cache fetch a run of memory, where there are bulk copies. A whole warp calls it. */
DEVICE void prefetch_once(const uint8_t *from, int bytes)
{
#ifdef BULK_COPY
    asm volatile(
        "{ .reg .pred one; .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
        "elect.sync _|one, 0xffffffff; @one cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, policy; }"
        :
        : "l"(from), "r"(bytes)
        : "memory");
#endif
}

struct tile_ring {
    uint32_t start;
    int bytes; /* of a tile */
    int slots, slot = 0, turn = 0;
    bool bulk = false;
    uint64_t policy;

    __device__ __forceinline__ tile_ring(const ring_layout &layout, int index, int bytes)
        : start(shared_address(shared_start()) + layout.start + index * layout.bytes), bytes(bytes),
          slots(min((layout.bytes - RING_HEAD) / bytes, (int)MOST_SLOTS))
    {
#ifdef BULK_COPY
        bulk = layout.bulk;
#endif
        if (lane_id() < slots)
            make_barrier(start + lane_id() * BARRIER_BYTES, bulk ? 1 : 32);
#ifdef BULK_COPY
        if (layout.once)
            asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
        else
            asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    }

    /* Starts a tile on its way to a slot that is new, or that was read. */
    __device__ __forceinline__ void fill(int which, const uint8_t *from) const
    {
        const uint32_t barrier = start + which * BARRIER_BYTES, to = start + RING_HEAD + which * bytes;
        __syncwarp();
#ifdef BULK_COPY
        if (bulk) {
            asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff;"
                         "@one mbarrier.arrive.expect_tx.shared.b64 _, [%0], %3;"
                         "@one " BULK_COPY ".global.mbarrier::complete_tx::bytes.L2::cache_hint "
                         "[%1], [%2], %3, [%0], %4; }"
                         :
                         : "r"(barrier), "r"(to), "l"(from), "r"(bytes), "l"(policy)
                         : "memory");
            return;
        }
#endif
        UNROLL
        for (int at = 0; at < bytes; at += 512)
            if (at + 512 <= bytes || at + lane_id() * 16 < bytes)
                copy_async((const uint4 *)__cvta_shared_to_generic(to + at) + lane_id(),
                           (const uint4 *)(from + at) + lane_id());
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
    }

    /* Waits for the oldest tile and reads it. Gives the slot that it leaves. */
    template <hr_type TYPE> __device__ __forceinline__ int take(tile<TYPE> &t)
    {
        const int taken = slot;
        await_barrier(start + slot * BARRIER_BYTES, turn);
        load_tile<true>(t, (const uint8_t *)__cvta_shared_to_generic(start + RING_HEAD + slot * bytes));
        if (++slot == slots)
            slot = 0, turn++;
        return taken;
    }
};

#endif
