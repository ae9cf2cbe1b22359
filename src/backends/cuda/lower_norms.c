/* Turning norms into commands. At HR_FAST, all or most of one goes into the kernels on either side of it. */
#include "backends/cuda/lowering.h"

static float *squares_of(hr_lowering *l, hr_slot slot)
{
    if (l->slots[slot].squares == NULL)
        l->slots[slot].squares =
            hr_cuda_take_rows(l, hr_cuda_squares_width(l->plan->slot_widths[slot]) * sizeof(float));
    return l->slots[slot].squares;
}

/* Leaves the second half of the norm that gives `slot` to its readers. */
static hr_cuda_half_norm halve_norm(hr_lowering *l, hr_slot slot, hr_vector_id weight, float epsilon,
                                    uint16_t **rounded)
{
    l->slots[slot].is_half_normed = true;
    l->slots[slot].epsilon = epsilon;
    *rounded = hr_cuda_slot_rows(l, slot, HR_AS_INPUT).rounded;
    return (hr_cuda_half_norm){l->vectors[weight], squares_of(l, slot)};
}

/* A norm pair that only products read needs no sum over a row, if the kernel before it leaves the squares. */
static hr_cuda_half_norm fold_norm_pair(hr_lowering *l, const hr_op *op, hr_slot in, hr_slot slot)
{
    const hr_norm_pair_op *pair = &op[1].norm_pair;
    if (pair->in != slot || slot == in || slot == pair->out || pair->residual == pair->out ||
        l->plan->slot_widths[slot] % HR_TILE_ROWS != 0 || hr_cuda_later_uses(l, &op[1], pair->out) != HR_AS_INPUT)
        return (hr_cuda_half_norm){0};
    l->folded = &op[1];
    return (hr_cuda_half_norm){NULL, squares_of(l, slot)};
}

/* An RMS norm that only products read has no kernel: its weight goes to the kernel before it, which writes `slot` from
 * `in`, and its scale goes to its readers. */
hr_cuda_half_norm hr_cuda_fold_norm(hr_lowering *l, const hr_op *op, hr_slot in, hr_slot slot, hr_cuda_rows *out)
{
    const hr_norm_op *norm = &op[1].norm;
    const bool is_fast = l->program->options.precision == HR_FAST;
    if (is_fast && op[1].kind == HR_OP_NORM_PAIR)
        return fold_norm_pair(l, op, in, slot);
    if (!is_fast || op[1].kind != HR_OP_NORM || norm->in != slot || norm->out == in || norm->centred ||
        norm->accumulate || norm->bias != HR_NONE || out->rounded != NULL ||
        l->plan->vectors[norm->weight].count != (size_t)out->width ||
        hr_cuda_later_uses(l, &op[1], norm->out) != HR_AS_INPUT)
        return (hr_cuda_half_norm){0};
    l->folded = &op[1];
    return halve_norm(l, norm->out, norm->weight, norm->epsilon, &out->rounded);
}

/* The kernel takes each piece of a row as a row of its own, so it cannot round those. */
static void lower_norm(hr_lowering *l, const hr_op *op)
{
    const hr_norm_op *norm = &op->norm;
    const size_t piece = l->plan->vectors[norm->weight].count, pieces = l->plan->slot_widths[norm->out] / piece;
    const hr_cuda_rows out = hr_cuda_output_of(l, op, norm->out, norm->accumulate || pieces > 1 ? HR_AS_VALUES : 0);
    hr_command *command = hr_cuda_add(l, HR_COMMAND_NORM);
    command->pieces = (int)pieces;
    command->norm = (hr_cuda_norm){
        .x = hr_cuda_values_of(l, norm->in),
        .residual = norm->accumulate ? out.values : NULL,
        .w1 = hr_cuda_vector_of(l, norm->weight),
        .bias = hr_cuda_vector_of(l, norm->bias).data,
        .post = pieces > 1 ? (hr_cuda_rows){out.values, NULL, (int)piece} : out,
        .epsilon = norm->epsilon,
        .centred = norm->centred,
        .has_fixed_weights = true,
    };
    if (pieces > 1 && out.rounded != NULL)
        hr_cuda_add(l, HR_COMMAND_ROUND)->rows = out;
}

static void lower_norm_middle(hr_lowering *l, const hr_op *op)
{
    const hr_norm_pair_op *pair = &op->norm_pair;
    hr_cuda_norm_middle *middle = &hr_cuda_add(l, HR_COMMAND_NORM_MIDDLE)->middle;
    *middle = (hr_cuda_norm_middle){
        .x = hr_cuda_values_of(l, pair->in),
        .squares = squares_of(l, pair->in),
        .weight = l->vectors[pair->post_weight],
        .residual = hr_cuda_output_of(l, op, pair->residual, HR_AS_VALUES),
        .epsilon = pair->epsilon,
        .scale = pair->scale != 0 ? pair->scale : 1,
    };
    middle->next = halve_norm(l, pair->out, pair->pre_weight, pair->epsilon, &middle->rounded);
}

static void lower_norm_pair(hr_lowering *l, const hr_op *op)
{
    const hr_norm_pair_op *pair = &op->norm_pair;
    hr_cuda_add(l, HR_COMMAND_NORM)->norm = (hr_cuda_norm){
        .x = hr_cuda_values_of(l, pair->in),
        .residual = hr_cuda_values_of(l, pair->residual),
        .w1 = hr_cuda_vector_of(l, pair->post_weight),
        .w2 = hr_cuda_vector_of(l, pair->pre_weight),
        .post = hr_cuda_output_of(l, op, pair->residual, HR_AS_VALUES),
        .pre = hr_cuda_output_of(l, op, pair->out, 0),
        .epsilon = pair->epsilon,
        .scale = pair->scale,
        .has_fixed_weights = true,
    };
}

void hr_cuda_lower_norm(hr_lowering *l, const hr_op *op)
{
    if (op->kind == HR_OP_NORM_PAIR)
        (op == l->folded ? lower_norm_middle : lower_norm_pair)(l, op);
    else if (op != l->folded)
        lower_norm(l, op);
}
