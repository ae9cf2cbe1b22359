/* Gemma 2: a window on every other layer, and soft caps on the attention scores and on the logits. */
#include "models/gemma_parts.h"

enum { USUAL_WINDOW = 4096 };

static const hr_size_defaults defaults = {.layers = 26,
                                          .hidden = 2304,
                                          .ffn = 9216,
                                          .heads = 8,
                                          .kv_heads = 4,
                                          .head_size = 256,
                                          .context = 8192,
                                          .epsilon = 1e-6};
static const hr_rope rope = {{"rope.freq_base", "rope_theta"}, 1e4};

/* A config turns a cap off with null. GGUF has no way to. */
static float load_cap(hr_loader *l, const char *name, double usual)
{
    if (!hr_config_is_null(l, name))
        return (float)hr_load_number(l, (hr_key){name, name}, usual);
    hr_loader_not_in_gguf(l, name);
    return 0;
}

/* The first GGUF files did not state the window, so one that is silent has the usual. */
static hr_windows load_windows(hr_loader *l)
{
    hr_windows windows = hr_load_windows(l, USUAL_WINDOW, 2);
    const bool is_silent = l->is_gguf && !hr_gguf_setting(l, "attention.sliding_window");
    bool slides = false;
    for (size_t i = 0; i < l->shape->layers; i++) {
        windows.sliding[i] |= is_silent && i % 2 == 0;
        slides |= windows.sliding[i];
    }
    windows.size = is_silent ? USUAL_WINDOW : windows.size;
    if (!slides)
        hr_loader_not_in_gguf(l, "layer_types with no window");
    return windows;
}

static void build(hr_loader *l)
{
    const float epsilon = hr_load_sizes(l, &defaults);
    hr_gemma m = {HR_ONE_PLUS, .score_cap = load_cap(l, "attn_logit_softcapping", 50)};
    hr_gemma_load_scales(l, &m, 46);
    const int32_t rotation = hr_load_rope(l, &rope);
    const hr_windows windows = load_windows(l);
    const float soft_cap = load_cap(l, "final_logit_softcapping", 30);

    hr_gemma_start(l, &m, epsilon, 256000);
    hr_gemma_add_plain_layers(l, &m, &windows, (int32_t[]){rotation, rotation});
    hr_end_plan(l, (hr_head_op){m.decoder.normed, m.vocabulary.head, soft_cap});
}

const hr_family hr_gemma2 = {.name = "gemma2", .model_types = {"gemma2"}, .build = build};
