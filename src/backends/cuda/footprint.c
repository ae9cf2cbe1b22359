/* What a program will take of a card's memory, worked out with no card. It may say a little too much, and never too
 * little: tests/backends/cuda/test_host.py holds it against what program.c and lower.c then ask for. */
#include "backends/cuda/lowering.h"

enum {
    MATRIX_ALIGNMENT = 256,
    PASSING_BYTES = 20 << 20, /* weights on their way, and later a step's penalties */
};

static size_t packed_bytes(const hr_matrix *matrix)
{
    if (!hr_cuda_runs_type(matrix->type->type) || hr_max(matrix->rows, matrix->columns) > HR_MOST_COLUMNS)
        return hr_matrix_bytes(matrix); /* it will be refused */
    const hr_cuda_matrix packed =
        hr_cuda_matrix_describe(matrix->type->type, matrix->rows, matrix->columns, false, matrix->rows);
    return hr_round_up(hr_cuda_matrix_bytes(&packed), MATRIX_ALIGNMENT);
}

static uint64_t rows_bytes(const hr_program_options *options, size_t row_bytes)
{
    return hr_cuda_granted(hr_size_mul(options->batch, row_bytes));
}

/* In both of its forms. */
static uint64_t slot_bytes(const hr_program_options *options, size_t width)
{
    return rows_bytes(options, width * sizeof(float)) + rows_bytes(options, hr_cuda_rounded_bytes(width)) +
           rows_bytes(options, hr_cuda_squares_width(width) * sizeof(float));
}

static uint64_t slots_bytes(const hr_plan *plan, const hr_program_options *options)
{
    uint64_t bytes = 0;
    for (size_t slot = 0; slot < plan->slot_count; slot++) {
        const hr_op *op = plan->ops, *end = plan->ops + plan->op_count;
        while (op < end && hr_cuda_use_of(op, (hr_slot)slot) == 0)
            op++;
        bytes += op < end ? slot_bytes(options, plan->slot_widths[slot]) : 0;
    }
    return bytes;
}

/* Rows that belong to no slot, which the layers share. */
static uint64_t working_bytes(const hr_plan *plan, const hr_program_options *options)
{
    size_t used = 0, inner = 0, results = 0, factors = 0, keys = 0, partials = 0;
    for (const hr_op *op = plan->ops; op < plan->ops + plan->op_count; op++) {
        if (op->kind == HR_OP_GATED_MATMUL)
            factors = hr_max(factors, plan->slot_widths[op->gated_matmul.out]);
        if (op->kind == HR_OP_ATTENTION)
            partials = hr_max(partials, hr_cuda_partial_floats(plan, options, &op->attention));
        if (op->kind != HR_OP_EXPERTS)
            continue;
        used = hr_max(used, op->experts.used);
        inner = hr_max(inner, hr_round_up(plan->matrices[op->experts.up.first].rows, HR_ROUNDED_UNIT));
        results = hr_max(results, plan->slot_widths[op->experts.out]);
    }
    for (size_t i = 0; i < plan->cache_count; i++)
        keys = hr_max(keys, plan->caches[i].kv_heads * plan->caches[i].head_size);
    const size_t widths[] = {used * inner, used * results, hr_max(factors, used * inner), keys, keys, 8 * used};
    uint64_t bytes = hr_cuda_granted(partials * sizeof(float));
    for (size_t i = 0; i < HR_COUNT(widths); i++)
        bytes += rows_bytes(options, widths[i] * sizeof(float));
    return bytes;
}

static uint64_t small_weight_bytes(const hr_plan *plan, const hr_program_options *options)
{
    uint64_t bytes = hr_cuda_granted(hr_cuda_vector_bytes(plan));
    for (size_t i = 0; i < plan->rotation_count; i++)
        bytes += rows_bytes(options, 2 * plan->rotations[i].pairs * sizeof(float));
    return bytes;
}

size_t hr_cuda_scratch_bytes(const hr_plan *plan)
{
    return hr_min(hr_max(hr_plan_matrix_bytes(plan, hr_matrix_bytes) / 16, HR_LEAST_SCRATCH), HR_MOST_SCRATCH);
}

size_t hr_cuda_stage_bytes(const hr_plan *plan, const hr_program_options *options)
{
    size_t widest = 0;
    for (size_t i = 0; i < plan->matrix_count; i++)
        widest = hr_max(widest, plan->matrices[i].columns);
    const size_t rows = options->precision == HR_FAST ? hr_cuda_stage_rows(options->batch) : 0;
    return hr_size_mul(rows, hr_cuda_rounded_bytes(widest));
}

hr_footprint hr_cuda_program_footprint(const hr_plan *plan, const hr_program_options *options)
{
    const size_t logits = hr_min(options->batch, HR_HEAD_ROWS) * plan->vocabulary * sizeof(float);
    hr_footprint footprint = {
        hr_cuda_granted(hr_plan_matrix_bytes(plan, packed_bytes)) + small_weight_bytes(plan, options) +
        slots_bytes(plan, options) + working_bytes(plan, options) + hr_cuda_granted(logits) +
        hr_cuda_granted(hr_cuda_largest_image(plan, options)) + hr_cuda_granted(hr_cuda_scratch_bytes(plan)) +
        hr_cuda_granted(hr_cuda_stage_bytes(plan, options)) + PASSING_BYTES};
    for (size_t i = 0; i < plan->cache_count; i++)
        footprint.page_bytes[plan->caches[i].group] += hr_cuda_cache_bytes(&plan->caches[i], options);
    for (size_t i = 0; i < plan->state_count; i++)
        footprint.page_bytes[HR_STATE_GROUP] += hr_cuda_state_bytes(&plan->states[i]);
    return footprint;
}
