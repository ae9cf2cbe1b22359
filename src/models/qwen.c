/* Qwen 2, 2.5 and 3: Llama's layer, with biases on Q, K and V in Qwen 2 and norms on the heads of Q and K in Qwen 3.
 * The FFN may be routed, and in Qwen 2 then has a shared expert. Of a VL checkpoint, this is the text model. */
#include "models/parts.h"

static const hr_module embedding = {"token_embd", "embed_tokens"};
static const hr_module attention_norm = {"blk.#.attn_norm", "layers.#.input_layernorm"};
static const hr_attention_modules biased_attention = {
    .query = {"blk.#.attn_q", "layers.#.self_attn.q_proj", HR_BIASED, "qkv_bias"},
    .key = {"blk.#.attn_k", "layers.#.self_attn.k_proj", HR_BIASED, "qkv_bias"},
    .value = {"blk.#.attn_v", "layers.#.self_attn.v_proj", HR_BIASED, "qkv_bias"},
    .output = {"blk.#.attn_output", "layers.#.self_attn.o_proj"},
    .fused = {"blk.#.attn_qkv", "layers.#.self_attn.qkv_proj", HR_BIASED, "qkv_bias"},
};
static const hr_attention_modules normed_attention = {
    .query = {"blk.#.attn_q", "layers.#.self_attn.q_proj", 0, "attention_bias"},
    .key = {"blk.#.attn_k", "layers.#.self_attn.k_proj", 0, "attention_bias"},
    .value = {"blk.#.attn_v", "layers.#.self_attn.v_proj", 0, "attention_bias"},
    .output = {"blk.#.attn_output", "layers.#.self_attn.o_proj", 0, "attention_bias"},
    .fused = {"blk.#.attn_qkv", "layers.#.self_attn.qkv_proj", 0, "attention_bias"},
    .query_norm = {"blk.#.attn_q_norm", "layers.#.self_attn.q_norm"},
    .key_norm = {"blk.#.attn_k_norm", "layers.#.self_attn.k_norm"},
};
static const hr_module ffn_norm = {"blk.#.ffn_norm", "layers.#.post_attention_layernorm"};
static const hr_module final_norm = {"output_norm", "norm"};

/* The layers that use_sliding_window gives a window, if the config does not list them. */
typedef enum windowed { FROM_THE_MARK, EVEN_BELOW_THE_MARK, ALL, NONE } windowed;

/* How one architecture differs, with the defaults of its config. */
typedef struct qwen {
    const hr_attention_modules *attention;
    hr_size_defaults sizes;
    hr_expert_settings experts;
    hr_rope rope;
    windowed windowed;
    bool normalises;        /* the experts' shares sum to 1 in GGUF, which cannot say otherwise */
    bool always_normalises; /* and whatever norm_topk_prob says */
} qwen;

/* No published Qwen has a window. Their configs give its size, and turn it off. */
static hr_windows load_windows(hr_loader *l, const qwen *m)
{
    if (l->is_gguf)
        return hr_load_windows(l, 0, 0);
    if (m->windowed == NONE || !hr_load_flag(l, (hr_key){.config = "use_sliding_window"}, false))
        return (hr_windows){0};
    const hr_key mark_key = {.config = "max_window_layers"};
    const size_t mark = hr_json_get(l->config, mark_key.config) ? hr_load_count(l, mark_key, 0, INT32_MAX) : 28;
    hr_windows usual = {.size = 4096};
    for (size_t i = 0; i < l->shape->layers; i++)
        usual.sliding[i] = m->windowed == ALL || (m->windowed == FROM_THE_MARK ? i >= mark : i % 2 == 0 && i < mark);
    return hr_load_irregular_windows(l, &usual);
}

static bool load_normalises(hr_loader *l, const qwen *m)
{
    const hr_key key = {.config = "norm_topk_prob"};
    const bool normalises = l->is_gguf || m->always_normalises ? m->normalises : hr_load_flag(l, key, false);
    if (normalises != m->normalises)
        hr_loader_not_in_gguf(l, key.config);
    return normalises;
}

static void add_feed_forward(hr_loader *l, hr_decoder_builder *d, size_t i, bool normalises)
{
    /* A config's mlp_only_layers and decoder_sparse_step show in its tensors. */
    const bool is_dense = l->shape->experts == 0 || hr_has_module(l, &hr_usual_ffn.down, i);
    if (is_dense && l->shape->experts != 0)
        hr_loader_not_in_gguf(l, "dense layers among routed ones");
    if (is_dense)
        hr_add_ffn(l, d, &hr_usual_ffn, i);
    else
        hr_add_routed_ffn(l, d, &hr_usual_routed, i, !normalises);
}

static void build(hr_loader *l)
{
    const qwen *m = l->family->variant;
    const float epsilon = hr_load_sizes(l, &m->sizes);
    if (l->family->has_experts)
        hr_load_expert_sizes(l, &m->experts);
    const bool normalises = l->family->has_experts && load_normalises(l, m);
    hr_decoder_builder d = hr_start_decoder(l, epsilon, hr_load_activation(l, "hidden_act", HR_SILU));
    const int32_t rotation = hr_load_rope(l, &m->rope);
    const hr_windows windows = load_windows(l, m);

    const hr_vocabulary_weights vocabulary = hr_load_vocabulary(l, &embedding, 151936, false);
    hr_plan_embed(l->plan, (hr_embed_op){d.residual, vocabulary.embedding, HR_NONE, 1});
    for (size_t i = 0; i < l->shape->layers; i++) {
        hr_add_norm(l, &d, &attention_norm, i);
        hr_add_attention(l, &d, m->attention, i, rotation, windows.sliding[i] ? windows.size : 0);
        hr_add_norm(l, &d, &ffn_norm, i);
        add_feed_forward(l, &d, i, normalises);
    }
    hr_add_norm(l, &d, &final_norm, 0);
    hr_end_plan(l, (hr_head_op){d.normed, vocabulary.head});
}

/* Sizes are layers, hidden, FFN, heads, KV heads, head size, context and epsilon. Those of experts are their count, the
 * count that a token uses, their FFN and the shared FFN. */
#define EXPERT_KEYS "num_experts_per_tok", "moe_intermediate_size"
#define BASE(usual) {"rope.freq_base", "rope_theta"}, usual

static const qwen qwen2 = {&biased_attention, {32, 4096, 22016, 32, 32, 0, 32768, 1e-6}, .rope = {BASE(1e4)}};
static const qwen qwen3 = {&normed_attention, {32, 4096, 22016, 32, 32, 128, 32768, 1e-6}, .rope = {BASE(1e4)}};
static const qwen qwen2_moe = {
    .attention = &biased_attention,
    .sizes = {24, 2048, 5632, 16, 16, 0, 32768, 1e-6},
    .experts = {60, 4, 1408, 5632, EXPERT_KEYS},
    .rope = {BASE(1e4)},
    .windowed = EVEN_BELOW_THE_MARK,
};
static const qwen qwen3_moe = {
    .attention = &normed_attention,
    .sizes = {24, 2048, 6144, 32, 4, 0, 32768, 1e-6},
    .experts = {128, 8, 768, 0, EXPERT_KEYS},
    .rope = {BASE(1e4)},
    .windowed = ALL,
    .normalises = true,
};
static const qwen qwen2_vl = {
    .attention = &biased_attention,
    .sizes = {80, 8192, 29568, 64, 8, 0, 32768, 1e-5},
    .rope = {BASE(1e6), .sections = {16, 24, 24}},
};
static const qwen qwen3_vl = {
    .attention = &normed_attention,
    .sizes = {32, 4096, 22016, 32, 32, 128, 128000, 1e-6},
    .rope = {BASE(5e5), .sections = {24, 20, 20}},
    .windowed = NONE,
};
static const qwen qwen3_vl_moe = {
    .attention = &normed_attention,
    .sizes = {24, 2048, 5632, 16, 16, 0, 128000, 1e-6},
    .experts = {60, 4, 1408, 0, EXPERT_KEYS},
    .rope = {BASE(5e5), .sections = {24, 20, 20}},
    .windowed = NONE,
    .normalises = true,
    .always_normalises = true,
};

const hr_family hr_qwen2 = {"qwen2", {"qwen2"}, {"rotary_emb.inv_freq"}, build, .variant = &qwen2};
const hr_family hr_qwen3 = {"qwen3", {"qwen3"}, .build = build, .variant = &qwen3};
const hr_family hr_qwen2_moe = {"qwen2moe", {"qwen2_moe"}, .build = build, .has_experts = true, .variant = &qwen2_moe};
const hr_family hr_qwen3_moe = {"qwen3moe", {"qwen3_moe"}, .build = build, .has_experts = true, .variant = &qwen3_moe};
const hr_family hr_qwen2_vl = {"qwen2vl", {"qwen2_vl", "qwen2_5_vl"}, {"visual."}, build, .variant = &qwen2_vl};
const hr_family hr_qwen3_vl = {"qwen3vl", {"qwen3_vl"}, {"visual."}, build, .variant = &qwen3_vl};
const hr_family hr_qwen3_vl_moe = {"qwen3vlmoe", {"qwen3_vl_moe"},    {"visual."},
                                   build,        .has_experts = true, .variant = &qwen3_vl_moe};
