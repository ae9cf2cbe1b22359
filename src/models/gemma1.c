/* The first Gemma, and CodeGemma: Llama's layers with GeGLU and 1 + w norms, over scaled embeddings. */
#include "models/parts.h"

#include <math.h>
#include <string.h>

static const hr_module embedding = {"token_embd", "embed_tokens"};
static const hr_module attention_norm = {"blk.#.attn_norm", "layers.#.input_layernorm", HR_ONE_PLUS};
static const hr_attention_modules attention = {
    .query = {"blk.#.attn_q", "layers.#.self_attn.q_proj"},
    .key = {"blk.#.attn_k", "layers.#.self_attn.k_proj"},
    .value = {"blk.#.attn_v", "layers.#.self_attn.v_proj"},
    .output = {"blk.#.attn_output", "layers.#.self_attn.o_proj"},
};
static const hr_module ffn_norm = {"blk.#.ffn_norm", "layers.#.post_attention_layernorm", HR_ONE_PLUS};
static const hr_module final_norm = {"output_norm", "norm", HR_ONE_PLUS};

static const hr_size_defaults defaults = {.layers = 28,
                                          .hidden = 3072,
                                          .ffn = 24576,
                                          .heads = 16,
                                          .kv_heads = 16,
                                          .head_size = 256,
                                          .context = 8192,
                                          .epsilon = 1e-6};

static void build(hr_loader *l)
{
    hr_refuse_setting(l, (hr_key){.config = "attention_bias"}, "biases in Gemma's attention");
    const float epsilon = hr_load_sizes(l, &defaults);
    /* The published configs say "gelu", and mean the tanh formula. */
    const bool is_usual = strcmp(hr_load_text(l, (hr_key){.config = "hidden_act"}, "").text, "gelu") == 0;
    hr_decoder_builder d =
        hr_start_decoder(l, epsilon, is_usual ? HR_GELU_TANH : hr_load_activation(l, "hidden_act", HR_GELU_TANH));
    const int32_t rotation = hr_load_rope(l, &(hr_rope){{"rope.freq_base", "rope_theta"}, 1e4});

    const hr_vocabulary_weights vocabulary = hr_load_vocabulary(l, &embedding, 256000, true);
    hr_plan_embed(l->plan,
                  (hr_embed_op){d.residual, vocabulary.embedding, HR_NONE, (float)sqrt((double)l->shape->hidden)});
    for (size_t i = 0; i < l->shape->layers; i++) {
        hr_add_norm(l, &d, &attention_norm, i);
        hr_add_attention(l, &d, &attention, i, rotation, 0);
        hr_add_norm(l, &d, &ffn_norm, i);
        hr_add_ffn(l, &d, &hr_usual_ffn, i);
    }
    hr_add_norm(l, &d, &final_norm, 0);
    hr_end_plan(l, (hr_head_op){d.normed, vocabulary.head});
}

const hr_family hr_gemma1 = {.name = "gemma", .model_types = {"gemma"}, .build = build};
