/* Turning a plan's operations into commands. */
#include "backends/cuda/lowering.h"

enum {
    COMMANDS_FOR_OP = 5,
    MOST_PARTIAL_FLOATS = 32 << 20,
    PARTIAL_TOKENS = 8, /* tokens at the end of the context whose spans can all have a block */
};

/* Products */

static hr_cuda_product *add_product(hr_lowering *l, hr_command_kind kind, hr_slot in)
{
    const hr_lowered_slot *slot = &l->slots[in];
    hr_cuda_product *product = &hr_cuda_add(l, kind)->product;
    *product =
        (hr_cuda_product){.x = hr_cuda_slot_rows(l, in, HR_AS_INPUT), .skip = HR_NO_INDEX, .has_fixed_weights = true};
    product->squares = slot->is_half_normed ? slot->squares : NULL;
    product->epsilon = slot->epsilon;
    return product;
}

static hr_cuda_product *product_for(hr_lowering *l, const hr_op *op, hr_slot in)
{
    if (hr_cuda_shares_launch(l->plan, op))
        return &l->program->commands[l->program->command_count - 1].product;
    return add_product(l, HR_COMMAND_PRODUCT, in);
}

static hr_cuda_term *add_term(hr_lowering *l, hr_cuda_product *product, hr_cuda_matrix weight, hr_projection projection,
                              hr_cuda_rows out)
{
    hr_cuda_term *term = &product->terms[product->count++];
    *term = (hr_cuda_term){.weight = weight, .alpha = 1, .bias = hr_cuda_vector_of(l, projection.bias), .out = out};
    term->addends = projection.addend.given ? hr_cuda_values_of(l, projection.addend.slot) : NULL;
    term->out.width = weight.rows;
    return term;
}

static void lower_matmul(hr_lowering *l, const hr_op *op, const hr_op_weights *weights)
{
    const hr_matmul_op *matmul = &op->matmul;
    hr_cuda_product *product = product_for(l, op, matmul->in);
    hr_cuda_term *term = add_term(l, product, weights->of[0]->packed, matmul->projection,
                                  hr_cuda_output_of(l, op, matmul->out, matmul->accumulate * HR_AS_VALUES));
    term->activation = matmul->activation;
    term->accumulate = matmul->accumulate;
    if (matmul->factor.given) {
        const float *factors = hr_cuda_values_of(l, matmul->factor.slot);
        term->factors = factors != NULL ? factors + matmul->factor.column : NULL;
        term->factor_width = (int)l->plan->slot_widths[matmul->factor.slot];
    }
    if (product->count == 1)
        term->norm = hr_cuda_fold_norm(l, op, matmul->in, matmul->out, &term->out);
}

/* A gate and an up matrix that cannot share their tiles take a launch each. */
static void add_gated(hr_lowering *l, const hr_op *op, hr_cuda_product *product, const hr_gated_matmul_op *gated,
                      const hr_cuda_matrix *weights, hr_cuda_rows out, float *factors)
{
    if (factors != NULL) {
        hr_cuda_product *second =
            add_product(l, op->kind == HR_OP_EXPERTS ? HR_COMMAND_EXPERTS : HR_COMMAND_PRODUCT, gated->in);
        *second = *product;
        add_term(l, product, weights[1], gated->up, (hr_cuda_rows){factors});
        product = second;
    }
    hr_cuda_term *term = add_term(l, product, weights[0], gated->gate, out);
    term->activation = gated->activation;
    term->up_bias = hr_cuda_vector_of(l, gated->up.bias).data;
    term->factors = factors;
    term->factor_width = weights[0].rows;
}

static void lower_gated(hr_lowering *l, const hr_op *op, const hr_op_weights *weights)
{
    const hr_gated_matmul_op *gated = &op->gated_matmul;
    const bool apart = weights->of[1] != NULL;
    const hr_cuda_matrix both[] = {weights->of[0]->packed, weights->of[apart]->packed};
    hr_cuda_product *product = product_for(l, op, gated->in);
    add_gated(l, op, product, gated, both, hr_cuda_output_of(l, op, gated->out, 0), apart ? l->factors : NULL);
}

/* Experts */

static hr_cuda_matrix first_expert(const hr_lowering *l, const hr_cuda_upload *stacked, size_t experts,
                                   hr_expert_weights weights)
{
    hr_cuda_matrix matrix = stacked->packed;
    matrix.expert_tiles = matrix.row_tiles / (int)experts;
    matrix.rows = (int)l->plan->matrices[weights.first].rows;
    matrix.row_tiles = (int)hr_ceil_div((size_t)matrix.rows, matrix.gated ? HR_TILE_ROWS / 2 : HR_TILE_ROWS);
    return matrix;
}

/* Rows between the experts' products. A rounded row's padding must stay zeros, so each width has its own. */
static hr_cuda_rows inner_rows(hr_lowering *l, size_t width)
{
    const size_t used = (size_t)l->routing.used;
    if ((size_t)l->inner.width != width && l->program->options.precision == HR_FAST)
        l->inner = (hr_cuda_rows){NULL, hr_cuda_take_rows(l, used * hr_cuda_rounded_bytes(width)), (int)width};
    else if ((size_t)l->inner.width != width)
        l->inner = (hr_cuda_rows){hr_cuda_take_rows(l, used * width * sizeof(float)), NULL, (int)width};
    return l->inner;
}

static void lower_experts(hr_lowering *l, const hr_op *op, const hr_op_weights *weights)
{
    const hr_experts_op *e = &op->experts;
    const size_t count = l->plan->slot_widths[e->scores];
    hr_cuda_routing *routing = &hr_cuda_add(l, HR_COMMAND_ROUTING)->routing;
    *routing = l->routing;
    routing->scores = hr_cuda_values_of(l, e->scores);
    routing->scales = hr_cuda_vector_of(l, e->scales).data;
    routing->experts = (int)count;
    routing->used = (int)e->used;
    routing->unnormalised = e->unnormalised;

    const bool apart = weights->of[1] != NULL;
    const hr_cuda_matrix both[] = {first_expert(l, weights->of[0], count, e->gate),
                                   first_expert(l, weights->of[apart], count, e->up)};
    const hr_cuda_rows inner = inner_rows(l, (size_t)both[0].rows);
    const hr_gated_matmul_op gated = {
        HR_NONE, e->in, {e->gate.first, e->gate.bias}, {e->up.first, e->up.bias}, e->activation};
    hr_cuda_product *product = add_product(l, HR_COMMAND_EXPERTS, e->in);
    product->sources = routing->sources;
    add_gated(l, op, product, &gated, both, inner, apart ? l->factors : NULL);

    product = &hr_cuda_add(l, HR_COMMAND_EXPERTS)->product;
    *product = (hr_cuda_product){.x = inner, .has_fixed_weights = true};
    add_term(l, product, first_expert(l, weights->of[2], count, e->down), (hr_projection){e->down.first, e->down.bias},
             (hr_cuda_rows){l->results});

    hr_cuda_mixing *mixing = &hr_cuda_add(l, HR_COMMAND_MIXING)->mixing;
    *mixing = (hr_cuda_mixing){*routing, l->results, e->accumulate,
                               hr_cuda_output_of(l, op, e->out, e->accumulate * HR_AS_VALUES)};
    mixing->norm = hr_cuda_fold_norm(l, op, HR_NONE, e->out, &mixing->out);
}

/* Attention and recurrence */

static hr_cuda_attention describe_cache(hr_lowering *l, int32_t index, hr_slot queries)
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
        .q8 = l->program->options.kv == HR_KV_Q8,
        .queries = hr_cuda_slot_rows(l, queries, HR_AS_VALUES).values,
    };
}

static void lower_qkv(hr_lowering *l, const hr_op *op, const hr_op_weights *weights)
{
    const hr_qkv_op *qkv = &op->qkv;
    hr_cuda_product *product = add_product(l, HR_COMMAND_PRODUCT, qkv->in);
    add_term(l, product, weights->of[0]->packed, qkv->q, hr_cuda_slot_rows(l, qkv->out, HR_AS_VALUES));
    hr_cuda_attention *store = &hr_cuda_add(l, HR_COMMAND_STORE)->attention;
    *store = describe_cache(l, qkv->cache, qkv->out);
    if (qkv->k.weight != HR_NONE) {
        add_term(l, product, weights->of[1]->packed, qkv->k, (hr_cuda_rows){l->keys});
        add_term(l, product, weights->of[2]->packed, qkv->v, (hr_cuda_rows){l->values});
        store->keys = l->keys;
        store->values = l->values;
    }
    store->norms_values = qkv->norms_values;
    store->query_norm = hr_cuda_vector_of(l, qkv->q_norm).data;
    store->key_norm = hr_cuda_vector_of(l, qkv->k_norm).data;
    store->epsilon = qkv->epsilon;
    if (qkv->rotation != HR_NONE)
        store->rotation = l->program->rotations[qkv->rotation];
    store->fused = !store->exact && op[1].kind == HR_OP_ATTENTION && op[1].attention.in == qkv->out &&
                   op[1].attention.cache == qkv->cache && hr_cuda_later_uses(l, &op[1], qkv->out) == 0;
    const hr_cuda_rows out = hr_cuda_output_of(l, op, qkv->out, HR_AS_VALUES);
    if (out.rounded != NULL)
        hr_cuda_add(l, HR_COMMAND_ROUND)->rows = out;
}

size_t hr_cuda_partial_floats(const hr_plan *plan, const hr_program_options *options, const hr_attention_op *op)
{
    const size_t head_size = plan->caches[op->cache].head_size, heads = plan->slot_widths[op->in] / head_size;
    const size_t span_floats = heads * (hr_cuda_padded_head(head_size) + 2) * PARTIAL_TOKENS;
    const size_t floats = hr_size_mul(span_floats, hr_ceil_div(options->context, HR_PAGE_TOKENS));
    return options->precision == HR_EXACT ? 0 : hr_min(floats, MOST_PARTIAL_FLOATS);
}

static void lower_attention(hr_lowering *l, const hr_op *op)
{
    hr_program *program = l->program;
    hr_command *command = hr_cuda_add(l, HR_COMMAND_ATTENTION);
    const bool fused = command[-1].kind == HR_COMMAND_STORE && command[-1].attention.fused;
    hr_cuda_attention *a = &command->attention;
    *a = fused ? command[-1].attention : describe_cache(l, op->attention.cache, op->attention.in);
    a->scale = op->attention.scale;
    a->soft_cap = op->attention.soft_cap;
    a->sinks = op->attention.has_sinks ? l->vectors[op->attention.sinks] : NULL;
    a->bidirectional = op->attention.bidirectional;
    program->looks_ahead |= a->bidirectional;
    a->out = hr_cuda_output_of(l, op, op->attention.out, 0);
    program->partial_floats =
        hr_max(program->partial_floats, hr_cuda_partial_floats(l->plan, &program->options, &op->attention));
}

static void lower_delta(hr_lowering *l, const hr_op *op)
{
    const hr_delta_op *delta = &op->delta;
    const hr_state *state = &l->plan->states[delta->state];
    hr_cuda_pages *pages = &l->program->pages[HR_STATE_GROUP];
    hr_cuda_add(l, HR_COMMAND_DELTA)->delta = (hr_cuda_delta){
        .offset = pages->page_bytes,
        .key_heads = (int)state->key_heads,
        .value_heads = (int)state->value_heads,
        .key_size = (int)state->key_size,
        .value_size = (int)state->value_size,
        .taps = (int)state->taps,
        .columns = (int)hr_state_columns(state),
        .tiled = state->tiled,
        .in = hr_cuda_values_of(l, delta->in),
        .gate = hr_cuda_values_of(l, delta->gate),
        .alpha = hr_cuda_values_of(l, delta->alpha),
        .beta = hr_cuda_values_of(l, delta->beta),
        .filter = l->vectors[delta->filter],
        .rate = l->vectors[delta->rate],
        .alpha_bias = l->vectors[delta->alpha_bias],
        .norm = l->vectors[delta->norm],
        .epsilon = delta->epsilon,
        .out = hr_cuda_output_of(l, op, delta->out, 0),
    };
    pages->page_bytes += hr_cuda_state_bytes(state);
}

/* Rows */

static hr_cuda_matrix table_of(const hr_lowering *l, hr_matrix_id id)
{
    return id != HR_NONE ? l->plain[id]->packed : (hr_cuda_matrix){0};
}

static void lower_embed(hr_lowering *l, const hr_op *op)
{
    const hr_embed_op *embed = &op->embed;
    hr_cuda_add(l, HR_COMMAND_EMBED)->embed = (hr_cuda_embed){
        .tables = {table_of(l, embed->table), table_of(l, embed->positions),
                   table_of(l, embed->has_types ? embed->types : HR_NONE)},
        .scale = embed->scale,
        .out = hr_cuda_output_of(l, op, embed->out, HR_AS_VALUES),
    };
}

/* A part of a plan may have no slot to select from, and its later rows are still those of the outputs. */
static void lower_select(hr_lowering *l, const hr_op *op)
{
    if (op->select.count == 0)
        hr_cuda_add(l, HR_COMMAND_SELECT)->rows = (hr_cuda_rows){0};
    for (size_t i = 0; i < op->select.count; i++)
        hr_cuda_add(l, HR_COMMAND_SELECT)->rows = hr_cuda_output_of(l, op, op->select.slots[i], 0);
}

static void lower_head(hr_lowering *l, const hr_head_op *head)
{
    hr_cuda_product *product = add_product(l, HR_COMMAND_HEAD, head->in);
    add_term(l, product, table_of(l, head->weight), (hr_projection){head->weight, HR_NONE}, (hr_cuda_rows){0});
    product->best = hr_cuda_take_rows(l, HR_BEST_SLOTS * sizeof(uint64_t));
}

static void lower_crossing(hr_lowering *l, const hr_op *op)
{
    const bool sends = op->kind == HR_OP_SEND;
    const hr_cuda_rows rows = sends ? hr_cuda_slot_rows(l, op->crossing.slot, HR_AS_VALUES)
                                    : hr_cuda_output_of(l, op, op->crossing.slot, HR_AS_VALUES);
    hr_cuda_add(l, sends ? HR_COMMAND_SEND : HR_COMMAND_RECEIVE)->crossing =
        (hr_cuda_crossing){rows, op->crossing.column};
    if (rows.rounded != NULL)
        hr_cuda_add(l, HR_COMMAND_ROUND)->rows = rows;
}

static void lower_op(hr_lowering *l, const hr_op *op)
{
    const hr_op_weights *weights = &l->weights[op - l->plan->ops];
    switch (op->kind) {
    case HR_OP_EMBED:
        lower_embed(l, op);
        break;
    case HR_OP_NORM:
    case HR_OP_NORM_PAIR:
        hr_cuda_lower_norm(l, op);
        break;
    case HR_OP_MATMUL:
        lower_matmul(l, op, weights);
        break;
    case HR_OP_GATED_MATMUL:
        lower_gated(l, op, weights);
        break;
    case HR_OP_QKV:
        lower_qkv(l, op, weights);
        break;
    case HR_OP_ATTENTION:
        lower_attention(l, op);
        break;
    case HR_OP_EXPERTS:
        lower_experts(l, op, weights);
        break;
    case HR_OP_DELTA:
        lower_delta(l, op);
        break;
    case HR_OP_SELECT:
        lower_select(l, op);
        break;
    case HR_OP_HEAD:
        lower_head(l, &op->head);
        break;
    case HR_OP_OUTPUT:
        hr_cuda_add(l, HR_COMMAND_OUTPUT)->rows = hr_cuda_slot_rows(l, op->output.in, HR_AS_VALUES);
        break;
    case HR_OP_SEND:
    case HR_OP_RECEIVE:
        lower_crossing(l, op);
        break;
    case HR_OP_PAUSE:
        hr_cuda_add(l, HR_COMMAND_PAUSE);
        break;
    }
}

static bool is_product(const hr_command *command)
{
    return command->kind == HR_COMMAND_PRODUCT || command->kind == HR_COMMAND_HEAD;
}

/* What a product can use of its neighbours. None of it changes a bit. */
static void add_hints(hr_command *commands, size_t count)
{
    for (hr_command *command = commands + 1; command < commands + count; command++) {
        if (!is_product(command))
            continue;
        command->product.start = is_product(command - 1) ? HR_START_IN_TURN : HR_START_IN_LULL;
        const hr_command *next = command + 1;
        next += next < commands + count && (next->kind == HR_COMMAND_NORM || next->kind == HR_COMMAND_NORM_MIDDLE);
        if (next < commands + count && is_product(next)) {
            command->product.next = next->product.terms[0].weight.data;
            command->product.next_bytes = hr_cuda_matrix_bytes(&next->product.terms[0].weight);
        }
    }
}

/* Working space */

static void place_caches(hr_lowering *l)
{
    size_t widest = 0;
    for (size_t i = 0; i < l->plan->cache_count; i++) {
        const hr_cache *cache = &l->plan->caches[i];
        hr_cuda_pages *pages = &l->program->pages[cache->group];
        l->cache_offsets[i] = pages->page_bytes;
        pages->page_bytes += hr_cuda_cache_bytes(cache, &l->program->options);
        widest = hr_max(widest, cache->kv_heads * cache->head_size);
    }
    l->keys = hr_cuda_take_rows(l, widest * sizeof(float));
    l->values = hr_cuda_take_rows(l, widest * sizeof(float));
}

/* All layers share the rows of their routing, their experts' results and their up products. */
static void place_experts(hr_lowering *l)
{
    size_t used = 0, results = 0, factors = 0;
    for (const hr_op *op = l->plan->ops; op < l->plan->ops + l->plan->op_count; op++) {
        const bool apart = l->weights[op - l->plan->ops].of[1] != NULL;
        if (op->kind == HR_OP_GATED_MATMUL && apart)
            factors = hr_max(factors, l->plan->slot_widths[op->gated_matmul.out]);
        if (op->kind != HR_OP_EXPERTS)
            continue;
        used = hr_max(used, op->experts.used);
        results = hr_max(results, op->experts.used * l->plan->slot_widths[op->experts.out]);
        factors = hr_max(factors, apart * op->experts.used * l->plan->matrices[op->experts.up.first].rows);
    }
    l->routing = (hr_cuda_routing){.used = (int)used,
                                   .shares = hr_cuda_take_rows(l, used * sizeof(float)),
                                   .rows = hr_cuda_take_rows(l, used * sizeof(int32_t)),
                                   .sources = hr_cuda_take_rows(l, used * sizeof(int32_t)),
                                   .jobs = hr_cuda_take_rows(l, used * sizeof(hr_cuda_job))};
    l->results = hr_cuda_take_rows(l, results * sizeof(float));
    l->factors = hr_cuda_take_rows(l, factors * sizeof(float));
}

hr_status hr_cuda_lower(hr_program *program, hr_error *error)
{
    const hr_plan *plan = program->plan;
    hr_arena *arena = &program->arena;
    hr_lowering l = {
        .program = program,
        .plan = plan,
        .error = error,
        .uploads = hr_arena_alloc(arena, 3 * plan->op_count, sizeof(hr_cuda_upload)),
        .plain = hr_arena_alloc(arena, plan->matrix_count, sizeof(hr_cuda_upload *)),
        .weights = hr_arena_alloc(arena, plan->op_count, sizeof(hr_op_weights)),
        .vectors = hr_arena_alloc(arena, plan->vector_count, sizeof(float *)),
        .slots = hr_arena_alloc(arena, plan->slot_count, sizeof(hr_lowered_slot)),
        .cache_offsets = hr_arena_alloc(arena, plan->cache_count, sizeof(size_t)),
    };
    program->commands = hr_arena_alloc(arena, plan->op_count * COMMANDS_FOR_OP, sizeof(hr_command));
    program->rotations = hr_arena_alloc(arena, plan->rotation_count, sizeof(hr_cuda_rotation));
    if (l.uploads == NULL || l.plain == NULL || l.weights == NULL || l.vectors == NULL || l.slots == NULL ||
        l.cache_offsets == NULL || program->commands == NULL || program->rotations == NULL)
        return hr_fail_memory(error);
    HR_TRY(hr_cuda_send_weights(&l));
    place_caches(&l);
    place_experts(&l);
    for (size_t i = 0; i < plan->op_count; i++)
        lower_op(&l, &plan->ops[i]);
    HR_TRY(l.status);
    add_hints(program->commands, program->command_count);
    return hr_cuda_program_alloc(program, &program->partials, program->partial_floats * sizeof(float),
                                 "working space for attention", error);
}
