/* The halves of the usual pre-norm layer: attention, and a feed-forward that is dense or routed. */
#include "models/parts.h"

#include <math.h>

const hr_ffn_modules hr_usual_ffn = {
    .gate = {"blk.#.ffn_gate", "layers.#.mlp.gate_proj"},
    .up = {"blk.#.ffn_up", "layers.#.mlp.up_proj"},
    .down = {"blk.#.ffn_down", "layers.#.mlp.down_proj"},
};
const hr_routed_modules hr_usual_routed = {
    .router = {"blk.#.ffn_gate_inp", "layers.#.mlp.gate"},
    .experts = {"layers.#.mlp.experts"},
    .shared.gate = {"blk.#.ffn_gate_shexp", "layers.#.mlp.shared_expert.gate_proj"},
    .shared.up = {"blk.#.ffn_up_shexp", "layers.#.mlp.shared_expert.up_proj"},
    .shared.down = {"blk.#.ffn_down_shexp", "layers.#.mlp.shared_expert.down_proj"},
    .shared_gate = {"blk.#.ffn_gate_inp_shexp", "layers.#.mlp.shared_expert_gate"},
};

hr_decoder_builder hr_start_decoder(hr_loader *loader, float epsilon, hr_activation activation)
{
    hr_decoder_builder decoder = {epsilon, activation, HR_NONE, HR_NONE, HR_NONE, HR_NONE,
                                  HR_NONE, HR_NONE,    HR_NONE, HR_NONE, HR_NONE};
    decoder.residual = hr_plan_slot(loader->plan, loader->shape->hidden);
    decoder.normed = hr_plan_slot(loader->plan, loader->shape->hidden);
    return decoder;
}

hr_slot hr_need_slot(hr_loader *loader, hr_slot *slot, size_t width)
{
    if (*slot == HR_NONE || loader->plan->slot_widths[*slot] != width)
        *slot = hr_plan_slot(loader->plan, width);
    return *slot;
}

void hr_add_norm(hr_loader *loader, const hr_decoder_builder *decoder, const hr_module *module, size_t layer)
{
    const hr_norm_weights norm = hr_load_norm(loader, module, layer, loader->shape->hidden);
    hr_plan_norm(loader->plan,
                 (hr_norm_op){decoder->normed, decoder->residual, norm.weight, norm.bias, decoder->epsilon});
}

static hr_vector_id load_head_norm(hr_loader *loader, const hr_module *module, size_t layer)
{
    return module->gguf ? hr_load_norm(loader, module, layer, loader->shape->head_size).weight : HR_NONE;
}

static hr_qkv_op load_qkv(hr_loader *loader, const hr_attention_modules *modules, size_t layer, hr_projection *gate)
{
    const hr_model_shape *s = loader->shape;
    const size_t width = s->heads * s->head_size, kv_width = s->kv_heads * s->head_size;
    const bool is_fused = !modules->query.gguf || hr_has_module(loader, &modules->fused, layer);
    const hr_module *first = is_fused ? &modules->fused : &modules->query;
    hr_projection parts[4] = {0}; /* Q, any gate, K and V */
    if (modules->gated) {
        const hr_arrangement layout = {.parts = {0, s->heads, 2, s->head_size, 2 * width}};
        hr_load_arranged(loader, first, layer, &layout, (size_t[]){width, width, kv_width, kv_width}, is_fused ? 4 : 2,
                         s->hidden, parts);
        *gate = parts[1];
    } else {
        hr_load_stacked(loader, first, layer, (size_t[]){width, kv_width, kv_width}, is_fused ? 3 : 1, s->hidden,
                        parts);
    }
    hr_qkv_op qkv = {.q = parts[0], .k = parts[1 + modules->gated], .v = parts[2 + modules->gated]};
    if (!is_fused) {
        qkv.k = hr_load_projection(loader, &modules->key, layer, kv_width, s->hidden);
        qkv.v = hr_load_projection(loader, &modules->value, layer, kv_width, s->hidden);
    }
    qkv.q_norm = load_head_norm(loader, &modules->query_norm, layer);
    qkv.k_norm = load_head_norm(loader, &modules->key_norm, layer);
    return qkv;
}

void hr_add_attention(hr_loader *loader, hr_decoder_builder *decoder, const hr_attention_modules *modules, size_t layer,
                      int32_t rotation, size_t window)
{
    const hr_model_shape *s = loader->shape;
    const size_t width = s->heads * s->head_size;
    hr_plan *plan = loader->plan;

    hr_projection gate = {0};
    hr_qkv_op qkv = load_qkv(loader, modules, layer, &gate);
    qkv.out = hr_need_slot(loader, &decoder->queries, width);
    qkv.in = decoder->normed;
    qkv.epsilon = decoder->epsilon;
    qkv.rotation = rotation;
    qkv.cache = hr_plan_cache(plan, s->kv_heads, s->head_size, window);
    hr_plan_qkv(plan, qkv);

    hr_attention_op attention = {hr_need_slot(loader, &decoder->mixed, width), qkv.out, qkv.cache,
                                 (float)(1 / sqrt((double)s->head_size)), .has_sinks = modules->sinks.gguf != NULL};
    if (attention.has_sinks)
        attention.sinks = hr_load_vector(loader, &modules->sinks, layer, s->heads);
    hr_plan_attention(plan, attention);
    if (layer + 1 == s->layers)
        hr_plan_select(plan);
    hr_slot result = attention.out;
    if (modules->gated) {
        result = hr_need_slot(loader, &decoder->gated, width);
        hr_plan_matmul(plan,
                       (hr_matmul_op){result, decoder->normed, gate, HR_SIGMOID, .factor = {true, attention.out}});
    }
    const hr_projection output = hr_load_projection(loader, &modules->output, layer, s->hidden, width);
    hr_plan_matmul(plan, (hr_matmul_op){decoder->residual, result, output, .accumulate = true});
}

static void add_gated_ffn(hr_loader *loader, const hr_decoder_builder *decoder, const hr_ffn_modules *modules,
                          size_t layer, hr_slot *wide, size_t width, hr_operand factor)
{
    const size_t hidden = loader->shape->hidden;
    hr_projection parts[2];
    if (modules->gate.gguf) {
        parts[0] = hr_load_projection(loader, &modules->gate, layer, width, hidden);
        parts[1] = hr_load_projection(loader, &modules->up, layer, width, hidden);
    } else {
        hr_load_stacked(loader, &modules->up, layer, (size_t[]){width, width}, 2, hidden, parts);
    }
    const hr_projection down = hr_load_projection(loader, &modules->down, layer, hidden, width);
    const hr_slot out = hr_need_slot(loader, wide, width);
    hr_plan_gated_matmul(loader->plan,
                         (hr_gated_matmul_op){out, decoder->normed, parts[0], parts[1], decoder->activation});
    hr_plan_matmul(loader->plan, (hr_matmul_op){decoder->residual, out, down, .accumulate = true, .factor = factor});
}

void hr_add_ffn(hr_loader *loader, hr_decoder_builder *decoder, const hr_ffn_modules *modules, size_t layer)
{
    add_gated_ffn(loader, decoder, modules, layer, &decoder->wide, loader->shape->ffn, (hr_operand){0});
}

static hr_slot add_scores(hr_loader *loader, const hr_decoder_builder *decoder, const hr_module *module, size_t layer,
                          hr_slot *slot, size_t width, hr_activation activation)
{
    const hr_projection projection = hr_load_projection(loader, module, layer, width, loader->shape->hidden);
    hr_plan_matmul(loader->plan,
                   (hr_matmul_op){hr_need_slot(loader, slot, width), decoder->normed, projection, activation});
    return *slot;
}

/* The router and the shared expert's three matrices that read `normed` are neighbours, so a back end can fuse them. */
void hr_add_routed_ffn(hr_loader *loader, hr_decoder_builder *decoder, const hr_routed_modules *modules, size_t layer,
                       bool unnormalised)
{
    const hr_model_shape *s = loader->shape;
    const hr_slot scores =
        add_scores(loader, decoder, &modules->router, layer, &decoder->scores, s->experts, HR_IDENTITY);
    if (s->shared_ffn != 0) {
        const hr_slot gate =
            add_scores(loader, decoder, &modules->shared_gate, layer, &decoder->shared_gate, 1, HR_SIGMOID);
        add_gated_ffn(loader, decoder, &modules->shared, layer, &decoder->shared_wide, s->shared_ffn,
                      (hr_operand){true, gate});
    }
    hr_experts_op experts = hr_load_experts(loader, &modules->experts, layer);
    experts.out = decoder->residual;
    experts.in = decoder->normed;
    experts.scores = scores;
    experts.activation = decoder->activation;
    experts.unnormalised = unnormalised;
    experts.accumulate = true;
    hr_plan_experts(loader->plan, experts);
}
