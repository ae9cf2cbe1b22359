/* The five operators on a CUDA device. Many rows are taken in passes, which bounds the scratch memory and the grids. */
#include "backends/cuda/operators.h"

enum { PASS_VALUES = 1 << 28, PASS_TOKENS = 4096, WIDEST = 1 << 30 };

static float *floats_at(const hr_buffer *buffer, size_t index)
{
    return buffer != NULL ? (float *)buffer->memory + index : NULL;
}

static hr_cuda_vector vector_of(const hr_buffer *buffer, hr_type type)
{
    return (hr_cuda_vector){buffer != NULL ? buffer->memory : NULL, type};
}

hr_status hr_cuda_run_norm_pair(hr_device *device, const hr_norm_pair_args *args, hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(device);
    if (args->width > WIDEST)
        return hr_fail(error, HR_ERROR_LIMIT, "width is %zu, and on CUDA the limit is %d", args->width, WIDEST);
    const size_t pass = hr_ceil_div(PASS_VALUES, args->width);
    for (size_t row = 0; row < args->rows; row += pass) {
        const size_t at = row * args->width;
        const hr_cuda_norm norm = {
            .x = floats_at(args->x, at),
            .residual = floats_at(args->residual, at),
            .w1 = vector_of(args->w1, args->w1_type),
            .w2 = vector_of(args->w2, args->w2_type),
            .post = {floats_at(args->post, at), NULL, (int)args->width},
            .pre = {floats_at(args->pre, at), NULL, (int)args->width},
            .epsilon = args->epsilon,
            .one_plus = args->one_plus,
        };
        hr_cuda_queue_norm(&cuda->queue, &norm, (int)hr_min(pass, args->rows - row));
    }
    return hr_cuda_status(cuda, "starting a norm pair", error);
}

hr_status hr_cuda_run_softmax(hr_device *device, const hr_softmax_args *args, hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(device);
    const size_t pass = hr_min(hr_ceil_div(PASS_VALUES, args->width), args->rows);
    const size_t segments = hr_ceil_div(args->width, HR_SOFTMAX_SEGMENT);
    if (segments > 1)
        HR_TRY(hr_cuda_reserve(cuda, &cuda->segments, pass * segments * 2 * sizeof(float), "working space", error));
    for (size_t row = 0; row < args->rows; row += pass) {
        const hr_cuda_softmax softmax = {floats_at(args->x, row * args->width), floats_at(args->out, row * args->width),
                                         cuda->segments.data, args->width, args->temperature};
        hr_cuda_queue_softmax(&cuda->queue, &softmax, (int)hr_min(pass, args->rows - row));
    }
    return hr_cuda_status(cuda, "starting a softmax", error);
}

static void queue_product_pass(hr_cuda *cuda, const hr_product *product, size_t first, int tokens, bool chooses)
{
    const hr_cuda_matrix *weight = product->weight->packed;
    const hr_cuda_product pass = {
        .terms = {{
            .weight = *weight,
            .alpha = product->alpha,
            .bias = vector_of(product->bias, product->bias_type),
            .accumulate = product->accumulate,
            .out = {floats_at(product->out, first * product->weight->rows), NULL, weight->rows},
        }},
        .count = 1,
        .tokens = tokens,
        .x = {floats_at(product->x, first * product->weight->columns),
              product->precision == HR_FAST ? cuda->rounded.data : NULL, weight->columns},
        .is_unrounded = product->precision == HR_FAST,
        .best = chooses ? cuda->best.data : NULL,
        .skip = product->skip,
    };
    hr_cuda_expect_tokens(&cuda->queue, tokens);
    hr_cuda_queue_product(&cuda->queue, &pass);
    const size_t slot = product->slot + first;
    const hr_cuda_choice choice = {pass.best,
                                   product->indices != NULL ? (int32_t *)product->indices->memory + slot : NULL,
                                   floats_at(product->values, slot), product->soft_cap};
    if (chooses)
        hr_cuda_queue_choice(&cuda->queue, &choice, tokens);
    hr_cuda_expect_tokens(&cuda->queue, 0);
}

hr_status hr_cuda_run_product(hr_device *device, const hr_product *product, hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(device);
    const size_t columns = product->weight->columns;
    const size_t pass = hr_min(hr_min(PASS_TOKENS, hr_ceil_div(PASS_VALUES, columns)), product->tokens);
    const bool chooses = product->indices != NULL || product->values != NULL;
    if (product->precision == HR_FAST) {
        const size_t rows = hr_max(pass, hr_cuda_stage_rows(pass));
        HR_TRY(hr_cuda_reserve(cuda, &cuda->rounded, rows * hr_cuda_rounded_bytes(columns), "working space", error));
        HR_TRY(hr_cuda_reserve(cuda, &cuda->scratch, HR_MOST_SCRATCH, "working space", error));
    }
    /* A product needs its input either rounded or in stages, so one buffer serves. */
    cuda->queue.scratch =
        (hr_cuda_scratch){cuda->scratch.data, cuda->scratch.bytes, cuda->rounded.data, cuda->rounded.bytes};
    if (chooses)
        HR_TRY(hr_cuda_reserve(cuda, &cuda->best, pass * HR_BEST_SLOTS * sizeof(uint64_t), "working space", error));
    for (size_t first = 0; first < product->tokens; first += pass)
        queue_product_pass(cuda, product, first, (int)hr_min(pass, product->tokens - first), chooses);
    return hr_cuda_status(cuda, "starting a product", error);
}
