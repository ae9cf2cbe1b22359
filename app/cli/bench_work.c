/* The data and the calls of each line of `bench --ops`. Products run at `fast`, as the engine's do by default. */
#include "cli/bench_work.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"

/* A pass works in tasks of a fixed length, which lets the compiler vectorise it. */
enum { TASK_VALUES = 1024, LANES = 16, DISTINCT_ROWS = 16 };
#define TEMPERATURE 0.7F

/* Even in [-1, 1). No kernel's speed depends on the values. */
static float *random_floats(size_t count)
{
    float *values = malloc(count * sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = (float)(hr_mix64(i) >> 40) * 0x1p-23F - 1;
    return values;
}

static hr_status random_buffer(hr_device *device, size_t count, hr_buffer **buffer, hr_error *error)
{
    HR_TRY(hr_buffer_create(device, count * sizeof(float), buffer, error));
    float *values = random_floats(count);
    const hr_status status =
        values ? hr_buffer_write(*buffer, 0, values, count * sizeof *values, error) : hr_fail_memory(error);
    free(values);
    return status;
}

static hr_status make_copies(hr_bench_work *work, hr_type type, size_t rotation_bytes, hr_bench_copies *copies,
                             hr_error *error)
{
    const size_t rows = work->shape.rows, columns = work->shape.columns;
    const size_t row_bytes = hr_type_row_bytes(type, columns), bytes = rows * row_bytes;
    float *values = random_floats(DISTINCT_ROWS * columns);
    uint8_t *data = malloc(bytes);
    hr_status status = values && data ? HR_OK : hr_fail_memory(error);
    for (size_t row = 0; row < rows && status == HR_OK; row++) {
        if (row < DISTINCT_ROWS)
            status = hr_type_encode(type, values + row * columns, columns, data + row * row_bytes, error);
        else
            memcpy(data + row * row_bytes, data + row % DISTINCT_ROWS * row_bytes, row_bytes);
    }
    const hr_weight_options options =
        HR_INIT(hr_weight_options, .data = data, .bytes = bytes, .rows = rows, .columns = columns, .type = type);
    const size_t wanted = hr_min(hr_max(hr_ceil_div(rotation_bytes, bytes), 1), HR_COUNT(copies->weights));
    while (copies->count < wanted && status == HR_OK)
        status = hr_weight_create(work->device, &options, &copies->weights[copies->count++], error);
    free(values);
    free(data);
    return status;
}

static void scale_values(const float *restrict in, float *restrict out)
{
    for (size_t i = 0; i < TASK_VALUES; i++)
        out[i] = in[i] * (1 / TEMPERATURE);
}

static void add_values(const float *restrict in, float *restrict out)
{
    for (size_t i = 0; i < TASK_VALUES; i++)
        out[i] += in[i];
}

/* Leaves the largest value of each lane. Finding the winner among those is not charged. */
static void scan_values(const float *restrict in, float *restrict out)
{
    memcpy(out, in, LANES * sizeof *out);
    for (size_t i = LANES; i < TASK_VALUES; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            out[lane] = in[i + lane] > out[lane] ? in[i + lane] : out[lane];
}

static void pass_task(void *job, size_t index, size_t thread)
{
    (void)thread;
    const hr_bench_work *work = job;
    const float *in = work->pass_in + index * TASK_VALUES;
    if (work->shape.kind == HR_BENCH_SOFTMAX)
        scale_values(in, work->pass_out + index * TASK_VALUES);
    else if (work->shape.kind == HR_BENCH_LINEAR)
        add_values(in, work->pass_out + index * TASK_VALUES);
    else
        scan_values(in, work->pass_out + index * LANES);
}

static hr_status open_pass(hr_bench_work *work, size_t count, hr_error *error)
{
    work->pass = pass_task;
    work->pass_tasks = hr_max(count / TASK_VALUES, 1);
    work->pass_in = random_floats(work->pass_tasks * TASK_VALUES);
    work->pass_out = random_floats(work->pass_tasks * TASK_VALUES);
    return work->pass_in && work->pass_out ? hr_pool_create(0, &work->pool, error) : hr_fail_memory(error);
}

static hr_status open_rows(hr_bench_work *work, hr_error *error)
{
    const size_t count = work->shape.tokens * work->shape.columns;
    HR_TRY(random_buffer(work->device, count, &work->out, error));
    if (work->shape.kind == HR_BENCH_SOFTMAX) {
        work->bytes = 2 * count * sizeof(float);
        return open_pass(work, count, error);
    }
    work->bytes = (4 * count + 2 * work->shape.columns) * sizeof(float);
    HR_TRY(random_buffer(work->device, count, &work->residual, error));
    HR_TRY(random_buffer(work->device, count, &work->pre, error));
    return random_buffer(work->device, work->shape.columns, &work->vector, error);
}

static hr_status open_product(hr_bench_work *work, size_t rotation_bytes, hr_error *error)
{
    const hr_bench_shape s = work->shape;
    const hr_type type = s.kind == HR_BENCH_MATMUL ? HR_Q4_K : s.kind == HR_BENCH_HEAD ? HR_F16 : HR_BF16;
    const size_t outputs = s.kind == HR_BENCH_HEAD ? 1 : s.rows;
    work->bytes = s.rows * hr_type_row_bytes(type, s.columns) + s.tokens * (s.columns + outputs) * sizeof(float);
    HR_TRY(random_buffer(work->device, s.tokens * s.rows, &work->out, error));
    HR_TRY(random_buffer(work->device, s.rows, &work->vector, error));
    HR_TRY(hr_buffer_create(work->device, s.tokens * sizeof(int32_t), &work->indices, error));
    HR_TRY(make_copies(work, type, rotation_bytes, &work->packed, error));
    if (s.kind == HR_BENCH_MATMUL)
        return make_copies(work, HR_F32, rotation_bytes, &work->floats, error);
    return open_pass(work, s.tokens * s.rows, error);
}

hr_status hr_bench_work_open(hr_bench_work *work, hr_device *device, hr_bench_shape shape, size_t rotation_bytes,
                             hr_error *error)
{
    *work = (hr_bench_work){.device = device, .shape = shape};
    HR_TRY(random_buffer(device, shape.tokens * shape.columns, &work->x, error));
    return shape.rows == 0 ? open_rows(work, error) : open_product(work, rotation_bytes, error);
}

void hr_bench_work_close(hr_bench_work *work)
{
    for (size_t i = 0; i < HR_COUNT(work->packed.weights); i++) {
        hr_weight_destroy(work->packed.weights[i]);
        hr_weight_destroy(work->floats.weights[i]);
    }
    hr_buffer *buffers[] = {work->x, work->residual, work->vector, work->out, work->pre, work->indices};
    for (size_t i = 0; i < HR_COUNT(buffers); i++)
        hr_buffer_destroy(buffers[i]);
    hr_pool_destroy(work->pool);
    free(work->pass_in);
    free(work->pass_out);
}

static hr_status run_norms(const hr_bench_work *w, bool fused, hr_error *error)
{
    hr_norm_pair_args args = HR_INIT(hr_norm_pair_args, .rows = w->shape.tokens, .width = w->shape.columns, .x = w->x,
                                     .residual = w->residual, .w1 = w->vector, .post = w->out, .epsilon = 1e-6F);
    if (fused) {
        args.w2 = w->vector;
        args.pre = w->pre;
    } else {
        HR_TRY(hr_norm_pair(w->device, &args, error));
        args.x = w->out;
        args.residual = NULL;
        args.post = w->pre;
    }
    return hr_norm_pair(w->device, &args, error);
}

static hr_status run_product(hr_bench_work *w, bool fused, hr_error *error)
{
    hr_bench_copies *copies = fused || w->floats.count == 0 ? &w->packed : &w->floats;
    const hr_weight *weight = copies->weights[copies->turn++ % copies->count];
#define PRODUCT(type, ...) &HR_INIT(type, .tokens = w->shape.tokens, .weight = weight, .x = w->x, __VA_ARGS__)
    switch (fused ? w->shape.kind : HR_BENCH_MATMUL) {
    case HR_BENCH_HEAD:
        return hr_head_argmax(w->device, PRODUCT(hr_head_argmax_args, .indices = w->indices), error);
    case HR_BENCH_UNEMBED:
        return hr_unembed(w->device, PRODUCT(hr_unembed_args, .logits = w->out, .indices = w->indices), error);
    case HR_BENCH_LINEAR:
        return hr_linear(w->device, PRODUCT(hr_linear_args, .bias = w->vector, .out = w->out), error);
    default:
        return hr_matmul(w->device, PRODUCT(hr_matmul_args, .out = w->out, .alpha = 1), error);
    }
#undef PRODUCT
}

hr_status hr_bench_work_run(hr_bench_work *work, hr_bench_way way, hr_error *error)
{
    if (way == HR_BENCH_THREADED_PASS)
        hr_pool_run(work->pool, work->pass, work, work->pass_tasks);
    for (size_t i = 0; way == HR_BENCH_PASS && i < work->pass_tasks; i++)
        work->pass(work, i, 0);
    if (way != HR_BENCH_FUSED && way != HR_BENCH_UNFUSED)
        return HR_OK;

    const bool fused = way == HR_BENCH_FUSED;
    if (work->shape.kind == HR_BENCH_NORM_PAIR)
        return run_norms(work, fused, error);
    if (work->shape.kind != HR_BENCH_SOFTMAX)
        return run_product(work, fused, error);
    const hr_softmax_args args = HR_INIT(hr_softmax_args, .rows = work->shape.tokens, .width = work->shape.columns,
                                         .x = work->x, .out = work->out, .temperature = fused ? TEMPERATURE : 1);
    return hr_softmax(work->device, &args, error);
}
