/* The reference's QKV and attention.
 *
 * A page holds, for each cache of its group in turn, [token][K or V][KV head][head size], as f32 at `exact` and as f16
 * at `fast`. */
#include "backends/reference/running.h"

enum { KEYS, VALUES };

static void rotate(const hr_rotation *rotation, size_t position, float *head)
{
    const double scale = rotation->scale != 0 ? rotation->scale : 1;
    for (size_t i = 0; i < rotation->pairs; i++) {
        const double angle = (float)position * rotation->frequencies[i];
        float *first = &head[rotation->neighbours ? 2 * i : i];
        float *second = first + (rotation->neighbours ? 1 : rotation->pairs);
        const double a = *first * scale, b = *second * scale;
        *first = (float)(a * cos(angle) - b * sin(angle));
        *second = (float)(a * sin(angle) + b * cos(angle));
    }
}

/* `weight` may be HR_NONE, for ones. */
static void norm_head(const program *p, const hr_qkv_op *op, hr_vector_id weight, float *head)
{
    const size_t size = p->plan->caches[op->cache].head_size;
    const double scale = hr_reference_rms_scale(head, size, 0, op->epsilon);
    for (size_t i = 0; i < size; i++)
        head[i] = (float)(head[i] * scale * (weight != HR_NONE ? vector_at(p, weight, i) : 1));
}

static void project_heads(program *p, const hr_qkv_op *op, hr_projection projection, hr_vector_id weight, float *out)
{
    const size_t width = p->plan->matrices[projection.weight].rows;
    hr_reference_project(p, projection, op->in, out);
    for (size_t t = 0; t < p->rows; t++) {
        for (size_t first = 0; first < width; first += p->plan->caches[op->cache].head_size) {
            float *head = out + t * width + first;
            if (weight != HR_NONE)
                norm_head(p, op, weight, head);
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

void hr_reference_qkv(program *p, const hr_qkv_op *op)
{
    project_heads(p, op, op->q, op->q_norm, p->slots[op->out]);
    if (op->k.weight == HR_NONE)
        return;
    project_heads(p, op, op->k, op->k_norm, p->spare);
    store_spare(p, op->cache, KEYS);
    hr_reference_project(p, op->v, op->in, p->spare);
    const hr_cache *cache = &p->plan->caches[op->cache];
    for (size_t head = 0; op->norms_values && head < p->rows * cache->kv_heads; head++)
        norm_head(p, op, HR_NONE, p->spare + head * cache->head_size);
    store_spare(p, op->cache, VALUES);
}

/* One query head of one token. Sums are kept relative to the largest score so far. */
static void attend(const program *p, const hr_attention_op *op, size_t token, size_t head)
{
    const hr_cache *cache = &p->plan->caches[op->cache];
    const place at = p->places[token];
    const size_t size = cache->head_size;
    const size_t first = head * cache->kv_heads / (p->plan->slot_widths[op->in] / size) * size;
    const size_t end = op->bidirectional ? at.run->position + at.run->count : at.position + 1;
    const float *query = slot_row(p, op->in, token) + head * size;
    float *out = slot_row(p, op->out, token) + head * size;
    double mixed[HR_MAX_HEAD_SIZE];
    memset(mixed, 0, size * sizeof *mixed);
    double most = op->has_sinks ? vector_at(p, op->sinks, head) : -INFINITY, total = op->has_sinks ? 1 : 0;
    for (size_t seen = hr_window_start(p->plan->windows[cache->group], at.position); seen < end; seen++) {
        const void *key = cached(p, op->cache, (place){at.run, seen}, KEYS);
        const void *value = cached(p, op->cache, (place){at.run, seen}, VALUES);
        double score = 0;
        for (size_t i = 0; i < size; i++)
            score += query[i] * stored_value(p, key, first + i);
        score *= op->scale;
        if (op->soft_cap > 0)
            score = op->soft_cap * tanh(score / op->soft_cap);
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

void hr_reference_attention(program *p, const hr_attention_op *op)
{
    for (size_t t = 0; t < p->rows; t++)
        for (size_t head = 0; head < p->plan->slot_widths[op->in] / p->plan->caches[op->cache].head_size; head++)
            attend(p, op, t, head);
}
