/* `headrace bench --ops`: the table of shapes, the timing and the report. bench_work.c sets up what is timed.
 *
 * Unfused work is timed in its parts, and their medians are added. A part is then never slowed by the one before
 * it, so the gain of fusing is if anything understated. Where a part would run on the host, a GPU gets no figure. */
#include "cli/bench_ops.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_out.h"
#include "base/numbers.h"
#include "base/os.h"
#include "cli/bench_work.h"
#include "cli/output.h"

static const hr_bench_shape shapes[] = {
    {HR_BENCH_MATMUL, 1, 14336, 4096},   {HR_BENCH_MATMUL, 16, 14336, 4096},  {HR_BENCH_MATMUL, 512, 14336, 4096},
    {HR_BENCH_HEAD, 1, 262144, 1152},    {HR_BENCH_UNEMBED, 1, 201088, 2880}, {HR_BENCH_LINEAR, 1, 5120, 2880},
    {HR_BENCH_SOFTMAX, 1, 0, 262144},    {HR_BENCH_SOFTMAX, 4096, 0, 4096},   {HR_BENCH_NORM_PAIR, 1, 0, 2560},
    {HR_BENCH_NORM_PAIR, 4096, 0, 2560},
};

static const struct {
    const char *name, *unfused;
} labels[] = {
    [HR_BENCH_MATMUL] = {"matmul Q4_K", "f32 weights"},     [HR_BENCH_HEAD] = {"head argmax F16", "matmul + scan"},
    [HR_BENCH_UNEMBED] = {"unembed BF16", "matmul + scan"}, [HR_BENCH_LINEAR] = {"linear BF16", "matmul + bias"},
    [HR_BENCH_SOFTMAX] = {"softmax", "scale + softmax"},    [HR_BENCH_NORM_PAIR] = {"norm pair", "two norms"},
};

static const hr_bench_way device_ways[] = {HR_BENCH_FUSED, HR_BENCH_UNFUSED};
static const hr_bench_way host_ways[] = {HR_BENCH_PASS, HR_BENCH_THREADED_PASS};

enum { FEWEST_ROUNDS = 3, MOST_ROUNDS = 101, PROBE_ROWS = 256 };
#define ROUNDS_SECONDS 0.5      /* for two ways of doing the work */
#define SAMPLE_SECONDS 1e-3     /* shorter calls are repeated */
#define GPU_SAMPLE_SECONDS 1e-2 /* the wait that ends a sample takes tens of microseconds */
#define LONGEST_CALL_SECONDS 1  /* a slower device gets fewer rows */
#define PEAK_BYTES 1.3e9

static bool is_gpu(const hr_device *device)
{
    return strcmp(hr_device_name(device), "cpu") != 0 && strcmp(hr_device_name(device), "reference") != 0;
}

static int compare_seconds(const void *a, const void *b)
{
    const double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

double hr_bench_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_seconds);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static hr_status sample(hr_bench_work *work, hr_bench_way way, size_t calls, double *seconds, hr_error *error)
{
    const double start = hr_seconds();
    for (size_t i = 0; i < calls; i++)
        HR_TRY(hr_bench_work_run(work, way, error));
    HR_TRY(hr_device_wait(work->device, error));
    *seconds = fmax(hr_seconds() - start, 1e-9) / (double)calls;
    return HR_OK;
}

/* Finds how many calls fill a sample. The first call only warms up: it may have to load a kernel. */
static hr_status count_calls(hr_bench_work *work, hr_bench_way way, size_t *calls, hr_error *error)
{
    const double wanted = is_gpu(work->device) ? GPU_SAMPLE_SECONDS : SAMPLE_SECONDS;
    double seconds = 0;
    *calls = 1;
    HR_TRY(sample(work, way, 1, &seconds, error));
    if (seconds > LONGEST_CALL_SECONDS / 4.0 && !is_gpu(work->device))
        return HR_OK;
    for (;; *calls = (size_t)ceil(1.2 * wanted / seconds)) {
        HR_TRY(sample(work, way, *calls, &seconds, error));
        if (seconds * (double)*calls >= wanted)
            return HR_OK;
    }
}

/* Times one way or two in turns, so that a busy moment costs both the same. */
static hr_status race(hr_bench_work *work, const hr_bench_way *ways, size_t count, double budget, double medians[2],
                      hr_error *error)
{
    double samples[2][MOST_ROUNDS];
    size_t calls[2];
    for (size_t i = 0; i < count; i++)
        HR_TRY(count_calls(work, ways[i], &calls[i], error));
    const double end = hr_seconds() + budget * (double)count / 2;
    size_t rounds = 0;
    for (; rounds < FEWEST_ROUNDS || (rounds < MOST_ROUNDS && hr_seconds() < end); rounds++)
        for (size_t i = 0; i < count; i++)
            HR_TRY(sample(work, ways[i], calls[i], &samples[i][rounds], error));
    for (size_t i = 0; i < count; i++)
        medians[i] = hr_bench_median(samples[i], rounds);
    return HR_OK;
}

/* Halves a weight's rows until it suits the memory and the speed of this machine. A GPU takes the full shapes. */
static hr_status fit_shape(hr_device *device, size_t shrink, hr_bench_shape *shape, hr_error *error)
{
    if (shape->rows == 0 || is_gpu(device))
        return HR_OK;
    if (shape->kind == HR_BENCH_UNEMBED)
        shape->rows /= 2; /* the host holds it twice while it is packed */
    hr_bench_shape small = *shape;
    small.rows = PROBE_ROWS;
    hr_bench_work work;
    double seconds[2] = {0};
    hr_status status = hr_bench_work_open(&work, device, small, 0, error);
    if (status == HR_OK)
        status = race(&work, device_ways, 2, 0, seconds, error);
    hr_bench_work_close(&work);
    const double row_seconds = fmin(seconds[0], seconds[1]) / PROBE_ROWS;
    shape->rows /= shrink;
    while (shape->rows > PROBE_ROWS && (double)shape->rows * row_seconds > LONGEST_CALL_SECONDS)
        shape->rows /= 2;
    return status;
}

typedef struct result {
    hr_bench_shape shape;
    double bytes, seconds, unfused_seconds; /* the last is NaN where it is not measured */
} result;

static hr_status measure(hr_device *device, size_t shrink, result *r, hr_error *error)
{
    /* Copies of a small weight are read in rotation until they fill this much, or the cache would answer. */
    enum { ROTATION_BYTES = 400000000 };
    HR_TRY(fit_shape(device, shrink, &r->shape, error));
    hr_bench_work work;
    double on_device[2] = {0}, on_host[2] = {0};
    hr_status status = hr_bench_work_open(&work, device, r->shape, ROTATION_BYTES / shrink, error);
    const bool fused_only = work.pass && is_gpu(device);
    if (status == HR_OK)
        status = race(&work, device_ways, fused_only ? 1 : 2, ROUNDS_SECONDS, on_device, error);
    if (status == HR_OK && work.pass && !fused_only)
        status = race(&work, host_ways, 2, ROUNDS_SECONDS / 4, on_host, error);
    r->bytes = (double)work.bytes;
    r->seconds = on_device[0];
    r->unfused_seconds = fused_only ? NAN : on_device[1] + fmin(on_host[0], on_host[1]);
    hr_bench_work_close(&work);
    return status;
}

/* NaN unless the work is bound by arithmetic. */
static double flops_per_second(const result *r)
{
    const hr_bench_shape *s = &r->shape;
    return s->rows > 0 && s->tokens > 1 ? 2 * (double)(s->tokens * s->rows * s->columns) / r->seconds : NAN;
}

static void write_json(hr_bytes *out, const result *r, double read_rate)
{
    hr_json_put_item(out);
    hr_bytes_append_byte(out, '{');
    hr_json_put_text(out, "name", labels[r->shape.kind].name);
    hr_json_put_count(out, "tokens", r->shape.tokens);
    if (r->shape.rows > 0)
        hr_json_put_count(out, "rows", r->shape.rows);
    hr_json_put_count(out, "columns", r->shape.columns);
    hr_json_put_number(out, "seconds", r->seconds);
    hr_json_put_number(out, "bytes_per_second", r->bytes / r->seconds);
    hr_json_put_number(out, "read_share", r->bytes / r->seconds / read_rate);
    hr_json_put_number(out, "flops_per_second", flops_per_second(r));
    hr_json_put_text(out, "unfused", labels[r->shape.kind].unfused);
    hr_json_put_number(out, "unfused_seconds", r->unfused_seconds);
    hr_json_put_number(out, "gain", r->unfused_seconds / r->seconds);
    hr_bytes_append_byte(out, '}');
}

static void write_line(hr_bytes *out, const result *r, double read_rate)
{
    char size[48], flops[24] = "";
    if (r->shape.rows > 0)
        (void)snprintf(size, sizeof size, "%zux%zu", r->shape.rows, r->shape.columns);
    else
        (void)snprintf(size, sizeof size, "%zu", r->shape.columns);
    if (!isnan(flops_per_second(r)))
        (void)snprintf(flops, sizeof flops, "%.0f", flops_per_second(r) / 1e9);
    const double rate = r->bytes / r->seconds;
    hr_bytes_printf(out, "%-15s %11s %6zu %10.1f %6.1f %4.0f%%", labels[r->shape.kind].name, size, r->shape.tokens,
                    r->seconds * 1e6, rate / 1e9, 100 * rate / read_rate);
    if (!isnan(r->unfused_seconds))
        hr_bytes_printf(out, " %7s  %-15s %10.1f %5.2fx", flops, labels[r->shape.kind].unfused,
                        r->unfused_seconds * 1e6, r->unfused_seconds / r->seconds);
    hr_bytes_append_byte(out, '\n');
}

static void write_heading(hr_bytes *out, const hr_device *device, double read_rate, bool json)
{
    if (json) {
        hr_bytes_append_byte(out, '{');
        hr_json_put_text(out, "device", hr_device_name(device));
        hr_json_put_text(out, "description", hr_device_description(device));
        hr_json_put_number(out, "read_bytes_per_second", read_rate);
        hr_bytes_append_text(out, ", \"operators\": [");
        return;
    }
    hr_bytes_printf(out, "%s: %s\nplain read: %.1f GB/s; a share above 100%% comes from the cache\n\n",
                    hr_device_name(device), hr_device_description(device), read_rate / 1e9);
    hr_bytes_printf(out, "%-15s %11s %6s %10s %6s %5s %7s  %-15s %10s %6s\n", "operator", "size", "tokens", "us",
                    "GB/s", "share", "GFLOP/s", "unfused", "us", "gain");
}

/* The table goes out a line at a time, and JSON as a whole. */
static hr_status run_shapes(hr_device *device, bool json, hr_bytes *out, hr_error *error)
{
    enum { READ_BYTES = 512 << 20, MOST_SHRINK = 16 };
    size_t shrink = 1;
    while (!is_gpu(device) && shrink < MOST_SHRINK && PEAK_BYTES / (double)shrink > 0.8 * (double)hr_memory_available())
        shrink *= 2;
    double rates[FEWEST_ROUNDS];
    for (size_t i = 0; i < HR_COUNT(rates); i++)
        HR_TRY(hr_device_measure_read(device, READ_BYTES / shrink, &rates[i], error));
    const double read_rate = hr_bench_median(rates, HR_COUNT(rates));
    write_heading(out, device, read_rate, json);
    for (size_t i = 0; i < HR_COUNT(shapes); i++) {
        if (!json)
            HR_TRY(hr_cli_write_result(out, error));
        result r = {.shape = shapes[i]};
        HR_TRY(measure(device, shrink, &r, error));
        (json ? write_json : write_line)(out, &r, read_rate);
    }
    if (json)
        hr_bytes_append_text(out, "]}\n");
    return hr_cli_write_result(out, error);
}

hr_status bench_ops(hr_device *device, bool json, hr_error *error)
{
    hr_bytes out = {0};
    const hr_status status = run_shapes(device, json, &out, error);
    hr_bytes_free(&out);
    return status;
}
