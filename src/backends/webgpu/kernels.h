/* The kernels in shaders/, and the constants that they and the host both know. */
#ifndef HR_BACKENDS_WEBGPU_KERNELS_H
#define HR_BACKENDS_WEBGPU_KERNELS_H

#include <stddef.h>

typedef enum hr_wg_kernel {
    HR_WG_PRODUCT_ONE, /* product_stream.wgsl, for one token */
    HR_WG_PRODUCT_FEW, /* the same, for HR_WG_FEW_TOKENS */
    HR_WG_PRODUCT_PANEL,
    HR_WG_EMBED,
    HR_WG_CHOOSE,
    HR_WG_NORM,
    HR_WG_WEIGH,
    HR_WG_SOFTMAX,
    HR_WG_PAD,
    HR_WG_READ,
    HR_WG_SELECT,
    HR_WG_HEADS,
    HR_WG_ATTEND,
    HR_WG_FOLD,
    HR_WG_ROUTE,
    HR_WG_SORT,
    HR_WG_MIX,
    HR_WG_CONVOLVE,
    HR_WG_RECUR,
    HR_WG_KERNELS,
} hr_wg_kernel;

/* Each is HR_WG_<name> in C, and <name> in WGSL. */
// clang-format off
#define HR_WG_CONSTANTS(X) \
    X(TILE_ROWS, 16) \
    X(PANEL, 64)            /* rows, and tokens, of product_panel.wgsl */ \
    X(SLICE, 64)            /* the columns that a product takes at a time */ \
    X(SEGMENTS, 32) \
    X(SQUARES_SHIFT, 36)    /* halves.wgsl squares its values times 2 to the minus this */ \
    X(CODEBOOK_WORDS, 256)  /* of 16 bytes, before a buffer's tiles */ \
    X(SPAN, 128) \
    X(SOFTMAX_PIECE, 4096) \
    X(READ_WORDS, 8)        /* that a thread of read.wgsl loads */ \
    /* A product's options. */ \
    X(WRITES, 1) X(CHOOSES, 2) X(PAIRED, 4) X(BIASED, 8) X(ADDED, 16) X(MULTIPLIED, 32) X(ACCUMULATES, 64) \
    X(STARTS_NORM, 128) X(ENDS_NORM, 256) \
    /* The words of a token's place in a step. Its index is that in its run, and there is a table for each group. */ \
    X(PLACE_TOKEN, 0) X(PLACE_POSITION, 1) X(PLACE_TYPE, 2) X(PLACE_RUN_END, 3) X(PLACE_INDEX, 4) \
    X(PLACE_STATE_FROM, 5) X(PLACE_STATE_TO, 6) X(PLACE_TABLES, 7) X(PLACE_FIELDS, 11)
// clang-format on

enum {
#define HR_WG_ENUMERATOR(name, value) HR_WG_##name = (value),
    HR_WG_CONSTANTS(HR_WG_ENUMERATOR)
#undef HR_WG_ENUMERATOR
        HR_WG_FEW_TOKENS = 4,
    HR_WG_NARROW = 256, /* the longest row of a narrow launch */
    HR_WG_GROUP = 32,   /* the values that a decoder gives */
};

size_t hr_wg_threads(hr_wg_kernel kernel);

/* The files of shaders/, by their names without the extension. shaders/embed.cmake writes this table. */
typedef struct hr_wg_shader {
    const char *name;
    const unsigned char *text;
    size_t length;
} hr_wg_shader;
extern const hr_wg_shader hr_wg_shaders[];
extern const size_t hr_wg_shader_count;

#endif
