/* RoPE's frequencies and their scaling.
 *
 * A frequency is multiplied by positions in the hundred thousands, so its last bit shows in the logits. Each step
 * here rounds to f32 where transformers does, and a number over a tensor is there a product with its reciprocal. */
#include "models/parts.h"

#include <math.h>

#include "base/numbers.h"

enum { MAX_PAIRS = HR_MAX_HEAD_SIZE / 2 };
static const char factors_name[] = "rope_freqs.weight";

typedef struct frequencies {
    float values[MAX_PAIRS];
    size_t pairs;
} frequencies;

/* Where a config holds one rotation's parameters: rope_scaling before transformers 5, and rope_parameters since. */
typedef struct rope_config {
    const hr_json *scaling, *parameters;
} rope_config;

static const hr_json *object_in(hr_loader *loader, const hr_json *parent, const char *name)
{
    const hr_json *value = hr_json_get(parent, name);
    if (!value || hr_json_is(value, HR_JSON_OBJECT))
        return value;
    hr_loader_fail(loader, HR_ERROR_FORMAT, "%s in config.json must be an object or null; correct it", name);
    return NULL;
}

static rope_config find_config(hr_loader *loader, const hr_rope *rope)
{
    rope_config config = {.scaling = rope->unscaled ? NULL : object_in(loader, loader->config, "rope_scaling"),
                          .parameters = object_in(loader, loader->config, "rope_parameters")};
    const bool by_type =
        hr_json_get(config.parameters, "full_attention") || hr_json_get(config.parameters, "sliding_attention");
    if (config.parameters && config.parameters->count != 0 && by_type != (rope->layer_type != NULL))
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "rope_parameters in config.json must%s have an entry for each type of layer in a %s model",
                       by_type ? " not" : "", loader->family->name);
    if (rope->layer_type)
        config.parameters = object_in(loader, config.parameters, rope->layer_type);
    return config;
}

/* The key of a parameter, in whichever object has it; otherwise at the top, where old configs keep some. */
static hr_key parameter(const rope_config *config, const char *gguf, const char *name)
{
    const hr_json *object = hr_json_get(config->parameters, name) ? config->parameters : NULL;
    return (hr_key){gguf, name, hr_json_get(config->scaling, name) ? config->scaling : object};
}

static hr_label scaling_type(hr_loader *loader, const rope_config *config)
{
    const hr_json *object = config->scaling && config->scaling->count != 0 ? config->scaling : config->parameters;
    const char *name = hr_json_get(object, "rope_type") ? "rope_type" : "type";
    if (hr_json_get(object, "factor") && !hr_json_get(object, name))
        hr_loader_fail(loader, HR_ERROR_FORMAT, "config.json has a RoPE factor but no rope_type beside it; add one");
    return hr_load_text(loader, (hr_key){.config = object ? name : NULL, .object = object}, "default");
}

static void fail_scaling(hr_loader *loader, const hr_label *type)
{
    hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                   "its RoPE scaling is \"%s\"; headrace runs linear and llama3, so use a model with one of those",
                   type->text);
}

static void divide_all(frequencies *f, double factor)
{
    for (size_t i = 0; i < f->pairs; i++)
        f->values[i] /= (float)factor;
}

/* Llama 3 slows the long waves by `factor`, leaves the short ones, and blends those between. */
static void scale_llama3(hr_loader *loader, const rope_config *config, frequencies *f)
{
    const float factor = (float)hr_load_number(loader, parameter(config, NULL, "factor"), HR_REQUIRED);
    const double low = hr_load_number(loader, parameter(config, NULL, "low_freq_factor"), HR_REQUIRED);
    const double high = hr_load_number(loader, parameter(config, NULL, "high_freq_factor"), HR_REQUIRED);
    const double trained = hr_load_number(loader, parameter(config, NULL, "original_max_position_embeddings"),
                                          (double)loader->plan->context);
    float divisors[MAX_PAIRS];
    for (size_t i = 0; i < f->pairs; i++) {
        const float plain = f->values[i], wavelength = 1 / plain * (float)(2 * M_PI);
        if (wavelength > (float)(trained / low)) {
            f->values[i] = plain / factor;
        } else if (wavelength >= (float)(trained / high)) {
            const float blend = (1 / wavelength * (float)trained - (float)low) / (float)(high - low);
            f->values[i] = (1 - blend) * plain / factor + blend * plain;
        }
        divisors[i] = plain / f->values[i];
    }
    hr_export_constants(loader, factors_name, divisors, f->pairs);
}

static void scale_from_config(hr_loader *loader, const hr_rope *rope, const rope_config *config, frequencies *f)
{
    if (hr_load_number(loader, parameter(config, NULL, "partial_rotary_factor"), 1) != 1)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED, "partial_rotary_factor in config.json must be 1 in a %s model",
                       loader->family->name);
    const hr_label type = scaling_type(loader, config);
    if (strcmp(type.text, "linear") == 0) {
        if (rope->unscaled)
            hr_loader_not_in_gguf(loader, "RoPE scaling of windowed layers");
        if (loader->metadata)
            hr_gguf_put_string(loader->metadata, hr_gguf_key(loader, "rope.scaling.type").text, type.text,
                               strlen(type.text));
        divide_all(f, hr_load_number(loader, parameter(config, "rope.scaling.factor", "factor"), HR_REQUIRED));
    } else if (strcmp(type.text, "llama3") == 0) {
        if (!rope->has_factors)
            hr_loader_not_in_gguf(loader, "llama3 RoPE scaling");
        scale_llama3(loader, config, f);
    } else if (strcmp(type.text, "default") != 0) {
        fail_scaling(loader, &type);
    }
}

static void scale_from_gguf(hr_loader *loader, const hr_rope *rope, frequencies *f)
{
    float divisors[MAX_PAIRS];
    if (rope->has_factors && hr_load_constants(loader, factors_name, divisors, f->pairs))
        for (size_t i = 0; i < f->pairs; i++)
            f->values[i] /= divisors[i];
    if (rope->unscaled)
        return;
    /* Old files give a factor with no type, some under an older name. */
    const hr_label type = hr_load_text(loader, (hr_key){.gguf = "rope.scaling.type"}, "linear");
    const char *name = hr_gguf_setting(loader, "rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
    const double factor = hr_load_number(loader, (hr_key){.gguf = name}, 0);
    if (strcmp(type.text, "linear") == 0)
        divide_all(f, factor != 0 ? factor : 1);
    else if (strcmp(type.text, "none") != 0)
        fail_scaling(loader, &type);
    if (hr_load_number(loader, (hr_key){.gguf = "rope.scaling.attn_factor"}, 1) != 1)
        hr_refuse_setting(loader, (hr_key){.gguf = "rope.scaling.attn_factor"}, "RoPE that scales attention");
}

int32_t hr_load_rope(hr_loader *loader, const hr_rope *rope)
{
    const size_t head_size = loader->shape->head_size;
    if (head_size % 2 != 0)
        hr_loader_fail(loader, HR_ERROR_FORMAT, "its head size is %zu, and RoPE needs an even one", head_size);
    const rope_config config = find_config(loader, rope);
    const hr_key nested_base = parameter(&config, rope->base.gguf, "rope_theta");
    const float base = (float)hr_load_number(loader, nested_base.object ? nested_base : rope->base, rope->default_base);
    if (loader->status != HR_OK)
        return HR_NONE;

    frequencies f = {.pairs = head_size / 2};
    for (size_t i = 0; i < f.pairs; i++) {
        const float exponent = (float)(2 * i) / (float)head_size;
        f.values[i] = 1 / (float)pow((double)base, (double)exponent); /* powf's last bit depends on the C library */
    }
    if (loader->is_gguf)
        scale_from_gguf(loader, rope, &f);
    else
        scale_from_config(loader, rope, &config, &f);
    for (size_t i = 0; i < f.pairs; i++)
        if (!(f.values[i] >= 0 && isfinite(f.values[i] * (float)HR_MAX_CONTEXT)))
            hr_loader_fail(loader, HR_ERROR_FORMAT,
                           "its RoPE base and scaling, or %s, give a frequency of %g; the file is probably damaged",
                           factors_name, (double)f.values[i]);
    return hr_plan_rotation(loader->plan, &(hr_rotation){f.values, f.pairs, rope->interleaved && loader->is_gguf});
}
