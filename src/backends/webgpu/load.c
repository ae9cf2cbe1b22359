/* Sends a plan's weights and vectors to the device, joining the projections that one launch can serve. */
#include <stdlib.h>

#include "backends/webgpu/program.h"

typedef struct loader {
    hr_wg_program *program;
    hr_pool *pool;
    const hr_wg_weight **alone; /* for each matrix, its weight if it has one to itself: a tied head's is loaded once */
    hr_error *error;
} loader;

/* Some vectors, one after another. The list ends at HR_NONE. */
static hr_status load_vectors(const loader *l, const hr_vector_id *ids, hr_wg_buffer *buffer)
{
    const hr_vector *vectors = l->program->plan->vectors;
    size_t bytes = 0;
    for (size_t i = 0; ids[i] != HR_NONE; i++)
        bytes += vectors[ids[i]].count * sizeof(float);
    if (bytes > 0)
        HR_TRY(hr_wg_program_allocate(l->program, bytes, buffer, l->error));
    for (size_t i = 0, at = 0; ids[i] != HR_NONE; at += vectors[ids[i++]].count * sizeof(float))
        HR_TRY(hr_wg_write(l->program->gpu, *buffer, at, vectors[ids[i]].values, vectors[ids[i]].count * sizeof(float),
                           l->error));
    return HR_OK;
}

static hr_status load_two(const loader *l, hr_vector_id first, hr_vector_id second, hr_wg_op *op)
{
    HR_TRY(load_vectors(l, (hr_vector_id[]){first, HR_NONE}, &op->vectors[0]));
    return load_vectors(l, (hr_vector_id[]){second, HR_NONE}, &op->vectors[1]);
}

/* The projections' biases, in the order of the weight's packed rows. */
static hr_status load_bias(const loader *l, const hr_wg_sources *sources, const hr_projection *from,
                           hr_wg_projection *to)
{
    bool has_bias = false;
    for (size_t i = 0; i < sources->count; i++)
        has_bias |= from[i].bias != HR_NONE;
    if (!has_bias)
        return HR_OK;
    const size_t rows = hr_wg_all_tiles(to->weight) * HR_WG_TILE_ROWS;
    HR_TRY(hr_wg_program_allocate(l->program, rows * sizeof(float), &to->bias, l->error));
    float *values = calloc(rows, sizeof *values);
    if (!values)
        return hr_fail_memory(l->error);
    for (size_t row = 0; row < rows; row++) {
        const hr_wg_origin o = hr_wg_origin_of(sources, to->weight, row);
        if (o.source < sources->count && from[o.source].bias != HR_NONE)
            values[row] = l->program->plan->vectors[from[o.source].bias]
                              .values[o.expert * sources->matrices[o.source]->rows + o.row];
    }
    const hr_status status = hr_wg_write(l->program->gpu, to->bias, 0, values, rows * sizeof *values, l->error);
    free(values);
    return status;
}

/* `sources` lacks its matrices, which are those of the projections. */
static hr_status load_joined(const loader *l, hr_wg_sources sources, const hr_projection *from, hr_wg_projection *to)
{
    hr_wg_program *p = l->program;
    for (size_t i = 0; i < sources.count; i++)
        sources.matrices[i] = &p->plan->matrices[from[i].weight];
    const bool is_alone = sources.count == 1 && sources.experts == 0;
    *to = (hr_wg_projection){is_alone ? l->alone[from->weight] : NULL, .addend = from->addend};
    if (!to->weight) {
        hr_wg_weight *weight = &p->weights[p->weight_count++];
        HR_TRY(hr_wg_weight_create(p->gpu, l->pool, &sources, weight, l->error));
        to->weight = weight;
    }
    if (is_alone)
        l->alone[from->weight] = to->weight;
    return load_bias(l, &sources, from, to);
}

static hr_status load_matrix(const loader *l, hr_matrix_id matrix, hr_wg_projection *to)
{
    return matrix == HR_NONE ? HR_OK
                             : load_joined(l, (hr_wg_sources){.count = 1}, &(hr_projection){matrix, HR_NONE}, to);
}

static bool can_join(const hr_plan *plan, const hr_projection *a, const hr_projection *b)
{
    return plan->matrices[a->weight].type == plan->matrices[b->weight].type && !a->addend.given && !b->addend.given;
}

/* Gives one paired projection, or the gate and then the up. */
static hr_status load_gated(const loader *l, hr_projection gate, hr_projection up, size_t experts, hr_wg_projection *to)
{
    if (can_join(l->program->plan, &gate, &up))
        return load_joined(l, (hr_wg_sources){.count = 2, true, experts}, (hr_projection[]){gate, up}, to);
    HR_TRY(load_joined(l, (hr_wg_sources){.count = 1, .experts = experts}, &gate, &to[0]));
    return load_joined(l, (hr_wg_sources){.count = 1, .experts = experts}, &up, &to[1]);
}

static hr_status load_qkv(const loader *l, const hr_qkv_op *op, hr_wg_op *to)
{
    const hr_projection all[] = {op->q, op->k, op->v};
    const size_t count = op->k.weight == HR_NONE ? 1 : HR_COUNT(all);
    for (size_t first = 0, end, made = 0; first < count; first = end) {
        for (end = first + 1; end < count && can_join(l->program->plan, &all[first], &all[end]);)
            end++;
        HR_TRY(load_joined(l, (hr_wg_sources){.count = end - first}, &all[first], &to->projections[made++]));
    }
    /* V alone is too small to fill a GPU. The library puts no barrier before the first write to a buffer in a step, so
     * with one of its own it runs beside Q and K. */
    if (count > 1 && !can_join(l->program->plan, &op->k, &op->v)) {
        const size_t bytes = HR_WG_FEW_TOKENS * l->program->plan->matrices[op->v.weight].rows * sizeof(float);
        HR_TRY(hr_wg_program_allocate(l->program, bytes, &to->inner, l->error));
    }
    return load_two(l, op->q_norm, op->k_norm, to);
}

static hr_status load_experts(const loader *l, const hr_experts_op *op, hr_wg_op *to)
{
    const size_t experts = l->program->plan->slot_widths[op->scores];
    HR_TRY(load_gated(l, (hr_projection){op->gate.first, op->gate.bias}, (hr_projection){op->up.first, op->up.bias},
                      experts, to->projections));
    HR_TRY(load_joined(l, (hr_wg_sources){.count = 1, .experts = experts},
                       &(hr_projection){op->down.first, op->down.bias}, &to->projections[2]));
    return load_two(l, op->scales, HR_NONE, to);
}

static hr_status load_op(const loader *l, const hr_op *op, hr_wg_op *to)
{
    switch (op->kind) {
    case HR_OP_EMBED:
        HR_TRY(load_matrix(l, op->embed.table, &to->projections[0]));
        HR_TRY(load_matrix(l, op->embed.positions, &to->projections[1]));
        return load_matrix(l, op->embed.has_types ? op->embed.types : HR_NONE, &to->projections[2]);
    case HR_OP_NORM:
        return load_two(l, op->norm.weight, op->norm.bias, to);
    case HR_OP_NORM_PAIR:
        return load_two(l, op->norm_pair.post_weight, op->norm_pair.pre_weight, to);
    case HR_OP_MATMUL:
        return load_joined(l, (hr_wg_sources){.count = 1}, &op->matmul.projection, to->projections);
    case HR_OP_GATED_MATMUL:
        return load_gated(l, op->gated_matmul.gate, op->gated_matmul.up, 0, to->projections);
    case HR_OP_QKV:
        return load_qkv(l, &op->qkv, to);
    case HR_OP_ATTENTION:
        return load_two(l, op->attention.has_sinks ? op->attention.sinks : HR_NONE, HR_NONE, to);
    case HR_OP_EXPERTS:
        return load_experts(l, &op->experts, to);
    case HR_OP_DELTA:
        HR_TRY(load_two(l, HR_NONE, op->delta.norm, to));
        return load_vectors(l, (hr_vector_id[]){op->delta.filter, op->delta.rate, op->delta.alpha_bias, HR_NONE},
                            &to->vectors[0]);
    case HR_OP_HEAD:
        return load_matrix(l, op->head.weight, to->projections);
    case HR_OP_SELECT:
    case HR_OP_OUTPUT:
        return HR_OK;
    default:
        return hr_fail(l->error, HR_ERROR_DEVICE, "the webgpu device does not run operations of kind %d",
                       (int)op->kind);
    }
}

hr_status hr_wg_load(hr_wg_program *p, hr_error *error)
{
    /* Threads take longer to start than a small model takes to pack. */
    enum { POOL_FROM_BYTES = 16 << 20 };
    const hr_plan *plan = p->plan;
    loader l = {p, .alone = hr_arena_alloc(&p->arena, plan->matrix_count, sizeof(const hr_wg_weight *)), error};
    if (!l.alone)
        return hr_fail_memory(error);
    size_t bytes = 0;
    for (size_t i = 0; i < plan->matrix_count; i++)
        bytes += hr_matrix_bytes(&plan->matrices[i]);
    hr_status status = bytes >= POOL_FROM_BYTES ? hr_pool_create(p->gpu->threads, &l.pool, error) : HR_OK;
    for (size_t i = 0; i < plan->op_count && status == HR_OK; i++)
        status = load_op(&l, &plan->ops[i], &p->ops[i]);
    if (l.pool)
        hr_pool_destroy(l.pool);
    return status;
}
