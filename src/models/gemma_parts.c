/* The branches of a Gemma's layer, and the norms around them. */
#include "models/gemma_parts.h"

#include <math.h>

#include "base/numbers.h"

static const hr_module embedding = {"token_embd", "embed_tokens"};
static const hr_module pre_attention = {"blk.#.attn_norm", "layers.#.input_layernorm"};
static const hr_module query = {"blk.#.attn_q", "layers.#.self_attn.q_proj"};
static const hr_module key = {"blk.#.attn_k", "layers.#.self_attn.k_proj"};
const hr_module hr_gemma_value = {"blk.#.attn_v", "layers.#.self_attn.v_proj"};
static const hr_module fused = {"blk.#.attn_qkv", "layers.#.self_attn.qkv_proj"};
static const hr_module query_norm = {"blk.#.attn_q_norm", "layers.#.self_attn.q_norm"};
static const hr_module key_norm = {"blk.#.attn_k_norm", "layers.#.self_attn.k_norm"};
static const hr_module output = {"blk.#.attn_output", "layers.#.self_attn.o_proj"};
static const hr_module post_attention = {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm"};
static const hr_module pre_ffn = {"blk.#.ffn_norm", "layers.#.pre_feedforward_layernorm"};
const hr_module hr_gemma_post_ffn = {"blk.#.post_ffw_norm", "layers.#.post_feedforward_layernorm"};
static const hr_module final_norm = {"output_norm", "norm"};

hr_gemma_kind hr_gemma_kind_of(size_t head_size, size_t window, int32_t rotation)
{
    return (hr_gemma_kind){head_size, window, rotation, HR_NONE, HR_NONE, HR_NONE};
}

void hr_gemma_load_scales(hr_loader *l, hr_gemma *m, size_t layers_of_27b)
{
    const hr_model_shape *s = l->shape;
    const size_t implied = s->layers == layers_of_27b && s->hidden >= s->heads ? s->hidden / s->heads : s->head_size;
    const double stated =
        hr_load_number(l, (hr_key){.config = "query_pre_attn_scalar"}, l->is_gguf ? (double)implied : 256);
    m->score_scale = (float)(1 / sqrt(m->norms_heads ? (double)implied : stated));
    m->query_scale = sqrt((double)implied / stated);
    /* With no norm to hold the ratio, only the query matrix could, and an adapter would then not fit it. */
    if (!m->norms_heads && stated != (double)implied)
        hr_loader_not_in_gguf(l, "query_pre_attn_scalar");
}

/* Norms */

static hr_vector_id load_norm(hr_loader *l, const hr_gemma *m, const hr_module *module, size_t layer, size_t width,
                              double scale)
{
    const hr_module own = {module->gguf, module->folder, m->norm_traits};
    return hr_load_scaled_norm(l, &own, layer, width, (float)scale).weight;
}

static hr_norm_pair_op load_norm_pair(hr_loader *l, const hr_gemma *m, const hr_module *post, size_t layer,
                                      const hr_module *pre, size_t pre_layer)
{
    hr_norm_pair_op pair = {m->decoder.residual, m->decoder.normed, m->branch, .epsilon = m->decoder.epsilon};
    pair.post_weight = load_norm(l, m, post, layer, l->shape->hidden, 1);
    pair.pre_weight = load_norm(l, m, pre, pre_layer, l->shape->hidden, 1);
    return pair;
}

void hr_gemma_start(hr_loader *l, hr_gemma *m, float epsilon, size_t default_vocabulary)
{
    const size_t hidden = l->shape->hidden;
    hr_refuse_setting(l, (hr_key){.config = "attention_bias"}, "biases in Gemma's attention");
    m->decoder = hr_start_decoder(l, epsilon, hr_load_activation(l, "hidden_activation", HR_GELU_TANH));
    m->branch = hr_plan_slot(l->plan, hidden);
    m->vocabulary = hr_load_vocabulary(l, &embedding, default_vocabulary, true);
    hr_plan_embed(l->plan,
                  (hr_embed_op){m->decoder.residual, m->vocabulary.embedding, HR_NONE, (float)sqrt((double)hidden)});
    hr_add_norm(l, &m->decoder, &(hr_module){pre_attention.gguf, pre_attention.folder, m->norm_traits}, 0);
}

void hr_gemma_end_layer(hr_loader *l, hr_gemma *m, size_t layer, hr_slot in, const hr_module *post, float scale)
{
    const hr_module *next = layer + 1 == l->shape->layers ? &final_norm : &pre_attention;
    hr_norm_pair_op pair = load_norm_pair(l, m, post, layer, next, layer + 1);
    pair.in = in;
    pair.scale = scale;
    hr_plan_norm_pair(l->plan, pair);
}

/* Attention */

/* Checkpoints keep these for a layer that shares a cache, and nothing reads them. */
static void skip_keys_and_values(hr_loader *l, size_t layer)
{
    const hr_module *const unused[] = {&key, &hr_gemma_value, &key_norm};
    for (size_t i = 0; i < HR_COUNT(unused); i++)
        hr_skip_module(l, unused[i], layer);
}

static hr_qkv_op load_projections(hr_loader *l, size_t layer, const size_t *rows, hr_gemma_memory memory)
{
    const size_t hidden = l->shape->hidden;
    hr_projection parts[] = {{HR_NONE, HR_NONE}, {HR_NONE, HR_NONE}, {HR_NONE, HR_NONE}};
    if (l->is_gguf && hr_has_module(l, &fused, layer)) {
        hr_load_stacked(l, &fused, layer, rows, 3, hidden, parts);
    } else {
        parts[0] = hr_load_projection(l, &query, layer, rows[0], hidden);
        if (memory != HR_SHARED_CACHE)
            parts[1] = parts[2] = hr_load_projection(l, &key, layer, rows[1], hidden);
        if (memory == HR_OWN_KEYS_AND_VALUES)
            parts[2] = hr_load_projection(l, &hr_gemma_value, layer, rows[2], hidden);
    }
    if (memory == HR_SHARED_CACHE) {
        skip_keys_and_values(l, layer);
        parts[1] = parts[2] = (hr_projection){HR_NONE, HR_NONE};
    }
    return (hr_qkv_op){.q = parts[0], .k = parts[1], .v = parts[2]};
}

void hr_gemma_attend(hr_loader *l, hr_gemma *m, size_t layer, hr_gemma_kind *kind, size_t kv_heads,
                     hr_gemma_memory memory)
{
    const size_t size = kind->head_size, rows[] = {l->shape->heads * size, kv_heads * size, kv_heads * size};
    const bool writes = memory != HR_SHARED_CACHE;
    hr_plan *plan = l->plan;
    if (writes)
        kind->cache = hr_plan_cache(plan, kv_heads, size, kind->window);

    hr_qkv_op qkv = load_projections(l, layer, rows, memory);
    qkv.out = hr_need_slot(l, &kind->queries, rows[0]);
    qkv.in = m->decoder.normed;
    qkv.q_norm = m->norms_heads ? load_norm(l, m, &query_norm, layer, size, m->query_scale) : HR_NONE;
    qkv.k_norm = m->norms_heads && writes ? load_norm(l, m, &key_norm, layer, size, 1) : HR_NONE;
    qkv.norms_values = m->norms_values && writes;
    qkv.epsilon = m->decoder.epsilon;
    qkv.rotation = kind->rotation;
    qkv.cache = kind->cache;
    hr_plan_qkv(plan, qkv);

    const hr_slot mixed = hr_need_slot(l, &kind->mixed, rows[0]);
    hr_plan_attention(plan, (hr_attention_op){mixed, qkv.out, qkv.cache, m->score_scale, m->score_cap});
    if (layer + 1 == l->shape->layers)
        hr_plan_select(plan);
    const hr_projection projection = hr_load_projection(l, &output, layer, l->shape->hidden, rows[0]);
    hr_plan_matmul(plan, (hr_matmul_op){m->branch, mixed, projection});
    hr_plan_norm_pair(plan, load_norm_pair(l, m, &post_attention, layer, &pre_ffn, layer));
}

/* The rest of a layer */

void hr_gemma_feed_forward(hr_loader *l, hr_gemma *m, size_t layer, size_t width)
{
    const size_t hidden = l->shape->hidden;
    const hr_slot wide = hr_need_slot(l, &m->decoder.wide, width);
    const hr_projection g = hr_load_projection(l, &hr_usual_ffn.gate, layer, width, hidden);
    const hr_projection u = hr_load_projection(l, &hr_usual_ffn.up, layer, width, hidden);
    hr_plan_gated_matmul(l->plan, (hr_gated_matmul_op){wide, m->decoder.normed, g, u, m->decoder.activation});
    hr_plan_matmul(l->plan,
                   (hr_matmul_op){m->branch, wide, hr_load_projection(l, &hr_usual_ffn.down, layer, hidden, width)});
}

void hr_gemma_add_plain_layers(hr_loader *l, hr_gemma *m, const hr_windows *windows, const int32_t *rotations)
{
    const hr_model_shape *s = l->shape;
    hr_gemma_kind kind = hr_gemma_kind_of(s->head_size, 0, HR_NONE);
    for (size_t i = 0; i < s->layers; i++) {
        kind.window = windows->sliding[i] ? windows->size : 0;
        kind.rotation = rotations[windows->sliding[i]];
        hr_gemma_attend(l, m, i, &kind, s->kv_heads, HR_OWN_KEYS_AND_VALUES);
        hr_gemma_feed_forward(l, m, i, s->ffn);
        hr_gemma_end_layer(l, m, i, m->branch, &hr_gemma_post_ffn, 0);
    }
}
