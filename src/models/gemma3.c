/* Gemma 3: a norm on each side of each branch, normed queries and keys, GeGLU, and five windowed layers to each global
 * one. Of a multimodal checkpoint, this is the text model. */
#include "models/parts.h"

#include <math.h>

static const hr_module embedding = {"token_embd", "embed_tokens"};
static const hr_module pre_attention = {"blk.#.attn_norm", "layers.#.input_layernorm", HR_ONE_PLUS};
static const hr_module query = {"blk.#.attn_q", "layers.#.self_attn.q_proj"};
static const hr_module key = {"blk.#.attn_k", "layers.#.self_attn.k_proj"};
static const hr_module value = {"blk.#.attn_v", "layers.#.self_attn.v_proj"};
static const hr_module query_norm = {"blk.#.attn_q_norm", "layers.#.self_attn.q_norm", HR_ONE_PLUS};
static const hr_module key_norm = {"blk.#.attn_k_norm", "layers.#.self_attn.k_norm", HR_ONE_PLUS};
static const hr_module output = {"blk.#.attn_output", "layers.#.self_attn.o_proj"};
static const hr_module post_attention = {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm", HR_ONE_PLUS};
static const hr_module pre_ffn = {"blk.#.ffn_norm", "layers.#.pre_feedforward_layernorm", HR_ONE_PLUS};
static const hr_module gate = {"blk.#.ffn_gate", "layers.#.mlp.gate_proj"};
static const hr_module up = {"blk.#.ffn_up", "layers.#.mlp.up_proj"};
static const hr_module down = {"blk.#.ffn_down", "layers.#.mlp.down_proj"};
static const hr_module post_ffn = {"blk.#.post_ffw_norm", "layers.#.post_feedforward_layernorm", HR_ONE_PLUS};
static const hr_module final_norm = {"output_norm", "norm", HR_ONE_PLUS};

/* The published multimodal configs leave out most fields. */
static const hr_size_defaults defaults = {.layers = 26,
                                          .hidden = 2304,
                                          .ffn = 9216,
                                          .heads = 8,
                                          .kv_heads = 4,
                                          .head_size = 256,
                                          .context = 131072,
                                          .epsilon = 1e-6};
static const hr_rope global_rope = {{"rope.freq_base", "rope_theta"}, 1e6, "full_attention"};
static const hr_rope local_rope = {
    {"rope.freq_base_swa", "rope_local_base_freq"}, 1e4, "sliding_attention", .unscaled = true};

typedef struct gemma {
    float epsilon;
    float attention_scale, query_scale;
    hr_activation activation;
    int32_t global_rotation, local_rotation;
    hr_windows windows;
    hr_slot residual, normed, queries, mixed, branch, wide;
} gemma;

/* GGUF does not store the scale of the attention scores. It implies 1 / sqrt(head size), but for the 27B model, known
 * by its 62 layers. A config that differs has the ratio folded into its query norm, which any GGUF reader applies. */
static void load_scales(hr_loader *l, gemma *m)
{
    const hr_model_shape *s = l->shape;
    const size_t implied = s->layers == 62 && s->hidden >= s->heads ? s->hidden / s->heads : s->head_size;
    const double stated =
        hr_load_number(l, (hr_key){.config = "query_pre_attn_scalar"}, l->is_gguf ? (double)implied : 256);
    m->attention_scale = (float)(1 / sqrt((double)implied));
    m->query_scale = (float)sqrt((double)implied / stated);
}

/* Adds the normed branch to the residual, and norms that for what comes next. */
static void add_norm_pair(hr_loader *l, const gemma *m, const hr_module *post, size_t i, const hr_module *pre,
                          size_t pre_layer)
{
    const hr_vector_id post_weight = hr_load_norm(l, post, i, l->shape->hidden).weight;
    const hr_vector_id pre_weight = hr_load_norm(l, pre, pre_layer, l->shape->hidden).weight;
    hr_plan_norm_pair(l->plan,
                      (hr_norm_pair_op){m->residual, m->normed, m->branch, post_weight, pre_weight, m->epsilon});
}

static void add_layer(hr_loader *l, const gemma *m, size_t i)
{
    const hr_model_shape *s = l->shape;
    const size_t q_width = s->heads * s->head_size, kv_width = s->kv_heads * s->head_size;
    const bool is_local = m->windows.sliding[i], is_last = i + 1 == s->layers;
    hr_plan *plan = l->plan;

    hr_qkv_op qkv = {m->queries, m->normed, .epsilon = m->epsilon};
    qkv.q = hr_load_projection(l, &query, i, q_width, s->hidden);
    qkv.k = hr_load_projection(l, &key, i, kv_width, s->hidden);
    qkv.v = hr_load_projection(l, &value, i, kv_width, s->hidden);
    qkv.q_norm = hr_load_scaled_norm(l, &query_norm, i, s->head_size, m->query_scale).weight;
    qkv.k_norm = hr_load_norm(l, &key_norm, i, s->head_size).weight;
    qkv.rotation = is_local ? m->local_rotation : m->global_rotation;
    qkv.cache = hr_plan_cache(plan, s->kv_heads, s->head_size, is_local ? m->windows.size : 0);
    hr_plan_qkv(plan, qkv);
    hr_plan_attention(plan, (hr_attention_op){m->mixed, m->queries, qkv.cache, m->attention_scale});
    if (is_last)
        hr_plan_select(plan);
    hr_plan_matmul(plan, (hr_matmul_op){m->branch, m->mixed, hr_load_projection(l, &output, i, s->hidden, q_width)});
    add_norm_pair(l, m, &post_attention, i, &pre_ffn, i);

    const hr_projection g = hr_load_projection(l, &gate, i, s->ffn, s->hidden);
    const hr_projection u = hr_load_projection(l, &up, i, s->ffn, s->hidden);
    hr_plan_gated_matmul(plan, (hr_gated_matmul_op){m->wide, m->normed, g, u, m->activation});
    hr_plan_matmul(plan, (hr_matmul_op){m->branch, m->wide, hr_load_projection(l, &down, i, s->hidden, s->ffn)});
    add_norm_pair(l, m, &post_ffn, i, is_last ? &final_norm : &pre_attention, i + 1);
}

static void build(hr_loader *l)
{
    const hr_model_shape *s = l->shape;
    hr_refuse_setting(l, (hr_key){.config = "attn_logit_softcapping"}, "a cap on attention scores");
    hr_refuse_setting(l, (hr_key){.config = "attention_bias"}, "biases in Gemma's attention");
    gemma m = {.epsilon = hr_load_sizes(l, &defaults)};
    load_scales(l, &m);
    m.activation = hr_load_activation(l, "hidden_activation", HR_GELU_TANH);
    m.global_rotation = hr_load_rope(l, &global_rope);
    m.local_rotation = hr_load_rope(l, &local_rope);
    m.windows = hr_load_windows(l, 4096, 6);
    const double soft_cap = hr_load_number(l, (hr_key){"final_logit_softcapping", "final_logit_softcapping"}, 0);
    m.residual = hr_plan_slot(l->plan, s->hidden);
    m.normed = hr_plan_slot(l->plan, s->hidden);
    m.branch = hr_plan_slot(l->plan, s->hidden);
    m.queries = hr_plan_slot(l->plan, s->heads * s->head_size);
    m.mixed = hr_plan_slot(l->plan, s->heads * s->head_size);
    m.wide = hr_plan_slot(l->plan, s->ffn);

    const hr_vocabulary_weights vocabulary = hr_load_vocabulary(l, &embedding, 262208, true);
    const hr_norm_weights first = hr_load_norm(l, &pre_attention, 0, s->hidden);
    hr_plan_embed(l->plan, (hr_embed_op){m.residual, vocabulary.embedding, HR_NONE, (float)sqrt((double)s->hidden)});
    hr_plan_norm(l->plan, (hr_norm_op){m.normed, m.residual, first.weight, first.bias, m.epsilon});
    for (size_t i = 0; i < s->layers; i++)
        add_layer(l, &m, i);
    hr_end_plan(l, (hr_head_op){m.normed, vocabulary.head, (float)soft_cap});
}

const hr_family hr_gemma3 = {
    .name = "gemma3",
    .model_types = {"gemma3", "gemma3_text"},
    .ignored = {"vision_tower.", "multi_modal_projector."},
    .build = build,
};
