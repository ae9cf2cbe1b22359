/* Packs weights on the host, a few megabytes at a time, and sends them to the device. */
#include "backends/webgpu/weights.h"

#include <stdlib.h>

#include "formats/blocks.h"
#include "formats/codebooks.h"

enum { WORD = 16, HALF_TILE = HR_WG_TILE_ROWS / 2, PANEL_TILES = HR_WG_PANEL / HR_WG_TILE_ROWS };
enum { STAGE_BYTES = 8 << 20, STRIP = 1024 }; /* a row is read in strips of columns */

#define AS_IS(point) point,
static const uint16_t iq1_points[] = {HR_IQ1_POINTS(AS_IS)};
static const uint16_t iq2_xxs_points[] = {HR_IQ2_XXS_POINTS(AS_IS)};
static const uint16_t iq2_xs_points[] = {HR_IQ2_XS_POINTS(AS_IS)};
static const uint16_t iq2_s_points[] = {HR_IQ2_S_POINTS(AS_IS)};
static const uint16_t iq3_xxs_points[] = {HR_IQ3_XXS_POINTS(AS_IS)};
static const uint16_t iq3_s_points[] = {HR_IQ3_S_POINTS(AS_IS)};
_Static_assert(sizeof iq1_points == HR_WG_CODEBOOK_WORDS * WORD, "the largest codebook fits");

typedef struct packing {
    hr_type type;
    size_t moved_at, moved_bytes; /* the fields of a stored block that go to the end: its first or its last */
    const uint16_t *codebook;
    size_t codebook_bytes;
} packing;

#define BEFORE(block, field) 0, offsetof(block, field)
#define CODEBOOK(points) .codebook = (points), .codebook_bytes = sizeof(points)
/* A type that is not here lies as it is stored, but for Q6_K. */
static const packing packings[] = {
    {HR_Q4_0, BEFORE(hr_q4_0_block, nibbles)},
    {HR_Q4_1, BEFORE(hr_q4_1_block, nibbles)},
    {HR_Q5_0, BEFORE(hr_q5_0_block, nibbles)},
    {HR_Q5_1, BEFORE(hr_q5_1_block, nibbles)},
    {HR_Q8_0, BEFORE(hr_q8_0_block, codes)},
    {HR_MXFP4, BEFORE(hr_mxfp4_block, nibbles)},
    {HR_FP8, offsetof(hr_fp8_block, scale), sizeof(float)},
    {HR_IQ4_NL, BEFORE(hr_iq4_nl_block, nibbles)},
    {HR_IQ4_XS, BEFORE(hr_iq4_xs_block, nibbles)},
    {HR_IQ1_S, BEFORE(hr_iq1_s_block, points), CODEBOOK(iq1_points)},
    {HR_IQ1_M, CODEBOOK(iq1_points)},
    {HR_IQ2_XXS, BEFORE(hr_iq2_xxs_block, groups), CODEBOOK(iq2_xxs_points)},
    {HR_IQ2_XS, BEFORE(hr_iq2_xs_block, points_and_signs), CODEBOOK(iq2_xs_points)},
    {HR_IQ2_S, BEFORE(hr_iq2_s_block, points), CODEBOOK(iq2_s_points)},
    {HR_IQ3_XXS, BEFORE(hr_iq3_xxs_block, points), CODEBOOK(iq3_xxs_points)},
    {HR_IQ3_S, BEFORE(hr_iq3_s_block, points), CODEBOOK(iq3_s_points)},
};

static packing packing_of(hr_type type)
{
    for (size_t i = 0; i < HR_COUNT(packings); i++)
        if (packings[i].type == type)
            return packings[i];
    return (packing){type};
}

hr_wg_block hr_wg_block_of(const hr_type_info *type)
{
    const size_t values = type->block_values == 1 ? HR_WG_GROUP : HR_K_BLOCK;
    return (hr_wg_block){values / HR_WG_GROUP, hr_ceil_div(hr_row_bytes(type, values), WORD)};
}

static hr_wg_weight shape_of(const hr_wg_sources *sources)
{
    const hr_matrix *first = sources->matrices[0];
    const hr_wg_block block = hr_wg_block_of(first->type);
    hr_wg_weight weight = {first->type->type, first->rows, first->columns, sources->paired, sources->experts};
    for (size_t i = 1; i < sources->count && !sources->paired; i++)
        weight.rows += sources->matrices[i]->rows;
    const size_t blocks = hr_ceil_div(hr_round_up(first->columns, HR_WG_SLICE), block.groups * HR_WG_GROUP);
    weight.tile_words = blocks * block.words * HR_WG_TILE_ROWS;
    weight.tiles = hr_ceil_div(weight.rows * (sources->paired ? 2 : 1), HR_WG_PANEL) * PANEL_TILES;
    return weight;
}

hr_wg_origin hr_wg_origin_of(const hr_wg_sources *sources, const hr_wg_weight *weight, size_t packed_row)
{
    const size_t expert_rows = weight->tiles * HR_WG_TILE_ROWS;
    hr_wg_origin origin = {0, packed_row / expert_rows, packed_row % expert_rows};
    if (sources->paired) {
        const size_t row = origin.row / HR_WG_TILE_ROWS * HALF_TILE + origin.row % HALF_TILE;
        return (hr_wg_origin){row < weight->rows ? origin.row / HALF_TILE % 2 : 2, origin.expert, row};
    }
    for (; origin.source < sources->count && origin.row >= sources->matrices[origin.source]->rows; origin.source++)
        origin.row -= sources->matrices[origin.source]->rows;
    return origin;
}

typedef struct packer {
    const hr_wg_sources *sources;
    const hr_wg_weight *weight;
    packing packing;
    size_t first_tile;
    uint8_t *stage;
} packer;

/* As it is stored, every code would have to be put together from two words. Here three in four are whole. */
static void regroup_q6_k(const uint8_t *stored, uint8_t *moved)
{
    const hr_q6_k_block *block = (const hr_q6_k_block *)(const void *)stored;
    uint8_t codes[HR_K_BLOCK];
    for (size_t g = 0; g < HR_K_GROUPS; g++) {
        const uint8_t *nibbles = block->nibbles + g / 4 * 64 + g % 2 * 32, *top_bits = block->top_bits + g / 4 * 32;
        for (size_t i = 0; i < HR_WG_GROUP; i++)
            codes[g * HR_WG_GROUP + i] = (nibbles[i] >> (g & 2) * 2 & 15) | (top_bits[i] >> g % 4 * 2 & 3) << 4;
    }
    for (const uint8_t *slice = codes; slice < codes + HR_K_BLOCK; slice += HR_WG_SLICE)
        for (size_t word = 0; word < 3; word++, moved += WORD)
            for (size_t i = 0; i < WORD; i++)
                moved[i] = (uint8_t)(slice[word * WORD + i] | slice[3 * WORD + i] >> 2 * word << 6);
    memcpy(moved, block->steps, sizeof *block - offsetof(hr_q6_k_block, steps));
}

/* `to` is the block's first word. Stored blocks past the end of a row are zeros. */
static void pack_block(const hr_type_info *type, const packing *how, const uint8_t *stored, uint8_t *to)
{
    uint8_t moved[HR_K_GROUPS * sizeof(hr_fp8_block)] = {0};
    if (how->moved_bytes > 0) {
        const size_t count = HR_K_BLOCK / type->block_values, kept = type->block_bytes - how->moved_bytes;
        for (size_t i = 0; i < count; i++, stored += type->block_bytes) {
            memcpy(moved + i * kept, stored + (how->moved_at == 0 ? how->moved_bytes : 0), kept);
            memcpy(moved + count * kept + i * how->moved_bytes, stored + how->moved_at, how->moved_bytes);
        }
        stored = moved;
    } else if (type->type == HR_Q6_K) {
        regroup_q6_k(stored, moved);
        stored = moved;
    }
    for (size_t word = 0, words = hr_wg_block_of(type).words; word < words; word++)
        memcpy(to + word * HR_WG_TILE_ROWS * WORD, stored + word * WORD, WORD);
}

static void pack_row(const packer *k, const hr_matrix *matrix, size_t row, uint8_t *to)
{
    const hr_wg_block block = hr_wg_block_of(matrix->type);
    const size_t block_values = block.groups * HR_WG_GROUP, block_bytes = hr_row_bytes(matrix->type, block_values);
    uint8_t stored[STRIP * sizeof(float)];
    for (size_t first = 0; first < matrix->columns; first += STRIP) {
        const size_t columns = hr_min(STRIP, matrix->columns - first), blocks = hr_ceil_div(columns, block_values);
        const size_t bytes = hr_row_bytes(matrix->type, columns);
        hr_matrix_read_row(matrix, row, first, columns, stored);
        memset(stored + bytes, 0, hr_min(sizeof stored, blocks * block_bytes + WORD) - bytes);
        for (size_t b = 0; b < blocks; b++, to += block.words * HR_WG_TILE_ROWS * WORD)
            pack_block(matrix->type, &k->packing, stored + b * block_bytes, to);
    }
}

static void pack_tile(void *job, size_t index, size_t thread)
{
    (void)thread;
    const packer *k = job;
    uint8_t *tile = k->stage + index * k->weight->tile_words * WORD;
    memset(tile, 0, k->weight->tile_words * WORD);
    for (size_t i = 0; i < HR_WG_TILE_ROWS; i++) {
        const hr_wg_origin from = hr_wg_origin_of(k->sources, k->weight, (k->first_tile + index) * HR_WG_TILE_ROWS + i);
        if (from.source < k->sources->count)
            pack_row(k, k->sources->matrices[from.source] + from.expert, from.row, tile + i * WORD);
    }
}

static hr_status fill_part(hr_wg_gpu *gpu, hr_pool *pool, packer *k, size_t part, size_t stage_tiles, hr_error *error)
{
    const hr_wg_weight *weight = k->weight;
    const size_t first = part * weight->part_tiles, tiles = hr_min(weight->part_tiles, hr_wg_all_tiles(weight) - first);
    const size_t tile_bytes = weight->tile_words * WORD, start = HR_WG_CODEBOOK_WORDS * WORD;
    hr_wg_buffer *buffer = &weight->parts[part];
    HR_TRY(hr_wg_allocate(gpu, start + tiles * tile_bytes, buffer, error));
    HR_TRY(hr_wg_write(gpu, *buffer, 0, k->packing.codebook, k->packing.codebook_bytes, error));
    for (size_t done = 0; done < tiles; done += stage_tiles) {
        const size_t count = hr_min(stage_tiles, tiles - done);
        k->first_tile = first + done;
        if (pool)
            hr_pool_run(pool, pack_tile, k, count);
        for (size_t i = 0; !pool && i < count; i++)
            pack_tile(k, i, 0);
        HR_TRY(hr_wg_write(gpu, *buffer, start + done * tile_bytes, k->stage, count * tile_bytes, error));
    }
    return HR_OK;
}

hr_status hr_wg_weight_create(hr_wg_gpu *gpu, hr_pool *pool, const hr_wg_sources *sources, hr_wg_weight *weight,
                              hr_error *error)
{
    *weight = shape_of(sources);
    const size_t tile_bytes = weight->tile_words * WORD, tiles = hr_wg_all_tiles(weight);
    weight->part_tiles =
        (gpu->limits.binding_bytes - HR_WG_CODEBOOK_WORDS * WORD) / tile_bytes / PANEL_TILES * PANEL_TILES;
    if (weight->part_tiles == 0)
        return hr_fail(error, HR_ERROR_DEVICE, "a weight of %zu columns is too wide for the WebGPU adapter's bindings",
                       weight->columns);
    const size_t part_count = hr_ceil_div(tiles, weight->part_tiles);
    const size_t stage_tiles = hr_min(hr_ceil_div(STAGE_BYTES, tile_bytes), tiles);
    weight->parts = calloc(part_count, sizeof *weight->parts);
    weight->part_count = weight->parts ? part_count : 0;
    packer k = {sources, weight, packing_of(weight->type), .stage = malloc(stage_tiles * tile_bytes)};
    hr_status status = weight->parts && k.stage ? HR_OK : hr_fail_memory(error);
    for (size_t part = 0; part < part_count && status == HR_OK; part++)
        status = fill_part(gpu, pool, &k, part, stage_tiles, error);
    free(k.stage);
    for (size_t i = 0; i < sources->count; i++)
        for (size_t expert = 0; expert < hr_max(sources->experts, 1); expert++)
            hr_matrix_release(sources->matrices[i] + expert);
    return status;
}

void hr_wg_weight_free(hr_wg_gpu *gpu, hr_wg_weight *weight)
{
    for (size_t part = 0; part < weight->part_count; part++)
        hr_wg_release(gpu, &weight->parts[part]);
    free(weight->parts);
    *weight = (hr_wg_weight){0};
}
