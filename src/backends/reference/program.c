/* Runs a plan one operation at a time, straight from the plan's own matrices.
 *
 * Slots are f32, and everything between two slots is f64. A page holds, for each cache of its group in turn,
 * [token][K or V][KV head][head size], as f32 at `exact` and as f16 at `fast`. */
#include "backends/reference/program.h"

#include <stdlib.h>

#include "backends/reference/arithmetic.h"
#include "base/numbers.h"
#include "plan/host.h"

enum { KEYS, VALUES };

typedef struct place {
    const hr_run *run;
    size_t position;
} place;

typedef struct program {
    const hr_plan *plan;
    hr_precision precision;
    hr_host_pages groups[HR_MAX_KV_GROUPS];
    hr_arena arena;
    size_t *cache_starts; /* [caches]: values before each in a page */
    float **slots;        /* [slots][batch, width] */
    float *row;           /* [widest]: one decoded row of a matrix */
    float *spare;         /* [batch, widest]: K, then V */
    float *logits;        /* [vocabulary] */
    place *places;        /* [batch] */
    size_t rows;          /* in use in each slot */
} program;

static program *own(hr_program *handle)
{
    return (program *)(void *)handle;
}

static bool allocate(program *p, size_t batch)
{
    const hr_plan *plan = p->plan;
    p->slots = hr_arena_alloc(&p->arena, plan->slot_count, sizeof *p->slots);
    p->cache_starts = hr_arena_alloc(&p->arena, plan->cache_count + 1, sizeof *p->cache_starts);
    if (!p->slots || !p->cache_starts)
        return false;
    size_t widest = 1; /* K and V are never wider than Q, which has a slot */
    for (size_t i = 0; i < plan->slot_count; i++) {
        widest = hr_max(widest, plan->slot_widths[i]);
        p->slots[i] = hr_arena_alloc(&p->arena, hr_size_mul(batch, plan->slot_widths[i]), sizeof(float));
        if (!p->slots[i])
            return false;
    }
    p->row = hr_arena_alloc(&p->arena, widest, sizeof(float));
    p->spare = hr_arena_alloc(&p->arena, hr_size_mul(batch, widest), sizeof(float));
    p->logits = hr_arena_alloc(&p->arena, plan->vocabulary, sizeof(float));
    p->places = hr_arena_alloc(&p->arena, batch, sizeof *p->places);
    return p->row && p->spare && p->logits && p->places;
}

hr_status hr_reference_program_create(hr_device *device, const hr_plan *plan, const hr_program_options *options,
                                      hr_program **handle, hr_error *error)
{
    (void)device;
    program *p = calloc(1, sizeof *p);
    if (!p)
        return hr_fail_memory(error);
    p->plan = plan;
    p->precision = options->precision;
    if (!allocate(p, options->batch)) {
        hr_reference_program_destroy((hr_program *)(void *)p);
        return hr_fail_memory(error);
    }
    size_t used[HR_MAX_KV_GROUPS] = {0};
    for (size_t i = 0; i < plan->cache_count; i++) {
        const hr_cache *cache = &plan->caches[i];
        p->cache_starts[i] = used[cache->group];
        used[cache->group] += 2 * cache->kv_heads * cache->head_size * HR_PAGE_TOKENS;
    }
    for (size_t group = 0; group < plan->group_count; group++)
        p->groups[group].page_bytes = hr_plan_page_bytes(plan, group, p->precision);
    *handle = (hr_program *)(void *)p;
    return HR_OK;
}

void hr_reference_program_destroy(hr_program *handle)
{
    program *p = own(handle);
    if (!p)
        return;
    for (size_t group = 0; group < HR_MAX_KV_GROUPS; group++)
        hr_host_pages_free(&p->groups[group]);
    hr_arena_free(&p->arena);
    free(p);
}

hr_status hr_reference_program_reserve(hr_program *handle, size_t group, size_t count, hr_error *error)
{
    return hr_host_pages_reserve(&own(handle)->groups[group], count, error);
}

hr_status hr_reference_program_copy_page(hr_program *handle, size_t group, int32_t to, int32_t from, hr_error *error)
{
    (void)error;
    const hr_host_pages *pages = &own(handle)->groups[group];
    memmove(pages->pages[to], pages->pages[from], pages->page_bytes);
    return HR_OK;
}

static float *slot_row(const program *p, hr_slot slot, size_t row)
{
    return p->slots[slot] + row * p->plan->slot_widths[slot];
}

static double vector_at(const program *p, hr_vector_id id, size_t index)
{
    return id == HR_NONE ? 0 : p->plan->vectors[id].values[index];
}

static void embed(program *p, const hr_embed_op *op, const int32_t *tokens)
{
    const hr_matrix *table = &p->plan->matrices[op->table];
    for (size_t t = 0; t < p->rows; t++) {
        float *out = slot_row(p, op->out, t);
        hr_matrix_decode_row(table, (size_t)tokens[t], out);
        if (op->positions != HR_NONE)
            hr_matrix_decode_row(&p->plan->matrices[op->positions], p->places[t].position, p->row);
        for (size_t i = 0; i < table->columns; i++)
            out[i] = (float)((double)out[i] * op->scale + (op->positions != HR_NONE ? p->row[i] : 0));
    }
}

/* The slots of `op` are not used. */
static void norm_row(const program *p, const hr_norm_op *op, const float *in, float *out)
{
    const size_t width = p->plan->vectors[op->weight].count;
    double sum = 0;
    for (size_t i = 0; op->centred && i < width; i++)
        sum += in[i];
    const double centre = sum / (double)width;
    const double scale = hr_reference_rms_scale(in, width, centre, op->epsilon);
    for (size_t i = 0; i < width; i++)
        out[i] = (float)((in[i] - centre) * scale * vector_at(p, op->weight, i) + vector_at(p, op->bias, i));
}

static void rms_row(const program *p, hr_vector_id weight, float epsilon, const float *in, float *out)
{
    norm_row(p, &(hr_norm_op){.weight = weight, .bias = HR_NONE, .epsilon = epsilon}, in, out);
}

static void norm(program *p, const hr_norm_op *op)
{
    for (size_t t = 0; t < p->rows; t++)
        norm_row(p, op, slot_row(p, op->in, t), slot_row(p, op->out, t));
}

static void norm_pair(program *p, const hr_norm_pair_op *op)
{
    const size_t width = p->plan->slot_widths[op->in];
    for (size_t t = 0; t < p->rows; t++) {
        const float *in = slot_row(p, op->in, t);
        float *residual = slot_row(p, op->residual, t);
        const double scale = hr_reference_rms_scale(in, width, 0, op->epsilon);
        for (size_t i = 0; i < width; i++)
            residual[i] = (float)(residual[i] + in[i] * scale * vector_at(p, op->post_weight, i));
        rms_row(p, op->pre_weight, op->epsilon, residual, slot_row(p, op->out, t));
    }
}

static double activate(hr_activation activation, double x)
{
    switch (activation) {
    case HR_SILU:
        return x / (1 + exp(-x));
    case HR_GELU_TANH:
        return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    default:
        return x;
    }
}

typedef enum merge { REPLACE, ADD, MULTIPLY } merge;

/* Merges activation(weight * in + bias) into `out`, for each row of the step. */
static void project(program *p, hr_projection projection, hr_slot in, hr_activation activation, merge how, float *out)
{
    const hr_matrix *matrix = &p->plan->matrices[projection.weight];
    for (size_t row = 0; row < matrix->rows; row++) {
        hr_matrix_decode_row(matrix, row, p->row);
        for (size_t t = 0; t < p->rows; t++) {
            const double sum = hr_reference_dot(p->row, slot_row(p, in, t), matrix->columns);
            const double y = activate(activation, sum + vector_at(p, projection.bias, row));
            float *target = &out[t * matrix->rows + row];
            *target = (float)(how == ADD ? *target + y : how == MULTIPLY ? *target * y : y);
        }
    }
}

static void gated_matmul(program *p, const hr_gated_matmul_op *op)
{
    project(p, op->gate, op->in, op->activation, REPLACE, p->slots[op->out]);
    project(p, op->up, op->in, HR_IDENTITY, MULTIPLY, p->slots[op->out]);
}

static void rotate(const hr_rotation *rotation, size_t position, float *head)
{
    for (size_t i = 0; i < rotation->pairs; i++) {
        const double angle = (float)position * rotation->frequencies[i];
        float *first = &head[rotation->neighbours ? 2 * i : i];
        float *second = first + (rotation->neighbours ? 1 : rotation->pairs);
        const double a = *first, b = *second;
        *first = (float)(a * cos(angle) - b * sin(angle));
        *second = (float)(a * sin(angle) + b * cos(angle));
    }
}

static void project_heads(program *p, const hr_qkv_op *op, hr_projection projection, hr_vector_id weight, float *out)
{
    const size_t width = p->plan->matrices[projection.weight].rows;
    project(p, projection, op->in, HR_IDENTITY, REPLACE, out);
    for (size_t t = 0; t < p->rows; t++) {
        for (size_t first = 0; first < width; first += p->plan->caches[op->cache].head_size) {
            float *head = out + t * width + first;
            if (weight != HR_NONE)
                rms_row(p, weight, op->epsilon, head, head);
            if (op->rotation != HR_NONE)
                rotate(&p->plan->rotations[op->rotation], p->places[t].position, head);
        }
    }
}

/* Where one token's keys or values are stored. */
static void *cached(const program *p, int32_t id, place at, size_t part)
{
    const hr_cache *cache = &p->plan->caches[id];
    const int32_t page = at.run->pages[cache->group][at.position / HR_PAGE_TOKENS];
    const size_t line = at.position % HR_PAGE_TOKENS * 2 + part;
    const size_t index = p->cache_starts[id] + line * cache->kv_heads * cache->head_size;
    return p->groups[cache->group].pages[page] + index * (p->precision == HR_EXACT ? sizeof(float) : sizeof(uint16_t));
}

static double stored_value(const program *p, const void *line, size_t index)
{
    return p->precision == HR_EXACT ? ((const float *)line)[index] : hr_f16_to_float(((const uint16_t *)line)[index]);
}

static void store_spare(program *p, int32_t id, size_t part)
{
    const size_t width = p->plan->caches[id].kv_heads * p->plan->caches[id].head_size;
    for (size_t t = 0; t < p->rows; t++) {
        void *line = cached(p, id, p->places[t], part);
        for (size_t i = 0; i < width; i++) {
            if (p->precision == HR_EXACT)
                ((float *)line)[i] = p->spare[t * width + i];
            else
                ((uint16_t *)line)[i] = hr_float_to_f16(p->spare[t * width + i]);
        }
    }
}

static void qkv(program *p, const hr_qkv_op *op)
{
    project_heads(p, op, op->q, op->q_norm, p->slots[op->out]);
    project_heads(p, op, op->k, op->k_norm, p->spare);
    store_spare(p, op->cache, KEYS);
    project(p, op->v, op->in, HR_IDENTITY, REPLACE, p->spare);
    store_spare(p, op->cache, VALUES);
}

/* One query head, over the KV head that starts at value `first`. Sums are kept relative to the largest score so far. */
static void attend(const program *p, const hr_attention_op *op, place at, size_t first, const float *query, float *out)
{
    const hr_cache *cache = &p->plan->caches[op->cache];
    const size_t size = cache->head_size;
    double mixed[HR_MAX_HEAD_SIZE];
    memset(mixed, 0, size * sizeof *mixed);
    double most = -INFINITY, total = 0;
    for (size_t seen = hr_window_start(p->plan->windows[cache->group], at.position); seen <= at.position; seen++) {
        const void *key = cached(p, op->cache, (place){at.run, seen}, KEYS);
        const void *value = cached(p, op->cache, (place){at.run, seen}, VALUES);
        double score = 0;
        for (size_t i = 0; i < size; i++)
            score += query[i] * stored_value(p, key, first + i);
        score *= op->scale;
        const double shrink = score > most ? exp(most - score) : 1;
        most = fmax(most, score);
        const double weight = exp(score - most);
        total = total * shrink + weight;
        for (size_t i = 0; i < size; i++)
            mixed[i] = mixed[i] * shrink + weight * stored_value(p, value, first + i);
    }
    for (size_t i = 0; i < size; i++)
        out[i] = (float)(mixed[i] / total);
}

static void attention(program *p, const hr_attention_op *op)
{
    const hr_cache *cache = &p->plan->caches[op->cache];
    const size_t size = cache->head_size;
    const size_t heads = p->plan->slot_widths[op->in] / size;
    for (size_t t = 0; t < p->rows; t++)
        for (size_t head = 0; head < heads; head++)
            attend(p, op, p->places[t], head * cache->kv_heads / heads * size, slot_row(p, op->in, t) + head * size,
                   slot_row(p, op->out, t) + head * size);
}

static void select_outputs(program *p, const hr_select_op *op, const hr_step *step)
{
    for (size_t i = 0; i < op->count; i++)
        for (size_t t = 0; t < step->output_count; t++)
            memmove(slot_row(p, op->slots[i], t), slot_row(p, op->slots[i], (size_t)step->outputs[t]),
                    p->plan->slot_widths[op->slots[i]] * sizeof(float));
    p->rows = step->output_count;
}

static void head(program *p, const hr_head_op *op, const hr_step *step)
{
    const hr_matrix *matrix = &p->plan->matrices[op->weight];
    if (step->logits)
        project(p, (hr_projection){op->weight, HR_NONE}, op->in, HR_IDENTITY, REPLACE, step->logits);
    for (size_t t = 0; t < p->rows; t++) {
        float *logits = step->logits ? step->logits + t * matrix->rows : p->logits;
        for (size_t row = 0; !step->logits && row < matrix->rows; row++) {
            hr_matrix_decode_row(matrix, row, p->row);
            logits[row] = (float)hr_reference_dot(p->row, slot_row(p, op->in, t), matrix->columns);
        }
        step->best[t] = hr_reference_best_logit(logits, matrix->rows);
        for (size_t row = 0; row < matrix->rows; row++)
            logits[row] = hr_reference_cap(logits[row], op->soft_cap);
    }
}

static void run_op(program *p, const hr_op *op, const hr_step *step)
{
    switch (op->kind) {
    case HR_OP_EMBED:
        embed(p, &op->embed, step->tokens);
        break;
    case HR_OP_NORM:
        norm(p, &op->norm);
        break;
    case HR_OP_NORM_PAIR:
        norm_pair(p, &op->norm_pair);
        break;
    case HR_OP_MATMUL:
        project(p, op->matmul.projection, op->matmul.in, op->matmul.activation, op->matmul.accumulate ? ADD : REPLACE,
                p->slots[op->matmul.out]);
        break;
    case HR_OP_GATED_MATMUL:
        gated_matmul(p, &op->gated_matmul);
        break;
    case HR_OP_QKV:
        qkv(p, &op->qkv);
        break;
    case HR_OP_ATTENTION:
        attention(p, &op->attention);
        break;
    case HR_OP_SELECT:
        select_outputs(p, &op->select, step);
        break;
    case HR_OP_HEAD:
        head(p, &op->head, step);
        break;
    default:
        break;
    }
}

hr_status hr_reference_program_step(hr_program *handle, const hr_step *step, hr_error *error)
{
    (void)error;
    program *p = own(handle);
    p->rows = 0;
    for (const hr_run *run = step->runs; run < step->runs + step->run_count; run++)
        for (size_t i = 0; i < run->count; i++)
            p->places[p->rows++] = (place){run, run->position + i};
    for (size_t i = 0; i < p->plan->op_count && p->rows > 0; i++)
        run_op(p, &p->plan->ops[i], step);
    return HR_OK;
}
