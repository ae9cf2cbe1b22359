/* Barriers in shared memory. One opens when its count of arrivals, and the bytes that they announced, have come. */
#ifndef HR_BACKENDS_CUDA_KERNELS_BARRIERS_CUH
#define HR_BACKENDS_CUDA_KERNELS_BARRIERS_CUH

#include "backends/cuda/kernels/instructions.cuh"

enum { BARRIER_BYTES = 8 };

DEVICE void make_barrier(uint32_t barrier, int count)
{
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

DEVICE void arrive_at(uint32_t barrier)
{
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier) : "memory");
}

/* For a barrier that opens once. It does not wait. */
DEVICE bool has_opened(uint32_t barrier)
{
    uint32_t open;
    asm volatile("{ .reg .pred open; mbarrier.test_wait.parity.shared.b64 open, [%1], 0; selp.u32 %0, 1, 0, open; }"
                 : "=r"(open)
                 : "r"(barrier)
                 : "memory");
    return open != 0;
}

/* `turn` counts the barrier's earlier openings. Only its lowest bit matters. */
DEVICE void await_barrier(uint32_t barrier, int turn)
{
#if __CUDA_ARCH__ >= 900
#define LOOK "mbarrier.try_wait"
#else
#define LOOK "mbarrier.test_wait"
#endif
    asm volatile("{ .reg .pred open; again: " LOOK ".parity.shared.b64 open, [%0], %1; @!open bra again; }"
                 :
                 : "r"(barrier), "r"(turn & 1)
                 : "memory");
#undef LOOK
}

#endif
