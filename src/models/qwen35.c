/* Qwen 3.5 and its successors, dense or with experts, and Qwen3-Next before them: three layers of gated DeltaNet to
 * each of gated attention, 1 + w norms, and RoPE on a quarter of each head. */
#include "models/delta.h"

#include <stdlib.h>
#include <string.h>

#include "models/tensors.h"

static const hr_module embedding = {"token_embd", "embed_tokens"};
static const hr_module mixer_norm = {"blk.#.attn_norm", "layers.#.input_layernorm", HR_ONE_PLUS};
static const hr_attention_modules attention = {
    .query = {"blk.#.attn_q", "layers.#.self_attn.q_proj", 0, "attention_bias"},
    .key = {"blk.#.attn_k", "layers.#.self_attn.k_proj", 0, "attention_bias"},
    .value = {"blk.#.attn_v", "layers.#.self_attn.v_proj", 0, "attention_bias"},
    .output = {"blk.#.attn_output", "layers.#.self_attn.o_proj", 0, "attention_bias"},
    .fused = {"blk.#.attn_qkv", "layers.#.self_attn.qkv_proj", 0, "attention_bias"},
    .query_norm = {"blk.#.attn_q_norm", "layers.#.self_attn.q_norm", HR_ONE_PLUS},
    .key_norm = {"blk.#.attn_k_norm", "layers.#.self_attn.k_norm", HR_ONE_PLUS},
    .gated = true,
};
static const hr_module ffn_norm = {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm", HR_ONE_PLUS};
static const hr_module final_norm = {"output_norm", "norm", HR_ONE_PLUS};

/* What transformers assumes of each kind of model. */
typedef struct kind {
    int64_t layers, hidden, ffn, kv_heads, experts, used;
    size_t vocabulary;
    bool is_next;
} kind;

static const char interval_key[] = "full_attention_interval", list_key[] = "attention.recurrent_layers";

/* GGUF counts the blocks that predict further tokens among the layers, after the others. They are not run, but a
 * file that is quantised again keeps them, as it keeps that count. */
static void skip_predicting_blocks(hr_loader *l)
{
    const size_t count = hr_load_count(l, (hr_key){.gguf = "nextn_predict_layers"}, 0, l->shape->layers - 1);
    const size_t end = l->shape->layers;
    if (l->status != HR_OK || count == 0)
        return;
    l->shape->layers -= count;
    for (size_t i = 0; i < l->source->tensor_count; i++) {
        const hr_tensor *t = &l->source->tensors[i];
        const size_t block = strncmp(t->name, "blk.", 4) == 0 ? strtoul(t->name + 4, NULL, 10) : 0;
        if (block < l->shape->layers || block >= end)
            continue;
        l->used[i] = true;
        const size_t n = t->dimensions;
        hr_matrix matrix = {0};
        if (!l->export || n == 0 || t->bytes == 0 ||
            !hr_take_tensor(l, t->name, n > 2 ? t->shape[n - 3] : 1, n > 1 ? t->shape[n - 2] : 1, t->shape[n - 1],
                            &matrix))
            continue;
        hr_export_matrix(l, t->name, &matrix, n > 2 ? t->shape[n - 3] : 0);
        if (l->status == HR_OK)
            l->export->tensors[l->export->tensor_count - 1].is_vector = n == 1;
    }
}

static void load_recurrent_layers(hr_loader *l, bool *recurrent)
{
    const size_t layers = l->shape->layers;
    const hr_json *types = hr_json_get(l->config, "layer_types");
    if (types) {
        hr_read_layer_types(l, types, "linear_attention", recurrent);
    } else if (hr_gguf_setting(l, list_key)) {
        hr_read_layer_flags(l, list_key, recurrent);
    } else {
        const size_t period = hr_load_count(l, (hr_key){l->is_gguf ? interval_key : NULL, interval_key}, 4, INT32_MAX);
        for (size_t i = 0; i < layers; i++)
            recurrent[i] = (i + 1) % period != 0;
    }
    /* Older releases of llama.cpp read only a period. */
    const size_t period = hr_layer_period(recurrent, layers);
    if (l->metadata && period != 0)
        hr_gguf_put_u32(l->metadata, hr_gguf_key(l, interval_key).text, (uint32_t)period);
    else if (l->metadata)
        hr_gguf_put_array(l->metadata, hr_gguf_key(l, list_key).text, HR_GGUF_BOOL, recurrent, layers);
}

/* The convolution and the recurrence's gate take their activations from the config too. */
static void require_silu(hr_loader *l, const char *key)
{
    const hr_label name = hr_load_text(l, (hr_key){.config = key}, "silu");
    if (strcmp(name.text, "silu") != 0 && strcmp(name.text, "swish") != 0)
        hr_loader_fail(l, HR_ERROR_UNSUPPORTED, "%s in config.json is \"%s\", but recurrent layers run only with silu",
                       key, name.text);
}

/* Only Qwen3-Next may have dense layers among routed ones, or shares that do not sum to 1. */
static void add_feed_forward(hr_loader *l, hr_decoder_builder *d, const kind *k, size_t i)
{
    const bool is_exception = k->is_next && hr_has_module(l, &hr_usual_ffn.down, i);
    const bool unnormalised = k->is_next && !hr_load_flag(l, (hr_key){.config = "norm_topk_prob"}, true);
    if (is_exception || unnormalised)
        hr_loader_not_in_gguf(l, unnormalised ? "norm_topk_prob" : "dense layers among routed ones");
    if (k->experts == 0 || is_exception)
        hr_add_ffn(l, d, &hr_usual_ffn, i);
    else
        hr_add_routed_ffn(l, d, &hr_usual_routed, i, unnormalised);
}

static void build(hr_loader *l)
{
    const kind *k = l->family->variant;
    const hr_size_defaults defaults = {k->layers, k->hidden, k->ffn, 16, k->kv_heads, 256, 32768, 1e-6};
    hr_decoder_builder d = hr_start_decoder(l, hr_load_sizes(l, &defaults), HR_SILU);
    require_silu(l, "hidden_act");
    require_silu(l, "output_gate_type");
    if (hr_source_value(l->source, "prism.hadamard.version"))
        hr_loader_fail(
            l, HR_ERROR_UNSUPPORTED,
            "prism.hadamard.version says that its weights are rotated, which headrace cannot undo; use another file");
    bool recurrent[HR_MAX_LAYERS] = {0};
    load_recurrent_layers(l, recurrent);
    skip_predicting_blocks(l);
    hr_delta delta = hr_start_delta(l, k->is_next);
    if (k->experts != 0)
        hr_load_expert_sizes(
            l, &(hr_expert_settings){k->experts, k->used, 512, 512, "num_experts_per_tok", "moe_intermediate_size"});
    const hr_rope rope = {
        {"rope.freq_base", "rope_theta"}, 1e4, .partial = 0.25, .sections = {k->is_next ? 0 : 11, 11, 10}};
    const int32_t rotation = hr_load_rope(l, &rope);

    const hr_vocabulary_weights vocabulary = hr_load_vocabulary(l, &embedding, k->vocabulary, false);
    hr_plan_embed(l->plan, (hr_embed_op){d.residual, vocabulary.embedding, HR_NONE, 1});
    for (size_t i = 0; i < l->shape->layers; i++) {
        hr_add_norm(l, &d, &mixer_norm, i);
        if (recurrent[i])
            hr_add_delta(l, &d, &delta, i);
        else
            hr_add_attention(l, &d, &attention, i, rotation, 0);
        hr_add_norm(l, &d, &ffn_norm, i);
        add_feed_forward(l, &d, k, i);
    }
    hr_add_norm(l, &d, &final_norm, 0);
    hr_end_plan(l, (hr_head_op){d.normed, vocabulary.head});
}

/* "mtp." is where a folder has the blocks that predict further tokens. */
const hr_family hr_qwen35 = {
    .name = "qwen35",
    .model_types = {"qwen3_5", "qwen3_5_text"},
    .ignored = {"visual.", "mtp."},
    .build = build,
    .variant = &(const kind){.layers = 32, .hidden = 4096, .ffn = 12288, .kv_heads = 4, .vocabulary = 248320},
};

const hr_family hr_qwen35_moe = {
    .name = "qwen35moe",
    .model_types = {"qwen3_5_moe", "qwen3_5_moe_text"},
    .ignored = {"visual.", "mtp."},
    .build = build,
    .variant =
        &(const kind){.layers = 40, .hidden = 2048, .kv_heads = 2, .experts = 256, .used = 8, .vocabulary = 248320},
    .has_experts = true,
};

const hr_family hr_qwen3_next = {
    .name = "qwen3next",
    .model_types = {"qwen3_next"},
    .ignored = {"mtp."},
    .build = build,
    .variant = &(const kind){.layers = 48,
                             .hidden = 2048,
                             .ffn = 5632,
                             .kv_heads = 2,
                             .experts = 512,
                             .used = 10,
                             .vocabulary = 151936,
                             .is_next = true},
    .has_experts = true,
};
