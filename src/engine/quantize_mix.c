/* Which type each tensor gets. A name such as Q4_K_M tells users a size and a quality, so the choices are those that
 * llama-quantize makes under that name. */
#include "engine/quantize_mix.h"

#include <stdlib.h>
#include <strings.h>

#include "base/numbers.h"

// clang-format off
static const hr_mix mixes[] = {
    {"q4_k_m", "q4_k", HR_Q4_K, 15, {HR_MIX_FAVOURED, HR_Q6_K}, {HR_MIX_FAVOURED, HR_Q6_K}}, /* the default */
    {"q4_k_s", NULL, HR_Q4_K, 14, {HR_MIX_FIRST_FOUR, HR_Q5_K}, {HR_MIX_FIRST_EIGHTH, HR_Q5_K}},
    {"q5_k_m", "q5_k", HR_Q5_K, 17, {HR_MIX_FAVOURED, HR_Q6_K}, {HR_MIX_FAVOURED, HR_Q6_K}},
    {"q5_k_s", NULL, HR_Q5_K, 16},
    {"q6_k", NULL, HR_Q6_K, 18},
    {"q3_k_l", NULL, HR_Q3_K, 13, {.otherwise = HR_Q5_K}, {.otherwise = HR_Q5_K}, {.otherwise = HR_Q5_K}},
    {"q3_k_m", "q3_k", HR_Q3_K, 12, {HR_MIX_FIRST_TWO, HR_Q5_K, HR_Q4_K}, {HR_MIX_FIRST_SIXTEENTH, HR_Q5_K, HR_Q4_K},
     {.otherwise = HR_Q4_K}},
    {"q3_k_s", NULL, HR_Q3_K, 11},
    {"q2_k", NULL, HR_Q2_K, 10, {HR_MIX_GROUPED, HR_Q4_K, HR_Q3_K}, {.otherwise = HR_Q3_K}, {.otherwise = HR_Q3_K}},
    {"iq4_xs", NULL, HR_IQ4_XS, 30, {HR_MIX_GROUPED, HR_Q5_K}, {HR_MIX_FIRST_EIGHTH, HR_Q5_K}},
    {"iq4_nl", NULL, HR_IQ4_NL, 25, {HR_MIX_GROUPED, HR_Q5_K}, {HR_MIX_FIRST_EIGHTH, HR_Q5_K}},
    {"mxfp4_moe", NULL, HR_MXFP4, 38},
    {"q4_0", NULL, HR_Q4_0, 2},
    {"q4_1", NULL, HR_Q4_1, 3},
    {"q5_0", NULL, HR_Q5_0, 8},
    {"q5_1", NULL, HR_Q5_1, 9},
    {"q8_0", NULL, HR_Q8_0, 7},
    {"f16", NULL, HR_F16, 1},
    {"bf16", NULL, HR_BF16, 32},
    {"f32", NULL, HR_F32, 0},
};
// clang-format on

static bool names_a_codebook(const char *name)
{
    return strncasecmp(name, "iq", 2) == 0 && name[2] >= '1' && name[2] <= '3' && name[3] == '_';
}

hr_status hr_mix_find(const char *name, const hr_mix **mix, hr_error *error)
{
    for (size_t i = 0; i < HR_COUNT(mixes); i++) {
        *mix = &mixes[i];
        if (name == NULL || strcasecmp(name, mixes[i].name) == 0 ||
            (mixes[i].alias && strcasecmp(name, mixes[i].alias) == 0))
            return HR_OK;
    }
    hr_bytes known = {0};
    for (size_t i = 0; i < HR_COUNT(mixes); i++)
        hr_bytes_printf(&known, "%s%s", i > 0 ? ", " : "", mixes[i].name);
    hr_error_set(error, HR_ERROR_ARGUMENT, "cannot quantise to the type \"%.100s\": %schoose one of %s", name,
                 names_a_codebook(name) ? "headrace runs the IQ1, IQ2 and IQ3 types but does not write them; " : "",
                 known.failed ? "the documented types" : known.data);
    hr_bytes_free(&known);
    return HR_ERROR_ARGUMENT;
}

/* A matrix is in layer `index` of the `count` that have its kind. */
typedef struct place {
    size_t index, count;
} place;

static bool holds(hr_mix_where where, const hr_model_shape *shape, place at)
{
    const size_t layer = at.index, layers = at.count;
    switch (where) {
    case HR_MIX_FIRST_TWO:
        return layer < 2;
    case HR_MIX_FIRST_FOUR:
        return layer < 4;
    case HR_MIX_FIRST_SIXTEENTH:
        return layer < layers / 16;
    case HR_MIX_FIRST_EIGHTH:
        return layer < layers / 8;
    case HR_MIX_FAVOURED:
        return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
    case HR_MIX_GROUPED:
        return shape->heads >= 4 * shape->kv_heads;
    case HR_MIX_NOWHERE:
        break;
    }
    return false;
}

static hr_type apply(const hr_mix *mix, const hr_mix_rule *rule, const hr_model_shape *shape, place at)
{
    return holds(rule->where, shape, at) ? rule->there : rule->otherwise != 0 ? rule->otherwise : mix->type;
}

/* Eight heads share each of its value matrices, so more bits for those cost little. */
static bool is_70b(const hr_model_shape *shape)
{
    return shape->layers == 80 && (strcmp(shape->family, "qwen2") == 0 ||
                                   (strcmp(shape->family, "llama") == 0 && shape->kv_heads != shape->heads));
}

static size_t layer_of(const char *name)
{
    return strtoul(name + strlen("blk."), NULL, 10);
}

static bool makes_values(const char *name)
{
    return strncmp(name, "blk.", strlen("blk.")) == 0 &&
           (hr_ends_with(name, ".attn_v.weight") || hr_ends_with(name, ".attn_qkv.weight"));
}

/* Some layers take their values from another, or from their keys. */
static place place_of_values(const hr_export *model, size_t layer)
{
    place at = {0};
    for (const hr_export_tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
        if (makes_values(t->name)) {
            at.index += layer_of(t->name) < layer;
            at.count++;
        }
    }
    return at;
}

static hr_type layer_type(const hr_mix *mix, const hr_export *model, const char *name)
{
    const hr_model_shape *shape = &model->shape;
    const place layer = {layer_of(name), shape->layers};
    /* With eight experts, as in Mixtral, attention is a small part of the whole. */
    const bool spares_attention = shape->experts == 8;
    if (makes_values(name)) {
        const hr_type type = apply(mix, &mix->values, shape, place_of_values(model, layer.index));
        return spares_attention ? HR_Q8_0 : is_70b(shape) && (type == HR_Q3_K || type == HR_Q4_K) ? HR_Q5_K : type;
    }
    if (spares_attention && hr_ends_with(name, ".attn_k.weight"))
        return HR_Q8_0;
    if (hr_ends_with(name, ".attn_output.weight")) {
        const hr_type type = mix->type;
        const bool is_coarse =
            type == HR_Q2_K || type == HR_Q3_K || type == HR_Q4_K || type == HR_IQ4_NL || type == HR_IQ4_XS;
        if (!spares_attention)
            return apply(mix, &mix->attention_output, shape, layer);
        return is_coarse && strcmp(mix->name, "q3_k_l") != 0 ? HR_Q5_K : type; /* llama-quantize leaves that one out */
    }
    return strstr(name, "ffn_down") ? apply(mix, &mix->ffn_output, shape, layer) : mix->type;
}

/* Small matrices that would lose much, and that llama.cpp wants as floats. */
static bool stays_f32(const hr_export_tensor *tensor)
{
    static const char *const endings[] = {"position_embd.weight", "token_types.weight", "ffn_gate_inp.weight",
                                          "ssm_conv1d.weight", "cls.output.weight"};
    for (size_t i = 0; i < HR_COUNT(endings); i++)
        if (hr_ends_with(tensor->name, endings[i]))
            return true;
    return tensor->is_vector || tensor->matrix.rows == 1;
}

static hr_type wanted_type(const hr_mix *mix, const hr_export *model, const hr_export_tensor *tensor)
{
    const hr_type_info *stored = tensor->matrix.type;
    if (stays_f32(tensor))
        return HR_F32;
    if (tensor->experts != 0 && stored->type == HR_MXFP4) /* they were trained in it */
        return HR_MXFP4;
    if (hr_type_find(mix->type)->block_values == 1)
        return mix->type;
    if (strcmp(tensor->name, "per_layer_model_proj.weight") == 0)
        return stored->block_values == 1 ? stored->type : HR_F16;
    if (mix->type == HR_MXFP4)
        return strstr(tensor->name, "_exps.") ? HR_MXFP4 : HR_Q8_0;
    if (strcmp(tensor->name, "output.weight") == 0 ||
        (model->shape.tied && hr_ends_with(tensor->name, "token_embd.weight")))
        return mix->type == HR_Q8_0 ? HR_Q8_0 : HR_Q6_K;
    return strncmp(tensor->name, "blk.", strlen("blk.")) == 0 ? layer_type(mix, model, tensor->name) : mix->type;
}

/* GGUF cannot pad a row, so one that a type does not divide takes a type with smaller blocks and no more error. */
static const hr_type_info *fitting_type(hr_type wanted, size_t columns)
{
    static const hr_type smaller[][2] = {{HR_Q2_K, HR_Q4_0}, {HR_Q3_K, HR_Q4_0}, {HR_IQ4_XS, HR_IQ4_NL},
                                         {HR_Q4_K, HR_Q5_0}, {HR_Q5_K, HR_Q5_1}, {HR_Q6_K, HR_Q8_0}};
    const hr_type_info *type = hr_type_find(wanted);
    for (size_t i = 0; i < HR_COUNT(smaller); i++)
        if (smaller[i][0] == wanted && columns % type->block_values != 0)
            type = hr_type_find(smaller[i][1]);
    return columns % type->block_values == 0 ? type : hr_type_find(HR_F16);
}

const hr_type_info *hr_mix_choose(const hr_mix *mix, const hr_export *model, const hr_export_tensor *tensor)
{
    return fitting_type(wanted_type(mix, model, tensor), tensor->matrix.columns);
}
