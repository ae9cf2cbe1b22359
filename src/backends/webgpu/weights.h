/* Weights as the kernels read them.
 *
 * A row is blocks, and a block is words of 16 bytes: 32 floats, or 256 values of a quantised type. Its bytes are the
 * stored ones, with the fields that would leave the codes unaligned moved to the end, and Q6_K's bits regrouped.
 * HR_WG_TILE_ROWS rows make a tile, in which their first words lie side by side, then their second words, and so on. So
 * the threads that work on neighbouring rows load neighbouring words, for one token as for many. */
#ifndef HR_BACKENDS_WEBGPU_WEIGHTS_H
#define HR_BACKENDS_WEBGPU_WEIGHTS_H

#include "backends/webgpu/gpu.h"
#include "base/pool.h"

typedef struct hr_wg_block {
    size_t groups, words;
} hr_wg_block;

hr_wg_block hr_wg_block_of(const hr_type_info *type);

/* Matrices of one type and width that become one weight. Their rows follow each other, or are `paired`: 8 of the
 * first, then 8 of the second. With `experts`, each is the first of that many, which follow each other too. */
typedef struct hr_wg_sources {
    const hr_matrix *matrices[3];
    size_t count;
    bool paired;
    size_t experts;
} hr_wg_sources;

typedef struct hr_wg_weight {
    hr_type type;
    size_t rows, columns; /* the outputs and inputs of one expert */
    bool paired;
    size_t experts;
    size_t tile_words;
    size_t tiles;      /* of one expert, in whole panels */
    size_t part_tiles; /* a weight is cut into parts that the adapter can bind */
    size_t part_count;
    hr_wg_buffer *parts;
} hr_wg_weight;

/* `pool` may be NULL. The caller frees the weight, on failure too. */
hr_status hr_wg_weight_create(hr_wg_gpu *gpu, hr_pool *pool, const hr_wg_sources *sources, hr_wg_weight *weight,
                              hr_error *error);
void hr_wg_weight_free(hr_wg_gpu *gpu, hr_wg_weight *weight);

static inline size_t hr_wg_all_tiles(const hr_wg_weight *weight)
{
    return weight->tiles * hr_max(weight->experts, 1);
}

/* Where a row of a tile comes from. `source` is the sources' count if the row is padding. */
typedef struct hr_wg_origin {
    size_t source, expert, row;
} hr_wg_origin;

hr_wg_origin hr_wg_origin_of(const hr_wg_sources *sources, const hr_wg_weight *weight, size_t packed_row);

#endif
