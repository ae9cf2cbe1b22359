/* Gemma 3: normed queries and keys, and five windowed layers to each global one, with a RoPE for each kind. Of a
 * multimodal checkpoint, this is the text model. */
#include "models/gemma_parts.h"

/* The published multimodal configs leave out most fields. */
static const hr_size_defaults defaults = {.layers = 26,
                                          .hidden = 2304,
                                          .ffn = 9216,
                                          .heads = 8,
                                          .kv_heads = 4,
                                          .head_size = 256,
                                          .context = 131072,
                                          .epsilon = 1e-6};
static const hr_rope global_rope = {{"rope.freq_base", "rope_theta"}, 1e6, "full_attention"};
static const hr_rope local_rope = {
    {"rope.freq_base_swa", "rope_local_base_freq"}, 1e4, "sliding_attention", .unscaled = true};

static void build(hr_loader *l)
{
    hr_refuse_setting(l, (hr_key){.config = "attn_logit_softcapping"}, "a cap on attention scores");
    const float epsilon = hr_load_sizes(l, &defaults);
    hr_gemma m = {HR_ONE_PLUS, .norms_heads = true};
    hr_gemma_load_scales(l, &m, 62);
    const int32_t global = hr_load_rope(l, &global_rope), local = hr_load_rope(l, &local_rope);
    const hr_windows windows = hr_load_windows(l, 4096, 6);
    const double soft_cap = hr_load_number(l, (hr_key){"final_logit_softcapping", "final_logit_softcapping"}, 0);

    hr_gemma_start(l, &m, epsilon, 262208);
    hr_gemma_add_plain_layers(l, &m, &windows, (int32_t[]){global, local});
    hr_end_plan(l, (hr_head_op){m.decoder.normed, m.vocabulary.head, (float)soft_cap});
}

const hr_family hr_gemma3 = {
    .name = "gemma3",
    .model_types = {"gemma3", "gemma3_text"},
    .ignored = {"vision_tower.", "multi_modal_projector."},
    .build = build,
};
