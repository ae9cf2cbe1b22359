/* Turning a plan's operations into the terms of products. Neighbours with one input share a job. */
#include "backends/cpu/program.h"

static hr_affine affine_of(const hr_program *program, hr_projection projection)
{
    return (hr_affine){&program->packed[projection.weight], hr_cpu_vector(program, projection.bias),
                       projection.addend.given ? program->slots[projection.addend.slot] : NULL};
}

static hr_term *add_term(const hr_program *program, hr_terms *terms, hr_projection projection, float *out)
{
    hr_term *term = &terms->terms[terms->count++];
    *term = (hr_term){.main = affine_of(program, projection), .alpha = 1};
    term->out = out;
    return term;
}

static void add_matmul(const hr_program *program, const hr_matmul_op *op, hr_terms *terms)
{
    hr_term *term = add_term(program, terms, op->projection, program->slots[op->out]);
    term->activation = op->activation;
    term->accumulate = op->accumulate;
    if (op->factor.given) {
        term->factor = program->slots[op->factor.slot] + op->factor.column;
        term->factor_stride = program->plan->slot_widths[op->factor.slot];
    }
}

static void add_terms(const hr_program *program, const hr_op *op, hr_terms *terms)
{
    if (op->kind == HR_OP_MATMUL) {
        add_matmul(program, &op->matmul, terms);
    } else if (op->kind == HR_OP_GATED_MATMUL) {
        hr_term *term = add_term(program, terms, op->gated_matmul.gate, program->slots[op->gated_matmul.out]);
        term->up = affine_of(program, op->gated_matmul.up);
        term->activation = op->gated_matmul.activation;
    } else {
        add_term(program, terms, op->qkv.q, program->slots[op->qkv.out]);
        if (op->qkv.k.weight != HR_NONE) {
            add_term(program, terms, op->qkv.k, program->keys);
            add_term(program, terms, op->qkv.v, program->values);
        }
    }
}

typedef struct slot_pair {
    hr_slot in, out;
} slot_pair;

/* Both are HR_NONE for an operation with no projection. */
static slot_pair slots_of(const hr_op *op)
{
    if (op->kind == HR_OP_MATMUL)
        return (slot_pair){op->matmul.in, op->matmul.out};
    if (op->kind == HR_OP_GATED_MATMUL)
        return (slot_pair){op->gated_matmul.in, op->gated_matmul.out};
    return op->kind == HR_OP_QKV ? (slot_pair){op->qkv.in, op->qkv.out} : (slot_pair){HR_NONE, HR_NONE};
}

/* Whether the operation reads or writes the slot, its input aside. */
static bool touches(const hr_op *op, hr_slot slot)
{
    const hr_projection *projections[3];
    for (size_t i = hr_op_projections(op, projections); i-- > 0;)
        if (projections[i]->addend.given && projections[i]->addend.slot == slot)
            return true;
    return slots_of(op).out == slot ||
           (op->kind == HR_OP_MATMUL && op->matmul.factor.given && op->matmul.factor.slot == slot);
}

/* Whether `op` can run at once with all from `first` up to it. Two QKVs cannot: they would share `keys` and `values`.
 */
static bool can_join(const hr_op *first, const hr_op *op, const hr_terms *terms)
{
    const hr_projection *projections[3];
    if (slots_of(op).in != slots_of(first).in || terms->count + hr_op_projections(op, projections) > HR_MAX_TERMS)
        return false;
    for (const hr_op *other = first; other < op; other++)
        if (touches(op, slots_of(other).out) || touches(other, slots_of(op).out) ||
            (op->kind == HR_OP_QKV && other->kind == HR_OP_QKV))
            return false;
    return true;
}

size_t hr_cpu_terms_of(const hr_program *program, const hr_op *op, size_t tokens, hr_terms *terms)
{
    *terms = (hr_terms){.tokens = tokens, .precision = program->options.precision, .skip = HR_NO_INDEX};
    if (op->kind == HR_OP_HEAD) {
        terms->x = program->slots[op->head.in];
        add_term(program, terms, (hr_projection){op->head.weight, HR_NONE}, NULL);
        return 1;
    }
    if (slots_of(op).in == HR_NONE)
        return 0;
    terms->x = program->slots[slots_of(op).in];
    size_t count = 0;
    for (; can_join(op, op + count, terms); count++) /* a plan's last operation never joins */
        add_terms(program, op + count, terms);
    return count;
}
