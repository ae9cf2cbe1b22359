/* The machine instructions that tiles need. The rest of their code is plain C++, which a test runs with no GPU. */
#ifndef HR_BACKENDS_CUDA_KERNELS_INSTRUCTIONS_CUH
#define HR_BACKENDS_CUDA_KERNELS_INSTRUCTIONS_CUH

#include "backends/cuda/kernels/common.cuh"

/* Loads 2, 4, 8 or 16 bytes. Weights are read once, so they pass the first cache by and leave it to the activations. */
template <int BYTES> DEVICE void load_once(uint32_t *to, const uint8_t *from)
{
#define LOAD "ld.global.nc.L1::no_allocate"
    if constexpr (BYTES == 16)
        asm volatile(LOAD ".v4.u32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "l"(from));
    else if constexpr (BYTES == 8)
        asm volatile(LOAD ".v2.u32 {%0,%1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
    else if constexpr (BYTES == 4)
        asm volatile(LOAD ".u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
    else
        asm volatile(LOAD ".u16 %0, [%1];" : "=r"(to[0]) : "l"(from));
#undef LOAD
}

DEVICE uint32_t fma_pair(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

/* As __byte_perm, but a selector with its fourth bit set gives the sign of its byte: 0 for a byte below 128. */
DEVICE uint32_t permute(uint32_t low, uint32_t high, uint32_t selectors)
{
    uint32_t result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selectors));
    return result;
}

/* The start and the end of the shared memory that the launch asked for. */
DEVICE uint8_t *shared_start()
{
    extern __shared__ __align__(128) uint8_t launch_memory[];
    return launch_memory;
}

DEVICE uint8_t *shared_end()
{
    uint32_t size;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(size));
    return shared_start() + size;
}

#endif
