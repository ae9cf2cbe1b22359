/* A summing warp's tiles in product_few.cu: one segment of each of its block's rows, through a ring.
 *
 * A block that starts early has to ask for weights gently. A kernel ends only when all the loads of its processors have
 * come, those of other kernels too, and its own wait in the same queues. So a burst would hold up the kernel that the
 * block is waiting for. Instead each warp asks for a tile whenever memory has had time for one from every warp. */
#ifndef HR_BACKENDS_CUDA_KERNELS_TILE_STREAM_CUH
#define HR_BACKENDS_CUDA_KERNELS_TILE_STREAM_CUH

#include "backends/cuda/kernels/tile_ring.cuh"

/* What a warp asks for before the earlier kernels have ended. */
struct lead_in {
    int at_once;           /* tiles */
    int beyond;            /* tiles after those that fill its ring, which go to the second cache */
    float clocks_for_byte; /* its pace, or 0 if it never has to wait */
};

struct tile_cursor {
    const uint8_t *at;
    int left, count; /* tiles in all, and in a row */
    int left_in_row, jump;

    __device__ __forceinline__ void advance(int bytes)
    {
        at += (size_t)(uint32_t)(left_in_row == 1 ? jump : 1) * (uint32_t)bytes;
        left_in_row = left_in_row == 1 ? count : left_in_row - 1;
        left--;
    }
};

/* False if the earlier kernels end first, which opens the barrier `ended`. */
DEVICE bool idle_until(uint32_t due, uint32_t ended)
{
    while (!uniform(has_opened(ended))) {
        if (uniform((uint32_t)clock() - due) >= 0)
            return true;
        __nanosleep(30);
    }
    return false;
}

struct tile_stream {
    tile_ring ring;
    tile_cursor next;
    int filled = 0; /* slots that have had a tile */

    __device__ __forceinline__ void refill(int slot)
    {
        if (next.left <= 0)
            return;
        ring.fill(slot, next.at);
        next.advance(ring.bytes);
    }

    __device__ __forceinline__ void fill_rest()
    {
        ROLLED
        for (; filled < ring.slots && next.left > 0; filled++)
            refill(filled);
    }

    /* `warp` is its number in the launch, which spreads the warps' turns evenly. */
    __device__ __forceinline__ void lead(const lead_in &way, int warp, uint32_t ended)
    {
        constexpr uint32_t GOLDEN = 0x9e3779b9U;
        const uint32_t gap = (uint32_t)(way.clocks_for_byte * (float)ring.bytes);
        uint32_t due = (uint32_t)clock() + __umulhi(GOLDEN * warp, gap);
        ROLLED
        for (; filled < ring.slots && next.left > 0; filled++, due += gap) {
            if (filled >= way.at_once && !idle_until(due, ended))
                return;
            refill(filled);
        }
        tile_cursor ahead = next;
        ROLLED
        for (int i = 0; i < way.beyond && ahead.left > 0 && idle_until(due, ended); i++, due += gap) {
            prefetch_once(ahead.at, ring.bytes);
            ahead.advance(ring.bytes);
        }
    }
};

#endif
