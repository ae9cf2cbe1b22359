/* Llama, and SmolLM, Mistral and Mixtral, which share it: RMS norms before each branch, RoPE, grouped queries and
 * SwiGLU. */
#include "models/parts.h"

#include <string.h>

static const hr_module embedding = {"token_embd", "embed_tokens"};
static const hr_module attention_norm = {"blk.#.attn_norm", "layers.#.input_layernorm"};
static const hr_attention_modules attention = {
    .query = {"blk.#.attn_q", "layers.#.self_attn.q_proj", HR_INTERLEAVED, "attention_bias"},
    .key = {"blk.#.attn_k", "layers.#.self_attn.k_proj", HR_INTERLEAVED, "attention_bias"},
    .value = {"blk.#.attn_v", "layers.#.self_attn.v_proj", 0, "attention_bias"},
    .output = {"blk.#.attn_output", "layers.#.self_attn.o_proj", 0, "attention_bias"},
};
static const hr_module ffn_norm = {"blk.#.ffn_norm", "layers.#.post_attention_layernorm"};
static const hr_ffn_modules ffn = {
    .gate = {"blk.#.ffn_gate", "layers.#.mlp.gate_proj", 0, "mlp_bias"},
    .up = {"blk.#.ffn_up", "layers.#.mlp.up_proj", 0, "mlp_bias"},
    .down = {"blk.#.ffn_down", "layers.#.mlp.down_proj", 0, "mlp_bias"},
};
/* Mixtral's names as published. transformers 5 saves it with the usual ones. */
static const hr_routed_modules routed = {
    .router = {"blk.#.ffn_gate_inp", "layers.#.block_sparse_moe.gate"},
    .experts = {"layers.#.block_sparse_moe.experts", {"w1", "w3", "w2"}},
};
static const hr_module final_norm = {"output_norm", "norm"};

static const hr_size_defaults llama_defaults = {
    .layers = 32, .hidden = 4096, .ffn = 11008, .heads = 32, .context = 2048, .epsilon = 1e-6};
static const hr_size_defaults mistral_defaults = {
    .layers = 32, .hidden = 4096, .ffn = 14336, .heads = 32, .kv_heads = 8, .context = 131072, .epsilon = 1e-6};
static const hr_expert_settings mixtral_experts = {.experts = 8, .used = 2, .used_key = "num_experts_per_tok"};

static void build(hr_loader *l)
{
    const hr_label type = hr_load_text(l, (hr_key){.config = "model_type"}, "llama");
    const bool is_llama = strcmp(type.text, "llama") == 0, is_mixtral = strcmp(type.text, "mixtral") == 0;
    const bool has_experts =
        l->is_gguf ? hr_load_count(l, (hr_key){"expert_count"}, 0, HR_MAX_EXPERTS) != 0 : is_mixtral;
    hr_size_defaults defaults = is_llama ? llama_defaults : mistral_defaults;
    defaults.epsilon = is_mixtral ? 1e-5 : defaults.epsilon;
    const float epsilon = hr_load_sizes(l, &defaults);
    if (has_experts)
        hr_load_expert_sizes(l, &mixtral_experts);
    else
        hr_refuse_setting(l, (hr_key){.config = "num_local_experts"}, "experts in a dense architecture");
    hr_decoder_builder d = hr_start_decoder(l, epsilon, hr_load_activation(l, "hidden_act", HR_SILU));
    const hr_rope rope = {
        {"rope.freq_base", "rope_theta"}, is_mixtral ? 1e6 : 1e4, .interleaved = true, .has_factors = true};
    const int32_t rotation = hr_load_rope(l, &rope);
    const hr_windows windows = is_llama && !l->is_gguf ? (hr_windows){0} : hr_load_windows(l, is_mixtral ? 0 : 4096, 0);

    const hr_vocabulary_weights vocabulary = hr_load_vocabulary(l, &embedding, 32000, false);
    hr_plan_embed(l->plan, (hr_embed_op){d.residual, vocabulary.embedding, HR_NONE, 1});
    for (size_t i = 0; i < l->shape->layers; i++) {
        hr_add_norm(l, &d, &attention_norm, i);
        hr_add_attention(l, &d, &attention, i, rotation, windows.sliding[i] ? windows.size : 0);
        hr_add_norm(l, &d, &ffn_norm, i);
        if (has_experts)
            hr_add_routed_ffn(l, &d, hr_has_module(l, &routed.router, i) ? &routed : &hr_usual_routed, i, false);
        else
            hr_add_ffn(l, &d, &ffn, i);
    }
    hr_add_norm(l, &d, &final_norm, 0);
    hr_end_plan(l, (hr_head_op){d.normed, vocabulary.head});
}

const hr_family hr_llama = {
    .name = "llama",
    .model_types = {"llama", "mistral", "ministral", "mixtral"},
    .ignored = {"rotary_emb.inv_freq"}, /* old checkpoints saved this buffer, which the config determines */
    .build = build,
    .has_experts = true,
};
