/* Matrices whose rows or columns are in another order than in their file. They are made as they are read. */
#ifndef HR_MODELS_SHUFFLE_H
#define HR_MODELS_SHUFFLE_H

#include "base/arena.h"
#include "formats/types.h"

/* From line `first` on, each run of [outer, inner, size] lines becomes [inner, outer, size]. Zeroed, it moves nothing.
 * So {0, 2, head / 2, 1} interleaves the halves of each head, and {0, heads, 2, head} parts two matrices whose heads
 * alternate. */
typedef struct hr_shuffle {
    size_t first, outer, inner, size;
    size_t end; /* if not 0, the lines from here on stay too */
} hr_shuffle;

/* The line that comes to `index`. */
size_t hr_shuffle_source(const hr_shuffle *shuffle, size_t index);
/* Whether it stays within `count` lines, and cuts no block of `block` lines. */
bool hr_shuffle_fits(const hr_shuffle *shuffle, size_t count, size_t block);

/* These put a recipe in `arena`, and give false if memory runs out. The shuffles must fit. */
bool hr_shuffle_matrix(hr_arena *arena, hr_matrix *matrix, hr_shuffle rows, hr_shuffle columns);
/* The rows of `count` matrices of one type and shape, one after the other. */
bool hr_stack_matrices(hr_arena *arena, const hr_matrix *matrices, size_t count, hr_matrix *stack);

#endif
