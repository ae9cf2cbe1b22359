/* The callers' buffers on a WebGPU device, and the public operators. An operator takes as many rows at a time as the
 * adapter can bind. */
#include "backends/webgpu/operators.h"

#include <math.h>
#include <stdlib.h>

#include "backends/webgpu/launches.h"
#include "base/os.h"

/* WebGPU's buffers have no addresses. So that a part of one can be wrapped, each gets a range of the host's that
 * nothing else can have, with no memory behind it. */
typedef struct hr_wg_allocation {
    LIST_ENTRY(hr_wg_allocation) link;
    uint8_t *addresses;
    size_t bytes;
    hr_wg_buffer buffer;
} allocation;

static allocation *allocation_of(const hr_buffer *buffer)
{
    const hr_wg_gpu *gpu = buffer->device->state;
    for (allocation *a = LIST_FIRST(&gpu->allocations); a; a = LIST_NEXT(a, link)) {
        const uintptr_t offset = (uintptr_t)buffer->memory - (uintptr_t)a->addresses;
        if (offset < a->bytes && buffer->bytes <= a->bytes - offset)
            return a;
    }
    return NULL;
}

static size_t offset_of(const hr_buffer *buffer, const allocation *whole)
{
    return (size_t)((uint8_t *)buffer->memory - whole->addresses);
}

hr_status hr_wg_buffer_create(hr_buffer *buffer, hr_error *error)
{
    hr_wg_gpu *gpu = buffer->device->state;
    hr_wg_buffer made;
    HR_TRY(hr_wg_allocate(gpu, buffer->bytes, &made, error));
    allocation *a = malloc(sizeof *a);
    buffer->memory = a ? hr_pages_reserve(hr_round_up(buffer->bytes, HR_HUGE_PAGE)) : NULL;
    if (!buffer->memory) {
        hr_wg_release(gpu, &made);
        free(a);
        return hr_fail_memory(error);
    }
    *a = (allocation){.addresses = buffer->memory, .bytes = buffer->bytes, .buffer = made};
    LIST_INSERT_HEAD(&gpu->allocations, a, link);
    return HR_OK;
}

hr_status hr_wg_buffer_wrap(hr_buffer *buffer, hr_error *error)
{
    if (allocation_of(buffer))
        return HR_OK;
    return hr_fail(error, HR_ERROR_ARGUMENT, "the webgpu device cannot use a caller's memory: use hr_buffer_create");
}

void hr_wg_buffer_destroy(hr_buffer *buffer)
{
    allocation *a = allocation_of(buffer);
    LIST_REMOVE(a, link);
    hr_wg_release(buffer->device->state, &a->buffer);
    hr_pages_free(a->addresses, hr_round_up(a->bytes, HR_HUGE_PAGE));
    free(a);
}

hr_status hr_wg_buffer_write(hr_buffer *buffer, size_t offset, const void *data, size_t bytes, hr_error *error)
{
    const allocation *a = allocation_of(buffer);
    return hr_wg_write(buffer->device->state, a->buffer, offset_of(buffer, a) + offset, data, bytes, error);
}

hr_status hr_wg_buffer_read(const hr_buffer *buffer, size_t offset, void *data, size_t bytes, hr_error *error)
{
    const allocation *a = allocation_of(buffer);
    return hr_wg_read(buffer->device->state, a->buffer, offset_of(buffer, a) + offset, data, bytes, error);
}

/* Some rows of a caller's buffer, which may be NULL. The binding starts and ends where WebGPU lets it. */
static hr_wg_rows rows_of(const hr_buffer *buffer, size_t first, size_t count, size_t width)
{
    if (!buffer)
        return HR_WG_NO_ROWS;
    const allocation *a = allocation_of(buffer);
    const size_t start = offset_of(buffer, a) + first * width * sizeof(float), before = start % HR_WG_ALIGNMENT;
    const size_t bytes = hr_round_up(before + count * width * sizeof(float), 4 * sizeof(float));
    return (hr_wg_rows){{a->buffer.handle, start - before, bytes}, before / sizeof(float), width};
}

static hr_wg_rows vector_of(const hr_buffer *buffer, hr_type type, size_t count)
{
    return rows_of(buffer, 0, 1, type == HR_F32 ? count : hr_ceil_div(count, 2));
}

static hr_status rows_at_a_time(const hr_wg_gpu *gpu, size_t width, size_t *rows, hr_error *error)
{
    *rows = (gpu->limits.binding_bytes - HR_WG_ALIGNMENT) / sizeof(float) / hr_max(width, 1);
    if (*rows > 0)
        return HR_OK;
    return hr_fail(error, HR_ERROR_UNSUPPORTED, "a row of %zu values is more than the %zu bytes that the adapter binds",
                   width, gpu->limits.binding_bytes);
}

/* WebGPU forbids a kernel to write a buffer that it also binds as read-only. The copy is made first. */
static hr_status keep_apart(hr_wg_gpu *gpu, hr_wg_rows *read, hr_wg_buffer *copy, const hr_buffer *first,
                            const hr_buffer *second, hr_error *error)
{
    wgBuffer handle = read->buffer.handle;
    if ((!first || allocation_of(first)->buffer.handle != handle) &&
        (!second || allocation_of(second)->buffer.handle != handle))
        return HR_OK;
    HR_TRY(hr_wg_allocate(gpu, read->buffer.bytes, copy, error));
    hr_wg_copy(gpu, *copy, 0, read->buffer, 0, read->buffer.bytes);
    read->buffer = *copy;
    return HR_OK;
}

static hr_status norm_rows(hr_wg_gpu *gpu, const hr_norm_pair_args *args, hr_wg_buffer *copies, hr_error *error)
{
    const size_t width = args->width;
    size_t most = 0;
    HR_TRY(rows_at_a_time(gpu, width, &most, error));
    hr_wg_norm norm = {.width = width,
                       .pieces = 1,
                       .w1 = vector_of(args->w1, args->w1_type, width),
                       .w2 = vector_of(args->w2, args->w2_type, width),
                       .w1_type = args->w1_type,
                       .w2_type = args->w2_type,
                       .one_plus = args->one_plus,
                       .epsilon = args->epsilon};
    for (size_t i = 0; i < 2; i++) {
        hr_wg_rows *weight = i == 0 ? &norm.w1 : &norm.w2;
        HR_TRY(keep_apart(gpu, weight, &copies[i], args->x, args->residual, error));
        HR_TRY(keep_apart(gpu, weight, &copies[i], args->post, args->pre, error));
    }
    for (size_t first = 0; first < args->rows; first += most) {
        norm.rows = hr_min(most, args->rows - first);
        norm.x = rows_of(args->x, first, norm.rows, width);
        norm.residual = rows_of(args->residual, first, norm.rows, width);
        norm.post = rows_of(args->post, first, norm.rows, width);
        norm.pre = rows_of(args->pre, first, norm.rows, width);
        hr_wg_normalise(gpu, &norm);
    }
    return hr_wg_status(gpu, error);
}

hr_status hr_wg_norm_pair(hr_device *device, const hr_norm_pair_args *args, hr_error *error)
{
    hr_wg_buffer copies[2] = {0};
    const hr_status status = norm_rows(device->state, args, copies, error);
    hr_wg_release(device->state, &copies[0]);
    hr_wg_release(device->state, &copies[1]);
    return status;
}

hr_status hr_wg_softmax(hr_device *device, const hr_softmax_args *args, hr_error *error)
{
    hr_wg_gpu *gpu = device->state;
    const size_t pieces = hr_ceil_div(args->width, HR_WG_SOFTMAX_PIECE);
    size_t most = 0;
    HR_TRY(rows_at_a_time(gpu, args->width, &most, error));
    if (pieces > 1)
        HR_TRY(hr_wg_enlarge(gpu, hr_min(most, args->rows) * pieces * 2 * sizeof(float), &gpu->notes, error));
    int exponent = 0;
    const double fraction = frexp(2.0 / args->temperature, &exponent);
    struct {
        uint32_t first_group, width, pieces, only_notes, x_at, out_at;
        float coarse, fine;
    } parameters = {0, args->width, pieces, .coarse = ldexpf(1, exponent / 2),
                    .fine = (float)ldexp(fraction, exponent - exponent / 2)};
    for (size_t first = 0; first < args->rows; first += most) {
        const size_t rows = hr_min(most, args->rows - first);
        const hr_wg_rows x = rows_of(args->x, first, rows, args->width),
                         out = rows_of(args->out, first, rows, args->width);
        parameters.x_at = x.at;
        parameters.out_at = out.at;
        for (size_t passes_left = pieces > 1 ? 2 : 1; passes_left > 0; passes_left--) {
            parameters.only_notes = passes_left == 2;
            hr_wg_run(gpu, &(hr_wg_launch){HR_WG_SOFTMAX, HR_WG_PARAMETERS(parameters),
                                           .buffers = {x.buffer, out.buffer, gpu->notes}, .groups = rows * pieces,
                                           .group_work = 2 * HR_WG_SOFTMAX_PIECE * HR_WG_STREAM_WORK,
                                           .is_narrow = args->width <= HR_WG_NARROW});
        }
    }
    return hr_wg_status(gpu, error);
}

/* Gives `x` the form that a product reads, in a buffer that the product does not write. */
static hr_status pad(hr_wg_gpu *gpu, hr_wg_product *product, hr_error *error)
{
    hr_wg_rows *x = &product->x;
    const size_t stride = hr_wg_stride(x->stride), values = product->tokens * stride;
    if (stride == x->stride && x->at % 4 == 0 && x->buffer.handle != product->out.buffer.handle)
        return HR_OK;
    HR_TRY(hr_wg_enlarge(gpu, values * sizeof(float), &gpu->padded, error));
    const uint32_t parameters[] = {0, x->stride, stride, product->tokens, x->at};
    hr_wg_run(gpu, &(hr_wg_launch){HR_WG_PAD, HR_WG_PARAMETERS(parameters), .buffers = {x->buffer, gpu->padded},
                                   .groups = hr_wg_groups(HR_WG_PAD, values),
                                   .group_work = hr_wg_threads(HR_WG_PAD) * HR_WG_STREAM_WORK});
    *x = (hr_wg_rows){gpu->padded, 0, stride};
    return HR_OK;
}

static hr_status multiply_rows(hr_wg_gpu *gpu, const hr_product *p, hr_wg_buffer *bias_copy, hr_error *error)
{
    const hr_wg_weight *weight = p->weight->packed;
    hr_wg_product product = {weight,
                             .bias = vector_of(p->bias, p->bias_type, weight->rows),
                             .bias_type = p->bias_type,
                             .alpha = p->alpha,
                             .accumulates = p->accumulate,
                             .nominates = p->indices || p->values,
                             .skip = p->skip};
    const size_t candidate_bytes = product.nominates ? hr_wg_candidate_bytes(weight) : 0;
    const size_t written = p->out ? weight->rows : candidate_bytes / sizeof(float);
    size_t most = 0;
    HR_TRY(rows_at_a_time(gpu, hr_max(hr_wg_stride(weight->columns), written), &most, error));
    HR_TRY(hr_wg_enlarge(gpu, hr_min(most, p->tokens) * candidate_bytes, &gpu->notes, error));
    HR_TRY(keep_apart(gpu, &product.bias, bias_copy, p->out, NULL, error));
    for (size_t first = 0; first < p->tokens; first += most) {
        const size_t tokens = product.tokens = hr_min(most, p->tokens - first);
        product.x = rows_of(p->x, first, tokens, weight->columns);
        product.out = rows_of(p->out, first, tokens, weight->rows);
        HR_TRY(pad(gpu, &product, error));
        hr_wg_multiply(gpu, &product);
        if (product.nominates)
            hr_wg_choose(gpu, &product, rows_of(p->indices, p->slot + first, tokens, 1),
                         rows_of(p->values, p->slot + first, tokens, 1), p->soft_cap, false);
    }
    return hr_wg_status(gpu, error);
}

hr_status hr_wg_product_operator(hr_device *device, const hr_product *product, hr_error *error)
{
    hr_wg_buffer bias_copy = {0};
    hr_wg_expect_products(device->state, ((const hr_wg_weight *)product->weight->packed)->type);
    const hr_status status = multiply_rows(device->state, product, &bias_copy, error);
    hr_wg_release(device->state, &bias_copy);
    return status;
}
