/* What `bench --ops` times: an operator at one shape, and the same work unfused. */
#ifndef HR_APP_CLI_BENCH_WORK_H
#define HR_APP_CLI_BENCH_WORK_H

#include "base/pool.h"
#include "headrace_ops.h"

typedef enum hr_bench_kind {
    HR_BENCH_MATMUL,
    HR_BENCH_HEAD,
    HR_BENCH_UNEMBED,
    HR_BENCH_LINEAR,
    HR_BENCH_SOFTMAX,
    HR_BENCH_NORM_PAIR,
} hr_bench_kind;

typedef struct hr_bench_shape {
    hr_bench_kind kind;
    size_t tokens, rows, columns; /* `rows` is 0 where there is no matrix */
} hr_bench_shape;

/* Unfused work is what the device's operators can do of it, and perhaps one plain pass on the host. */
typedef enum hr_bench_way { HR_BENCH_FUSED, HR_BENCH_UNFUSED, HR_BENCH_PASS, HR_BENCH_THREADED_PASS } hr_bench_way;

typedef struct hr_bench_copies {
    hr_weight *weights[32];
    size_t count, turn;
} hr_bench_copies;

typedef struct hr_bench_work {
    hr_device *device;
    hr_bench_shape shape;
    size_t bytes; /* that the fused operator must read and write */
    hr_bench_copies packed, floats;
    hr_buffer *x, *residual, *vector, *out, *pre, *indices;

    hr_task *pass; /* or NULL */
    hr_pool *pool;
    float *pass_in, *pass_out;
    size_t pass_tasks;
} hr_bench_work;

/* Makes enough copies of a weight to fill `rotation_bytes`. Close the work even if this fails. */
hr_status hr_bench_work_open(hr_bench_work *work, hr_device *device, hr_bench_shape shape, size_t rotation_bytes,
                             hr_error *error);
hr_status hr_bench_work_run(hr_bench_work *work, hr_bench_way way, hr_error *error);
void hr_bench_work_close(hr_bench_work *work);

#endif
