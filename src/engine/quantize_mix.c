/* Which type each tensor gets. A name such as Q4_K_M tells users a size and a quality, so the choices are those that
 * llama-quantize makes under that name. */
#include "engine/quantize_mix.h"

#include <stdlib.h>
#include <strings.h>

#include "base/numbers.h"

static const hr_mix mixes[] = {
    {"q4_k_m", HR_Q4_K, HR_MIX_MEDIUM, 15}, /* the default */
    {"q4_k_s", HR_Q4_K, HR_MIX_SMALL, 14},  {"q5_k_m", HR_Q5_K, HR_MIX_MEDIUM, 17},
    {"q5_k_s", HR_Q5_K, HR_MIX_PLAIN, 16},  {"q4_k", HR_Q4_K, HR_MIX_MEDIUM, 15},
    {"q5_k", HR_Q5_K, HR_MIX_MEDIUM, 17},   {"q6_k", HR_Q6_K, HR_MIX_PLAIN, 18},
    {"q4_0", HR_Q4_0, HR_MIX_PLAIN, 2},     {"q5_0", HR_Q5_0, HR_MIX_PLAIN, 8},
    {"q8_0", HR_Q8_0, HR_MIX_PLAIN, 7},     {"f16", HR_F16, HR_MIX_PLAIN, 1},
    {"bf16", HR_BF16, HR_MIX_PLAIN, 32},    {"f32", HR_F32, HR_MIX_PLAIN, 0},
};

hr_status hr_mix_find(const char *name, const hr_mix **mix, hr_error *error)
{
    for (size_t i = 0; i < HR_COUNT(mixes); i++) {
        *mix = &mixes[i];
        if (name == NULL || strcasecmp(name, mixes[i].name) == 0)
            return HR_OK;
    }
    hr_bytes known = {0};
    for (size_t i = 0; i < HR_COUNT(mixes); i++)
        hr_bytes_printf(&known, "%s%s", i > 0 ? ", " : "", mixes[i].name);
    hr_error_set(error, HR_ERROR_ARGUMENT, "cannot quantise to the type \"%.100s\": choose one of %s", name,
                 known.failed ? "the documented types" : known.data);
    hr_bytes_free(&known);
    return HR_ERROR_ARGUMENT;
}

/* The first and the last eighth of the layers, and every third one between. */
static bool is_favoured(size_t layer, size_t layers)
{
    return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

static hr_type layer_type(const hr_mix *mix, const hr_model_shape *shape, size_t layer, const char *role)
{
    const bool is_value = strcmp(role, ".attn_v.weight") == 0 || strcmp(role, ".attn_qkv.weight") == 0;
    if (!is_value && strcmp(role, ".ffn_down.weight") != 0)
        return mix->type;
    if (mix->extra == HR_MIX_MEDIUM && is_favoured(layer, shape->layers))
        return HR_Q6_K;
    if (mix->extra == HR_MIX_SMALL && layer < (is_value ? 4 : shape->layers / 8))
        return HR_Q5_K;
    /* In Llama 70B, eight heads share each value matrix, so another bit for it costs little. */
    const bool is_70b = strcmp(shape->family, "llama") == 0 && shape->layers == 80 && shape->kv_heads != shape->heads;
    return is_value && is_70b && mix->type == HR_Q4_K ? HR_Q5_K : mix->type;
}

static hr_type wanted_type(const hr_mix *mix, const hr_model_shape *shape, const hr_export_tensor *tensor)
{
    if (tensor->is_vector || strcmp(tensor->name, "position_embd.weight") == 0)
        return HR_F32;
    if (strstr(tensor->name, ".ffn_gate_inp")) /* an error in a router changes a choice */
        return HR_F32;
    if (tensor->experts != 0 && tensor->matrix.type->type == HR_MXFP4) /* they were trained in it */
        return HR_MXFP4;
    if (hr_type_find(mix->type)->block_values == 1 || mix->type == HR_Q8_0)
        return mix->type;
    if (strcmp(tensor->name, "output.weight") == 0 || (shape->tied && strcmp(tensor->name, "token_embd.weight") == 0))
        return HR_Q6_K;
    if (strncmp(tensor->name, "blk.", strlen("blk.")) != 0)
        return mix->type;
    char *role = NULL;
    const size_t layer = strtoul(tensor->name + strlen("blk."), &role, 10);
    return layer_type(mix, shape, layer, role);
}

const hr_type_info *hr_mix_choose(const hr_mix *mix, const hr_model_shape *shape, const hr_export_tensor *tensor)
{
    const hr_type_info *type = hr_type_find(wanted_type(mix, shape, tensor));
    const size_t columns = tensor->matrix.columns;
    if (columns % type->block_values == 0)
        return type;
    /* GGUF cannot pad a row, so it takes a type with smaller blocks and no more error. For Q5_K llama-quantize takes
     * Q5_1, which we do not run. */
    type = hr_type_find(type->type == HR_Q4_K ? HR_Q5_0 : HR_Q8_0);
    return columns % type->block_values == 0 ? type : hr_type_find(HR_F16);
}
