/* The two tiers of AArch64. Both need the dot product, and they differ only in products of many tokens. Other
 * processors see an empty file. */
#include "backends/cpu/kernels.h"

#if defined(__aarch64__)

#include "backends/cpu/neon.h"

#define TIER_KERNELS hr_neon_kernels
#define TIER_NAME "neon"

/* Of the 32 registers, a tile of 8-bit sums keeps 12 for a group and 12 for its block, and one of float sums 16. */
enum {
    TILE_PANELS = 1,
    TILE_TOKENS = 3,
    FLOAT_TILE_TOKENS = 4,
    ATTENTION_VECTORS = 4,
    NARROW_SUMS = 0,
    SHORT_PRODUCTS = 0,
    SIGNED_CODES = 1,
};
#define HAS_BYTE_SHIFTS
#define HAS_FMA_BY

#include "backends/cpu/kernels/table.h"

#include "backends/cpu/kernels/product_i8mm.h"

const hr_cpu_kernels hr_i8mm_kernels = KERNEL_TABLE("i8mm", multiply_many_i8mm);

#endif
