/* Llama, and SmolLM and Mistral, which share it: RMS norms before each branch, RoPE, grouped queries and SwiGLU. */
#include "models/parts.h"

#include <math.h>
#include <string.h>

static const hr_module embedding = {"token_embd", "embed_tokens"};
static const hr_module attention_norm = {"blk.#.attn_norm", "layers.#.input_layernorm"};
static const hr_module query = {"blk.#.attn_q", "layers.#.self_attn.q_proj", HR_INTERLEAVED, "attention_bias"};
static const hr_module key = {"blk.#.attn_k", "layers.#.self_attn.k_proj", HR_INTERLEAVED, "attention_bias"};
static const hr_module value = {"blk.#.attn_v", "layers.#.self_attn.v_proj", 0, "attention_bias"};
static const hr_module output = {"blk.#.attn_output", "layers.#.self_attn.o_proj", 0, "attention_bias"};
static const hr_module ffn_norm = {"blk.#.ffn_norm", "layers.#.post_attention_layernorm"};
static const hr_module gate = {"blk.#.ffn_gate", "layers.#.mlp.gate_proj"};
static const hr_module up = {"blk.#.ffn_up", "layers.#.mlp.up_proj"};
static const hr_module down = {"blk.#.ffn_down", "layers.#.mlp.down_proj"};
static const hr_module final_norm = {"output_norm", "norm"};

static const hr_size_defaults llama_defaults = {
    .layers = 32, .hidden = 4096, .ffn = 11008, .heads = 32, .context = 2048, .epsilon = 1e-6};
static const hr_size_defaults mistral_defaults = {
    .layers = 32, .hidden = 4096, .ffn = 14336, .heads = 32, .kv_heads = 8, .context = 131072, .epsilon = 1e-6};
static const hr_rope rope = {{"rope.freq_base", "rope_theta"}, 1e4, .interleaved = true, .has_factors = true};

typedef struct llama {
    float epsilon;
    hr_activation activation;
    int32_t rotation;
    hr_windows windows;
    hr_slot residual, normed, queries, mixed, wide;
} llama;

static void add_norm(hr_loader *l, const llama *m, const hr_module *module, size_t i)
{
    const hr_norm_weights norm = hr_load_norm(l, module, i, l->shape->hidden);
    hr_plan_norm(l->plan, (hr_norm_op){m->normed, m->residual, norm.weight, norm.bias, m->epsilon});
}

static void add_layer(hr_loader *l, const llama *m, size_t i)
{
    const hr_model_shape *s = l->shape;
    const size_t q_width = s->heads * s->head_size, kv_width = s->kv_heads * s->head_size;
    hr_plan *plan = l->plan;

    add_norm(l, m, &attention_norm, i);
    const hr_projection q = hr_load_projection(l, &query, i, q_width, s->hidden);
    const hr_projection k = hr_load_projection(l, &key, i, kv_width, s->hidden);
    const hr_projection v = hr_load_projection(l, &value, i, kv_width, s->hidden);
    const hr_projection o = hr_load_projection(l, &output, i, s->hidden, q_width);
    const int32_t cache = hr_plan_cache(plan, s->kv_heads, s->head_size, m->windows.sliding[i] ? m->windows.size : 0);
    hr_plan_qkv(plan, (hr_qkv_op){m->queries, m->normed, q, k, v, HR_NONE, HR_NONE, m->epsilon, m->rotation, cache});
    hr_plan_attention(plan, (hr_attention_op){m->mixed, m->queries, cache, (float)(1 / sqrt((double)s->head_size))});
    if (i + 1 == s->layers)
        hr_plan_select(plan);
    hr_plan_matmul(plan, (hr_matmul_op){m->residual, m->mixed, o, .accumulate = true});

    add_norm(l, m, &ffn_norm, i);
    const hr_projection g = hr_load_projection(l, &gate, i, s->ffn, s->hidden);
    const hr_projection u = hr_load_projection(l, &up, i, s->ffn, s->hidden);
    const hr_projection d = hr_load_projection(l, &down, i, s->hidden, s->ffn);
    hr_plan_gated_matmul(plan, (hr_gated_matmul_op){m->wide, m->normed, g, u, m->activation});
    hr_plan_matmul(plan, (hr_matmul_op){m->residual, m->wide, d, .accumulate = true});
}

static void build(hr_loader *l)
{
    const hr_model_shape *s = l->shape;
    const bool is_mistral = strcmp(hr_load_text(l, (hr_key){.config = "model_type"}, "llama").text, "llama") != 0;
    hr_refuse_setting(l, (hr_key){.config = "mlp_bias"}, "biases in a gated FFN");
    llama m = {.epsilon = hr_load_sizes(l, is_mistral ? &mistral_defaults : &llama_defaults)};
    m.activation = hr_load_activation(l, "hidden_act", HR_SILU);
    m.rotation = hr_load_rope(l, &rope);
    if (is_mistral || l->is_gguf)
        m.windows = hr_load_windows(l, 4096, 0);
    m.residual = hr_plan_slot(l->plan, s->hidden);
    m.normed = hr_plan_slot(l->plan, s->hidden);
    m.queries = hr_plan_slot(l->plan, s->heads * s->head_size);
    m.mixed = hr_plan_slot(l->plan, s->heads * s->head_size);
    m.wide = hr_plan_slot(l->plan, s->ffn);

    const hr_vocabulary_weights vocabulary = hr_load_vocabulary(l, &embedding, 32000, false);
    hr_plan_embed(l->plan, (hr_embed_op){m.residual, vocabulary.embedding, HR_NONE, 1});
    for (size_t i = 0; i < s->layers; i++)
        add_layer(l, &m, i);
    add_norm(l, &m, &final_norm, 0);
    hr_plan_head(l->plan, (hr_head_op){m.normed, vocabulary.head});
}

const hr_family hr_llama = {
    .name = "llama",
    .model_types = {"llama", "mistral", "ministral"},
    .ignored = {"rotary_emb.inv_freq"}, /* old checkpoints saved this buffer, which the config determines */
    .build = build,
};
