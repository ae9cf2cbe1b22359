/* Phi 3, 3.5 and 4: Llama's layer with one matrix for Q, K and V and one for the gate and up, and with LongRoPE. In
 * Phi 4 mini, RoPE turns only a part of each head. */
#include "models/parts.h"

static const hr_module embedding = {"token_embd", "embed_tokens"};
static const hr_module attention_norm = {"blk.#.attn_norm", "layers.#.input_layernorm"};
static const hr_attention_modules attention = {
    .fused = {"blk.#.attn_qkv", "layers.#.self_attn.qkv_proj"},
    .output = {"blk.#.attn_output", "layers.#.self_attn.o_proj"},
};
static const hr_module ffn_norm = {"blk.#.ffn_norm", "layers.#.post_attention_layernorm"};
static const hr_ffn_modules ffn = {
    .up = {"blk.#.ffn_up", "layers.#.mlp.gate_up_proj"},
    .down = {"blk.#.ffn_down", "layers.#.mlp.down_proj"},
};
static const hr_module final_norm = {"output_norm", "norm"};

static const hr_size_defaults defaults = {
    .layers = 32, .hidden = 3072, .ffn = 8192, .heads = 32, .context = 4096, .epsilon = 1e-5};
static const hr_rope rope = {{"rope.freq_base", "rope_theta"}, 1e4, .has_long_factors = true, .partial = 1};

static void build(hr_loader *l)
{
    const float epsilon = hr_load_sizes(l, &defaults);
    hr_decoder_builder d = hr_start_decoder(l, epsilon, hr_load_activation(l, "hidden_act", HR_SILU));
    const int32_t rotation = hr_load_rope(l, &rope);
    const hr_windows windows = hr_load_windows(l, 0, 0);
    /* The long models say that they have no window by giving one that no text fills. */
    const size_t window = windows.size < l->plan->context ? windows.size : 0;

    const hr_vocabulary_weights vocabulary = hr_load_vocabulary(l, &embedding, 32064, false);
    hr_plan_embed(l->plan, (hr_embed_op){d.residual, vocabulary.embedding, HR_NONE, 1});
    for (size_t i = 0; i < l->shape->layers; i++) {
        hr_add_norm(l, &d, &attention_norm, i);
        hr_add_attention(l, &d, &attention, i, rotation, windows.sliding[i] ? window : 0);
        hr_add_norm(l, &d, &ffn_norm, i);
        hr_add_ffn(l, &d, &ffn, i);
    }
    hr_add_norm(l, &d, &final_norm, 0);
    hr_end_plan(l, (hr_head_op){d.normed, vocabulary.head});
}

const hr_family hr_phi3 = {
    .name = "phi3",
    .model_types = {"phi3"},
    .build = build,
};
