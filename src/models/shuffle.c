/* Recipes that reorder or stack the rows of other matrices, and reorder their columns. */
#include "models/shuffle.h"

#include "base/numbers.h"

enum { PIECE = 256 }; /* the columns that any matrix can be asked for */

static bool moves(const hr_shuffle *shuffle)
{
    return shuffle->outer > 1 && shuffle->inner > 1;
}

static size_t run_of(const hr_shuffle *shuffle)
{
    return hr_size_mul(hr_size_mul(shuffle->outer, shuffle->inner), shuffle->size);
}

size_t hr_shuffle_source(const hr_shuffle *shuffle, size_t index)
{
    if (!moves(shuffle) || index < shuffle->first || (shuffle->end != 0 && index >= shuffle->end))
        return index;
    const size_t place = (index - shuffle->first) % run_of(shuffle), group = place / shuffle->size;
    const size_t source_group = group % shuffle->outer * shuffle->inner + group / shuffle->outer;
    return index - place + source_group * shuffle->size + place % shuffle->size;
}

bool hr_shuffle_fits(const hr_shuffle *shuffle, size_t count, size_t block)
{
    const size_t end = shuffle->end != 0 ? shuffle->end : count;
    return !moves(shuffle) ||
           (shuffle->size != 0 && shuffle->first <= end && end <= count && shuffle->first % block == 0 &&
            shuffle->size % block == 0 && (end - shuffle->first) % run_of(shuffle) == 0);
}

static hr_matrix made_like(const hr_matrix *matrix, hr_row_maker *make, const void *recipe)
{
    return (hr_matrix){
        .type = matrix->type, .rows = matrix->rows, .columns = matrix->columns, .make = make, .recipe = recipe};
}

static void release_rows(const hr_matrix *matrix, size_t first, size_t count)
{
    const hr_matrix part = hr_matrix_rows(matrix, first, count);
    hr_matrix_release(&part);
}

typedef struct shuffled {
    hr_matrix source;
    hr_shuffle rows, columns;
} shuffled;

static void make_shuffled(const void *recipe, size_t row, size_t first, size_t columns, uint8_t *to)
{
    const shuffled *s = recipe;
    const hr_type_info *type = s->source.type;
    const size_t source_row = hr_shuffle_source(&s->rows, row);
    if (!moves(&s->columns)) {
        hr_matrix_read_row(&s->source, source_row, first, columns, to);
        return;
    }
    uint8_t piece[PIECE * sizeof(float)];
    size_t held = SIZE_MAX;
    for (size_t i = 0; i < columns; i += type->block_values, to += type->block_bytes) {
        const size_t column = hr_shuffle_source(&s->columns, first + i), start = column - column % PIECE;
        if (start != held)
            hr_matrix_read_row(&s->source, source_row, start, hr_min(PIECE, s->source.columns - start), piece);
        held = start;
        memcpy(to, piece + column % PIECE / type->block_values * type->block_bytes, type->block_bytes);
    }
}

/* A row comes from its own run. */
static void release_shuffled(const void *recipe, size_t first, size_t count)
{
    const shuffled *s = recipe;
    size_t end = first + count;
    if (moves(&s->rows) && first > s->rows.first)
        first -= (first - s->rows.first) % run_of(&s->rows);
    if (moves(&s->rows) && end > s->rows.first)
        end = s->rows.first + hr_round_up(end - s->rows.first, run_of(&s->rows));
    release_rows(&s->source, first, hr_min(end, s->source.rows) - first);
}

bool hr_shuffle_matrix(hr_arena *arena, hr_matrix *matrix, hr_shuffle rows, hr_shuffle columns)
{
    if (!moves(&rows) && !moves(&columns))
        return true;
    shuffled *recipe = hr_arena_alloc(arena, 1, sizeof *recipe);
    if (!recipe)
        return false;
    *recipe = (shuffled){*matrix, rows, columns};
    *matrix = made_like(matrix, make_shuffled, recipe);
    matrix->release = release_shuffled;
    return true;
}

static void make_stacked(const void *recipe, size_t row, size_t first, size_t columns, uint8_t *to)
{
    const hr_matrix *matrices = recipe;
    hr_matrix_read_row(&matrices[row / matrices->rows], row % matrices->rows, first, columns, to);
}

static void release_stacked(const void *recipe, size_t first, size_t count)
{
    const hr_matrix *matrices = recipe;
    for (size_t row = first, rows = 0; row < first + count; row += rows) {
        rows = hr_min(matrices->rows - row % matrices->rows, first + count - row);
        release_rows(&matrices[row / matrices->rows], row % matrices->rows, rows);
    }
}

bool hr_stack_matrices(hr_arena *arena, const hr_matrix *matrices, size_t count, hr_matrix *stack)
{
    hr_matrix *recipe = hr_arena_alloc(arena, count, sizeof *recipe);
    if (!recipe)
        return false;
    memcpy(recipe, matrices, count * sizeof *recipe);
    *stack = made_like(matrices, make_stacked, recipe);
    stack->rows *= count;
    stack->release = release_stacked;
    return true;
}
