/* Barriers that the other blocks of a cluster can reach. Only Hopper's own kernels use them. */
#ifndef HR_BACKENDS_CUDA_KERNELS_CLUSTER_CUH
#define HR_BACKENDS_CUDA_KERNELS_CLUSTER_CUH

#include "backends/cuda/kernels/barriers.cuh"

/* Waits until every block has made its barriers. The whole cluster calls it. */
DEVICE void share_barriers()
{
    __syncwarp();
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned;"
                 "barrier.cluster.wait.aligned;" ::
                     : "memory");
}

/* One arrival, which leaves the barrier shut until the bytes have come. */
DEVICE void announce_bytes(uint32_t barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/* A warp arrives once at this barrier in each block. */
DEVICE void arrive_in_cluster(uint32_t barrier)
{
    __syncwarp();
    asm volatile("{ .reg .pred exists; .reg .b32 blocks, theirs; mov.u32 blocks, %%cluster_nctarank;"
                 "setp.lt.u32 exists, %1, blocks; @exists mapa.shared::cluster.u32 theirs, %0, %1;"
                 "@exists mbarrier.arrive.shared::cluster.b64 _, [theirs]; }"
                 :
                 : "r"(barrier), "r"(lane_id())
                 : "memory");
}

#endif
