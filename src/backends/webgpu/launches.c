/* The launches that the operators and the plans share. Each struct of parameters is the `Params` of its shader. */
#include "backends/webgpu/launches.h"

#include <math.h>

/* From this many tokens a panel is quicker. It has few workgroups, so one matrix needs more tokens than many experts
 * do. Both are estimates. */
enum { PANEL_FROM = 33, EXPERT_PANEL_FROM = 12 };

typedef struct product_parameters {
    uint32_t first_group, slices, segment_slices, tile_words, first_tile, end_tile, expert_tiles, rows, tokens, jobs,
        jobs_at, order_at, uses_of_x, x_at, x_stride, out_at, out_stride, bias_at, bias_type, addend_stride, factor_at,
        factor_stride, factor_step, activation, options, skip, notes_stride;
    float slack, root, alpha, cap, one;
} product_parameters;

static uint32_t offset_or_none(hr_wg_rows rows)
{
    return rows.buffer.handle ? (uint32_t)rows.at : UINT32_MAX;
}

/* The tiles that have a row of the result. */
static size_t used_tiles(const hr_wg_weight *weight)
{
    return hr_ceil_div(weight->rows * (weight->paired ? 2 : 1), HR_WG_TILE_ROWS);
}

size_t hr_wg_job_size(const hr_wg_gpu *gpu, const hr_wg_weight *weight, size_t tokens)
{
    if (gpu->has_one_product)
        return HR_WG_FEW_TOKENS;
    if (weight->experts > 0 ? tokens >= EXPERT_PANEL_FROM : tokens >= PANEL_FROM && weight->rows > HR_WG_TILE_ROWS)
        return HR_WG_PANEL;
    return tokens > 1 ? HR_WG_FEW_TOKENS : 1;
}

static float slack_of(const hr_wg_half_norm *norm, size_t width)
{
    return norm ? ldexpf(norm->epsilon * (float)width, -2 * HR_WG_SQUARES_SHIFT) : 0;
}

static product_parameters parameters_of(const hr_wg_product *p)
{
    const hr_wg_weight *weight = p->weight;
    const size_t slices = hr_ceil_div(weight->columns, HR_WG_SLICE);
    return (product_parameters){
        .slices = slices,
        .segment_slices = hr_ceil_div(slices, HR_WG_SEGMENTS),
        .tile_words = weight->tile_words,
        .expert_tiles = weight->experts > 0 ? weight->tiles : 0,
        .rows = weight->rows,
        .tokens = p->tokens,
        .order_at = 2 * p->tokens,
        .jobs_at = 3 * p->tokens,
        .uses_of_x = hr_max(p->routing.uses_of_x, 1),
        .x_at = p->x.at / 4,
        .x_stride = p->x.stride / 4,
        .out_at = p->out.at,
        .out_stride = p->out.stride,
        .bias_at = p->bias.at,
        .bias_type = p->bias_type,
        .addend_stride = p->addend.stride,
        .factor_at = p->factor.at,
        .factor_stride = p->factor.stride,
        .factor_step = !p->has_one_factor,
        .activation = p->activation,
        .options = (p->out.buffer.handle ? HR_WG_WRITES : 0) | (p->nominates ? HR_WG_CHOOSES : 0) |
                   (weight->paired ? HR_WG_PAIRED : 0) | (p->bias.buffer.handle ? HR_WG_BIASED : 0) |
                   (p->addend.buffer.handle ? HR_WG_ADDED : 0) | (p->factor.buffer.handle ? HR_WG_MULTIPLIED : 0) |
                   (p->accumulates ? HR_WG_ACCUMULATES : 0) | (p->norm ? HR_WG_STARTS_NORM : 0) |
                   (p->x.is_half_normed ? HR_WG_ENDS_NORM : 0),
        .skip = (uint32_t)p->skip,
        .notes_stride = p->norm ? p->norm->out.stride : 2 * used_tiles(weight),
        .slack = slack_of(p->norm, weight->rows),
        .root = ldexpf(sqrtf((float)weight->columns), -HR_WG_SQUARES_SHIFT),
        .alpha = p->alpha,
        .cap = p->cap,
        .one = 1,
    };
}

/* Idle threads cost a GPU little, so there the small matrices of the trial meet the kernels that a real model will. */
static size_t narrow_columns(const hr_wg_gpu *gpu)
{
    return gpu->is_software ? HR_WG_NARROW : HR_WG_SLICE;
}

void hr_wg_multiply(hr_wg_gpu *gpu, const hr_wg_product *p)
{
    const hr_wg_weight *weight = p->weight;
    const bool is_routed = weight->experts > 0;
    size_t size = is_routed ? p->routing.job_size : hr_wg_job_size(gpu, weight, p->tokens);
    if (p->nominates) /* which a panel cannot */
        size = hr_min(size, HR_WG_FEW_TOKENS);
    const size_t rows = size == HR_WG_PANEL ? HR_WG_PANEL : HR_WG_TILE_ROWS;
    product_parameters parameters = parameters_of(p);
    parameters.jobs = is_routed ? p->routing.jobs : hr_ceil_div(p->tokens, size);
    /* A narrow product is too short for a kernel of one token to gain anything. */
    const bool is_narrow = size != HR_WG_PANEL && weight->columns <= narrow_columns(gpu);
    /* Not the stand-in for an absent buffer: two products that both wrote it could not run side by side. */
    const hr_wg_buffer notes = p->norm ? p->norm->out.buffer : p->nominates ? gpu->notes : p->out.buffer;
    hr_wg_launch launch = {
        size == 1 && !is_narrow ? HR_WG_PRODUCT_ONE
        : size == HR_WG_PANEL   ? HR_WG_PRODUCT_PANEL
                                : HR_WG_PRODUCT_FEW,
        weight->type,
        HR_WG_PARAMETERS(parameters),
        .buffers = {[1] = p->x.buffer,
                    p->bias.buffer,
                    p->addend.buffer,
                    p->norm ? p->norm->weights : p->factor.buffer,
                    p->routing.routes,
                    p->out.buffer,
                    notes},
        .group_work = rows * weight->columns * hr_max(size, HR_WG_STREAM_WORK),
        .is_narrow = is_narrow,
    };
    for (size_t part = 0; part < weight->part_count; part++) {
        const size_t first = part * weight->part_tiles, end = first + weight->part_tiles;
        const size_t tiles = is_routed ? used_tiles(weight) : hr_min(end, used_tiles(weight)) - first;
        parameters.first_tile = first;
        parameters.end_tile = end;
        launch.buffers[0] = weight->parts[part];
        launch.groups = hr_ceil_div(tiles * HR_WG_TILE_ROWS, rows) * parameters.jobs;
        hr_wg_run(gpu, &launch);
    }
}

void hr_wg_expect_products(hr_wg_gpu *gpu, hr_type type)
{
    if (gpu->has_one_product)
        return;
    for (hr_wg_kernel kernel = HR_WG_PRODUCT_ONE; kernel <= HR_WG_PRODUCT_PANEL; kernel++)
        hr_wg_expect(gpu, kernel, type, false);
    hr_wg_expect(gpu, HR_WG_PRODUCT_FEW, type, true);
}

size_t hr_wg_candidate_bytes(const hr_wg_weight *weight)
{
    return used_tiles(weight) * 2 * sizeof(uint32_t);
}

void hr_wg_choose(hr_wg_gpu *gpu, const hr_wg_product *product, hr_wg_rows indices, hr_wg_rows values, float cap,
                  bool is_strict)
{
    const struct {
        uint32_t first_group, count, indices_at, values_at, is_strict;
        float cap;
    } parameters = {0, used_tiles(product->weight), offset_or_none(indices), offset_or_none(values), is_strict, cap};
    hr_wg_run(gpu, &(hr_wg_launch){HR_WG_CHOOSE, HR_WG_PARAMETERS(parameters),
                                   .buffers = {gpu->notes, indices.buffer, values.buffer}, .groups = product->tokens,
                                   .group_work = (uint64_t)parameters.count * HR_WG_STREAM_WORK,
                                   .is_narrow = parameters.count <= HR_WG_NARROW});
}

void hr_wg_weigh(hr_wg_gpu *gpu, const hr_wg_half_norm *norm, hr_wg_rows x, size_t tokens, size_t width)
{
    const struct {
        uint32_t first_group, tokens, width, in_stride, out_stride;
        float slack;
    } parameters = {0, tokens, width, x.stride, norm->out.stride, slack_of(norm, width)};
    hr_wg_run(gpu, &(hr_wg_launch){HR_WG_WEIGH, HR_WG_PARAMETERS(parameters),
                                   .buffers = {x.buffer, norm->weights, norm->out.buffer, norm->out.buffer},
                                   .groups = hr_wg_groups(HR_WG_WEIGH, tokens * hr_ceil_div(width, HR_WG_TILE_ROWS)),
                                   .group_work = hr_wg_threads(HR_WG_WEIGH) * HR_WG_TILE_ROWS * HR_WG_STREAM_WORK});
}

void hr_wg_normalise(hr_wg_gpu *gpu, const hr_wg_norm *n)
{
    const struct {
        uint32_t first_group, width, pieces, stride, x_at, residual_at, post_at, pre_at, w1_at, w1_type, w2_at, w2_type,
            is_centred, has_bias;
        float epsilon, weight_offset, post_scale;
    } parameters = {
        .width = n->width,
        .pieces = n->pieces,
        .stride = n->x.stride,
        .x_at = n->x.at,
        .residual_at = offset_or_none(n->residual),
        .post_at = n->post.at,
        .pre_at = offset_or_none(n->pre),
        .w1_at = n->w1.at,
        .w1_type = n->w1_type,
        .w2_at = n->w2.at,
        .w2_type = n->w2_type,
        .is_centred = n->is_centred,
        .has_bias = n->has_bias,
        .epsilon = n->epsilon,
        .weight_offset = n->one_plus ? 1 : 0,
        .post_scale = n->post_scale != 0 ? n->post_scale : 1,
    };
    hr_wg_run(gpu, &(hr_wg_launch){HR_WG_NORM, HR_WG_PARAMETERS(parameters),
                                   .buffers = {n->w1.buffer, n->w2.buffer, n->x.buffer, n->residual.buffer,
                                               n->post.buffer, n->pre.buffer},
                                   .groups = n->rows * n->pieces, .group_work = 4 * n->width * HR_WG_STREAM_WORK,
                                   .is_narrow = n->width <= HR_WG_NARROW});
}
