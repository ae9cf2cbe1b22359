/* What the parts of the CPU back end share: the threads, the tier's kernels and scratch memory. */
#ifndef HR_BACKENDS_CPU_STATE_H
#define HR_BACKENDS_CPU_STATE_H

#include "backends/cpu/kernels.h"
#include "plan/backend.h"

/* Memory that only grows, and loses its contents when it does. A zeroed struct is empty. */
typedef struct hr_scratch {
    void *memory;
    size_t bytes;
} hr_scratch;

hr_status hr_scratch_reserve(hr_scratch *scratch, size_t bytes, hr_error *error);
void hr_scratch_free(hr_scratch *scratch);

typedef struct hr_cpu {
    hr_pool *pool;
    size_t threads;
    const hr_cpu_kernels *kernels;
    hr_scratch inputs;  /* a product's input, in chunks */
    hr_scratch tiles;   /* each thread's sums of a product */
    hr_scratch pieces;  /* each chunk's sums of a narrow product */
    hr_scratch vectors; /* an operator's small weights, as f32 */
} hr_cpu;

/* Calls `each` for rows 0 to rows - 1 of `width` values, on as many threads as the work is worth. */
typedef void hr_row_function(const void *job, size_t row);
void hr_cpu_for_rows(const hr_cpu *cpu, size_t rows, size_t width, hr_row_function *each, const void *job);

/* out += row */
static inline void hr_cpu_add_row(const hr_cpu *cpu, const float *row, size_t width, float *out)
{
    cpu->kernels->mix(&row, &(float){1}, 1, true, width, out);
}

#endif
