/* Reads Gemma 4's settings. A config gives the usual layer and its exceptions; GGUF lists every layer's values. */
#include "models/gemma4_settings.h"

#include <stdlib.h>

#include "base/numbers.h"

enum { GLOBAL, WINDOWED };

static const char kv_heads_key[] = "attention.head_count_kv", ffn_key[] = "feed_forward_length";

static void export_count(hr_loader *l, const char *key, size_t count)
{
    hr_gguf_put_u32(l->metadata, hr_gguf_key(l, key).text, (uint32_t)count);
}

/* One count for all layers, or a list. */
static void read_counts(hr_loader *l, const char *key, size_t limit, uint32_t *counts)
{
    const hr_gguf_value *list = hr_gguf_setting(l, key);
    const bool is_list = list && list->is_array;
    int64_t count = is_list ? 1 : (int64_t)hr_load_size(l, (hr_key){key}, HR_REQUIRED, limit);
    for (size_t i = 0; i < l->shape->layers; i++) {
        if (is_list && (list->count != l->shape->layers || !hr_gguf_integer(list, i, &count) || count < 1 ||
                        count > (int64_t)limit)) {
            hr_loader_fail(l, HR_ERROR_FORMAT,
                           "%s must have a count from 1 to %zu for each of %zu layers; convert the model again",
                           hr_gguf_key(l, key).text, limit, l->shape->layers);
            count = 1;
        }
        counts[i] = (uint32_t)count;
    }
}

static void export_counts(hr_loader *l, const char *key, const uint32_t *counts)
{
    if (memcmp(counts, counts + 1, (l->shape->layers - 1) * sizeof *counts) == 0)
        export_count(l, key, counts[0]);
    else
        hr_gguf_put_array(l->metadata, hr_gguf_key(l, key).text, HR_GGUF_I32, counts, l->shape->layers);
}

static void read_gguf_layers(hr_loader *l, hr_gemma4_settings *g, size_t *head_sizes)
{
    head_sizes[GLOBAL] = hr_load_size(l, (hr_key){"attention.key_length"}, HR_REQUIRED, HR_MAX_HEAD_SIZE);
    head_sizes[WINDOWED] = hr_load_size(l, (hr_key){"attention.key_length_swa"}, HR_REQUIRED, HR_MAX_HEAD_SIZE);
    read_counts(l, kv_heads_key, HR_MAX_HEADS, g->kv_heads);
    read_counts(l, ffn_key, HR_MAX_FFN, g->ffn);
}

/* One member of per_layer_config, which transformers now writes in place of the two settings for global layers. */
static void read_exception(hr_loader *l, hr_gemma4_settings *g, const hr_json_member *member, size_t *head_sizes)
{
    char *end = NULL;
    const size_t layer = strtoul(member->key.string, &end, 10);
    const hr_json *fields = &member->value;
    if (end == member->key.string || *end != '\0' || layer >= l->shape->layers || !hr_json_is(fields, HR_JSON_OBJECT)) {
        hr_loader_fail(l, HR_ERROR_FORMAT,
                       "per_layer_config in config.json has \"%s\", which is no layer with its settings; correct it",
                       hr_printable(member->key.string, member->key.count).text);
        return;
    }
    for (size_t i = 0; i < fields->count; i++) {
        const hr_json *name = &fields->members[i].key;
        const hr_key key = {NULL, name->string, fields};
        size_t *head_size = &head_sizes[g->windows.sliding[layer]];
        if (hr_json_equals(name, "head_dim"))
            *head_size = hr_load_count(l, key, (int64_t)*head_size, HR_MAX_HEAD_SIZE);
        else if (hr_json_equals(name, "num_key_value_heads"))
            g->kv_heads[layer] = (uint32_t)hr_load_count(l, key, g->kv_heads[layer], HR_MAX_HEADS);
        else
            hr_loader_fail(l, HR_ERROR_UNSUPPORTED,
                           "per_layer_config in config.json sets %s, but only head_dim and num_key_value_heads may "
                           "differ between layers; use another model",
                           hr_printable(name->string, name->count).text);
    }
}

static void read_config_layers(hr_loader *l, hr_gemma4_settings *g, size_t *head_sizes)
{
    const hr_json *exceptions = hr_json_get(l->config, "per_layer_config");
    const bool is_listed = exceptions || hr_config_is_null(l, "per_layer_config");
    const size_t ffn = hr_load_size(l, (hr_key){NULL, "intermediate_size"}, 9216, HR_MAX_FFN / 2);
    const bool doubles = hr_load_flag(l, (hr_key){.config = "use_double_wide_mlp"}, false);
    size_t kv_heads[2];
    g->keys_as_values = hr_load_flag(l, (hr_key){.config = "attention_k_eq_v"}, false);
    kv_heads[GLOBAL] = kv_heads[WINDOWED] = hr_load_size(l, (hr_key){NULL, "num_key_value_heads"}, 4, HR_MAX_HEADS);
    head_sizes[GLOBAL] = head_sizes[WINDOWED] = hr_load_size(l, (hr_key){NULL, "head_dim"}, 256, HR_MAX_HEAD_SIZE);
    if (!is_listed)
        head_sizes[GLOBAL] = hr_load_size(l, (hr_key){NULL, "global_head_dim"}, 512, HR_MAX_HEAD_SIZE);
    if (!is_listed && g->keys_as_values)
        kv_heads[GLOBAL] =
            hr_load_size(l, (hr_key){NULL, "num_global_key_value_heads"}, (int64_t)kv_heads[GLOBAL], HR_MAX_HEADS);
    for (size_t i = 0; i < l->shape->layers; i++) {
        g->kv_heads[i] = (uint32_t)kv_heads[g->windows.sliding[i]];
        g->ffn[i] = (uint32_t)(doubles && i >= g->first_shared ? 2 * ffn : ffn);
    }
    if (exceptions && !hr_json_is(exceptions, HR_JSON_OBJECT))
        hr_loader_fail(l, HR_ERROR_FORMAT, "per_layer_config in config.json must be an object; correct it");
    for (size_t i = 0; exceptions && l->status == HR_OK && i < exceptions->count; i++)
        read_exception(l, g, &exceptions->members[i], head_sizes);
}

/* llama.cpp needs all of these, even where they are 0, and the windowed layers as a list. */
static void export_layers(hr_loader *l, const hr_gemma4_settings *g, const size_t *head_sizes)
{
    export_count(l, "attention.key_length", head_sizes[GLOBAL]);
    export_count(l, "attention.key_length_swa", head_sizes[WINDOWED]);
    export_counts(l, kv_heads_key, g->kv_heads);
    export_counts(l, ffn_key, g->ffn);
    export_count(l, "attention.shared_kv_layers", l->shape->layers - g->first_shared);
    export_count(l, "embedding_length_per_layer_input", g->input_width);
    export_count(l, "attention.sliding_window", g->windows.size);
    hr_gguf_put_array(l->metadata, hr_gguf_key(l, "attention.sliding_window_pattern").text, HR_GGUF_BOOL,
                      g->windows.sliding, l->shape->layers);
}

/* The settings that export_layers writes in its own way. */
static void load_pattern(hr_loader *l, hr_gemma4_settings *g, bool is_unified)
{
    hr_gguf_metadata *metadata = l->metadata;
    l->metadata = NULL;
    const size_t layers = l->shape->layers;
    g->windows = hr_load_windows(l, is_unified ? 1024 : 512, 6);
    if (!l->is_gguf)
        g->windows.sliding[layers - 1] = false; /* transformers overrules the config here */
    g->first_shared =
        layers - hr_load_count(l, (hr_key){"attention.shared_kv_layers", "num_kv_shared_layers"}, 0, HR_MAX_LAYERS);
    const hr_key width = {"embedding_length_per_layer_input", "hidden_size_per_layer_input"};
    const bool is_stated = l->is_gguf || hr_json_get(l->config, width.config) || hr_config_is_null(l, width.config);
    g->input_width = is_unified ? 0 : is_stated ? hr_load_count(l, width, 0, HR_MAX_FFN / layers) : 256;
    l->metadata = metadata;
}

static void check_layers(hr_loader *l, const hr_gemma4_settings *g)
{
    const hr_model_shape *s = l->shape;
    bool has_cache[2] = {false, false};
    for (size_t i = 0; i < s->layers; i++) {
        has_cache[g->windows.sliding[i]] |= i < g->first_shared && g->first_shared <= s->layers;
        if (!has_cache[g->windows.sliding[i]])
            hr_loader_fail(
                l, HR_ERROR_FORMAT,
                "%s leaves layer %zu with no earlier layer of its kind whose keys it could share; correct it",
                l->is_gguf ? "gemma4.attention.shared_kv_layers" : "num_kv_shared_layers in config.json", i);
        if (s->heads % g->kv_heads[i] != 0)
            hr_loader_fail(l, HR_ERROR_FORMAT,
                           "its %zu attention heads are not a multiple of the %u KV heads of layer %zu; correct the "
                           "model's settings",
                           s->heads, (unsigned)g->kv_heads[i], i);
    }
}

/* What transformers puts in a config that says nothing of RoPE. */
static const hr_json *usual_rope_config(hr_loader *l)
{
    static const char text[] = "{\"rope_parameters\": {\"full_attention\": "
                               "{\"rope_type\": \"proportional\", \"partial_rotary_factor\": 0.25}}}";
    const hr_json *config = NULL;
    if (hr_json_parse(hr_loader_arena(l), text, sizeof text - 1, "config.json", &config, NULL) != HR_OK)
        hr_loader_fail(l, HR_ERROR_MEMORY, "out of memory");
    return config;
}

static void load_kinds(hr_loader *l, hr_gemma4_settings *g, const size_t *head_sizes)
{
    const hr_rope global = {
        {"rope.freq_base", "rope_theta"}, 1e6, "full_attention", .has_factors = true, .head_size = head_sizes[GLOBAL]};
    const hr_rope local = {{"rope.freq_base_swa", "rope_local_base_freq"},
                           1e4,
                           "sliding_attention",
                           .unscaled = true,
                           .head_size = head_sizes[WINDOWED],
                           .count_key = "rope.dimension_count_swa"};
    const hr_json *config = l->config;
    if (!l->is_gguf && !hr_json_get(config, "rope_parameters"))
        l->config = usual_rope_config(l);
    g->kinds[GLOBAL] = hr_gemma_kind_of(head_sizes[GLOBAL], 0, hr_load_rope(l, &global));
    g->kinds[WINDOWED] = hr_gemma_kind_of(head_sizes[WINDOWED], g->windows.size, hr_load_rope(l, &local));
    l->config = config;

    /* llama.cpp needs the divisors of proportional RoPE, even for a model that has another. */
    float ones[HR_MAX_HEAD_SIZE / 2];
    for (size_t i = 0; i < HR_COUNT(ones); i++)
        ones[i] = 1;
    if (l->metadata && l->export->tensor_count == 0)
        hr_export_constants(l, "rope_freqs.weight", ones, head_sizes[GLOBAL] / 2);
}

void hr_gemma4_load_settings(hr_loader *l, hr_gemma4_settings *g)
{
    static const hr_expert_settings experts = {HR_REQUIRED, HR_REQUIRED, HR_REQUIRED, .used_key = "top_k_experts",
                                               .ffn_key = "moe_intermediate_size"};
    const hr_label type = hr_load_text(l, (hr_key){NULL, "model_type", l->source->config}, "");
    const bool is_unified = strstr(type.text, "unified") != NULL;
    hr_model_shape *s = l->shape;
    s->layers = hr_load_size(l, (hr_key){"block_count", "num_hidden_layers"}, 30, HR_MAX_LAYERS);
    s->hidden = hr_load_size(l, (hr_key){"embedding_length", "hidden_size"}, 2304, HR_MAX_HIDDEN);
    s->heads = hr_load_size(l, (hr_key){"attention.head_count", "num_attention_heads"}, 8, HR_MAX_HEADS);
    l->plan->context = hr_load_size(l, (hr_key){"context_length", "max_position_embeddings"},
                                    is_unified ? 262144 : 131072, HR_MAX_CONTEXT);
    g->epsilon = (float)hr_load_number(l, (hr_key){"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
                                       l->is_gguf ? HR_REQUIRED : 1e-6);
    g->soft_cap = (float)hr_load_number(l, (hr_key){"final_logit_softcapping", "final_logit_softcapping"}, 0);
    if (l->metadata && g->soft_cap == 0) /* llama.cpp would assume a cap */
        hr_gguf_put_f32(l->metadata, hr_gguf_key(l, "final_logit_softcapping").text, 0);

    size_t head_sizes[2];
    load_pattern(l, g, is_unified);
    (l->is_gguf ? read_gguf_layers : read_config_layers)(l, g, head_sizes);
    hr_expect_count(l, (hr_key){.gguf = "attention.value_length"}, head_sizes[GLOBAL]);
    hr_expect_count(l, (hr_key){.gguf = "attention.value_length_swa"}, head_sizes[WINDOWED]);
    check_layers(l, g);
    if (l->metadata)
        export_layers(l, g, head_sizes);
    load_kinds(l, g, head_sizes);

    s->ffn = g->ffn[0];
    s->kv_heads = g->kv_heads[0];
    s->head_size = head_sizes[g->windows.sliding[0]];
    if (l->is_gguf ? hr_load_count(l, (hr_key){.gguf = "expert_count"}, 0, HR_MAX_EXPERTS) != 0
                   : hr_load_flag(l, (hr_key){.config = "enable_moe_block"}, false))
        hr_load_expert_sizes(l, &experts);
}
