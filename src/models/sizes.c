/* A decoder's sizes, and which of its layers have a window. */
#include "models/parts.h"

#include "base/numbers.h"

void hr_check_heads(hr_loader *loader)
{
    const hr_model_shape *shape = loader->shape;
    if (shape->heads % shape->kv_heads != 0)
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "its %zu attention heads are not a multiple of its %zu KV heads; correct the model's settings",
                       shape->heads, shape->kv_heads);
    if (shape->head_size == 0 || shape->head_size > HR_MAX_HEAD_SIZE)
        hr_loader_fail(loader, HR_ERROR_LIMIT, "its head size is %zu, and headrace runs 1 to %d", shape->head_size,
                       HR_MAX_HEAD_SIZE);
}

/* A default that applies only if the config leaves `name` out: null asks for the `derived` value. */
static int64_t default_or(const hr_loader *loader, const char *name, int64_t fallback, size_t derived)
{
    return fallback == 0 || hr_config_is_null(loader, name) ? (int64_t)derived : fallback;
}

float hr_load_sizes(hr_loader *loader, const hr_size_defaults *defaults)
{
    static const hr_size_defaults in_gguf = {.layers = HR_REQUIRED,
                                             .hidden = HR_REQUIRED,
                                             .ffn = HR_REQUIRED,
                                             .heads = HR_REQUIRED,
                                             .context = HR_REQUIRED,
                                             .epsilon = HR_REQUIRED};
    const hr_size_defaults *d = loader->is_gguf ? &in_gguf : defaults;
    hr_model_shape *s = loader->shape;
    s->layers = hr_load_count(loader, (hr_key){"block_count", "num_hidden_layers"}, d->layers, HR_MAX_LAYERS);
    s->hidden = hr_load_count(loader, (hr_key){"embedding_length", "hidden_size"}, d->hidden, HR_MAX_HIDDEN);
    s->ffn = hr_load_count(loader, (hr_key){"feed_forward_length", "intermediate_size"}, defaults->ffn ? d->ffn : 0,
                           HR_MAX_FFN);
    s->heads = hr_load_count(loader, (hr_key){"attention.head_count", "num_attention_heads"}, d->heads, HR_MAX_HEADS);
    s->kv_heads = hr_load_count(loader, (hr_key){"attention.head_count_kv", "num_key_value_heads"},
                                default_or(loader, "num_key_value_heads", d->kv_heads, s->heads), HR_MAX_HEADS);
    s->head_size = hr_load_count(loader, (hr_key){"attention.key_length", "head_dim"},
                                 default_or(loader, "head_dim", d->head_size, s->hidden / s->heads), HR_MAX_HEAD_SIZE);
    hr_check_heads(loader);
    hr_expect_count(loader, (hr_key){.gguf = "attention.value_length"}, s->head_size);
    loader->plan->context =
        hr_load_count(loader, (hr_key){"context_length", "max_position_embeddings"}, d->context, HR_MAX_CONTEXT);
    return (float)hr_load_number(loader, (hr_key){"attention.layer_norm_rms_epsilon", "rms_norm_eps"}, d->epsilon);
}

static const char pattern_key[] = "attention.sliding_window_pattern";

static bool slides(size_t layer, size_t period)
{
    return period == 0 || (layer + 1) % period != 0;
}

void hr_read_layer_types(hr_loader *loader, const hr_json *types, const char *special, bool *flags)
{
    if (!hr_json_is(types, HR_JSON_ARRAY) || types->count != loader->shape->layers) {
        hr_loader_fail(loader, HR_ERROR_FORMAT, "layer_types in config.json must list %zu layers; correct it",
                       loader->shape->layers);
        return;
    }
    for (size_t i = 0; i < types->count; i++) {
        const char *type = hr_json_string(&types->items[i], "");
        flags[i] = strcmp(type, special) == 0;
        if (!flags[i] && strcmp(type, "full_attention") != 0)
            hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                           "layer_types in config.json has \"%s\"; headrace runs full_attention and %s",
                           hr_printable(type, strlen(type)).text, special);
    }
}

void hr_read_layer_flags(hr_loader *loader, const char *key, bool *flags)
{
    const hr_gguf_value *pattern = hr_gguf_setting(loader, key);
    for (size_t i = 0; i < loader->shape->layers; i++) {
        int64_t flag = 0;
        if (pattern->count != loader->shape->layers || !hr_gguf_integer(pattern, i, &flag))
            hr_loader_fail(loader, HR_ERROR_FORMAT,
                           "%s must have a flag for each of %zu layers; convert the model again",
                           hr_gguf_key(loader, key).text, loader->shape->layers);
        flags[i] = flag != 0;
    }
}

static bool has_period(const bool *flags, size_t layers, size_t period)
{
    for (size_t i = 0; i < layers; i++)
        if (flags[i] != slides(i, period))
            return false;
    return true;
}

size_t hr_layer_period(const bool *flags, size_t layers)
{
    size_t period = 1; /* if there is one, the first layer with no flag ends it */
    while (period <= layers && flags[period - 1])
        period++;
    return has_period(flags, layers, period) ? period : 0;
}

/* A period is written where one fits, since older releases of llama.cpp cannot read a list. */
static void export_windows(hr_loader *loader, const hr_windows *windows, size_t default_period)
{
    const size_t layers = loader->shape->layers;
    if (has_period(windows->sliding, layers, 1)) /* no layer slides */
        return;
    hr_gguf_put_u32(loader->metadata, hr_gguf_key(loader, "attention.sliding_window").text, (uint32_t)windows->size);
    if (has_period(windows->sliding, layers, default_period))
        return;
    const size_t period = hr_layer_period(windows->sliding, layers);
    if (period != 0)
        hr_gguf_put_u32(loader->metadata, hr_gguf_key(loader, pattern_key).text, (uint32_t)period);
    else
        hr_gguf_put_array(loader->metadata, hr_gguf_key(loader, pattern_key).text, HR_GGUF_BOOL, windows->sliding,
                          layers);
}

static hr_windows load_windows(hr_loader *loader, size_t default_size, size_t default_period, const bool *usual)
{
    /* The GGUF names are held back from a folder, since the pattern decides what is exported. */
    const hr_key size_key = {loader->is_gguf ? "attention.sliding_window" : NULL, "sliding_window"};
    const hr_key period_key = {loader->is_gguf ? pattern_key : NULL, "sliding_window_pattern"};
    const bool has_default = !loader->is_gguf && !hr_config_is_null(loader, size_key.config);
    hr_windows windows = {.size = hr_load_count(loader, size_key, has_default ? (int64_t)default_size : 0, INT32_MAX)};
    if (windows.size == 0) {
        if (!loader->is_gguf && default_period != 0)
            hr_loader_fail(loader, HR_ERROR_FORMAT, "sliding_window in config.json must be a number; correct it");
        return windows;
    }
    const hr_json *types = hr_json_get(loader->config, "layer_types");
    const hr_gguf_value *pattern = hr_gguf_setting(loader, pattern_key);
    if (types) {
        hr_read_layer_types(loader, types, "sliding_attention", windows.sliding);
    } else if (pattern && pattern->is_array) {
        hr_read_layer_flags(loader, pattern_key, windows.sliding);
    } else if (usual) {
        memcpy(windows.sliding, usual, sizeof windows.sliding);
    } else {
        const size_t period = hr_load_count(loader, period_key, (int64_t)default_period, INT32_MAX);
        for (size_t i = 0; i < loader->shape->layers; i++)
            windows.sliding[i] = slides(i, period);
    }
    if (loader->metadata)
        export_windows(loader, &windows, default_period);
    return windows;
}

hr_windows hr_load_windows(hr_loader *loader, size_t default_size, size_t default_period)
{
    return load_windows(loader, default_size, default_period, NULL);
}

hr_windows hr_load_irregular_windows(hr_loader *loader, const hr_windows *usual)
{
    return load_windows(loader, usual->size, 0, usual->sliding);
}
