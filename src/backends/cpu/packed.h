/* How the CPU holds a matrix. One layout serves every tier, one token and many.
 *
 * A panel is 16 rows that lie across the lanes of a vector, so no sum is ever horizontal. A panel's block is the
 * same block of its 16 rows, transposed: first each f16 field (16 x 2 bytes), then each 32-bit word (16 x 4 bytes).
 * In every block type a word holds the codes of four neighbouring columns, which is what a byte dot product wants.
 * A strip is two panels whose blocks take turns, and is one run of memory. Nothing is added, so the packed matrix
 * has the size of the stored one, but for zero rows up to a whole strip. */
#ifndef HR_BACKENDS_CPU_PACKED_H
#define HR_BACKENDS_CPU_PACKED_H

#include "base/numbers.h"
#include "base/pool.h"
#include "formats/types.h"

#define HR_INLINE static inline __attribute__((always_inline))

enum {
    HR_LANES = 16,
    HR_STRIP_PANELS = 2,
    HR_STRIP_ROWS = HR_STRIP_PANELS * HR_LANES,
    HR_CHUNK = 256, /* columns that a kernel takes at a time: a block of the K types */
};

typedef struct hr_layout {
    int values;          /* in a block. The float types are given blocks of two */
    int halves, half_at; /* the f16 fields, and where they start in a stored block */
    int words, word_at;
    /* A weight is scale * (code - offset), less a minimum if the type has them. `group` weights share a scale. */
    int group, offset;
    bool has_minimums;
} hr_layout;

/* type, then its hr_layout */
#define HR_FLOAT_TYPES(X)    \
    X(HR_F32, 2, 0, 0, 2, 0) \
    X(HR_F16, 2, 2, 0, 0, 0) \
    X(HR_BF16, 2, 0, 0, 1, 0)
#define HR_BLOCK_TYPES(X)                     \
    X(HR_Q4_0, 32, 1, 0, 4, 2, 32, 8)         \
    X(HR_Q5_0, 32, 1, 0, 5, 2, 32, 16)        \
    X(HR_Q8_0, 32, 1, 0, 8, 2, 32, 128)       \
    X(HR_Q4_K, 256, 2, 0, 35, 4, 32, 0, true) \
    X(HR_Q5_K, 256, 2, 0, 43, 4, 32, 0, true) \
    X(HR_Q6_K, 256, 1, 208, 52, 0, 16, 32)

/* Inlined with a constant type, this and all that follows from it are constants. */
HR_INLINE hr_layout hr_layout_of(hr_type type)
{
#define LAYOUT(name, ...) \
    case name:            \
        return (hr_layout){__VA_ARGS__};
    switch (type) {
        HR_FLOAT_TYPES(LAYOUT)
        HR_BLOCK_TYPES(LAYOUT)
    default:
        __builtin_unreachable();
    }
#undef LAYOUT
}

HR_INLINE bool hr_is_block_type(hr_type type)
{
    return hr_layout_of(type).group != 0;
}

HR_INLINE size_t hr_panel_block_bytes(hr_type type)
{
    return (size_t)HR_LANES * (size_t)(2 * hr_layout_of(type).halves + 4 * hr_layout_of(type).words);
}

typedef struct hr_packed {
    hr_type type;
    size_t rows, columns;
    size_t strips, strip_bytes;
    uint8_t *data; /* aligned to 64 bytes */
} hr_packed;

/* Everything but `data`. */
hr_packed hr_packed_describe(const hr_matrix *matrix);

static inline size_t hr_packed_bytes(const hr_packed *packed)
{
    return hr_size_mul(packed->strips, packed->strip_bytes);
}

/* Packs each matrix whose hr_packed has strips, one after another, into the zeroed `memory`, and sets its `data`.
 * A mapped source leaves resident memory as it is read, so the weights are never held twice. */
void hr_pack(hr_pool *pool, const hr_matrix *matrices, hr_packed *packed, size_t count, uint8_t *memory);

#endif
