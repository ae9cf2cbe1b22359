/* The weight types: their block sizes, and plain decoders and encoders. */
#ifndef HR_FORMATS_TYPES_H
#define HR_FORMATS_TYPES_H

#include "headrace_types.h"

typedef struct hr_type_info {
    hr_type type;
    const char *name;    /* "Q4_K" */
    size_t block_values; /* 1 for F32, F16 and BF16 */
    size_t block_bytes;
    /* Both work on whole blocks, at any alignment. The codebook types have no encoder. */
    void (*decode)(const void *blocks, float *values, size_t block_count);
    void (*encode)(const float *values, void *blocks, size_t block_count);
} hr_type_info;

/* NULL for a type that we do not run. */
const hr_type_info *hr_type_find(hr_type type);
/* Each type that we run, and NULL past the last. */
const hr_type_info *hr_type_at(size_t index);

/* Any type of GGUF, whether we run it or not. */
typedef struct hr_gguf_type {
    const char *name;
    size_t block_values, block_bytes;
} hr_gguf_type;

/* NULL for a number that GGUF does not assign. */
const hr_gguf_type *hr_gguf_type_find(uint32_t number);

/* The bytes in a row of `columns` values, padded to whole blocks; SIZE_MAX on overflow. */
size_t hr_row_bytes(const hr_type_info *type, size_t columns);

/* Writes `columns` values of a row, in the blocks of its matrix's type. `first` is a multiple of 256, and so is
 * `columns` unless it ends the row. Any thread may call it. */
typedef void hr_row_maker(const void *recipe, size_t row, size_t first, size_t columns, uint8_t *to);

/* A matrix in someone else's memory, at any alignment. A vector has one row. */
typedef struct hr_matrix {
    const hr_type_info *type;
    const uint8_t *data;
    size_t rows, columns; /* outputs, inputs */
    size_t stride;        /* bytes from one stored line to the next */
    bool transposed;      /* a stored line is a column, not a row; F32, F16 and BF16 only */
    bool mapped;          /* `data` lies in a file mapping, so hr_mapping_release may be called on it */
    /* In place of `data`, for rows that no file holds as they are: they are made as they are packed, so the model is
     * never in memory twice. Row 0 is the recipe's `first_row`. */
    hr_row_maker *make;
    const void *recipe;
    size_t first_row;
    /* If set, it is told of the recipe's rows that were packed, so that their sources can leave memory. */
    void (*release)(const void *recipe, size_t first_row, size_t rows);
} hr_matrix;

/* Writes the stored bytes of `columns` values of one row, with the bounds of hr_row_maker. */
void hr_matrix_read_row(const hr_matrix *matrix, size_t row, size_t first, size_t columns, uint8_t *to);
/* Says that the rows will not be read again soon. */
void hr_matrix_release(const hr_matrix *matrix);
/* Writes the `columns` values of one row. */
void hr_matrix_decode_row(const hr_matrix *matrix, size_t row, float *values);
/* Rows `first` to `first + count`. */
hr_matrix hr_matrix_rows(const hr_matrix *matrix, size_t first, size_t count);
/* The bytes of its values. */
size_t hr_matrix_bytes(const hr_matrix *matrix);

#endif
