/* Which matrices are packed together or launched together, and sending all weights to the device. */
#include "backends/cuda/lowering.h"

enum { VECTOR_UNIT = 4 }; /* floats, which a kernel may load at once */

/* A layer's experts of one kind go up as one tall matrix, in which each starts a tile. */
typedef struct stack {
    hr_matrix tall;
    const hr_matrix *experts;
    size_t padded_rows;
} stack;

static void make_stacked_row(const void *recipe, size_t row, size_t first, size_t columns, uint8_t *to)
{
    const stack *s = recipe;
    if (row % s->padded_rows < s->experts->rows)
        hr_matrix_read_row(&s->experts[row / s->padded_rows], row % s->padded_rows, first, columns, to);
    else
        memset(to, 0, hr_row_bytes(s->tall.type, columns));
}

/* Releases the experts that end among the rows. */
static void release_stacked(const void *recipe, size_t first_row, size_t rows)
{
    const stack *s = recipe;
    for (size_t expert = first_row / s->padded_rows; expert < (first_row + rows) / s->padded_rows; expert++)
        hr_matrix_release(&s->experts[expert]);
}

static const hr_matrix *stack_experts(hr_lowering *l, const hr_experts_op *op, hr_expert_weights weights)
{
    const hr_matrix *first = &l->plan->matrices[weights.first];
    stack *s = hr_arena_alloc(&l->program->arena, 1, sizeof *s);
    if (s == NULL) {
        l->status = hr_fail_memory(l->error);
        return first;
    }
    *s = (stack){.experts = first, .padded_rows = hr_round_up(first->rows, HR_TILE_ROWS)};
    s->tall = (hr_matrix){.type = first->type,
                          .rows = s->padded_rows * l->plan->slot_widths[op->scores],
                          .columns = first->columns,
                          .make = make_stacked_row,
                          .recipe = s,
                          .release = release_stacked};
    return &s->tall;
}

static hr_cuda_upload *want(hr_lowering *l, const hr_matrix *source, const hr_matrix *up, size_t launch_rows)
{
    l->uploads[l->upload_count] = (hr_cuda_upload){source, up, launch_rows};
    return &l->uploads[l->upload_count++];
}

static hr_cuda_upload *want_plain(hr_lowering *l, hr_matrix_id id, size_t launch_rows)
{
    if (l->plain[id] == NULL)
        l->plain[id] = want(l, &l->plan->matrices[id], NULL, launch_rows);
    return l->plain[id];
}

static void want_alone(hr_lowering *l, hr_matrix_id id)
{
    if (id != HR_NONE)
        want_plain(l, id, l->plan->matrices[id].rows);
}

static bool shares_tiles(const hr_plan *plan, const hr_gated_matmul_op *op)
{
    const hr_matrix *gate = &plan->matrices[op->gate.weight], *up = &plan->matrices[op->up.weight];
    return gate->type == up->type && gate->transposed == up->transposed && !op->gate.addend.given &&
           !op->up.addend.given;
}

/* Whether the operation is one term that reads nothing but its input. */
static bool is_lone_term(const hr_plan *plan, const hr_op *op, hr_slot *in, hr_slot *out)
{
    *in = op->kind == HR_OP_MATMUL ? op->matmul.in : op->gated_matmul.in;
    *out = op->kind == HR_OP_MATMUL ? op->matmul.out : op->gated_matmul.out;
    if (op->kind == HR_OP_MATMUL)
        return !op->matmul.accumulate && !op->matmul.factor.given && !op->matmul.projection.addend.given;
    return op->kind == HR_OP_GATED_MATMUL && shares_tiles(plan, &op->gated_matmul);
}

bool hr_cuda_shares_launch(const hr_plan *plan, const hr_op *op)
{
    hr_slot in = HR_NONE, out = HR_NONE, other_in = HR_NONE, other_out = HR_NONE;
    if (op == plan->ops + plan->op_count || !is_lone_term(plan, op, &in, &out))
        return false;
    size_t before = 0;
    for (; op != plan->ops && is_lone_term(plan, op - 1, &other_in, &other_out) && other_in == in; op--, before++)
        if (other_out == out)
            return false;
    return before >= 1 && before < HR_MAX_TERMS;
}

static size_t launch_rows(const hr_plan *plan, const hr_op *op)
{
    while (hr_cuda_shares_launch(plan, op))
        op--;
    size_t rows = 0;
    do {
        const hr_projection *projections[3];
        for (size_t i = hr_op_projections(op, projections); i-- > 0;)
            rows += plan->matrices[projections[i]->weight].rows;
    } while (hr_cuda_shares_launch(plan, ++op));
    return rows;
}

static void want_experts(hr_lowering *l, const hr_experts_op *op, hr_op_weights *weights)
{
    const hr_matrix *gate = stack_experts(l, op, op->gate), *up = stack_experts(l, op, op->up);
    const size_t inner = op->used * l->plan->matrices[op->gate.first].rows;
    if (gate->type == up->type) {
        weights->of[0] = want(l, gate, up, 2 * inner);
    } else {
        weights->of[0] = want(l, gate, NULL, inner);
        weights->of[1] = want(l, up, NULL, inner);
    }
    weights->of[2] = want(l, stack_experts(l, op, op->down), NULL, op->used * l->plan->slot_widths[op->out]);
}

static void want_matrices(hr_lowering *l, const hr_op *op)
{
    const hr_plan *plan = l->plan;
    hr_op_weights *weights = &l->weights[op - plan->ops];
    if (op->kind == HR_OP_EMBED) {
        want_alone(l, op->embed.table);
        want_alone(l, op->embed.positions);
        want_alone(l, op->embed.has_types ? op->embed.types : HR_NONE);
    } else if (op->kind == HR_OP_HEAD) {
        want_alone(l, op->head.weight);
    } else if (op->kind == HR_OP_EXPERTS) {
        want_experts(l, &op->experts, weights);
    } else if (op->kind == HR_OP_GATED_MATMUL && shares_tiles(plan, &op->gated_matmul)) {
        weights->of[0] = want(l, &plan->matrices[op->gated_matmul.gate.weight],
                              &plan->matrices[op->gated_matmul.up.weight], launch_rows(plan, op));
    } else {
        const hr_projection *projections[3];
        const size_t count = hr_op_projections(op, projections);
        for (size_t i = 0; i < count; i++) {
            const hr_matrix_id id = projections[i]->weight;
            weights->of[i] =
                want_plain(l, id, op->kind == HR_OP_GATED_MATMUL ? plan->matrices[id].rows : launch_rows(plan, op));
        }
    }
}

size_t hr_cuda_vector_bytes(const hr_plan *plan)
{
    size_t floats = 0;
    for (size_t i = 0; i < plan->vector_count; i++)
        floats += hr_round_up(plan->vectors[i].count, VECTOR_UNIT);
    for (size_t i = 0; i < plan->rotation_count; i++)
        floats += hr_round_up(plan->rotations[i].pairs, VECTOR_UNIT);
    return floats * sizeof(float);
}

/* Copies small weights to the device, each after the last. */
static const float *send_floats(hr_lowering *l, const float *values, size_t count, float **next)
{
    hr_cuda *cuda = l->program->device->state;
    hr_cuda_note(cuda,
                 cudaMemcpyAsync(*next, values, count * sizeof(float), cudaMemcpyHostToDevice, cuda->queue.stream));
    const float *sent = *next;
    *next += hr_round_up(count, VECTOR_UNIT);
    return sent;
}

hr_status hr_cuda_send_weights(hr_lowering *l)
{
    const hr_plan *plan = l->plan;
    hr_program *program = l->program;
    for (size_t i = 0; i < plan->op_count; i++)
        want_matrices(l, &plan->ops[i]);
    HR_TRY(l->status);
    hr_cuda_memory weights = {0};
    const hr_status status =
        hr_cuda_upload_all(program->device->state, l->uploads, l->upload_count, &weights, l->error);
    HR_TRY(hr_cuda_program_adopt(program, weights, status == HR_OK ? l->error : NULL));
    HR_TRY(status);

    float *next = NULL;
    HR_TRY(hr_cuda_program_alloc(program, &next, hr_cuda_vector_bytes(plan), "weights", l->error));
    for (size_t i = 0; i < plan->vector_count; i++)
        l->vectors[i] = send_floats(l, plan->vectors[i].values, plan->vectors[i].count, &next);
    for (size_t i = 0; i < plan->rotation_count; i++) {
        const hr_rotation *r = &plan->rotations[i];
        program->rotations[i] = (hr_cuda_rotation){send_floats(l, r->frequencies, r->pairs, &next),
                                                   hr_cuda_take_rows(l, 2 * r->pairs * sizeof(float)), (int)r->pairs,
                                                   r->neighbours, r->scale != 0 ? r->scale : 1};
    }
    return l->status;
}
