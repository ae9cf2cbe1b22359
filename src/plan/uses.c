/* Which slots each kind of operation reads and writes. */
#include "plan/uses.h"

static hr_use values(hr_slot slot)
{
    return (hr_use){slot, HR_AS_VALUES};
}

static hr_use input(hr_slot slot)
{
    return (hr_use){slot, HR_AS_INPUT};
}

static hr_use result(hr_slot slot, bool accumulate)
{
    return (hr_use){slot, HR_REPLACED | (accumulate ? HR_AS_VALUES : 0)};
}

static hr_uses own_uses(const hr_op *op)
{
    switch (op->kind) {
    case HR_OP_EMBED:
        return (hr_uses){1, {result(op->embed.out, false)}};
    case HR_OP_NORM:
        return (hr_uses){2, {values(op->norm.in), result(op->norm.out, op->norm.accumulate)}};
    case HR_OP_NORM_PAIR:
        return (hr_uses){
            3, {values(op->norm_pair.in), result(op->norm_pair.residual, true), result(op->norm_pair.out, false)}};
    case HR_OP_MATMUL:
        return (hr_uses){2, {input(op->matmul.in), result(op->matmul.out, op->matmul.accumulate)}};
    case HR_OP_GATED_MATMUL:
        return (hr_uses){2, {input(op->gated_matmul.in), result(op->gated_matmul.out, false)}};
    case HR_OP_QKV:
        return (hr_uses){2, {input(op->qkv.in), result(op->qkv.out, false)}};
    case HR_OP_ATTENTION:
        return (hr_uses){2, {values(op->attention.in), result(op->attention.out, false)}};
    case HR_OP_EXPERTS:
        return (hr_uses){
            3, {input(op->experts.in), values(op->experts.scores), result(op->experts.out, op->experts.accumulate)}};
    case HR_OP_DELTA:
        return (hr_uses){5,
                         {values(op->delta.in), values(op->delta.gate), values(op->delta.alpha), values(op->delta.beta),
                          result(op->delta.out, false)}};
    case HR_OP_HEAD:
        return (hr_uses){1, {input(op->head.in)}};
    case HR_OP_OUTPUT:
        return (hr_uses){1, {values(op->output.in)}};
    case HR_OP_SEND:
        return (hr_uses){1, {values(op->crossing.slot)}};
    case HR_OP_RECEIVE:
        return (hr_uses){1, {result(op->crossing.slot, false)}};
    case HR_OP_SELECT:
    case HR_OP_PAUSE:
        break;
    }
    return (hr_uses){0};
}

hr_uses hr_op_uses(const hr_op *op)
{
    hr_uses uses = own_uses(op);
    const hr_projection *projections[3];
    for (size_t i = hr_op_projections(op, projections); i-- > 0;)
        if (projections[i]->addend.given)
            uses.of[uses.count++] = values(projections[i]->addend.slot);
    if (op->kind == HR_OP_MATMUL && op->matmul.factor.given)
        uses.of[uses.count++] = values(op->matmul.factor.slot);
    return uses;
}
