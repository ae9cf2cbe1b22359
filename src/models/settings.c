/* Reading a model's settings from GGUF metadata or config.json, with their kinds and ranges checked. */
#include "models/loader.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/numbers.h"

hr_label hr_gguf_key(const hr_loader *loader, const char *name)
{
    hr_label key = {0};
    (void)snprintf(key.text, sizeof key.text, "%s.%s", loader->family->name, name);
    return key;
}

const hr_gguf_value *hr_gguf_setting(const hr_loader *loader, const char *name)
{
    return loader->is_gguf && name ? hr_source_value(loader->source, hr_gguf_key(loader, name).text) : NULL;
}

static const hr_json *config_setting(const hr_loader *loader, hr_key key)
{
    return key.config ? hr_json_get(key.object ? key.object : loader->config, key.config) : NULL;
}

static bool is_set(const hr_loader *loader, hr_key key)
{
    return hr_gguf_setting(loader, key.gguf) || config_setting(loader, key);
}

bool hr_config_is_null(const hr_loader *loader, const char *name)
{
    if (!loader->config || hr_json_get(loader->config, name))
        return false;
    for (size_t i = 0; i < loader->config->count; i++)
        if (hr_json_equals(&loader->config->members[i].key, name))
            return true;
    return false;
}

/* How an error names a setting. */
static hr_label describe(const hr_loader *loader, hr_key key)
{
    if (loader->is_gguf)
        return hr_gguf_key(loader, key.gguf);
    hr_label label = {0};
    (void)snprintf(label.text, sizeof label.text, "%s in config.json", key.config);
    return label;
}

static void fail_kind(hr_loader *loader, hr_key key, const char *kind)
{
    hr_loader_fail(loader, HR_ERROR_FORMAT, "%s must be %s; correct it, or download the model again",
                   describe(loader, key).text, kind);
}

/* The value of a setting that is there, or NaN if it is not one number. Flags count as 0 and 1 in GGUF only. */
static double number_of(const hr_loader *loader, hr_key key)
{
    const hr_gguf_value *value = hr_gguf_setting(loader, key.gguf);
    double number = NAN;
    if (value)
        return !value->is_array && hr_gguf_number(value, 0, &number) ? number : NAN;
    return hr_json_number(config_setting(loader, key), NAN);
}

/* Gives 1 after a failure, which is safe to divide by. */
static double load_positive(hr_loader *loader, hr_key key, double fallback, double limit, bool whole)
{
    if (!is_set(loader, key)) {
        if (fallback >= 0)
            return fallback;
        hr_loader_fail(loader, HR_ERROR_FORMAT, "%s is missing; convert or download the model again",
                       describe(loader, key).text);
        return 1;
    }
    const double value = number_of(loader, key);
    if (value == 0 && fallback == 0)
        return 0;
    if (!(value >= FLT_MIN) || (whole && value != floor(value))) {
        fail_kind(loader, key, whole ? "one whole number above 0" : "one number above 0");
        return 1;
    }
    if (value > limit) {
        hr_loader_fail(loader, HR_ERROR_LIMIT, "%s is %.10g, and the limit is %.10g; the file is probably damaged",
                       describe(loader, key).text, value, limit);
        return 1;
    }
    return value;
}

size_t hr_load_count(hr_loader *loader, hr_key key, int64_t fallback, size_t limit)
{
    const size_t count = (size_t)load_positive(loader, key, (double)fallback, (double)limit, true);
    if (loader->metadata && key.gguf && count != 0)
        hr_gguf_put_u32(loader->metadata, hr_gguf_key(loader, key.gguf).text, (uint32_t)count);
    return count;
}

size_t hr_load_size(hr_loader *loader, hr_key key, int64_t usual, size_t limit)
{
    return hr_load_count(loader, key, loader->is_gguf ? HR_REQUIRED : usual, limit);
}

double hr_load_number(hr_loader *loader, hr_key key, double fallback)
{
    const double number = load_positive(loader, key, fallback, FLT_MAX, false);
    if (loader->metadata && key.gguf && number != 0)
        hr_gguf_put_f32(loader->metadata, hr_gguf_key(loader, key.gguf).text, (float)number);
    return number;
}

bool hr_load_flag(hr_loader *loader, hr_key key, bool fallback)
{
    if (!is_set(loader, key))
        return fallback;
    const hr_json *value = config_setting(loader, key);
    if (hr_json_is(value, HR_JSON_BOOL))
        return value->boolean;
    const double number = number_of(loader, key);
    if (number != 0 && number != 1)
        fail_kind(loader, key, "true or false");
    return number == 1;
}

hr_label hr_load_text(hr_loader *loader, hr_key key, const char *fallback)
{
    const hr_json *value = config_setting(loader, key);
    if (hr_json_is(value, HR_JSON_STRING))
        return hr_printable(value->string, value->count);
    const char *text = NULL;
    size_t cursor = 0, length = 0;
    if (hr_gguf_next_string(hr_gguf_setting(loader, key.gguf), &cursor, &text, &length))
        return hr_printable(text, length);
    if (is_set(loader, key))
        fail_kind(loader, key, "a string");
    return hr_printable(fallback, strlen(fallback));
}

void hr_expect_count(hr_loader *loader, hr_key key, size_t wanted)
{
    const size_t found = hr_load_count(loader, key, (int64_t)wanted, UINT32_MAX);
    if (found != wanted)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED, "%s is %zu, but this model can only be run with %zu",
                       describe(loader, key).text, found, wanted);
}

void hr_refuse_setting(hr_loader *loader, hr_key key, const char *feature)
{
    if (is_set(loader, key) && hr_json_bool(config_setting(loader, key), true) && number_of(loader, key) != 0)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED, "%s asks for %s, which headrace cannot run; use another model",
                       describe(loader, key).text, feature);
}

hr_activation hr_load_activation(hr_loader *loader, const char *config_key, hr_activation usual)
{
    /* transformers has several spellings of the tanh formula. Its plain "gelu" is the erf one, which differs. */
    static const struct {
        const char *name;
        hr_activation activation;
    } known[] = {
        {"silu", HR_SILU},           {"swish", HR_SILU},
        {"gelu_new", HR_GELU_TANH},  {"gelu_pytorch_tanh", HR_GELU_TANH},
        {"gelu_fast", HR_GELU_TANH}, {"gelu", HR_GELU_ERF},
    };
    const hr_key key = {"hidden_activation", config_key};
    if (!is_set(loader, key))
        return usual;
    const hr_label name = hr_load_text(loader, key, "");
    for (size_t i = 0; i < HR_COUNT(known); i++) {
        if (strcmp(name.text, known[i].name) != 0)
            continue;
        if (known[i].activation != usual) /* llama.cpp would not read the key for these families */
            hr_loader_not_in_gguf(loader, config_key);
        return known[i].activation;
    }
    hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                   "%s is \"%s\"; the activations that headrace runs are silu, gelu and gelu_new",
                   describe(loader, key).text, name.text);
    return usual;
}
