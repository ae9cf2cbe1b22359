/* A program's slots. One that only RMS norms write and only products read is kept half-normed, as halves.wgsl says. */
#include "backends/webgpu/program.h"
#include "plan/uses.h"

/* With less, the squares that vanish in halves.wgsl would matter. */
#define LEAST_EPSILON 1e-9F

static bool has_halves(const hr_plan *plan, const hr_norm_op *op)
{
    return !op->centred && !op->accumulate && op->bias == HR_NONE && op->epsilon >= LEAST_EPSILON &&
           plan->vectors[op->weight].count == plan->slot_widths[op->in];
}

static void note_uses(hr_wg_program *p, const hr_op *op)
{
    const bool writes_half = op->kind == HR_OP_NORM && has_halves(p->plan, &op->norm);
    const hr_uses uses = hr_op_uses(op);
    for (const hr_use *use = uses.of; use < uses.of + uses.count; use++)
        if (use->how != HR_AS_INPUT && !(use->how == HR_REPLACED && writes_half))
            p->slots[use->slot].is_half_normed = false;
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
