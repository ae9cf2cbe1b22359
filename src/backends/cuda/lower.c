/* Turning a plan's operations into commands: which forms of a slot are needed, and what is fused into a neighbour. */
#include "backends/cuda/program.h"
#include "backends/cuda/upload.h"

enum {
    AS_VALUES = 1, /* a slot is read as f32 */
    AS_INPUT = 2,  /* or by a product */
    REPLACED = 4,  /* or written */
    MOVED = 8,     /* or selected from */
    COMMANDS_FOR_OP = 3,
    MOST_PARTIAL_FLOATS = 32 << 20,
    PARTIAL_TOKENS = 8, /* tokens at the end of the context whose spans can all have a block */
};

typedef struct lowering {
    hr_program *program;
    const hr_plan *plan;
    hr_error *error;
    hr_status status; /* the first failure; what follows it does no harm */

    hr_cuda_upload *uploads;
    size_t upload_count;
    hr_cuda_upload **plain, **gated; /* for each matrix, and for each operation */
    const float **vectors;
    hr_cuda_rows *slots;
    size_t *cache_offsets;
    float *keys, *values, *factors, *squares;
    float folded_epsilon;
    const hr_op *folded_into; /* the product that ends the last norm that was folded */
} lowering;

static void *take_rows(lowering *l, size_t row_bytes)
{
    void *rows = NULL;
    if (l->status == HR_OK)
        l->status = hr_cuda_program_alloc(l->program, &rows, hr_size_mul(l->program->options.batch, row_bytes),
                                          "activations; a smaller batch needs less", l->error);
    return rows;
}

/* Slots */

static int use_of(const hr_op *op, hr_slot slot)
{
    switch (op->kind) {
    case HR_OP_EMBED:
        return (op->embed.out == slot) * REPLACED;
    case HR_OP_NORM:
        return (op->norm.in == slot) * AS_VALUES | (op->norm.out == slot) * REPLACED;
    case HR_OP_NORM_PAIR:
        return (op->norm_pair.in == slot) * AS_VALUES | (op->norm_pair.out == slot) * REPLACED |
               (op->norm_pair.residual == slot) * (AS_VALUES | REPLACED);
    case HR_OP_MATMUL:
        return (op->matmul.in == slot) * AS_INPUT |
               (op->matmul.out == slot) * (REPLACED | op->matmul.accumulate * AS_VALUES);
    case HR_OP_GATED_MATMUL:
        return (op->gated_matmul.in == slot) * AS_INPUT | (op->gated_matmul.out == slot) * REPLACED;
    case HR_OP_QKV:
        return (op->qkv.in == slot) * AS_INPUT | (op->qkv.out == slot) * REPLACED;
    case HR_OP_ATTENTION:
        return (op->attention.in == slot) * AS_VALUES | (op->attention.out == slot) * REPLACED;
    case HR_OP_SELECT:
        return (op->select.slots[0] == slot || op->select.slots[1] == slot) * MOVED;
    case HR_OP_HEAD:
        return (op->head.in == slot) * AS_INPUT;
    }
    return 0;
}

/* How the operations after `op` use what the slot then holds. */
static int later_uses(const lowering *l, const hr_op *op, hr_slot slot)
{
    int uses = 0;
    while (++op < l->plan->ops + l->plan->op_count && (uses & REPLACED) == 0)
        uses |= use_of(op, slot);
    return uses & ~REPLACED;
}

static hr_cuda_rows rows_for(lowering *l, hr_slot slot, int uses)
{
    const size_t width = l->plan->slot_widths[slot];
    const bool rounded = (uses & AS_INPUT) != 0 && l->program->options.precision == HR_FAST;
    const bool values = (uses & AS_VALUES) != 0 || ((uses & AS_INPUT) != 0 && !rounded);
    hr_cuda_rows *all = &l->slots[slot];
    if (values && all->values == NULL)
        all->values = take_rows(l, width * sizeof(float));
    if (rounded && all->rounded == NULL)
        all->rounded = take_rows(l, hr_cuda_rounded_bytes(width));
    return (hr_cuda_rows){values ? all->values : NULL, rounded ? all->rounded : NULL, (int)width};
}

static hr_cuda_rows output_of(lowering *l, const hr_op *op, hr_slot slot, int own_uses)
{
    return rows_for(l, slot, later_uses(l, op, slot) | own_uses);
}

/* Weights */

static void want_matrix(lowering *l, hr_matrix_id id)
{
    if (id != HR_NONE && l->plain[id] == NULL) {
        l->plain[id] = &l->uploads[l->upload_count++];
        l->plain[id]->source = &l->plan->matrices[id];
    }
}

static void want_matrices(lowering *l, const hr_op *op)
{
    if (op->kind == HR_OP_EMBED) {
        want_matrix(l, op->embed.table);
        want_matrix(l, op->embed.positions);
    } else if (op->kind == HR_OP_MATMUL || op->kind == HR_OP_HEAD) {
        want_matrix(l, op->kind == HR_OP_HEAD ? op->head.weight : op->matmul.projection.weight);
    } else if (op->kind == HR_OP_QKV) {
        const hr_matrix_id ids[] = {op->qkv.q.weight, op->qkv.k.weight, op->qkv.v.weight};
        for (size_t i = 0; i < HR_COUNT(ids); i++) {
            want_matrix(l, ids[i]);
            l->plain[ids[i]]->other_rows =
                l->plan->matrices[ids[(i + 1) % 3]].rows + l->plan->matrices[ids[(i + 2) % 3]].rows;
        }
    } else if (op->kind == HR_OP_GATED_MATMUL) {
        const hr_matrix *gate = &l->plan->matrices[op->gated_matmul.gate];
        const hr_matrix *up = &l->plan->matrices[op->gated_matmul.up];
        if (gate->type == up->type && gate->transposed == up->transposed) {
            l->uploads[l->upload_count] = (hr_cuda_upload){gate, up, up->rows};
            l->gated[op - l->plan->ops] = &l->uploads[l->upload_count++];
        } else {
            want_matrix(l, op->gated_matmul.gate);
            want_matrix(l, op->gated_matmul.up);
        }
    }
}

/* Copies small weights to the device, each after the last. */
static const float *send_floats(lowering *l, const float *values, size_t count, float **next)
{
    hr_cuda *cuda = l->program->device->state;
    hr_cuda_note(cuda,
                 cudaMemcpyAsync(*next, values, count * sizeof(float), cudaMemcpyHostToDevice, cuda->queue.stream));
    *next += count;
    return *next - count;
}

static hr_status send_weights(lowering *l)
{
    const hr_plan *plan = l->plan;
    hr_program *program = l->program;
    for (size_t i = 0; i < plan->op_count; i++)
        want_matrices(l, &plan->ops[i]);
    hr_cuda_memory weights = {0};
    const hr_status status =
        hr_cuda_upload_all(program->device->state, l->uploads, l->upload_count, &weights, l->error);
    HR_TRY(hr_cuda_program_adopt(program, weights, status == HR_OK ? l->error : NULL));
    HR_TRY(status);

    size_t floats = 0;
    for (size_t i = 0; i < plan->vector_count; i++)
        floats += plan->vectors[i].count;
    for (size_t i = 0; i < plan->rotation_count; i++)
        floats += plan->rotations[i].pairs;
    float *next = NULL;
    HR_TRY(hr_cuda_program_alloc(program, &next, floats * sizeof(float), "weights", l->error));
    for (size_t i = 0; i < plan->vector_count; i++)
        l->vectors[i] = send_floats(l, plan->vectors[i].values, plan->vectors[i].count, &next);
    for (size_t i = 0; i < plan->rotation_count; i++) {
        const hr_rotation *r = &plan->rotations[i];
        program->rotations[i] =
            (hr_cuda_rotation){send_floats(l, r->frequencies, r->pairs, &next),
                               take_rows(l, 2 * r->pairs * sizeof(float)), (int)r->pairs, r->neighbours};
    }
    return l->status;
}

static hr_cuda_vector vector_of(const lowering *l, hr_vector_id id)
{
    return (hr_cuda_vector){id != HR_NONE ? l->vectors[id] : NULL, HR_F32};
}

/* Commands */

static hr_command *add(lowering *l, hr_command_kind kind)
{
    hr_command *command = &l->program->commands[l->program->command_count++];
    command->kind = kind;
    return command;
}

static hr_cuda_product *add_product(lowering *l, const hr_op *op, hr_slot in)
{
    hr_cuda_product *product = &add(l, op->kind == HR_OP_HEAD ? HR_COMMAND_HEAD : HR_COMMAND_PRODUCT)->product;
    *product = (hr_cuda_product){.x = rows_for(l, in, AS_INPUT), .skip = HR_NO_INDEX};
    if (op == l->folded_into) {
        product->squares = l->squares;
        product->epsilon = l->folded_epsilon;
    }
    return product;
}

static hr_cuda_term *add_term(const lowering *l, hr_cuda_product *product, const hr_cuda_upload *weight,
                              hr_vector_id bias, hr_cuda_rows out)
{
    hr_cuda_term *term = &product->terms[product->count++];
    *term = (hr_cuda_term){.weight = weight->packed, .alpha = 1, .bias = vector_of(l, bias), .out = out};
    term->out.width = weight->packed.rows;
    return term;
}

/* An RMS norm between a matmul and one product has no kernel: its weight goes to the first, its scale to the second. */
static bool folds_norm(const lowering *l, const hr_op *op)
{
    if (l->program->options.precision != HR_FAST || op + 2 >= l->plan->ops + l->plan->op_count ||
        op[1].kind != HR_OP_NORM)
        return false;
    const hr_norm_op *norm = &op[1].norm;
    return norm->in == op->matmul.out && norm->out != op->matmul.in && !norm->centred && norm->bias == HR_NONE &&
           (later_uses(l, op, op->matmul.out) & AS_INPUT) == 0 && op[2].kind != HR_OP_MATMUL &&
           use_of(&op[2], norm->out) == AS_INPUT && later_uses(l, &op[2], norm->out) == 0 &&
           l->plan->slot_widths[norm->out] == l->plan->slot_widths[l->plan->ops[l->plan->op_count - 1].head.in];
}

static void lower_matmul(lowering *l, const hr_op *op)
{
    const hr_matmul_op *matmul = &op->matmul;
    hr_cuda_term *term =
        add_term(l, add_product(l, op, matmul->in), l->plain[matmul->projection.weight], matmul->projection.bias,
                 output_of(l, op, matmul->out, matmul->accumulate * AS_VALUES));
    term->activation = matmul->activation;
    term->accumulate = matmul->accumulate;
    if (!folds_norm(l, op))
        return;
    if (l->squares == NULL) /* all folded norms have one width, so the padding stays zeros */
        l->squares = take_rows(l, hr_round_up((size_t)term->weight.row_tiles, HR_SQUARES_UNIT) * sizeof(float));
    term->out.rounded = rows_for(l, op[1].norm.out, AS_INPUT).rounded;
    term->norm_weight = l->vectors[op[1].norm.weight];
    term->squares = l->squares;
    l->folded_epsilon = op[1].norm.epsilon;
    l->folded_into = &op[2];
}

static void lower_gated(lowering *l, const hr_op *op)
{
    const hr_gated_matmul_op *gated = &op->gated_matmul;
    const hr_cuda_upload *both = l->gated[op - l->plan->ops];
    if (both == NULL) {
        if (l->factors == NULL) {
            size_t widest = 0;
            for (size_t i = 0; i < l->plan->slot_count; i++)
                widest = hr_max(widest, l->plan->slot_widths[i]);
            l->factors = take_rows(l, widest * sizeof(float));
        }
        add_term(l, add_product(l, op, gated->in), l->plain[gated->up], HR_NONE, (hr_cuda_rows){l->factors});
    }
    hr_cuda_term *term = add_term(l, add_product(l, op, gated->in), both != NULL ? both : l->plain[gated->gate],
                                  HR_NONE, output_of(l, op, gated->out, 0));
    term->activation = gated->activation;
    term->factors = both != NULL ? NULL : l->factors;
}

static hr_cuda_attention describe_cache(lowering *l, int32_t index, hr_slot queries)
{
    const hr_cache *cache = &l->plan->caches[index];
    return (hr_cuda_attention){
        .offset = l->cache_offsets[index],
        .group = (int)cache->group,
        .window = (int)hr_min(l->plan->windows[cache->group], INT32_MAX),
        .heads = (int)(l->plan->slot_widths[queries] / cache->head_size),
        .kv_heads = (int)cache->kv_heads,
        .head_size = (int)cache->head_size,
        .exact = l->program->options.precision == HR_EXACT,
        .queries = rows_for(l, queries, AS_VALUES).values,
    };
}

static void lower_qkv(lowering *l, const hr_op *op)
{
    const hr_qkv_op *qkv = &op->qkv;
    hr_cuda_product *product = add_product(l, op, qkv->in);
    add_term(l, product, l->plain[qkv->q.weight], qkv->q.bias, rows_for(l, qkv->out, AS_VALUES));
    add_term(l, product, l->plain[qkv->k.weight], qkv->k.bias, (hr_cuda_rows){l->keys});
    add_term(l, product, l->plain[qkv->v.weight], qkv->v.bias, (hr_cuda_rows){l->values});

    hr_cuda_attention *store = &add(l, HR_COMMAND_STORE)->attention;
    *store = describe_cache(l, qkv->cache, qkv->out);
    store->keys = l->keys;
    store->values = l->values;
    store->query_norm = vector_of(l, qkv->q_norm).data;
    store->key_norm = vector_of(l, qkv->k_norm).data;
    store->epsilon = qkv->epsilon;
    if (qkv->rotation != HR_NONE)
        store->rotation = l->program->rotations[qkv->rotation];
    store->fused = !store->exact && op[1].kind == HR_OP_ATTENTION && op[1].attention.in == qkv->out &&
                   op[1].attention.cache == qkv->cache && later_uses(l, &op[1], qkv->out) == 0;
    const hr_cuda_rows out = output_of(l, op, qkv->out, AS_VALUES);
    if (out.rounded != NULL)
        add(l, HR_COMMAND_ROUND)->rows = out;
}

static void lower_attention(lowering *l, const hr_op *op)
{
    hr_program *program = l->program;
    hr_command *command = add(l, HR_COMMAND_ATTENTION);
    const bool fused = command[-1].kind == HR_COMMAND_STORE && command[-1].attention.fused;
    hr_cuda_attention *a = &command->attention;
    *a = fused ? command[-1].attention : describe_cache(l, op->attention.cache, op->attention.in);
    a->scale = op->attention.scale;
    a->out = output_of(l, op, op->attention.out, 0);
    const size_t span_floats = (size_t)a->heads * (hr_cuda_padded_head((size_t)a->head_size) + 2) * PARTIAL_TOKENS;
    const size_t floats = hr_size_mul(span_floats, hr_ceil_div(program->options.context, HR_PAGE_TOKENS));
    if (!a->exact)
        program->partial_floats = hr_max(program->partial_floats, hr_min(floats, MOST_PARTIAL_FLOATS));
}

static void lower_op(lowering *l, const hr_op *op)
{
    switch (op->kind) {
    case HR_OP_EMBED:
        add(l, HR_COMMAND_EMBED)->embed = (hr_cuda_embed){
            .table = l->plain[op->embed.table]->packed,
            .positions = op->embed.positions != HR_NONE ? l->plain[op->embed.positions]->packed : (hr_cuda_matrix){0},
            .scale = op->embed.scale,
            .out = output_of(l, op, op->embed.out, AS_VALUES),
        };
        break;
    case HR_OP_NORM:
        if (l->folded_into != op + 1)
            add(l, HR_COMMAND_NORM)->norm = (hr_cuda_norm){
                .x = rows_for(l, op->norm.in, AS_VALUES).values,
                .w1 = vector_of(l, op->norm.weight),
                .bias = vector_of(l, op->norm.bias).data,
                .post = output_of(l, op, op->norm.out, 0),
                .epsilon = op->norm.epsilon,
                .centred = op->norm.centred,
                .has_fixed_weights = true,
            };
        break;
    case HR_OP_NORM_PAIR:
        add(l, HR_COMMAND_NORM)->norm = (hr_cuda_norm){
            .x = rows_for(l, op->norm_pair.in, AS_VALUES).values,
            .residual = rows_for(l, op->norm_pair.residual, AS_VALUES).values,
            .w1 = vector_of(l, op->norm_pair.post_weight),
            .w2 = vector_of(l, op->norm_pair.pre_weight),
            .post = output_of(l, op, op->norm_pair.residual, AS_VALUES),
            .pre = output_of(l, op, op->norm_pair.out, 0),
            .epsilon = op->norm_pair.epsilon,
            .has_fixed_weights = true,
        };
        break;
    case HR_OP_MATMUL:
        lower_matmul(l, op);
        break;
    case HR_OP_GATED_MATMUL:
        lower_gated(l, op);
        break;
    case HR_OP_QKV:
        lower_qkv(l, op);
        break;
    case HR_OP_ATTENTION:
        lower_attention(l, op);
        break;
    case HR_OP_SELECT:
        for (size_t i = 0; i < HR_COUNT(op->select.slots) && op->select.slots[i] != HR_NONE; i++)
            add(l, HR_COMMAND_SELECT)->rows = output_of(l, op, op->select.slots[i], 0);
        break;
    case HR_OP_HEAD: {
        hr_cuda_product *product = add_product(l, op, op->head.in);
        add_term(l, product, l->plain[op->head.weight], HR_NONE, (hr_cuda_rows){0});
        product->best = take_rows(l, HR_BEST_SLOTS * sizeof(uint64_t));
        break;
    }
    }
}

static void place_caches(lowering *l)
{
    size_t widest = 0;
    for (size_t i = 0; i < l->plan->cache_count; i++) {
        const hr_cache *cache = &l->plan->caches[i];
        hr_cuda_pages *pages = &l->program->pages[cache->group];
        l->cache_offsets[i] = pages->page_bytes;
        pages->page_bytes +=
            cache->kv_heads * hr_cuda_kv_head_bytes(cache->head_size, l->program->options.precision == HR_EXACT);
        widest = hr_max(widest, cache->kv_heads * cache->head_size);
    }
    l->keys = take_rows(l, widest * sizeof(float));
    l->values = take_rows(l, widest * sizeof(float));
}

hr_status hr_cuda_lower(hr_program *program, hr_error *error)
{
    const hr_plan *plan = program->plan;
    hr_arena *arena = &program->arena;
    lowering l = {
        .program = program,
        .plan = plan,
        .error = error,
        .uploads = hr_arena_alloc(arena, plan->matrix_count + plan->op_count, sizeof(hr_cuda_upload)),
        .plain = hr_arena_alloc(arena, plan->matrix_count, sizeof(hr_cuda_upload *)),
        .gated = hr_arena_alloc(arena, plan->op_count, sizeof(hr_cuda_upload *)),
        .vectors = hr_arena_alloc(arena, plan->vector_count, sizeof(float *)),
        .slots = hr_arena_alloc(arena, plan->slot_count, sizeof(hr_cuda_rows)),
        .cache_offsets = hr_arena_alloc(arena, plan->cache_count, sizeof(size_t)),
    };
    program->commands = hr_arena_alloc(arena, plan->op_count * COMMANDS_FOR_OP, sizeof(hr_command));
    program->rotations = hr_arena_alloc(arena, plan->rotation_count, sizeof(hr_cuda_rotation));
    if (l.uploads == NULL || l.plain == NULL || l.gated == NULL || l.vectors == NULL || l.slots == NULL ||
        l.cache_offsets == NULL || program->commands == NULL || program->rotations == NULL)
        return hr_fail_memory(error);
    HR_TRY(send_weights(&l));
    place_caches(&l);
    for (size_t i = 0; i < plan->op_count; i++)
        lower_op(&l, &plan->ops[i]);
    HR_TRY(l.status);
    return hr_cuda_program_alloc(program, &program->partials, program->partial_floats * sizeof(float),
                                 "working space for attention", error);
}
