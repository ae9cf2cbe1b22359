/* BERT: learned positions and token types, attention in both directions, and LayerNorm after each branch. A reranker
 * adds a dense layer with tanh, and then its classifier. */
#include "models/parts.h"
#include "models/tensors.h"

#include <math.h>
#include <string.h>

static const hr_module embedding = {"token_embd", "embeddings.word_embeddings"};
static const hr_module positions = {"position_embd", "embeddings.position_embeddings"};
static const hr_module types = {"token_types", "embeddings.token_type_embeddings"};
static const hr_module embedding_norm = {"token_embd_norm", "embeddings.LayerNorm", HR_BIASED};
static const hr_module query = {"blk.#.attn_q", "encoder.layer.#.attention.self.query", HR_BIASED};
static const hr_module key = {"blk.#.attn_k", "encoder.layer.#.attention.self.key", HR_BIASED};
static const hr_module value = {"blk.#.attn_v", "encoder.layer.#.attention.self.value", HR_BIASED};
static const hr_module output = {"blk.#.attn_output", "encoder.layer.#.attention.output.dense", HR_BIASED};
static const hr_module attention_norm = {"blk.#.attn_output_norm", "encoder.layer.#.attention.output.LayerNorm",
                                         HR_BIASED};
static const hr_module up = {"blk.#.ffn_up", "encoder.layer.#.intermediate.dense", HR_BIASED};
static const hr_module down = {"blk.#.ffn_down", "encoder.layer.#.output.dense", HR_BIASED};
static const hr_module ffn_norm = {"blk.#.layer_output_norm", "encoder.layer.#.output.LayerNorm", HR_BIASED};
static const hr_module pooler = {"cls", "pooler.dense", HR_BIASED};

typedef struct bert {
    float epsilon;
    hr_activation activation;
    hr_slot state, attended; /* a branch adds to one of these, and its norm writes the other */
    hr_slot queries, mixed, wide;
} bert;

static size_t load_size(hr_loader *l, hr_key name, int64_t usual, size_t limit)
{
    return hr_load_count(l, name, l->is_gguf ? HR_REQUIRED : usual, limit);
}

static bert load_settings(hr_loader *l)
{
    hr_model_shape *s = l->shape;
    s->layers = load_size(l, (hr_key){"block_count", "num_hidden_layers"}, 12, HR_MAX_LAYERS);
    s->hidden = load_size(l, (hr_key){"embedding_length", "hidden_size"}, 768, HR_MAX_HIDDEN);
    s->ffn = load_size(l, (hr_key){"feed_forward_length", "intermediate_size"}, 3072, HR_MAX_FFN);
    s->heads = s->kv_heads = load_size(l, (hr_key){"attention.head_count", "num_attention_heads"}, 12, HR_MAX_HEADS);
    l->plan->context = load_size(l, (hr_key){"context_length", "max_position_embeddings"}, 512, HR_MAX_ENCODER_CONTEXT);
    s->head_size = s->hidden / s->heads;
    if (s->hidden % s->heads != 0)
        hr_loader_fail(l, HR_ERROR_FORMAT, "its width of %zu does not divide into %zu heads; correct its settings",
                       s->hidden, s->heads);
    hr_check_heads(l);
    hr_refuse_setting(l, (hr_key){"attention.causal", "is_decoder"}, "a causal BERT");
    hr_refuse_setting(l, (hr_key){.config = "add_cross_attention"}, "cross-attention");
    const hr_label places = hr_load_text(l, (hr_key){.config = "position_embedding_type"}, "absolute");
    if (strcmp(places.text, "absolute") != 0)
        hr_loader_fail(l, HR_ERROR_UNSUPPORTED,
                       "position_embedding_type in config.json is \"%s\"; headrace runs absolute", places.text);
    if (l->metadata)
        hr_gguf_put_bool(l->metadata, "bert.attention.causal", false);

    bert m = {0};
    m.epsilon = (float)hr_load_number(l, (hr_key){"attention.layer_norm_epsilon", "layer_norm_eps"}, 1e-12);
    m.activation = hr_load_activation(l, "hidden_act", HR_GELU_ERF);
    return m;
}

/* The first checkpoints call a norm's weight and bias gamma and beta. */
static hr_vector_id load_old_name(hr_loader *l, const hr_module *norm, size_t i, const char *suffix, const char *old)
{
    const hr_label gguf = hr_expand_name("", norm->gguf, i, suffix), folder = hr_expand_name("", norm->folder, i, old);
    return hr_load_vector(l, &(hr_module){gguf.text, folder.text, HR_WHOLE_NAME}, i, l->shape->hidden);
}

static void add_layer_norm(hr_loader *l, const bert *m, hr_slot out, hr_slot in, const hr_module *module, size_t i)
{
    hr_norm_weights norm;
    if (!l->is_gguf && hr_source_tensor(l->source, hr_names_of(l, module, i, ".gamma").stored.text)) {
        norm.weight = load_old_name(l, module, i, ".weight", ".gamma");
        norm.bias = load_old_name(l, module, i, ".bias", ".beta");
    } else {
        norm = hr_load_norm(l, module, i, l->shape->hidden);
    }
    hr_plan_norm(l->plan, (hr_norm_op){out, in, norm.weight, norm.bias, m->epsilon, .centred = true});
}

static void add_embedding(hr_loader *l, const bert *m)
{
    static const char count_key[] = "tokenizer.ggml.token_type_count";
    int64_t count = (int64_t)hr_load_count(l, (hr_key){.config = "type_vocab_size"}, 2, INT32_MAX);
    (void)hr_gguf_integer(hr_source_value(l->source, count_key), 0, &count);
    if (count != 2)
        hr_loader_fail(l, HR_ERROR_UNSUPPORTED,
                       "%s is %lld, and headrace runs BERT with 2 token types; use another model",
                       l->is_gguf ? count_key : "type_vocab_size in config.json", (long long)count);
    if (l->metadata)
        hr_gguf_put_u32(l->metadata, count_key, 2);

    hr_embed_op embed = {m->attended, hr_load_vocabulary(l, &embedding, 30522, true).embedding, .scale = 1,
                         .has_types = true};
    embed.positions = hr_load_projection(l, &positions, 0, l->plan->context, l->shape->hidden).weight;
    embed.types = hr_load_projection(l, &types, 0, 2, l->shape->hidden).weight;
    hr_plan_embed(l->plan, embed);
    add_layer_norm(l, m, m->state, m->attended, &embedding_norm, 0);
}

static void add_layer(hr_loader *l, const bert *m, size_t i)
{
    const hr_model_shape *s = l->shape;
    hr_plan *plan = l->plan;

    const hr_projection q = hr_load_projection(l, &query, i, s->hidden, s->hidden);
    const hr_projection k = hr_load_projection(l, &key, i, s->hidden, s->hidden);
    const hr_projection v = hr_load_projection(l, &value, i, s->hidden, s->hidden);
    const hr_projection o = hr_load_projection(l, &output, i, s->hidden, s->hidden);
    const int32_t cache = hr_plan_cache(plan, s->heads, s->head_size, 0);
    hr_plan_qkv(plan, (hr_qkv_op){m->queries, m->state, q, k, v, HR_NONE, HR_NONE, m->epsilon, HR_NONE, cache});
    hr_plan_attention(plan, (hr_attention_op){m->mixed, m->queries, cache, (float)(1 / sqrt((double)s->head_size)),
                                              .bidirectional = true});
    if (i + 1 == s->layers)
        hr_plan_select(plan);
    hr_plan_matmul(plan, (hr_matmul_op){m->state, m->mixed, o, .accumulate = true});
    add_layer_norm(l, m, m->attended, m->state, &attention_norm, i);

    const hr_projection u = hr_load_projection(l, &up, i, s->ffn, s->hidden);
    const hr_projection d = hr_load_projection(l, &down, i, s->hidden, s->ffn);
    hr_plan_matmul(plan, (hr_matmul_op){m->wide, m->attended, u, m->activation});
    hr_plan_matmul(plan, (hr_matmul_op){m->attended, m->wide, d, .accumulate = true});
    add_layer_norm(l, m, m->state, m->attended, &ffn_norm, i);
}

static void build(hr_loader *l)
{
    const hr_model_shape *s = l->shape;
    bert m = load_settings(l);
    m.state = hr_plan_slot(l->plan, s->hidden);
    m.attended = hr_plan_slot(l->plan, s->hidden);
    m.queries = hr_plan_slot(l->plan, s->hidden);
    m.mixed = hr_plan_slot(l->plan, s->hidden);
    m.wide = hr_plan_slot(l->plan, s->ffn);

    add_embedding(l, &m);
    for (size_t i = 0; i < s->layers; i++)
        add_layer(l, &m, i);
    if (s->pooling.task != HR_TASK_RERANK) {
        hr_end_plan(l, (hr_head_op){m.state});
        return;
    }
    /* llama.cpp runs such a file, whose scores have nothing to do with the model's. */
    if (l->is_gguf && !hr_has_module(l, &pooler, 0))
        hr_loader_fail(l, HR_ERROR_FORMAT,
                       "tensor cls.weight is missing, and its scores would be wrong: llama.cpp's converter drops it. "
                       "Use the model's Hugging Face folder, or convert that with headrace quantize");
    const hr_projection dense = hr_load_projection(l, &pooler, 0, s->hidden, s->hidden);
    hr_plan_matmul(l->plan, (hr_matmul_op){m.attended, m.state, dense, HR_TANH});
    hr_end_plan(l, (hr_head_op){m.attended});
}

const hr_family hr_bert = {
    .name = "bert",
    .model_types = {"bert"},
    /* A saved buffer, and the heads of pre-training, which an embedder does not use. */
    .ignored = {"embeddings.position_ids", "pooler.dense.", "cls.predictions.", "cls.seq_relationship."},
    .build = build,
    .is_encoder = true,
};
