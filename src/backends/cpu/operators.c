/* The five operators on the CPU. */
#include "backends/cpu/operators.h"

#include <math.h>

#include "backends/cpu/product.h"

/* A softmax row is cut into segments by its width alone. Each takes its own maximum, so that it is read from memory
 * once, and a second pass brings them to one scale. */
enum { SMALLEST_SEGMENT = 4096, MOST_SEGMENTS = 64 };

/* A small weight as f32: the buffer itself, or its values written to `space`. */
static const float *as_floats(const hr_buffer *buffer, hr_type type, bool one_plus, size_t count, float *space)
{
    if (buffer == NULL)
        return NULL;
    if (type == HR_F32 && !one_plus)
        return buffer->memory;
    hr_type_find(type)->decode(buffer->memory, space, count);
    for (size_t i = 0; one_plus && i < count; i++)
        space[i] += 1;
    return space;
}

static void norm_pair_row(const void *argument, size_t row)
{
    const hr_norm_pair_rows *job = argument;
    const size_t at = row * job->width;
    const float *residual = job->residual != NULL ? job->residual + at : NULL;
    job->cpu->kernels->norm(job->x + at, job->w1, residual, job->epsilon, job->width, job->post + at);
    if (job->scale != 0)
        job->cpu->kernels->scale(job->post + at, job->scale, job->width, job->post + at);
    if (job->pre != NULL)
        job->cpu->kernels->norm(job->post + at, job->w2, NULL, job->epsilon, job->width, job->pre + at);
}

void hr_cpu_norm_pair_rows(const hr_norm_pair_rows *job)
{
    hr_cpu_for_rows(job->cpu, job->rows, job->width, norm_pair_row, job);
}

hr_status hr_cpu_norm_pair(hr_device *device, const hr_norm_pair_args *args, hr_error *error)
{
    hr_cpu *cpu = device->state;
    HR_TRY(hr_scratch_reserve(&cpu->vectors, 2 * args->width * sizeof(float), error));
    float *space = cpu->vectors.memory;
    hr_cpu_norm_pair_rows(&(hr_norm_pair_rows){
        .cpu = cpu,
        .rows = args->rows,
        .width = args->width,
        .x = args->x->memory,
        .residual = args->residual != NULL ? args->residual->memory : NULL,
        .w1 = as_floats(args->w1, args->w1_type, args->one_plus, args->width, space),
        .w2 = as_floats(args->w2, args->w2_type, args->one_plus, args->width, space + args->width),
        .post = args->post->memory,
        .pre = args->pre != NULL ? args->pre->memory : NULL,
        .epsilon = args->epsilon,
    });
    return HR_OK;
}

typedef struct softmax_job {
    const hr_cpu *cpu;
    const hr_softmax_args *args;
    bool share_segments;
} softmax_job;

typedef struct softmax_row {
    const hr_cpu_kernels *kernels;
    const float *x;
    float *out;
    size_t width, segment;
    float temperature;
    float maximums[MOST_SEGMENTS], factors[MOST_SEGMENTS];
    double sums[MOST_SEGMENTS];
} softmax_row;

static void exponentiate_segment(void *argument, size_t index, size_t thread)
{
    (void)thread;
    softmax_row *row = argument;
    const size_t at = index * row->segment;
    row->sums[index] = row->kernels->exponentiate(row->x + at, hr_min(row->segment, row->width - at), row->temperature,
                                                  &row->maximums[index], row->out + at);
}

static void scale_segment(void *argument, size_t index, size_t thread)
{
    (void)thread;
    const softmax_row *row = argument;
    const size_t at = index * row->segment;
    row->kernels->scale(row->out + at, row->factors[index], hr_min(row->segment, row->width - at), row->out + at);
}

static void for_segments(const softmax_job *job, hr_task *task, softmax_row *row, size_t segments)
{
    if (job->share_segments)
        hr_pool_run(job->cpu->pool, task, row, segments);
    else
        for (size_t i = 0; i < segments; i++)
            task(row, i, 0);
}

static void softmax_one_row(const void *argument, size_t index)
{
    const softmax_job *job = argument;
    const size_t width = job->args->width;
    softmax_row row = {
        .kernels = job->cpu->kernels,
        .x = (const float *)job->args->x->memory + index * width,
        .out = (float *)job->args->out->memory + index * width,
        .width = width,
        .segment = hr_round_up(hr_ceil_div(width, MOST_SEGMENTS), SMALLEST_SEGMENT),
        .temperature = job->args->temperature,
    };
    const size_t segments = hr_ceil_div(row.width, row.segment);
    for_segments(job, exponentiate_segment, &row, segments);
    /* The segments' maximums are a softmax row of their own, which gives each segment's weight. */
    float maximum = 0;
    row.kernels->exponentiate(row.maximums, segments, row.temperature, &maximum, row.factors);
    double total = 0;
    for (size_t i = 0; i < segments; i++)
        total += row.sums[i] * row.factors[i];
    for (size_t i = 0; i < segments; i++)
        row.factors[i] = total == 0 ? 0 : (float)(row.factors[i] / total);
    for_segments(job, scale_segment, &row, segments);
}

hr_status hr_cpu_softmax(hr_device *device, const hr_softmax_args *args, hr_error *error)
{
    (void)error;
    const hr_cpu *cpu = device->state;
    const softmax_job job = {cpu, args, args->rows < cpu->threads && args->width > args->rows * 2 * SMALLEST_SEGMENT};
    if (job.share_segments)
        for (size_t row = 0; row < args->rows; row++)
            softmax_one_row(&job, row);
    else
        hr_cpu_for_rows(cpu, args->rows, args->width, softmax_one_row, &job);
    return HR_OK;
}

static void store_best(const void *user, size_t token, hr_best best)
{
    const hr_product *product = user;
    const hr_cpu *cpu = product->weight->device->state;
    if (product->indices != NULL)
        ((int32_t *)product->indices->memory)[product->slot + token] = best.index;
    if (product->values == NULL)
        return;
    if (product->soft_cap > 0)
        cpu->kernels->soft_cap(&best.value, product->soft_cap, 1);
    ((float *)product->values->memory)[product->slot + token] = best.index == HR_NO_INDEX ? NAN : best.value;
}

hr_status hr_cpu_product(hr_device *device, const hr_product *product, hr_error *error)
{
    hr_cpu *cpu = device->state;
    const hr_packed *weight = product->weight->packed;
    if (product->bias != NULL)
        HR_TRY(hr_scratch_reserve(&cpu->vectors, weight->rows * sizeof(float), error));
    const hr_terms terms = {
        .x = product->x->memory,
        .tokens = product->tokens,
        .precision = product->precision,
        .terms = {{
            .main = {weight, as_floats(product->bias, product->bias_type, false, weight->rows, cpu->vectors.memory)},
            .alpha = product->alpha,
            .accumulate = product->accumulate,
            .out = product->out != NULL ? product->out->memory : NULL,
        }},
        .count = 1,
        .report_best = product->indices != NULL || product->values != NULL ? store_best : NULL,
        .user = product,
        .skip = product->skip,
    };
    HR_TRY(hr_cpu_reserve_terms(cpu, &terms, error));
    hr_cpu_multiply(cpu, &terms);
    return HR_OK;
}
