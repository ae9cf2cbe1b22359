/* RoPE's frequencies and their scaling.
 *
 * A frequency is multiplied by positions in the hundred thousands, so its last bit shows in the logits. Each step
 * here rounds to f32 where transformers does, and a number over a tensor is there a product with its reciprocal. */
#include "models/parts.h"

#include <math.h>

#include "base/elementary.h"
#include "base/numbers.h"

enum { MAX_PAIRS = HR_MAX_HEAD_SIZE / 2 };
#define STILL 1e30F /* the divisor by which GGUF says that a pair does not turn */

static const char factors_name[] = "rope_freqs.weight";
static const char long_name[] = "rope_factors_long.weight", short_name[] = "rope_factors_short.weight";
static const char original_key[] = "rope.scaling.original_context_length", scale_key[] = "rope.scaling.attn_factor";

typedef struct frequencies {
    float values[MAX_PAIRS];
    float periods[MAX_PAIRS]; /* base^(i / pairs), whose reciprocals are the values before any scaling */
    size_t pairs;
    float base;
    double scale; /* of the cosines and sines */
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

static bool is(const hr_label *type, const char *name)
{
    return strcmp(type->text, name) == 0;
}

static void fail_scaling(hr_loader *loader, const hr_label *type)
{
    hr_loader_fail(
        loader, HR_ERROR_UNSUPPORTED,
        "its RoPE scaling is \"%s\"; headrace runs linear, llama3, yarn, longrope and proportional, so use a "
        "model with one of those",
        type->text);
}

static void export_type(hr_loader *loader, const hr_rope *rope, const char *type)
{
    if (rope->unscaled)
        hr_loader_not_in_gguf(loader, "RoPE scaling of windowed layers");
    if (loader->metadata)
        hr_gguf_put_string(loader->metadata, hr_gguf_key(loader, "rope.scaling.type").text, type, strlen(type));
}

/* The context before it was stretched. As in transformers, a value at the top of the config wins. */
static size_t original_context(hr_loader *loader, const rope_config *config, const char *gguf)
{
    hr_key key = parameter(config, gguf, "original_max_position_embeddings");
    if (hr_json_get(loader->config, key.config))
        key.object = NULL;
    return hr_load_count(loader, key, (int64_t)loader->plan->context, HR_MAX_CONTEXT);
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
    const double trained = (double)original_context(loader, config, NULL);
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

/* YaRN */

static double yarn_scale(double factor, double strength)
{
    return factor <= 1 ? 1 : 0.1 * strength * hr_log(factor) + 1;
}

static double load_yarn_scale(hr_loader *loader, const rope_config *config, double factor)
{
    hr_refuse_setting(loader, (hr_key){.gguf = "rope.scaling.yarn_log_multiplier"}, "DeepSeek's form of YaRN");
    const double some = hr_load_number(loader, parameter(config, NULL, "mscale"), 0);
    const double all = hr_load_number(loader, parameter(config, NULL, "mscale_all_dim"), 0);
    const double usual = yarn_scale(factor, 1);
    /* llama.cpp's converter writes attention_factor here, or else attn_factor, a multiplier that transformers passes
     * over. YaRN's scale is never under 1, and that multiplier is: DeepSeek's Qwen 3 has 0.878. */
    if (loader->is_gguf) {
        const double stated = hr_load_number(loader, (hr_key){.gguf = "rope.scaling.yarn_attn_factor"}, 0);
        return stated >= 1 ? stated : usual;
    }
    const double scale =
        hr_load_number(loader, parameter(config, NULL, "attention_factor"),
                       some != 0 && all != 0 ? yarn_scale(factor, some) / yarn_scale(factor, all) : usual);
    /* llama.cpp passes over the key above, but multiplies the usual scale by this one. */
    if (loader->metadata && scale != usual)
        hr_gguf_put_f32(loader->metadata, hr_gguf_key(loader, scale_key).text, (float)(scale / usual));
    return scale;
}

/* The pair, as a real number, that turns so many times in the original context. */
static double pair_turning(const frequencies *f, double turns, size_t original)
{
    return (double)f->pairs * hr_log((double)original / (turns * 2 * M_PI)) / hr_log((double)f->base);
}

/* Pairs that turn often are left alone, those that turn less than once are slowed, and a ramp joins them. */
static void scale_yarn(hr_loader *loader, const hr_rope *rope, const rope_config *config, frequencies *f)
{
    export_type(loader, rope, "yarn");
    const size_t original = original_context(loader, config, original_key);
    const double factor = hr_load_number(loader, parameter(config, "rope.scaling.factor", "factor"),
                                         (double)loader->plan->context / (double)original);
    const double fast = hr_load_number(loader, parameter(config, "rope.scaling.yarn_beta_fast", "beta_fast"), 32);
    const double slow = hr_load_number(loader, parameter(config, "rope.scaling.yarn_beta_slow", "beta_slow"), 1);
    const hr_key rounding = parameter(config, "rope.scaling.yarn_truncate", "truncate");
    const bool rounded = hr_load_flag(loader, rounding, !(loader->is_gguf && rope->unrounded));
    if (loader->metadata)
        hr_gguf_put_bool(loader->metadata, hr_gguf_key(loader, rounding.gguf).text, rounded);
    if (hr_load_number(loader, (hr_key){.gguf = "rope.scaling.yarn_ext_factor"}, 1) != 1)
        hr_refuse_setting(loader, (hr_key){.gguf = "rope.scaling.yarn_ext_factor"}, "a weakened YaRN ramp");

    double low = pair_turning(f, fast, original), high = pair_turning(f, slow, original);
    low = fmax(rounded ? floor(low) : low, 0);
    high = fmin(rounded ? ceil(high) : high, (double)(2 * f->pairs - 1));
    const float span = (float)(high == low ? 0.001 : high - low);
    for (size_t i = 0; i < f->pairs; i++) {
        const float kept = 1 - fminf(fmaxf(((float)i - (float)low) / span, 0), 1);
        f->values[i] = 1 / ((float)factor * f->periods[i]) * (1 - kept) + f->values[i] * kept;
    }
    f->scale *= load_yarn_scale(loader, config, factor);
    /* Qwen's users turn YaRN on and leave max_position_embeddings as it was. */
    loader->plan->context = hr_max(loader->plan->context, (size_t)fmin(factor * (double)original, HR_MAX_CONTEXT));
}

/* LongRoPE */

static void read_factors(hr_loader *loader, const rope_config *config, const char *name, const char *tensor,
                         float *factors, size_t pairs)
{
    if (loader->is_gguf) {
        if (!hr_load_constants(loader, tensor, factors, pairs))
            hr_loader_fail(loader, HR_ERROR_FORMAT, "tensor %s is missing; convert or download the model again",
                           tensor);
        return;
    }
    const hr_json *list = hr_json_get(parameter(config, NULL, name).object, name);
    bool valid = hr_json_is(list, HR_JSON_ARRAY) && list->count == pairs;
    for (size_t i = 0; valid && i < pairs; i++) {
        const double factor = hr_json_number(&list->items[i], 0);
        valid = factor > 0 && factor < STILL;
        factors[i] = valid ? (float)factor : 1;
    }
    if (!valid)
        hr_loader_fail(loader, HR_ERROR_FORMAT, "%s in config.json must list %zu numbers above 0; correct it", name,
                       pairs);
    hr_export_constants(loader, tensor, factors, pairs);
}

/* Each pair has a factor for short texts and one for long. transformers switches as a text grows, which would change
 * the logits of earlier tokens, so here the context that was asked for decides. */
static void scale_long(hr_loader *loader, const hr_rope *rope, const rope_config *config, frequencies *f)
{
    if (!rope->has_long_factors)
        hr_loader_not_in_gguf(loader, "longrope RoPE scaling");
    const size_t own = loader->plan->context, original = original_context(loader, config, original_key);
    float longs[MAX_PAIRS] = {0}, shorts[MAX_PAIRS] = {0};
    read_factors(loader, config, "long_factor", long_name, longs, f->pairs);
    read_factors(loader, config, "short_factor", short_name, shorts, f->pairs);
    const float *factors = (loader->options.context != 0 ? loader->options.context : own) > original ? longs : shorts;
    for (size_t i = 0; i < f->pairs; i++)
        f->values[i] = 1 / (factors[i] * f->periods[i]);
    if (loader->is_gguf)
        return;
    const double factor = hr_load_number(loader, parameter(config, NULL, "factor"), (double)own / (double)original);
    const double usual = factor <= 1 || original == 1 ? 1 : sqrt(1 + hr_log(factor) / hr_log((double)original));
    f->scale = hr_load_number(loader, parameter(config, scale_key, "attention_factor"), usual);
}

/* Only the first pairs turn, but at the frequencies that they would have if all did. */
static void scale_proportional(hr_loader *loader, const hr_rope *rope, const rope_config *config, frequencies *f)
{
    if (!rope->has_factors)
        hr_loader_not_in_gguf(loader, "proportional RoPE");
    const double share = hr_load_number(loader, parameter(config, NULL, "partial_rotary_factor"), 1);
    const float factor = (float)hr_load_number(loader, parameter(config, NULL, "factor"), 1);
    float divisors[MAX_PAIRS];
    for (size_t i = 0; i < f->pairs; i++) {
        const bool turns = (double)(i + 1) <= share * (double)f->pairs;
        divisors[i] = turns ? factor : STILL;
        f->values[i] = turns ? f->values[i] / factor : 0;
    }
    hr_export_constants(loader, factors_name, divisors, f->pairs);
}

/* Choosing */

static void scale_from_config(hr_loader *loader, const hr_rope *rope, const rope_config *config, const hr_label *type,
                              frequencies *f)
{
    /* The first Phi-3 configs called LongRoPE "su" or "yarn". */
    if (is(type, "longrope") || (rope->has_long_factors && (is(type, "su") || is(type, "yarn")))) {
        scale_long(loader, rope, config, f);
    } else if (is(type, "linear")) {
        export_type(loader, rope, "linear");
        divide_all(f, hr_load_number(loader, parameter(config, "rope.scaling.factor", "factor"), HR_REQUIRED));
    } else if (is(type, "llama3")) {
        if (!rope->has_factors)
            hr_loader_not_in_gguf(loader, "llama3 RoPE scaling");
        scale_llama3(loader, config, f);
    } else if (is(type, "yarn")) {
        scale_yarn(loader, rope, config, f);
    } else if (is(type, "proportional")) {
        scale_proportional(loader, rope, config, f);
    } else if (!is(type, "default") && !is(type, "mrope")) {
        fail_scaling(loader, type);
    }
}

static void scale_from_gguf(hr_loader *loader, const hr_rope *rope, const rope_config *config, frequencies *f)
{
    if (!rope->unscaled) {
        /* Old files give a factor with no type, some under an older name. Phi's give only LongRoPE's tensors. */
        const hr_label type = hr_load_text(loader, (hr_key){.gguf = "rope.scaling.type"}, "linear");
        const char *name = hr_gguf_setting(loader, "rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
        const double factor = hr_load_number(loader, (hr_key){.gguf = name}, 0);
        f->scale = hr_load_number(loader, (hr_key){.gguf = scale_key}, 1);
        const bool has_long =
            hr_source_tensor(loader->source, long_name) || hr_source_tensor(loader->source, short_name);
        if (is(&type, "longrope") || (rope->has_long_factors && has_long))
            scale_long(loader, rope, config, f);
        else if (is(&type, "yarn"))
            scale_yarn(loader, rope, config, f);
        else if (is(&type, "linear"))
            divide_all(f, factor != 0 ? factor : 1);
        else if (!is(&type, "none"))
            fail_scaling(loader, &type);
    }
    float divisors[MAX_PAIRS];
    if (rope->has_factors && hr_load_constants(loader, factors_name, divisors, f->pairs))
        for (size_t i = 0; i < f->pairs; i++)
            f->values[i] = divisors[i] >= STILL ? 0 : f->values[i] / divisors[i];
}

/* M-RoPE shares the pairs among time, height and width. A text token has one position on all three, so the shares
 * change nothing here, and are only passed on. */
static void export_sections(hr_loader *loader, const hr_rope *rope, const rope_config *config)
{
    const hr_json *list = hr_json_get(parameter(config, NULL, "mrope_section").object, "mrope_section");
    int32_t sections[4] = {0};
    for (size_t i = 0; i < HR_COUNT(rope->sections); i++) {
        const bool listed = list && hr_json_is(list, HR_JSON_ARRAY) && i < list->count;
        const int64_t pairs = !list ? rope->sections[i] : listed ? hr_json_integer(&list->items[i], -1) : -1;
        if (pairs < 0 || pairs > MAX_PAIRS)
            hr_loader_fail(loader, HR_ERROR_FORMAT,
                           "mrope_section in config.json must list 3 counts of pairs; correct it");
        else
            sections[i] = (int32_t)pairs;
    }
    hr_gguf_put_array(loader->metadata, hr_gguf_key(loader, "rope.dimension_sections").text, HR_GGUF_I32, sections,
                      HR_COUNT(sections));
}

/* How many of a head's values the pairs cover. */
static size_t load_width(hr_loader *loader, const hr_rope *rope, const rope_config *config, const hr_label *type)
{
    const size_t head_size = rope->head_size != 0 ? rope->head_size : loader->shape->head_size;
    const hr_key key = {rope->count_key || rope->unscaled ? rope->count_key : "rope.dimension_count"};
    const double usual = rope->partial != 0 && !loader->is_gguf ? rope->partial : 1;
    const double share =
        is(type, "proportional") ? 1 : hr_load_number(loader, parameter(config, NULL, "partial_rotary_factor"), usual);
    if (share > 1 || (share != 1 && rope->partial == 0))
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED, "partial_rotary_factor in config.json must be %s1 in a %s model",
                       rope->partial != 0 ? "at most " : "", loader->family->name);
    size_t width = (size_t)((double)head_size * fmin(share, 1));
    if (rope->partial != 0)
        width = hr_load_count(loader, key, (int64_t)width, head_size);
    else
        hr_expect_count(loader, key, width);
    if (width % 2 != 0 || width == 0 || width > HR_MAX_HEAD_SIZE)
        hr_loader_fail(loader, HR_ERROR_FORMAT, "its %s is %zu, and RoPE needs an even one from 2 to %d",
                       width == head_size ? "head size" : "rotated width", width, HR_MAX_HEAD_SIZE);
    return width;
}

int32_t hr_load_rope(hr_loader *loader, const hr_rope *rope)
{
    const rope_config config = find_config(loader, rope);
    const hr_label type = scaling_type(loader, &config);
    const size_t width = load_width(loader, rope, &config, &type);
    const hr_key nested_base = parameter(&config, rope->base.gguf, "rope_theta");
    const float base = (float)hr_load_number(loader, nested_base.object ? nested_base : rope->base, rope->default_base);
    if (loader->metadata && rope->sections[0] != 0)
        export_sections(loader, rope, &config);
    if (loader->status != HR_OK)
        return HR_NONE;

    frequencies f = {.pairs = width / 2, .base = base, .scale = 1};
    for (size_t i = 0; i < f.pairs; i++) {
        const float exponent = (float)(2 * i) / (float)width;
        f.periods[i] = (float)hr_pow((double)base, (double)exponent);
        f.values[i] = 1 / f.periods[i];
    }
    if (loader->is_gguf)
        scale_from_gguf(loader, rope, &config, &f);
    else
        scale_from_config(loader, rope, &config, &type, &f);
    for (size_t i = 0; i < f.pairs; i++)
        if (!(f.values[i] >= 0 && isfinite(f.values[i] * (float)HR_MAX_CONTEXT)))
            hr_loader_fail(loader, HR_ERROR_FORMAT,
                           "its RoPE base and scaling, or %s, give a frequency of %g; the file is probably damaged",
                           factors_name, (double)f.values[i]);
    return hr_plan_rotation(loader->plan,
                            &(hr_rotation){f.values, f.pairs, rope->interleaved && loader->shape->gguf_order,
                                           f.scale != 1 ? (float)f.scale : 0});
}
