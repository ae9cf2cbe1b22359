/* How the CPU holds a matrix. One layout serves every tier, one token and many.
 *
 * A panel is 16 rows that lie across the lanes of a vector, so no sum is ever horizontal. A panel's block is the
 * same block of its 16 rows, transposed: first each f16 field (16 x 2 bytes), then each 32-bit word (16 x 4 bytes).
 * In every block type a word holds the codes of four neighbouring columns, which is what a byte dot product wants.
 * A strip is two panels whose blocks take turns, and is one run of memory. Nothing is added, so the packed matrix
 * has the size of the stored one, but for zero rows up to a whole strip, and 2 bytes in a block of IQ4_XS or IQ1_M.
 * An MXFP4 block opens with its 16 exponents. An FP8 block is its 16 scales, and then 16 bytes for each column. */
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
    int halves, half_at; /* the f16 fields, and where they start in a stored block, or in one from hr_repack */
    int words, word_at;
    /* A weight is scale * (code - offset), less a minimum if the type has them. `group` weights share a scale. */
    int group, offset;
    bool has_minimums;
    bool has_base; /* a block's second half is added to step * code */
    bool is_repacked, has_codebook;
    float unit;  /* if not 0, it multiplies the first half */
    hr_type kin; /* if not 0, the type whose tiles multiply these codes too, once they are bytes */
} hr_layout;

/* type, then its hr_layout. FP8 counts as a float type, since its weights are no integers. */
#define HR_FLOAT_TYPES(X)     \
    X(HR_F32, 2, 0, 0, 2, 0)  \
    X(HR_F16, 2, 2, 0, 0, 0)  \
    X(HR_BF16, 2, 0, 0, 1, 0) \
    X(HR_FP8, 32, 0, 0, 9, 0)
/* The block types with tiles of their own. IQ2_S has them too. */
#define HR_TILED_TYPES(X)                                \
    X(HR_Q4_0, 32, 1, 0, 4, 2, 32, 8)                    \
    X(HR_Q4_1, 32, 2, 0, 4, 4, 32, 8, .has_base = true)  \
    X(HR_Q8_0, 32, 1, 0, 8, 2, 32, 128)                  \
    X(HR_Q2_K, 256, 2, 80, 20, 0, 16, 0, true)           \
    X(HR_Q3_K, 256, 1, 108, 27, 0, 16, 4, .unit = 0.25F) \
    X(HR_Q4_K, 256, 2, 0, 35, 4, 32, 0, true)            \
    X(HR_Q5_K, 256, 2, 0, 43, 4, 32, 0, true)            \
    X(HR_Q6_K, 256, 1, 208, 52, 0, 16, 32)               \
    X(HR_IQ4_XS, 256, 1, 0, 34, 2, 32, 128, .is_repacked = true)
/* Those that are decoded in registers. */
#define HR_BLOCK_TYPES(X)                                                \
    HR_TILED_TYPES(X)                                                    \
    X(HR_Q5_0, 32, 1, 0, 5, 2, 32, 16, .kin = HR_Q4_0)                   \
    X(HR_Q5_1, 32, 2, 0, 5, 4, 32, 16, .has_base = true, .kin = HR_Q4_1) \
    X(HR_MXFP4, 32, 0, 0, 4, 1, 32, 12, .kin = HR_Q4_0)                  \
    X(HR_IQ4_NL, 32, 1, 0, 4, 2, 32, 128, .kin = HR_Q8_0)
#define HR_CODEBOOK_LAYOUT(words, offset, unit, kin) \
    256, 1, 0, words, 2, 16, offset, false, false, true, true, unit, kin
#define HR_CODEBOOK_TYPES(X)                                    \
    X(HR_IQ1_S, HR_CODEBOOK_LAYOUT(12, 16, 0.125F, HR_Q3_K))    \
    X(HR_IQ1_M, HR_CODEBOOK_LAYOUT(14, 16, 0.125F, HR_Q3_K))    \
    X(HR_IQ2_XXS, HR_CODEBOOK_LAYOUT(16, 64, 0.125F, HR_IQ2_S)) \
    X(HR_IQ2_XS, HR_CODEBOOK_LAYOUT(18, 64, 0.125F, HR_IQ2_S))  \
    X(HR_IQ2_S, HR_CODEBOOK_LAYOUT(20, 64, 0.125F, HR_IQ2_S))   \
    X(HR_IQ3_XXS, HR_CODEBOOK_LAYOUT(24, 64, 0.25F, HR_IQ2_S))  \
    X(HR_IQ3_S, HR_CODEBOOK_LAYOUT(27, 16, 0, HR_Q3_K))

#define HR_LAYOUT_PLACE(type) ((type) == HR_FP8 ? HR_MXFP4 + 1 : (type))
#define HR_LAYOUT_ROW(type, ...) [HR_LAYOUT_PLACE(type)] = {__VA_ARGS__},
static const hr_layout hr_layouts[] = {HR_FLOAT_TYPES(HR_LAYOUT_ROW) HR_BLOCK_TYPES(HR_LAYOUT_ROW)
                                           HR_CODEBOOK_TYPES(HR_LAYOUT_ROW)};

/* With a constant type, this and all that follows from it are constants. */
#define hr_layout_of(type) (hr_layouts[HR_LAYOUT_PLACE(type)])

HR_INLINE hr_type hr_kin_of(hr_type type)
{
    return hr_layout_of(type).kin != 0 ? hr_layout_of(type).kin : type;
}

HR_INLINE bool hr_is_block_type(hr_type type)
{
    return hr_layout_of(type).group != 0;
}

/* What a panel's block has before its words. */
HR_INLINE size_t hr_panel_head_bytes(hr_type type)
{
    return (size_t)HR_LANES * (size_t)(type == HR_MXFP4 ? 1 : 2 * hr_layout_of(type).halves);
}

HR_INLINE size_t hr_panel_block_bytes(hr_type type)
{
    return hr_panel_head_bytes(type) + (size_t)HR_LANES * 4 * (size_t)hr_layout_of(type).words;
}

typedef struct hr_packed {
    hr_type type;
    size_t rows, columns;
    size_t strips, strip_bytes;
    uint8_t *data;      /* aligned to 64 bytes */
    float *short_steps; /* [strips, chunks, HR_STRIP_ROWS] once it is 16-bit integers (shorts.h); otherwise NULL */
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
