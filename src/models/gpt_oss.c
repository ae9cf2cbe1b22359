/* gpt-oss: attention with sinks and a window on even layers, YaRN, and experts with a clamped SwiGLU, all with biases.
 */
#include "models/parts.h"

static const hr_module embedding = {"token_embd", "embed_tokens"};
static const hr_module attention_norm = {"blk.#.attn_norm", "layers.#.input_layernorm"};
static const hr_attention_modules attention = {
    .query = {"blk.#.attn_q", "layers.#.self_attn.q_proj", HR_BIASED, "attention_bias"},
    .key = {"blk.#.attn_k", "layers.#.self_attn.k_proj", HR_BIASED, "attention_bias"},
    .value = {"blk.#.attn_v", "layers.#.self_attn.v_proj", HR_BIASED, "attention_bias"},
    .output = {"blk.#.attn_output", "layers.#.self_attn.o_proj", HR_BIASED, "attention_bias"},
    .fused = {"blk.#.attn_qkv", "layers.#.self_attn.qkv_proj", HR_BIASED, "attention_bias"},
    .sinks = {"blk.#.attn_sinks.weight", "layers.#.self_attn.sinks", HR_WHOLE_NAME},
};
static const hr_module ffn_norm = {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm"};
static const hr_routed_modules routed = {
    .router = {"blk.#.ffn_gate_inp", "layers.#.mlp.router", HR_BIASED},
    .experts = {"layers.#.mlp.experts", .biased = true, .alternating = true},
};
static const hr_module final_norm = {"output_norm", "norm"};

static const hr_size_defaults defaults = {.layers = 36,
                                          .hidden = 2880,
                                          .ffn = 2880,
                                          .heads = 64,
                                          .kv_heads = 8,
                                          .head_size = 64,
                                          .context = 131072,
                                          .epsilon = 1e-5};
static const hr_expert_settings experts = {.experts = 128, .used = 4, .used_key = "num_experts_per_tok"};
/* The published GGUF files do not say that the ramp is unrounded. */
static const hr_rope rope = {{"rope.freq_base", "rope_theta"}, 150000, .unrounded = true};

static void expect_number(hr_loader *l, const char *name, float wanted)
{
    const double found = hr_load_number(l, (hr_key){.config = name}, wanted);
    if ((float)found != wanted)
        hr_loader_fail(l, HR_ERROR_UNSUPPORTED, "%s in config.json is %g, but this model can only be run with %g", name,
                       found, (double)wanted);
}

static void build(hr_loader *l)
{
    hr_decoder_builder d = hr_start_decoder(l, hr_load_sizes(l, &defaults), HR_CLAMPED_SWIGLU);
    hr_load_expert_sizes(l, &experts);
    expect_number(l, "swiglu_alpha", HR_SWIGLU_ALPHA);
    expect_number(l, "swiglu_limit", HR_SWIGLU_LIMIT);
    /* Here transformers would assume the published model's YaRN, and other engines none. */
    if (!l->is_gguf && !hr_json_get(l->config, "rope_scaling") && !hr_json_get(l->config, "rope_parameters"))
        hr_loader_fail(l, HR_ERROR_FORMAT, "rope_scaling in config.json is missing; copy it from the base model");
    const int32_t rotation = hr_load_rope(l, &rope);
    const hr_windows windows = hr_load_windows(l, 128, 2);

    const hr_vocabulary_weights vocabulary = hr_load_vocabulary(l, &embedding, 201088, false);
    hr_plan_embed(l->plan, (hr_embed_op){d.residual, vocabulary.embedding, HR_NONE, 1});
    for (size_t i = 0; i < l->shape->layers; i++) {
        hr_add_norm(l, &d, &attention_norm, i);
        hr_add_attention(l, &d, &attention, i, rotation, windows.sliding[i] ? windows.size : 0);
        hr_add_norm(l, &d, &ffn_norm, i);
        hr_add_routed_ffn(l, &d, &routed, i, false);
    }
    hr_add_norm(l, &d, &final_norm, 0);
    hr_end_plan(l, (hr_head_op){d.normed, vocabulary.head});
}

const hr_family hr_gpt_oss = {
    .name = "gpt-oss",
    .model_types = {"gpt_oss"},
    .build = build,
    .has_experts = true,
};
