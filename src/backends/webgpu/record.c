/* The launches of each operation of a plan. Each struct of parameters is the `Params` of its shader. */
#include "backends/webgpu/program.h"

/* The recurrence takes this many tokens of a run in a launch, since nothing can cut a workgroup short. */
enum { RECURRENCE_TOKENS = 32 };

typedef struct recorder {
    hr_wg_program *program;
    hr_wg_gpu *gpu;
    const hr_plan *plan;
    const hr_wg_rows *slots;
    const hr_wg_description *step;
    size_t rows;
    bool follows;
    const hr_norm_op *started; /* by the product before it */
} recorder;

static hr_wg_rows from_row(hr_wg_rows rows, size_t first)
{
    rows.at += first * rows.stride;
    return rows;
}

static hr_wg_rows operand_rows(const recorder *r, hr_operand operand)
{
    return operand.given ? (hr_wg_rows){r->slots[operand.slot].buffer, operand.column, r->slots[operand.slot].stride}
                         : HR_WG_NO_ROWS;
}

static void embed(const recorder *r, const hr_embed_op *op, const hr_wg_op *own)
{
    const uint32_t fields[] = {r->follows ? UINT32_MAX : HR_WG_PLACE_TOKEN, HR_WG_PLACE_POSITION, HR_WG_PLACE_TYPE};
    const hr_wg_rows out = r->slots[op->out];
    for (size_t i = 0; i < HR_COUNT(fields); i++) {
        const hr_wg_weight *table = own->projections[i].weight;
        for (size_t part = 0; table && part < table->part_count; part++) {
            const struct {
                uint32_t first_group, tokens, width, stride, tile_words, first_tile, end_tile, field, accumulates;
                float scale;
            } parameters = {.tokens = r->rows,
                            .width = table->columns,
                            .stride = out.stride,
                            .tile_words = table->tile_words,
                            .first_tile = part * table->part_tiles,
                            .end_tile = hr_min((part + 1) * table->part_tiles, table->tiles),
                            .field = fields[i],
                            .accumulates = i > 0,
                            .scale = i > 0 ? 1 : op->scale};
            hr_wg_run(
                r->gpu,
                &(hr_wg_launch){HR_WG_EMBED, table->type, HR_WG_PARAMETERS(parameters),
                                .buffers = {table->parts[part], r->program->described, r->program->chosen, out.buffer},
                                .groups = hr_wg_groups(HR_WG_EMBED, r->rows * out.stride / HR_WG_GROUP),
                                .group_work = hr_wg_threads(HR_WG_EMBED) * HR_WG_GROUP * HR_WG_STREAM_WORK});
        }
    }
}

static hr_wg_half_norm half_of(const recorder *r, const hr_norm_op *op, const hr_wg_op *own)
{
    return (hr_wg_half_norm){r->slots[op->out], own->vectors[0], op->epsilon};
}

static void norm(const recorder *r, const hr_norm_op *op, const hr_wg_op *own)
{
    const size_t width = r->plan->vectors[op->weight].count;
    if (r->slots[op->out].is_half_normed) {
        const hr_wg_half_norm half = half_of(r, op, own);
        if (op != r->started)
            hr_wg_weigh(r->gpu, &half, r->slots[op->in], r->rows, width);
        return;
    }
    hr_wg_normalise(r->gpu, &(hr_wg_norm){.rows = r->rows,
                                          .width = width,
                                          .pieces = r->plan->slot_widths[op->in] / width,
                                          .x = r->slots[op->in],
                                          .residual = op->accumulate ? r->slots[op->out] : HR_WG_NO_ROWS,
                                          .post = r->slots[op->out],
                                          .w1 = {.buffer = own->vectors[0]},
                                          .w2 = {.buffer = own->vectors[1]},
                                          .is_centred = op->centred,
                                          .has_bias = op->bias != HR_NONE,
                                          .epsilon = op->epsilon});
}

static void norm_pair(const recorder *r, const hr_norm_pair_op *op, const hr_wg_op *own)
{
    hr_wg_normalise(r->gpu, &(hr_wg_norm){.rows = r->rows,
                                          .width = r->plan->slot_widths[op->in],
                                          .pieces = 1,
                                          .x = r->slots[op->in],
                                          .residual = r->slots[op->residual],
                                          .post = r->slots[op->residual],
                                          .pre = r->slots[op->out],
                                          .w1 = {.buffer = own->vectors[0]},
                                          .w2 = {.buffer = own->vectors[1]},
                                          .epsilon = op->epsilon,
                                          .post_scale = op->scale});
}

/* `product` has all but what belongs to the projection. */
static void project(const recorder *r, const hr_wg_projection *projection, hr_wg_product product)
{
    product.weight = projection->weight;
    product.bias.buffer = projection->bias;
    product.addend = operand_rows(r, projection->addend);
    product.alpha = 1;
    hr_wg_multiply(r->gpu, &product);
}

static bool starts_norm(const recorder *r, const hr_matmul_op *op, const hr_wg_op *own, const hr_op *next)
{
    return next->kind == HR_OP_NORM && next->norm.in == op->out && next->norm.out != op->in &&
           r->slots[next->norm.out].is_half_normed && !op->factor.given &&
           hr_wg_job_size(r->gpu, own->projections->weight, r->rows) != HR_WG_PANEL;
}

static void matmul(recorder *r, const hr_matmul_op *op, const hr_wg_op *own, const hr_op *next)
{
    r->started = starts_norm(r, op, own, next) ? &next->norm : NULL;
    const hr_wg_half_norm half = r->started ? half_of(r, r->started, own + 1) : (hr_wg_half_norm){0};
    project(r, own->projections,
            (hr_wg_product){.tokens = r->rows,
                            .x = r->slots[op->in],
                            .out = r->slots[op->out],
                            .factor = operand_rows(r, op->factor),
                            .has_one_factor = op->factor.given && r->plan->slot_widths[op->factor.slot] == 1,
                            .activation = op->activation,
                            .accumulates = op->accumulate,
                            .norm = r->started ? &half : NULL});
}

/* An up that is not paired with its gate goes by way of the scratch. */
static void gate(const recorder *r, const hr_wg_op *own, hr_wg_product product)
{
    if (own->projections[1].weight) {
        hr_wg_product up = product;
        up.out = product.factor = (hr_wg_rows){r->program->scratch, 0, product.out.stride};
        up.activation = HR_IDENTITY;
        project(r, &own->projections[1], up);
    }
    project(r, &own->projections[0], product);
}

typedef struct attention_parameters {
    uint32_t first_group, head_size, heads, kv_heads, page_group, stride;
    uint32_t all_heads, projected_stride, values_at, values_stride, normed_parts, pairs, turns_neighbours, turns_at;
    float epsilon;
    uint32_t first_token, spans, window, is_bidirectional, has_sinks;
    float scale, cap;
} attention_parameters;

static attention_parameters shape_of(const recorder *r, const hr_cache *cache, hr_slot queries)
{
    return (attention_parameters){.head_size = cache->head_size,
                                  .heads = r->plan->slot_widths[queries] / cache->head_size,
                                  .kv_heads = cache->kv_heads,
                                  .page_group = cache->group,
                                  .stride = r->slots[queries].stride};
}

static void qkv(const recorder *r, const hr_qkv_op *op, const hr_wg_op *own)
{
    const hr_wg_program *p = r->program;
    const hr_cache *cache = &r->plan->caches[op->cache];
    attention_parameters parameters = shape_of(r, cache, op->out);
    const size_t all_heads = parameters.heads + (op->k.weight == HR_NONE ? 0 : 2 * cache->kv_heads);
    hr_wg_rows projected = {p->scratch, 0, hr_wg_stride(all_heads * cache->head_size)}, values = projected;
    values.at = (parameters.heads + cache->kv_heads) * cache->head_size;
    const size_t v_column = values.at;
    if (own->inner.handle && r->rows <= HR_WG_FEW_TOKENS)
        values = (hr_wg_rows){own->inner, 0, cache->kv_heads * cache->head_size};
    for (size_t i = 0; i < HR_COUNT(own->projections) && own->projections[i].weight; i++) {
        project(r, &own->projections[i],
                (hr_wg_product){
                    .tokens = r->rows, .x = r->slots[op->in], .out = projected.at == v_column ? values : projected});
        projected.at += own->projections[i].weight->rows;
    }
    parameters.values_at = values.at;
    parameters.values_stride = values.stride;
    parameters.all_heads = all_heads;
    parameters.projected_stride = projected.stride;
    parameters.normed_parts = (op->q_norm != HR_NONE) | (op->k_norm != HR_NONE) << 1 | op->norms_values << 2;
    parameters.turns_at = r->step->turns_at;
    parameters.epsilon = op->epsilon;
    for (int32_t i = 0; i <= op->rotation; i++) {
        parameters.turns_at += 2 * r->rows * parameters.pairs;
        parameters.pairs = r->plan->rotations[i].pairs;
        parameters.turns_neighbours = r->plan->rotations[i].neighbours;
    }
    hr_wg_run(r->gpu,
              &(hr_wg_launch){HR_WG_HEADS, p->options.kv, HR_WG_PARAMETERS(parameters),
                              .buffers = {p->described, p->scratch, values.buffer, own->vectors[0], own->vectors[1],
                                          r->slots[op->out].buffer, p->pages[op->cache].buffer},
                              .groups = r->rows * all_heads, .group_work = 2 * HR_MAX_HEAD_SIZE * HR_WG_STREAM_WORK});
}

size_t hr_wg_partial_bytes(const hr_plan *plan, const hr_attention_op *op, size_t spans)
{
    const size_t head_size = plan->caches[op->cache].head_size;
    return plan->slot_widths[op->in] / head_size * spans * (hr_round_up(head_size, 4) + 4) * sizeof(float);
}

static void attention(const recorder *r, const hr_attention_op *op, const hr_wg_op *own)
{
    const hr_wg_program *p = r->program;
    const hr_cache *cache = &r->plan->caches[op->cache];
    attention_parameters parameters = shape_of(r, cache, op->in);
    const size_t heads = parameters.heads, quads = hr_ceil_div(cache->head_size, 4);
    const size_t teams = cache->kv_heads * hr_ceil_div(heads / cache->kv_heads, 4);
    const size_t spans = hr_max(op->bidirectional ? r->step->run_spans : r->step->causal_spans[cache->group], 1);
    parameters.spans = spans;
    parameters.window = hr_min(r->plan->windows[cache->group], UINT32_MAX);
    parameters.is_bidirectional = op->bidirectional;
    parameters.has_sinks = op->has_sinks;
    parameters.scale = op->scale;
    parameters.cap = op->soft_cap;
    const size_t most = p->scratch.bytes / hr_wg_partial_bytes(r->plan, op, spans);
    for (size_t first = 0; first < r->rows; first += most) {
        const size_t tokens = hr_min(most, r->rows - first);
        parameters.first_token = first;
        hr_wg_run(r->gpu, &(hr_wg_launch){HR_WG_ATTEND, p->options.kv, HR_WG_PARAMETERS(parameters),
                                          .buffers = {p->described, own->vectors[0], r->slots[op->in].buffer,
                                                      p->pages[op->cache].buffer, p->scratch, r->slots[op->out].buffer},
                                          .groups = tokens * spans * teams,
                                          .group_work = 2 * HR_WG_SPAN * 4 * hr_max(quads, 16) * HR_WG_STREAM_WORK});
        if (spans == 1 && !r->gpu->rehearses)
            continue;
        hr_wg_run(r->gpu,
                  &(hr_wg_launch){HR_WG_FOLD, HR_WG_PARAMETERS(parameters),
                                  .buffers = {p->described, own->vectors[0], p->scratch, r->slots[op->out].buffer},
                                  .groups = tokens * hr_wg_groups(HR_WG_FOLD, heads * quads),
                                  .group_work = hr_wg_threads(HR_WG_FOLD) * 4 * spans * HR_WG_STREAM_WORK});
    }
}

/* Few picks are a job each. Many are sorted, so that an expert's weights are read once for several. */
static hr_wg_routing plan_jobs(const recorder *r, const hr_wg_weight *weight, size_t picks)
{
    const size_t size = hr_wg_job_size(r->gpu, weight, hr_ceil_div(picks, weight->experts));
    return (hr_wg_routing){r->program->routes, hr_min(picks, picks / size + weight->experts), size};
}

static void some_experts(const recorder *r, const hr_experts_op *op, const hr_wg_op *own, size_t first, size_t tokens)
{
    const hr_wg_program *p = r->program;
    const hr_wg_weight *down = own->projections[2].weight;
    const hr_wg_rows out = r->slots[op->out], inner = {own->inner, 0, hr_wg_stride(down->columns)};
    const size_t picks = tokens * op->used;
    hr_wg_routing routing = plan_jobs(r, down, picks);
    const struct {
        uint32_t first_group, experts, used, picks, first_token, scores_stride, is_unnormalised, has_scales, job_size,
            jobs, width, stride, accumulates;
    } parameters = {.experts = down->experts,
                    .used = op->used,
                    .picks = picks,
                    .first_token = first,
                    .scores_stride = r->slots[op->scores].stride,
                    .is_unnormalised = op->unnormalised,
                    .has_scales = op->scales != HR_NONE,
                    .job_size = routing.job_size,
                    .jobs = routing.jobs,
                    .width = down->rows,
                    .stride = out.stride,
                    .accumulates = op->accumulate};
    hr_wg_run(r->gpu, &(hr_wg_launch){HR_WG_ROUTE, HR_WG_PARAMETERS(parameters),
                                      .buffers = {r->slots[op->scores].buffer, own->vectors[0], p->routes},
                                      .groups = tokens, .group_work = down->experts * down->experts});
    if (routing.job_size > 1)
        hr_wg_run(r->gpu,
                  &(hr_wg_launch){HR_WG_SORT, HR_WG_PARAMETERS(parameters), .buffers = {p->routes}, .groups = 1});
    routing.uses_of_x = op->used;
    gate(r, own,
         (hr_wg_product){.tokens = picks,
                         .x = from_row(r->slots[op->in], first),
                         .out = inner,
                         .activation = op->activation,
                         .routing = routing});
    routing.uses_of_x = 1;
    project(r, &own->projections[2],
            (hr_wg_product){.tokens = picks, .x = inner, .out = {p->scratch, 0, out.stride}, .routing = routing});
    hr_wg_run(r->gpu,
              &(hr_wg_launch){HR_WG_MIX, HR_WG_PARAMETERS(parameters), .buffers = {p->routes, p->scratch, out.buffer},
                              .groups = tokens * hr_wg_groups(HR_WG_MIX, down->rows),
                              .group_work = hr_wg_threads(HR_WG_MIX) * op->used * HR_WG_STREAM_WORK});
}

static void delta(const recorder *r, const hr_delta_op *op, const hr_wg_op *own)
{
    const hr_wg_program *p = r->program;
    const hr_state *state = &r->plan->states[op->state];
    const hr_wg_buffer states = p->pages[r->plan->cache_count + (size_t)op->state].buffer;
    struct {
        uint32_t first_group, key_heads, value_heads, key_size, value_size, taps, is_tiled, columns, page_floats,
            in_stride, out_stride, gates_stride, runs_at, first, end;
        float epsilon;
    } parameters = {.key_heads = state->key_heads,
                    .value_heads = state->value_heads,
                    .key_size = state->key_size,
                    .value_size = state->value_size,
                    .taps = state->taps,
                    .is_tiled = state->tiled,
                    .columns = hr_state_columns(state),
                    .page_floats = hr_state_floats(state),
                    .in_stride = r->slots[op->in].stride,
                    .out_stride = r->slots[op->out].stride,
                    .gates_stride = r->slots[op->alpha].stride,
                    .runs_at = r->step->runs_at,
                    .epsilon = op->epsilon};
    hr_wg_run(r->gpu,
              &(hr_wg_launch){HR_WG_CONVOLVE, HR_WG_PARAMETERS(parameters),
                              .buffers = {p->described, r->slots[op->in].buffer, own->vectors[0],
                                          r->slots[op->alpha].buffer, r->slots[op->beta].buffer, p->scratch, states},
                              .groups = r->rows * (2 * state->key_heads + state->value_heads),
                              .group_work = HR_MAX_STATE_SIZE * HR_MAX_TAPS * HR_WG_STREAM_WORK});
    for (; parameters.first < r->step->longest_run; parameters.first = parameters.end) {
        parameters.end = hr_min(parameters.first + RECURRENCE_TOKENS, r->step->longest_run);
        const size_t values = (parameters.end - parameters.first) * state->key_size * state->value_size;
        hr_wg_run(r->gpu, &(hr_wg_launch){HR_WG_RECUR, HR_WG_PARAMETERS(parameters),
                                          .buffers = {p->described, p->scratch, r->slots[op->gate].buffer,
                                                      own->vectors[1], r->slots[op->out].buffer, states},
                                          .groups = r->step->runs * state->value_heads,
                                          .group_work = 3 * values * HR_WG_STREAM_WORK});
    }
}

static void select_outputs(recorder *r, const hr_select_op *op)
{
    r->rows = r->step->outputs;
    for (size_t i = 0; i < op->count && !r->step->keeps_rows; i++) {
        const hr_wg_rows slot = r->slots[op->slots[i]];
        const uint32_t parameters[] = {0, slot.stride / 4, r->rows, r->step->outputs_at};
        hr_wg_run(r->gpu, &(hr_wg_launch){HR_WG_SELECT, HR_WG_PARAMETERS(parameters),
                                          .buffers = {r->program->described, slot.buffer},
                                          .groups = hr_wg_groups(HR_WG_SELECT, slot.stride / 4),
                                          .group_work = hr_wg_threads(HR_WG_SELECT) * 4 * r->rows * HR_WG_STREAM_WORK});
    }
}

static void record_op(recorder *r, const hr_op *op, const hr_wg_op *own)
{
    switch (op->kind) {
    case HR_OP_EMBED:
        embed(r, &op->embed, own);
        break;
    case HR_OP_NORM:
        norm(r, &op->norm, own);
        break;
    case HR_OP_NORM_PAIR:
        norm_pair(r, &op->norm_pair, own);
        break;
    case HR_OP_MATMUL:
        matmul(r, &op->matmul, own, op + 1);
        break;
    case HR_OP_GATED_MATMUL:
        gate(r, own,
             (hr_wg_product){.tokens = r->rows,
                             .x = r->slots[op->gated_matmul.in],
                             .out = r->slots[op->gated_matmul.out],
                             .activation = op->gated_matmul.activation});
        break;
    case HR_OP_QKV:
        qkv(r, &op->qkv, own);
        break;
    case HR_OP_ATTENTION:
        attention(r, &op->attention, own);
        break;
    case HR_OP_EXPERTS:
        for (size_t first = 0, most = r->program->expert_tokens; first < r->rows; first += most)
            some_experts(r, &op->experts, own, first, hr_min(most, r->rows - first));
        break;
    case HR_OP_DELTA:
        delta(r, &op->delta, own);
        break;
    case HR_OP_SELECT:
        select_outputs(r, &op->select);
        break;
    default: /* the last operation, or one that loading refused */
        break;
    }
}

void hr_wg_record_body(hr_wg_program *p, const hr_wg_description *step, bool follows)
{
    recorder r = {p, p->gpu, p->plan, p->slots, step, step->tokens, follows};
    for (size_t i = 0; i < p->plan->op_count && r.rows > 0; i++)
        record_op(&r, &p->plan->ops[i], &p->ops[i]);
}

void hr_wg_record_head(hr_wg_program *p, size_t first, size_t count, bool wants_logits)
{
    const size_t last = p->plan->op_count - 1;
    const hr_head_op *op = &p->plan->ops[last].head;
    const hr_wg_product product = {p->ops[last].projections[0].weight,
                                   count,
                                   from_row(p->slots[op->in], first),
                                   wants_logits ? (hr_wg_rows){p->scratch, 0, p->plan->vocabulary} : HR_WG_NO_ROWS,
                                   .alpha = 1,
                                   .cap = op->soft_cap,
                                   .nominates = true,
                                   .skip = HR_NO_INDEX};
    hr_wg_multiply(p->gpu, &product);
    hr_wg_choose(p->gpu, &product, (hr_wg_rows){p->chosen, first}, HR_WG_NO_ROWS, 0, true);
}
