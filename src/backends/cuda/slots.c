/* Which forms of a slot its readers need, and the memory for them. */
#include "backends/cuda/lowering.h"

void *hr_cuda_take_rows(hr_lowering *l, size_t row_bytes)
{
    void *rows = NULL;
    if (l->status == HR_OK)
        l->status = hr_cuda_program_alloc(l->program, &rows, hr_size_mul(l->program->options.batch, row_bytes),
                                          "activations; a smaller batch needs less", l->error);
    return rows;
}

int hr_cuda_use_of(const hr_op *op, hr_slot slot)
{
    const hr_uses uses = hr_op_uses(op);
    int how = 0;
    for (size_t i = 0; i < uses.count; i++)
        how |= uses.of[i].slot == slot ? uses.of[i].how : 0;
    for (size_t i = 0; op->kind == HR_OP_SELECT && i < op->select.count; i++)
        how |= op->select.slots[i] == slot ? HR_MOVED : 0;
    return how;
}

int hr_cuda_later_uses(const hr_lowering *l, const hr_op *op, hr_slot slot)
{
    int uses = 0;
    while (++op < l->plan->ops + l->plan->op_count && (uses & HR_REPLACED) == 0)
        uses |= hr_cuda_use_of(op, slot);
    return uses & ~HR_REPLACED;
}

hr_cuda_rows hr_cuda_slot_rows(hr_lowering *l, hr_slot slot, int uses)
{
    const size_t width = l->plan->slot_widths[slot];
    const bool rounded = (uses & HR_AS_INPUT) != 0 && l->program->options.precision == HR_FAST;
    const bool values = (uses & HR_AS_VALUES) != 0 || ((uses & HR_AS_INPUT) != 0 && !rounded);
    hr_cuda_rows *all = &l->slots[slot].rows;
    if (values && all->values == NULL)
        all->values = hr_cuda_take_rows(l, width * sizeof(float));
    if (rounded && all->rounded == NULL)
        all->rounded = hr_cuda_take_rows(l, hr_cuda_rounded_bytes(width));
    return (hr_cuda_rows){values ? all->values : NULL, rounded ? all->rounded : NULL, (int)width};
}
