/* GPT-2: learned positions, LayerNorm before each branch, one matrix for Q, K and V, and a GELU FFN, all with biases.
 */
#include "models/parts.h"

#include <math.h>

enum { CONV1D = HR_BIASED | HR_TRANSPOSED };

static const hr_module embedding = {"token_embd", "wte"};
static const hr_module positions = {"position_embd", "wpe"};
static const hr_module attention_norm = {"blk.#.attn_norm", "h.#.ln_1", HR_BIASED};
static const hr_module query_key_value = {"blk.#.attn_qkv", "h.#.attn.c_attn", CONV1D};
static const hr_module output = {"blk.#.attn_output", "h.#.attn.c_proj", CONV1D};
static const hr_module ffn_norm = {"blk.#.ffn_norm", "h.#.ln_2", HR_BIASED};
static const hr_module up = {"blk.#.ffn_up", "h.#.mlp.c_fc", CONV1D};
static const hr_module down = {"blk.#.ffn_down", "h.#.mlp.c_proj", CONV1D};
static const hr_module final_norm = {"output_norm", "ln_f", HR_BIASED};

typedef struct gpt2 {
    float epsilon;
    hr_activation activation;
    bool scale_by_head, scale_by_layer;
    hr_slot residual, normed, queries, mixed, wide;
} gpt2;

/* A config's default. GGUF has none. */
static int64_t usually(const hr_loader *l, size_t value)
{
    return l->is_gguf ? HR_REQUIRED : (int64_t)value;
}

static gpt2 load_settings(hr_loader *l)
{
    hr_model_shape *s = l->shape;
    s->layers = hr_load_count(l, (hr_key){"block_count", "n_layer"}, usually(l, 12), HR_MAX_LAYERS);
    s->hidden = hr_load_count(l, (hr_key){"embedding_length", "n_embd"}, usually(l, 768), HR_MAX_HIDDEN);
    s->ffn = hr_load_count(l, (hr_key){"feed_forward_length", "n_inner"}, usually(l, 4 * s->hidden), HR_MAX_FFN);
    s->heads = hr_load_count(l, (hr_key){"attention.head_count", "n_head"}, usually(l, 12), HR_MAX_HEADS);
    l->plan->context = hr_load_count(l, (hr_key){"context_length", "n_positions"}, usually(l, 1024), HR_MAX_CONTEXT);
    s->kv_heads = s->heads;
    s->head_size = s->hidden / s->heads;
    if (s->hidden % s->heads != 0)
        hr_loader_fail(l, HR_ERROR_FORMAT, "its width of %zu does not divide into %zu heads; correct its settings",
                       s->hidden, s->heads);
    hr_check_heads(l);
    hr_refuse_setting(l, (hr_key){.config = "add_cross_attention"}, "cross-attention");

    gpt2 m = {0};
    m.epsilon = (float)hr_load_number(l, (hr_key){"attention.layer_norm_epsilon", "layer_norm_epsilon"}, 1e-5);
    m.activation = hr_load_activation(l, "activation_function", HR_GELU_TANH);
    m.scale_by_head = hr_load_flag(l, (hr_key){.config = "scale_attn_weights"}, true);
    m.scale_by_layer = hr_load_flag(l, (hr_key){.config = "scale_attn_by_inverse_layer_idx"}, false);
    if (!m.scale_by_head || m.scale_by_layer)
        hr_loader_not_in_gguf(l, m.scale_by_layer ? "scale_attn_by_inverse_layer_idx" : "scale_attn_weights");
    return m;
}

static void add_layer_norm(hr_loader *l, const gpt2 *m, const hr_module *module, size_t i)
{
    const hr_norm_weights norm = hr_load_norm(l, module, i, l->shape->hidden);
    hr_plan_norm(l->plan, (hr_norm_op){m->normed, m->residual, norm.weight, norm.bias, m->epsilon, .centred = true});
}

static void add_layer(hr_loader *l, const gpt2 *m, size_t i)
{
    const hr_model_shape *s = l->shape;
    const double divisor =
        (m->scale_by_head ? sqrt((double)s->head_size) : 1) * (m->scale_by_layer ? (double)i + 1 : 1);
    hr_plan *plan = l->plan;

    add_layer_norm(l, m, &attention_norm, i);
    hr_projection qkv[3];
    hr_load_stacked(l, &query_key_value, i, (size_t[]){s->hidden, s->hidden, s->hidden}, 3, s->hidden, qkv);
    const hr_projection o = hr_load_projection(l, &output, i, s->hidden, s->hidden);
    const int32_t cache = hr_plan_cache(plan, s->heads, s->head_size, 0);
    hr_plan_qkv(plan, (hr_qkv_op){m->queries, m->normed, qkv[0], qkv[1], qkv[2], HR_NONE, HR_NONE, m->epsilon,
                                  .rotation = HR_NONE, .cache = cache});
    hr_plan_attention(plan, (hr_attention_op){m->mixed, m->queries, cache, (float)(1 / divisor)});
    if (i + 1 == s->layers)
        hr_plan_select(plan);
    hr_plan_matmul(plan, (hr_matmul_op){m->residual, m->mixed, o, .accumulate = true});

    add_layer_norm(l, m, &ffn_norm, i);
    const hr_projection u = hr_load_projection(l, &up, i, s->ffn, s->hidden);
    const hr_projection d = hr_load_projection(l, &down, i, s->hidden, s->ffn);
    hr_plan_matmul(plan, (hr_matmul_op){m->wide, m->normed, u, m->activation});
    hr_plan_matmul(plan, (hr_matmul_op){m->residual, m->wide, d, .accumulate = true});
}

static void build(hr_loader *l)
{
    const hr_model_shape *s = l->shape;
    gpt2 m = load_settings(l);
    m.residual = hr_plan_slot(l->plan, s->hidden);
    m.normed = hr_plan_slot(l->plan, s->hidden);
    m.queries = hr_plan_slot(l->plan, s->hidden);
    m.mixed = hr_plan_slot(l->plan, s->hidden);
    m.wide = hr_plan_slot(l->plan, s->ffn);

    const hr_vocabulary_weights vocabulary = hr_load_vocabulary(l, &embedding, 50257, true);
    const hr_matrix_id places = hr_load_projection(l, &positions, 0, l->plan->context, s->hidden).weight;
    hr_plan_embed(l->plan, (hr_embed_op){m.residual, vocabulary.embedding, places, 1});
    for (size_t i = 0; i < s->layers; i++)
        add_layer(l, &m, i);
    add_layer_norm(l, &m, &final_norm, 0);
    hr_end_plan(l, (hr_head_op){m.normed, vocabulary.head});
}

const hr_family hr_gpt2 = {
    .name = "gpt2",
    .model_types = {"gpt2"},
    .ignored = {".attn.bias", ".attn.masked_bias"}, /* the causal mask, which old checkpoints saved */
    .build = build,
};
