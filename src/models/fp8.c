/* FP8 checkpoints. A weight is its code times the scale of its tile, which may be the whole tensor, a row, or a block
 * of 128 x 128. Despite its name, weight_scale_inv multiplies too. */
#include "models/fp8.h"

#include <math.h>

#include "formats/blocks.h"
#include "models/tensors.h"

/* How the scales cut one dimension. */
typedef struct cut {
    size_t count, size;
} cut;

typedef struct scaled_codes {
    const uint8_t *codes;
    const hr_tensor *scales;
    size_t rows, columns; /* of one matrix of the stack */
    cut down, across;
} scaled_codes;

bool hr_is_fp8(const hr_loader *loader, const hr_tensor *tensor)
{
    return tensor && !loader->is_gguf && strcmp(tensor->type_name, "F8_E4M3") == 0;
}

static const hr_json *scheme_of(const hr_loader *loader)
{
    const hr_json *config = loader->source->config, *scheme = hr_json_get(config, "quantization_config");
    return scheme ? scheme : hr_json_get(hr_json_get(config, "text_config"), "quantization_config");
}

bool hr_is_activation_scale(const hr_loader *loader, const char *name)
{
    static const char *const endings[] = {".input_scale", "activation_scale", ".q_scale",
                                          ".k_scale",     ".v_scale",         ".kv_scale"};
    for (size_t i = 0; i < HR_COUNT(endings); i++)
        if (hr_ends_with(name, endings[i]))
            return scheme_of(loader) != NULL;
    return false;
}

static void make_blocks(const void *recipe, size_t row, size_t first, size_t columns, uint8_t *to)
{
    const scaled_codes *s = recipe;
    const hr_type_info *type = s->scales->type;
    const size_t scale_row = row / s->rows * s->down.count + row % s->rows / s->down.size;
    const uint8_t *scales = s->scales->data + scale_row * s->across.count * type->block_bytes;
    for (size_t column = first; column < first + columns; column += HR_SMALL_BLOCK, to += sizeof(hr_fp8_block)) {
        hr_fp8_block block = {0};
        memcpy(block.codes, s->codes + row * s->columns + column, hr_min(HR_SMALL_BLOCK, s->columns - column));
        uint8_t carries = 0; /* only a NaN code carries into the top bit */
        for (size_t i = 0; i < HR_SMALL_BLOCK; i++)
            carries |= (uint8_t)((block.codes[i] & 0x7f) + 1);
        float scale = NAN;
        if (carries < 0x80)
            type->decode(scales + column / s->across.size * type->block_bytes, &scale, 1);
        memcpy(block.scale, &scale, sizeof scale);
        memcpy(to, &block, sizeof block);
    }
}

static void release_codes(const void *recipe, size_t first, size_t rows)
{
    const scaled_codes *s = recipe;
    hr_mapping_release(s->codes + first * s->columns, rows * s->columns);
}

/* The rows (0) or the columns (1) of a tile as the config states them, or 0. */
static size_t stated_tile(const hr_loader *loader, size_t dimension)
{
    const hr_json *scheme = scheme_of(loader), *groups = hr_json_get(scheme, "config_groups");
    const hr_json *tile = hr_json_get(scheme, "weight_block_size");
    for (size_t i = 0; !tile && hr_json_is(groups, HR_JSON_OBJECT) && i < groups->count; i++)
        tile = hr_json_get(hr_json_get(&groups->members[i].value, "weights"), "block_structure");
    const int64_t size =
        tile && hr_json_is(tile, HR_JSON_ARRAY) && tile->count == 2 ? hr_json_integer(&tile->items[dimension], 0) : 0;
    return size > 0 ? (size_t)size : 0;
}

/* The size is 0 if `count` scales cannot cut `lines`. The last tile may be short, but only if its size is stated. */
static cut cut_of(size_t lines, size_t count, size_t stated)
{
    if (count == 0)
        return (cut){0};
    if (count == 1 || count == lines)
        return (cut){count, lines / count};
    if (stated != 0)
        return (cut){count, hr_ceil_div(lines, stated) == count ? stated : 0};
    return (cut){count, lines % count == 0 ? lines / count : 0};
}

static const hr_tensor *claim_scales(hr_loader *loader, const char *name)
{
    const hr_tensor *scales = hr_source_tensor(loader->source, hr_expand_name(name, "_scale_inv", 0, "").text);
    if (!scales)
        scales = hr_source_tensor(loader->source, hr_expand_name(name, "_scale", 0, "").text);
    if (!scales)
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "tensor %s has type F8_E4M3, but no %s_scale or %s_scale_inv; download the model again", name,
                       name, name);
    else if (!scales->type)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "tensor %s has type %s, and headrace runs FP8 only with scales in F32, F16 or BF16; use the "
                       "original model, or a GGUF file of it",
                       scales->name, scales->type_name);
    else
        return hr_claim_tensor(loader, scales->name, scales->shape, scales->dimensions);
    return NULL;
}

bool hr_take_fp8(hr_loader *loader, const char *name, size_t stack, size_t rows, size_t columns, hr_matrix *matrix)
{
    const hr_tensor *codes = hr_claim_tensor(loader, name, (size_t[]){stack, rows, columns}, 3);
    const hr_tensor *scales = codes ? claim_scales(loader, name) : NULL;
    scaled_codes *recipe = scales ? hr_loader_alloc(loader, 1, sizeof *recipe) : NULL;
    if (!recipe)
        return false;
    /* With fewer dimensions than the codes, the scales are for whole rows or whole matrices. */
    const size_t count = scales->bytes / scales->type->block_bytes;
    const size_t across =
        scales->dimensions >= hr_max(codes->dimensions, 2) ? scales->shape[scales->dimensions - 1] : 1;
    const size_t down = count == 0 || count % hr_size_mul(stack, across) != 0 ? 0 : count / stack / across;
    *recipe = (scaled_codes){codes->data,
                             scales,
                             rows,
                             columns,
                             cut_of(rows, down, stated_tile(loader, 0)),
                             cut_of(columns, across, stated_tile(loader, 1))};
    if (codes->bytes != hr_size_mul(hr_size_mul(stack, rows), columns))
        hr_loader_fail(loader, HR_ERROR_FORMAT, "the data of tensor %s do not fit its shape; download the model again",
                       name);
    else if (recipe->down.size == 0 || recipe->across.size == 0)
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "the shape of tensor %s fits neither its weights nor the block size in config.json; check that "
                       "they belong to the same model",
                       scales->name);
    else if (across > 1 && recipe->across.size % HR_SMALL_BLOCK != 0)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "tensor %s has a scale for every %zu columns, and headrace needs a multiple of %d; use the "
                       "original model, or a GGUF file of it",
                       scales->name, recipe->across.size, HR_SMALL_BLOCK);
    if (loader->status != HR_OK)
        return false;
    *matrix = (hr_matrix){.type = hr_type_find(HR_FP8),
                          .rows = stack * rows,
                          .columns = columns,
                          .make = make_blocks,
                          .recipe = recipe,
                          .release = release_codes};
    hr_count_tensor(loader, matrix->type, codes->bytes + scales->bytes, codes->bytes);
    return true;
}
