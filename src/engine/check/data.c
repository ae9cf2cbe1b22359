/* Seeded random inputs for the check: values, and matrices of every weight type. */
#include "engine/check/check.h"

#include <math.h>

#include "formats/blocks.h"

/* Encoding is slow, so a matrix is drawn from this many encoded values, and each block is then made its own. */
enum { STOCK_VALUES = 2048, CODE_RUN = 16 };

/* Where a block keeps its f16 units and its groups' steps, and the most that a unit is multiplied by. */
typedef struct block_layout {
    hr_type type;
    unsigned units, unit_count, steps, step_bytes;
    float largest;
} block_layout;

static const block_layout layouts[] = {
    {HR_Q4_0, 0, 1, 0, 0, 8},
    {HR_Q5_0, 0, 1, 0, 0, 16},
    {HR_Q8_0, 0, 1, 0, 0, 128},
    {HR_Q4_K, 0, 2, offsetof(hr_k_scales, packed), 12, 63 * 15},
    {HR_Q5_K, 0, 2, offsetof(hr_k_scales, packed), 12, 63 * 31},
    {HR_Q6_K, offsetof(hr_q6_k_block, step_unit), 1, offsetof(hr_q6_k_block, steps), HR_Q6_K_GROUPS, 128 * 32},
};

/* NULL for a float type. */
static const block_layout *layout_of(const hr_type_info *type)
{
    for (size_t i = 0; i < HR_COUNT(layouts); i++)
        if (layouts[i].type == type->type)
            return &layouts[i];
    return NULL;
}

static uint64_t random_bits(hr_check *c)
{
    c->seed += 0x9e3779b97f4a7c15ULL;
    return hr_mix64(c->seed);
}

size_t hr_check_below(hr_check *c, size_t limit)
{
    return (size_t)((random_bits(c) >> 32) * limit >> 32);
}

float hr_check_normal(hr_check *c)
{
    const uint64_t bits = random_bits(c);
    const float radius = sqrtf(-2 * logf((float)((bits >> 40) + 1) * 0x1p-24F));
    return radius * cosf((float)(bits & 0xffffff) * (float)(2 * M_PI * 0x1p-24));
}

float *hr_check_normals(hr_check *c, size_t count, float deviation)
{
    float *values = hr_check_alloc(c, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = hr_check_normal(c) * deviation;
    return values;
}

static uint8_t *encoded_normals(hr_check *c, const hr_type_info *type, size_t blocks, float deviation)
{
    uint8_t *data = hr_check_alloc(c, blocks, type->block_bytes);
    type->encode(hr_check_normals(c, blocks * type->block_values, deviation), data, blocks);
    return data;
}

void *hr_check_vector(hr_check *c, size_t count, hr_type *type)
{
    static const hr_type float_types[] = {HR_F32, HR_F16, HR_BF16};
    *type = HR_CHECK_PICK(c, float_types);
    return encoded_normals(c, hr_type_find(*type), count, 1);
}

const hr_type_info *hr_check_any_type(hr_check *c)
{
    size_t count = 0;
    while (hr_type_at(count))
        count++;
    return hr_type_at(hr_check_below(c, count));
}

/* From 0.75 to 1.25, of either sign. */
static float random_factor(hr_check *c)
{
    const float factor = 0.75F + (float)hr_check_below(c, 1024) / 2048;
    return hr_check_below(c, 2) ? factor : -factor;
}

static hr_stored_f16 *units_of(const block_layout *layout, uint8_t *block)
{
    return (hr_stored_f16 *)(block + layout->units);
}

/* The stock holds only a few K blocks, and rows that repeat would make a pooled error far noisier than its count of
 * values says. In those types, the same shuffle of every run of code bytes only moves values about in their groups. */
static void shuffle_codes(hr_check *c, const block_layout *layout, uint8_t *block, size_t block_bytes)
{
    const size_t scales_end = (size_t)layout->steps + layout->step_bytes;
    const size_t first = layout->units == 0 ? scales_end : 0, end = layout->units == 0 ? block_bytes : layout->steps;
    for (size_t i = 1; i < CODE_RUN; i++) {
        const size_t other = hr_check_below(c, i + 1);
        for (uint8_t *run = block + first; run < block + end; run += CODE_RUN) {
            const uint8_t byte = run[i];
            run[i] = run[other];
            run[other] = byte;
        }
    }
}

hr_matrix hr_check_matrix(hr_check *c, const hr_type_info *type, size_t rows, size_t columns, float deviation)
{
    const size_t blocks = rows * hr_ceil_div(columns, type->block_values);
    const size_t stock_blocks = hr_min(blocks, STOCK_VALUES / type->block_values);
    const uint8_t *stock = encoded_normals(c, type, stock_blocks, deviation);
    const block_layout *layout = layout_of(type);
    uint8_t *data = (uint8_t *)hr_check_alloc(c, blocks + 1, type->block_bytes) + 1;
    for (size_t i = 0; i < blocks; i++) {
        uint8_t *block = data + i * type->block_bytes;
        const size_t drawn = i < stock_blocks ? i : hr_check_below(c, stock_blocks);
        memcpy(block, stock + drawn * type->block_bytes, type->block_bytes);
        if (!layout)
            continue;
        if (type->block_values == HR_K_BLOCK)
            shuffle_codes(c, layout, block, type->block_bytes);
        const float factor = random_factor(c);
        for (size_t u = 0; u < layout->unit_count; u++)
            units_of(layout, block)[u] = hr_f16_store(hr_f16_load(units_of(layout, block)[u]) * factor);
    }
    const bool transposed = type->block_values == 1 && hr_check_below(c, 3) == 0;
    return (hr_matrix){.type = type,
                       .data = data,
                       .rows = rows,
                       .columns = columns,
                       .stride = hr_row_bytes(type, transposed ? rows : columns),
                       .transposed = transposed};
}

/* The data of a matrix from hr_check_matrix is ours to change. */
static uint8_t *block_at(const hr_matrix *matrix, size_t row, size_t column)
{
    const size_t line = matrix->transposed ? column : row, place = matrix->transposed ? row : column;
    const hr_type_info *type = matrix->type;
    return (uint8_t *)matrix->data + line * matrix->stride + place / type->block_values * type->block_bytes;
}

void hr_check_extreme_codes(hr_check *c, const hr_matrix *matrix, float deviation)
{
    static const uint8_t bytes[] = {0xff, 0x00, 0x80, 0x7f};
    enum { PATTERNS = HR_COUNT(bytes) * HR_COUNT(bytes) };
    const block_layout *layout = layout_of(matrix->type);
    for (size_t row = 0; layout && row < matrix->rows; row++) {
        /* The same along a row, so that its large partial sums do not cancel and leave only their rounding. */
        const float units[] = {random_factor(c), random_factor(c)};
        for (size_t column = 0; column < matrix->columns; column += matrix->type->block_values) {
            uint8_t *block = block_at(matrix, row, column);
            for (size_t i = 0; i < matrix->type->block_bytes; i++)
                block[i] = row < PATTERNS ? bytes[row % HR_COUNT(bytes)] : (uint8_t)random_bits(c);
            if (row < PATTERNS)
                memset(block + layout->steps, bytes[row / HR_COUNT(bytes)], layout->step_bytes);
            for (size_t u = 0; u < hr_min(layout->unit_count, HR_COUNT(units)); u++)
                units_of(layout, block)[u] = hr_f16_store(units[u] * 3 * deviation / layout->largest);
        }
    }
}

void hr_check_set_weight(const hr_matrix *matrix, size_t row, size_t column, float value)
{
    const block_layout *layout = layout_of(matrix->type);
    if (layout)
        *units_of(layout, block_at(matrix, row, column)) = hr_f16_store(value);
    else
        matrix->type->encode(&value, block_at(matrix, row, column), 1);
}

void hr_check_copy_row(const hr_matrix *matrix, size_t to, size_t from)
{
    for (size_t column = 0; column < matrix->columns; column += matrix->type->block_values)
        memmove(block_at(matrix, to, column), block_at(matrix, from, column), matrix->type->block_bytes);
}
