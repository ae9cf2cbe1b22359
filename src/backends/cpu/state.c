/* Scratch memory, and sharing rows among the threads. */
#include "backends/cpu/state.h"

#include "plan/host.h"

enum { VALUES_IN_TASK = 16384 }; /* less is done sooner than another thread can be told of it */

hr_status hr_scratch_reserve(hr_scratch *scratch, size_t bytes, hr_error *error)
{
    if (bytes <= scratch->bytes)
        return HR_OK;
    void *memory = hr_host_alloc(bytes);
    if (memory == NULL)
        return hr_fail(error, HR_ERROR_MEMORY, "out of memory for %zu MB of working space", bytes / 1000000);
    hr_scratch_free(scratch);
    *scratch = (hr_scratch){memory, bytes};
    return HR_OK;
}

void hr_scratch_free(hr_scratch *scratch)
{
    hr_host_free(scratch->memory, scratch->bytes);
    *scratch = (hr_scratch){0};
}

typedef struct rows_job {
    hr_row_function *each;
    const void *job;
    size_t rows, per_task;
} rows_job;

static void rows_task(void *argument, size_t index, size_t thread)
{
    (void)thread;
    const rows_job *job = argument;
    for (size_t row = index * job->per_task; row < hr_min(job->rows, (index + 1) * job->per_task); row++)
        job->each(job->job, row);
}

void hr_cpu_for_rows(const hr_cpu *cpu, size_t rows, size_t width, hr_row_function *each, const void *job)
{
    rows_job shared = {each, job, rows, hr_ceil_div(VALUES_IN_TASK, width)};
    if (rows > 2 * shared.per_task) /* then all the threads are told in any case */
        shared.per_task = hr_min(shared.per_task, hr_ceil_div(rows, cpu->threads));
    hr_pool_run(cpu->pool, rows_task, &shared, hr_ceil_div(rows, shared.per_task));
}
