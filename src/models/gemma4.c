/* Gemma 4: plain norms, normed queries, keys and values, wider heads in the global layers, and a scalar after each
 * layer. The large models use their keys as values, or have experts beside the FFN. E2B and E4B give each layer an
 * input of its own, and their last layers share earlier caches. Of a multimodal checkpoint, this is the text model. */
#include "models/gemma4_settings.h"

#include <math.h>

static const hr_module input_table = {"per_layer_token_embd", "embed_tokens_per_layer"};
static const hr_module input_projection = {"per_layer_model_proj", "per_layer_model_projection"};
static const hr_module input_norm = {"per_layer_proj_norm", "per_layer_projection_norm"};
static const hr_module input_gate = {"blk.#.inp_gate", "layers.#.per_layer_input_gate"};
static const hr_module input_output = {"blk.#.proj", "layers.#.per_layer_projection"};
static const hr_module post_input = {"blk.#.post_norm", "layers.#.post_per_layer_input_norm"};

static const hr_module post_dense = {"blk.#.post_ffw_norm_1", "layers.#.post_feedforward_layernorm_1"};
static const hr_module pre_router = {"blk.#.ffn_gate_inp.scale", "layers.#.router.scale", HR_WHOLE_NAME};
static const hr_module router = {"blk.#.ffn_gate_inp", "layers.#.router.proj"};
static const hr_module pre_experts = {"blk.#.pre_ffw_norm_2", "layers.#.pre_feedforward_layernorm_2"};
static const hr_expert_modules experts = {"layers.#.experts"};
static const hr_module expert_scales = {"blk.#.ffn_down_exps.scale", "layers.#.router.per_expert_scale", HR_WHOLE_NAME};
static const hr_module post_experts = {"blk.#.post_ffw_norm_2", "layers.#.post_feedforward_layernorm_2"};

static const hr_module scalar = {"blk.#.layer_output_scale.weight", "layers.#.layer_scalar", HR_WHOLE_NAME};

typedef struct gemma4 {
    hr_gemma base;
    hr_gemma4_settings settings;
    hr_slot inputs; /* every layer's own, side by side */
    hr_slot gated;
    hr_slot both; /* the dense branch plus the experts' */
} gemma4;

/* A norm's weight with a constant folded in. Files hold it without, so an export sees it first. */
static hr_vector_id load_folded_norm(hr_loader *l, const hr_module *module, size_t layer, size_t width, double scale)
{
    float *values = hr_read_values(l, module, layer, 1, width);
    const hr_vector_id id = hr_add_values(l, module, layer, values, 1, width, (hr_shuffle){0});
    for (size_t i = 0; values && i < width; i++)
        values[i] *= (float)scale;
    return id;
}

static void add_norm(hr_loader *l, const gemma4 *m, hr_slot out, hr_slot in, hr_vector_id weight, bool accumulate)
{
    hr_plan_norm(l->plan, (hr_norm_op){out, in, weight, HR_NONE, m->settings.epsilon, .accumulate = accumulate});
}

static hr_vector_id load_norm(hr_loader *l, const hr_module *module, size_t layer)
{
    return hr_load_norm(l, module, layer, l->shape->hidden).weight;
}

/* inputs = (table[token] * sqrt(width) + rms(projection * embedding / sqrt(hidden)) * weight) / sqrt(2). Dividing what
 * a norm reads is the same as multiplying its epsilon by the square. */
static void add_inputs(hr_loader *l, gemma4 *m)
{
    const size_t hidden = l->shape->hidden, width = m->settings.input_width, all = width * l->shape->layers;
    const size_t vocabulary = l->status == HR_OK ? l->plan->matrices[m->base.vocabulary.embedding].rows : 1;
    hr_expect_count(l, (hr_key){.config = "vocab_size_per_layer_input"}, vocabulary);
    const hr_matrix_id table = hr_load_projection(l, &input_table, 0, vocabulary, all).weight;
    const hr_projection projection = hr_load_projection(l, &input_projection, 0, all, hidden);
    const hr_vector_id weight = load_folded_norm(l, &input_norm, 0, width, M_SQRT1_2);

    const hr_slot projected = hr_plan_slot(l->plan, all);
    m->inputs = hr_plan_slot(l->plan, all);
    hr_plan_embed(l->plan, (hr_embed_op){m->inputs, table, HR_NONE, (float)sqrt((double)width / 2)});
    hr_plan_matmul(l->plan, (hr_matmul_op){projected, m->base.decoder.residual, projection});
    hr_plan_norm(l->plan, (hr_norm_op){m->inputs, projected, weight, HR_NONE, m->settings.epsilon * (float)hidden,
                                       .accumulate = true});
}

/* The residual gates the layer's own input, which makes a third branch. */
static void add_input_branch(hr_loader *l, gemma4 *m, size_t layer)
{
    const hr_decoder_builder *d = &m->base.decoder;
    const size_t hidden = l->shape->hidden, width = m->settings.input_width;
    const hr_slot gated = hr_need_slot(l, &m->gated, width);
    const hr_projection gate = hr_load_projection(l, &input_gate, layer, width, hidden);
    const hr_projection output = hr_load_projection(l, &input_output, layer, hidden, width);
    hr_plan_matmul(l->plan,
                   (hr_matmul_op){gated, d->residual, gate, d->activation, .factor = {true, m->inputs, layer * width}});
    hr_plan_matmul(l->plan, (hr_matmul_op){m->base.branch, gated, output});
}

/* The router and the experts each norm the residual in their own way. Gives the sum of their branch and the FFN's. */
static hr_slot add_experts(hr_loader *l, gemma4 *m, size_t layer)
{
    const hr_model_shape *s = l->shape;
    hr_decoder_builder *d = &m->base.decoder;
    const hr_slot both = hr_need_slot(l, &m->both, s->hidden), scores = hr_need_slot(l, &d->scores, s->experts);
    add_norm(l, m, both, m->base.branch, load_norm(l, &post_dense, layer), false);

    const hr_vector_id weight = load_folded_norm(l, &pre_router, layer, s->hidden, 1 / sqrt((double)s->hidden));
    add_norm(l, m, d->normed, d->residual, weight, false);
    const hr_projection projection = hr_load_projection(l, &router, layer, s->experts, s->hidden);
    hr_plan_matmul(l->plan, (hr_matmul_op){scores, d->normed, projection});

    hr_add_norm(l, d, &pre_experts, layer);
    hr_experts_op op = hr_load_experts(l, &experts, layer);
    op.out = m->base.branch;
    op.in = d->normed;
    op.scores = scores;
    op.scales = hr_load_vector(l, &expert_scales, layer, s->experts);
    op.activation = d->activation;
    hr_plan_experts(l->plan, op);
    add_norm(l, m, both, m->base.branch, load_norm(l, &post_experts, layer), true);
    return both;
}

static hr_gemma_memory memory_of(const hr_loader *l, const hr_gemma4_settings *g, size_t layer)
{
    if (layer >= g->first_shared)
        return HR_SHARED_CACHE;
    /* GGUF says so by having no values. */
    const bool has_values =
        l->is_gguf ? hr_has_module(l, &hr_gemma_value, layer) : !g->keys_as_values || g->windows.sliding[layer];
    return has_values ? HR_OWN_KEYS_AND_VALUES : HR_KEYS_AS_VALUES;
}

static float load_scalar(hr_loader *l, size_t layer)
{
    const float value = hr_has_module(l, &scalar, layer) ? hr_load_scalar(l, &scalar, layer) : 1;
    if (!isfinite(value) || value == 0)
        hr_loader_fail(l, HR_ERROR_FORMAT, "the scalar of layer %zu is %g; the file is probably damaged", layer,
                       (double)value);
    return value;
}

static void add_layer(hr_loader *l, gemma4 *m, size_t i)
{
    hr_gemma4_settings *g = &m->settings;
    hr_gemma_attend(l, &m->base, i, &g->kinds[g->windows.sliding[i]], g->kv_heads[i], memory_of(l, g, i));
    hr_gemma_feed_forward(l, &m->base, i, g->ffn[i]);
    const hr_slot fed = l->shape->experts != 0 ? add_experts(l, m, i) : m->base.branch;
    if (g->input_width == 0) {
        hr_gemma_end_layer(l, &m->base, i, fed, &hr_gemma_post_ffn, load_scalar(l, i));
        return;
    }
    add_norm(l, m, m->base.decoder.residual, fed, load_norm(l, &hr_gemma_post_ffn, i), true);
    add_input_branch(l, m, i);
    hr_gemma_end_layer(l, &m->base, i, m->base.branch, &post_input, load_scalar(l, i));
}

static void build(hr_loader *l)
{
    gemma4 m = {{.norms_heads = true, .norms_values = true, .score_scale = 1, .query_scale = 1},
                .gated = HR_NONE,
                .both = HR_NONE};
    hr_gemma4_load_settings(l, &m.settings);
    hr_gemma_start(l, &m.base, m.settings.epsilon, 262144);
    if (m.settings.input_width != 0)
        add_inputs(l, &m);
    for (size_t i = 0; i < l->shape->layers; i++)
        add_layer(l, &m, i);
    hr_end_plan(l, (hr_head_op){m.base.decoder.normed, m.base.vocabulary.head, m.settings.soft_cap});
}

const hr_family hr_gemma4 = {
    .name = "gemma4",
    .model_types = {"gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"},
    .ignored = {"vision_tower.", "audio_tower.", "embed_vision.", "embed_audio.", "vision_embedder."},
    .build = build,
    .has_experts = true,
};
