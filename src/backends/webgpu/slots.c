/* A program's slots. One that only RMS norms write and only products read is kept half-normed, as halves.wgsl says. */
#include "backends/webgpu/program.h"

/* With less, the squares that vanish in halves.wgsl would matter. */
#define LEAST_EPSILON 1e-9F

static bool has_halves(const hr_plan *plan, const hr_norm_op *op)
{
    return !op->centred && !op->accumulate && op->bias == HR_NONE && op->epsilon >= LEAST_EPSILON &&
           plan->vectors[op->weight].count == plan->slot_widths[op->in];
}

static void keep_whole(hr_wg_program *p, const hr_slot *slots, size_t count)
{
    for (size_t i = 0; i < count; i++)
        p->slots[slots[i]].is_half_normed = false;
}
#define KEEP_WHOLE(p, ...) keep_whole(p, (hr_slot[]){__VA_ARGS__}, HR_COUNT(((hr_slot[]){__VA_ARGS__})))

static void note_uses(hr_wg_program *p, const hr_op *op)
{
    const hr_projection *projections[3];
    for (size_t i = hr_op_projections(op, projections); i-- > 0;)
        keep_whole(p, &projections[i]->addend.slot, projections[i]->addend.given);
    switch (op->kind) {
    case HR_OP_EMBED:
        KEEP_WHOLE(p, op->embed.out);
        break;
    case HR_OP_NORM:
        KEEP_WHOLE(p, op->norm.in);
        keep_whole(p, &op->norm.out, !has_halves(p->plan, &op->norm));
        break;
    case HR_OP_NORM_PAIR:
        KEEP_WHOLE(p, op->norm_pair.in, op->norm_pair.residual, op->norm_pair.out);
        break;
    case HR_OP_MATMUL:
        KEEP_WHOLE(p, op->matmul.out);
        keep_whole(p, &op->matmul.factor.slot, op->matmul.factor.given);
        break;
    case HR_OP_GATED_MATMUL:
        KEEP_WHOLE(p, op->gated_matmul.out);
        break;
    case HR_OP_QKV:
        KEEP_WHOLE(p, op->qkv.out);
        break;
    case HR_OP_ATTENTION:
        KEEP_WHOLE(p, op->attention.in, op->attention.out);
        break;
    case HR_OP_EXPERTS:
        KEEP_WHOLE(p, op->experts.scores, op->experts.out);
        break;
    case HR_OP_DELTA:
        KEEP_WHOLE(p, op->delta.in, op->delta.gate, op->delta.alpha, op->delta.beta, op->delta.out);
        break;
    case HR_OP_OUTPUT:
        KEEP_WHOLE(p, op->output.in);
        break;
    default: /* a select moves rows of either kind, the head is a product, and loading refuses the rest */
        break;
    }
}

hr_status hr_wg_make_slots(hr_wg_program *p, hr_error *error)
{
    const hr_plan *plan = p->plan;
    for (size_t i = 0; i < plan->slot_count; i++)
        p->slots[i].is_half_normed = true;
    for (size_t i = 0; i < plan->op_count; i++)
        note_uses(p, &plan->ops[i]);
    for (size_t i = 0; i < plan->slot_count; i++) {
        hr_wg_rows *slot = &p->slots[i];
        const size_t width = plan->slot_widths[i];
        slot->stride = slot->is_half_normed ? hr_wg_half_normed_stride(width) : hr_wg_stride(width);
        HR_TRY(hr_wg_program_allocate(p, hr_size_mul(p->options.batch, slot->stride * sizeof(float)), &slot->buffer,
                                      error));
    }
    return HR_OK;
}
