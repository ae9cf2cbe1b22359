/* The launches that the operators and the plans share. Offsets and strides count values of 4 bytes. */
#ifndef HR_BACKENDS_WEBGPU_LAUNCHES_H
#define HR_BACKENDS_WEBGPU_LAUNCHES_H

#include "backends/webgpu/weights.h"

/* Rows in a buffer, or an operand that is absent. */
typedef struct hr_wg_rows {
    hr_wg_buffer buffer;
    size_t at, stride;
    bool is_half_normed; /* as halves.wgsl says, so only a product can read them */
} hr_wg_rows;
#define HR_WG_NO_ROWS ((hr_wg_rows){.at = 0})

/* The stride of rows that a product reads. */
static inline size_t hr_wg_stride(size_t width)
{
    return hr_round_up(width, HR_WG_SLICE);
}

static inline size_t hr_wg_half_normed_stride(size_t width)
{
    return hr_wg_stride(width) + hr_wg_stride(width) / HR_WG_TILE_ROWS;
}

static inline size_t hr_wg_groups(hr_wg_kernel kernel, size_t threads)
{
    return hr_ceil_div(threads, hr_wg_threads(kernel));
}

/* What a kernel that only streams memory costs for each value, in multiply-adds. */
enum { HR_WG_STREAM_WORK = 8 };

/* The picks of experts, as routes.wgsl lays them out. */
typedef struct hr_wg_routing {
    hr_wg_buffer routes;
    size_t jobs;
    size_t job_size;  /* 1, HR_WG_FEW_TOKENS or HR_WG_PANEL */
    size_t uses_of_x; /* neighbouring picks that read one row of x */
} hr_wg_routing;

/* The first half of out = rms(x) * weights. */
typedef struct hr_wg_half_norm {
    hr_wg_rows out;
    hr_wg_buffer weights;
    float epsilon;
} hr_wg_half_norm;

void hr_wg_weigh(hr_wg_gpu *gpu, const hr_wg_half_norm *norm, hr_wg_rows x, size_t tokens, size_t width);

/* out = cap(activation(alpha * weight * x + bias + addend)) * factor, or out += that. A paired weight's second half
 * takes the factor's place. */
typedef struct hr_wg_product {
    const hr_wg_weight *weight;
    size_t tokens; /* or picks */
    hr_wg_rows x;  /* aligned to 16 bytes, with zeros up to hr_wg_stride */
    hr_wg_rows out;
    hr_wg_rows bias; /* for each packed row */
    hr_type bias_type;
    hr_wg_rows addend, factor;
    bool has_one_factor; /* for each token */
    hr_activation activation;
    float alpha, cap;
    bool accumulates;
    hr_wg_routing routing;
    /* Leaves each tile's best row, `skip` apart, in the device's notes for hr_wg_choose. */
    bool nominates;
    int32_t skip;
    /* Of `out`, or NULL. Only for a product of few tokens that has no factor, routing or nomination. */
    const hr_wg_half_norm *norm;
} hr_wg_product;

void hr_wg_multiply(hr_wg_gpu *gpu, const hr_wg_product *product);
/* Has the product kernels of a type compiled together, when the first is needed. */
void hr_wg_expect_products(hr_wg_gpu *gpu, hr_type type);
/* The tokens that one workgroup should take, where a matrix has this many. */
size_t hr_wg_job_size(const hr_wg_gpu *gpu, const hr_wg_weight *weight, size_t tokens);

/* Of the notes that one token's argmax needs. */
size_t hr_wg_candidate_bytes(const hr_wg_weight *weight);
/* Ends an argmax. If `is_strict`, it chooses as hr_step says, and otherwise as hr_head_argmax_args does. */
void hr_wg_choose(hr_wg_gpu *gpu, const hr_wg_product *product, hr_wg_rows indices, hr_wg_rows values, float cap,
                  bool is_strict);

/* post = (residual + rms(x) * w1) * post_scale, or rms(x) * w1 + w2 with `has_bias`; then pre = rms(post) * w2. The
 * rows all have x's stride, and are normed in `pieces`. */
typedef struct hr_wg_norm {
    size_t rows, width, pieces;
    hr_wg_rows x, residual, post, pre, w1, w2;
    hr_type w1_type, w2_type;
    bool is_centred, has_bias, one_plus;
    float epsilon, post_scale;
} hr_wg_norm;

void hr_wg_normalise(hr_wg_gpu *gpu, const hr_wg_norm *norm);

#endif
