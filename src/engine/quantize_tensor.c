/* Converts one tensor, in batches of rows. Each row is encoded alone, so the bytes do not depend on the threads. */
#include "engine/quantize_tensor.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"

enum { BATCH_VALUES = 2 << 20 };

typedef struct batch {
    const hr_export_tensor *tensor;
    const hr_type_info *type;
    size_t row_bytes, first_row;
    float *scratch; /* [threads, columns] */
    float *unfit;   /* [rows]: the first value of each row that cannot be stored, or 0 */
    uint8_t *out;   /* [rows, row_bytes] */
} batch;

float hr_find_unfit(const hr_type_info *type, const float *values, size_t count)
{
    /* Blocks have f16 scales. */
    const float limit = type->type == HR_F32 ? FLT_MAX : type->type == HR_BF16 ? hr_bf16_to_float(0x7f7f) : 65504;
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(values[i]) <= limit))
            return values[i];
    return 0;
}

static void convert_row(void *job, size_t index, size_t thread)
{
    const batch *work = job;
    const hr_matrix *matrix = &work->tensor->matrix;
    const size_t row = work->first_row + index;
    float *values = work->scratch + thread * matrix->columns;
    hr_matrix_decode_row(matrix, row, values);
    work->unfit[index] = hr_find_unfit(work->type, values, matrix->columns);
    if (work->unfit[index] != 0)
        return;
    uint8_t *out = work->out + index * work->row_bytes;
    if (matrix->type == work->type) /* encoding blocks again would add error */
        hr_matrix_read_row(matrix, row, 0, matrix->columns, out);
    else
        work->type->encode(values, out, matrix->columns / work->type->block_values);
}

static hr_status refuse_unfit(const batch *work, size_t rows, hr_error *error)
{
    for (size_t i = 0; i < rows; i++) {
        const float value = work->unfit[i];
        const size_t row = work->first_row + i;
        if (!isfinite(value))
            return hr_fail(error, HR_ERROR_NUMERIC, "%s holds %s in row %zu: the weights are damaged; get them again",
                           work->tensor->name, isnan(value) ? "NaN" : "infinity", row);
        if (value != 0)
            return hr_fail(error, HR_ERROR_NUMERIC, "%s holds %g in row %zu, which is too large for %s: choose f32",
                           work->tensor->name, value, row, work->type->name);
    }
    return HR_OK;
}

/* Each row of a transposed matrix reads all of its pages. */
void hr_release_converted(const hr_matrix *matrix, size_t first, size_t count)
{
    const hr_matrix part = matrix->transposed ? *matrix : hr_matrix_rows(matrix, first, count);
    if (!matrix->transposed || first + count == matrix->rows)
        hr_matrix_release(&part);
}

static hr_status write_batches(hr_pool *pool, batch *work, size_t batch_rows, hr_new_file *file, hr_error *error)
{
    static const uint8_t zeros[HR_GGUF_ALIGNMENT];
    const hr_matrix *matrix = &work->tensor->matrix;
    for (; work->first_row < matrix->rows; work->first_row += batch_rows) {
        const size_t rows = hr_min(batch_rows, matrix->rows - work->first_row);
        hr_pool_run(pool, convert_row, work, rows);
        HR_TRY(refuse_unfit(work, rows, error));
        HR_TRY(hr_new_file_write(file, work->out, rows * work->row_bytes, error));
        hr_release_converted(matrix, work->first_row, rows);
    }
    const size_t bytes = matrix->rows * work->row_bytes;
    return hr_new_file_write(file, zeros, hr_round_up(bytes, HR_GGUF_ALIGNMENT) - bytes, error);
}

hr_status hr_quantize_tensor(hr_pool *pool, const hr_export_tensor *tensor, const hr_type_info *type, hr_new_file *file,
                             hr_error *error)
{
    const size_t columns = tensor->matrix.columns;
    const size_t batch_rows = hr_min(hr_ceil_div(BATCH_VALUES, columns), tensor->matrix.rows);
    batch work = {tensor, type, hr_row_bytes(type, columns)};
    work.scratch = calloc(hr_size_mul(hr_pool_threads(pool), columns), sizeof *work.scratch);
    work.unfit = calloc(batch_rows, sizeof *work.unfit);
    work.out = calloc(batch_rows, work.row_bytes);
    const hr_status status = work.scratch != NULL && work.unfit != NULL && work.out != NULL
                                 ? write_batches(pool, &work, batch_rows, file, error)
                                 : hr_fail_memory(error);
    free(work.scratch);
    free(work.unfit);
    free(work.out);
    return status;
}
