/* The public operators: each checks its arguments, and then calls the device's kernel. */
#include <math.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "plan/backend.h"

typedef enum operand_use {
    OPTIONAL = 1,
    WRITTEN = 2,
    IN_PLACE = 4, /* an input that an output may replace, if they start at the same byte */
} operand_use;

/* The part of a buffer that an operator uses. */
typedef struct operand {
    const char *name;
    const hr_buffer *buffer;
    size_t bytes;
    unsigned use;
    size_t offset;
} operand;

#define refuse(error, ...) hr_fail((error), HR_ERROR_ARGUMENT, __VA_ARGS__)

static hr_status named(const char *call, hr_status status, hr_error *error)
{
    if (status != HR_OK)
        hr_error_prefix(error, "%s", call);
    return status;
}

static hr_status read_args(const hr_device *device, void *ours, size_t size, const void *theirs, hr_error *error)
{
    if (!device || !theirs)
        return refuse(error, "%s is NULL", device ? "args" : "device");
    return hr_sized_read(ours, size, theirs, "args", error);
}

static size_t float_bytes(size_t rows, size_t width)
{
    return hr_size_mul(hr_size_mul(rows, width), sizeof(float));
}

static hr_status check_operand(const hr_device *device, const operand *o, hr_error *error)
{
    if (!o->buffer)
        return o->use & OPTIONAL ? HR_OK : refuse(error, "%s is NULL", o->name);
    if (o->buffer->device != device)
        return refuse(error, "%s belongs to another device", o->name);
    const size_t end = hr_size_add(o->offset, o->bytes);
    if (end == SIZE_MAX)
        return refuse(error, "the size of %s overflows", o->name);
    if (end > o->buffer->bytes)
        return refuse(error, "%s holds %zu bytes, and %zu are needed", o->name, o->buffer->bytes, end);
    return HR_OK;
}

static bool clashes(const operand *output, const operand *other)
{
    if (!output->buffer || !other->buffer || output->bytes == 0 || other->bytes == 0)
        return false;
    const uintptr_t a = (uintptr_t)output->buffer->memory + output->offset;
    const uintptr_t b = (uintptr_t)other->buffer->memory + other->offset;
    return a == b ? !(other->use & IN_PLACE) : a < b + other->bytes && b < a + output->bytes;
}

static hr_status check_operands(const hr_device *device, const operand *operands, size_t count, hr_error *error)
{
    for (size_t i = 0; i < count; i++)
        HR_TRY(check_operand(device, &operands[i], error));
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++)
            if (i != j && operands[i].use & WRITTEN && clashes(&operands[i], &operands[j]))
                return refuse(error, "%s overlaps %s: give it memory of its own", operands[i].name, operands[j].name);
    return HR_OK;
}

/* The size of a vector that may be absent. */
static hr_status vector_bytes(const char *name, const hr_buffer *buffer, hr_type type, size_t count, size_t *bytes,
                              hr_error *error)
{
    if (buffer && type != HR_F32 && type != HR_F16 && type != HR_BF16)
        return refuse(error, "%s_type is %d, and must be HR_F32, HR_F16 or HR_BF16", name, (int)type);
    *bytes = hr_size_mul(count, type == HR_F32 ? sizeof(float) : sizeof(uint16_t));
    return HR_OK;
}

static hr_status check_count(const char *name, size_t count, size_t least, hr_error *error)
{
    if (count < least || count > INT32_MAX)
        return refuse(error, "%s is %zu, and must be from %zu to %d", name, count, least, INT32_MAX);
    return HR_OK;
}

static hr_status norm_pair(hr_device *device, const hr_norm_pair_args *args, hr_error *error)
{
    hr_norm_pair_args a;
    HR_TRY(read_args(device, &a, sizeof a, args, error));
    HR_TRY(check_count("rows", a.rows, 0, error));
    HR_TRY(check_count("width", a.width, 1, error));
    if (!isfinite(a.epsilon) || a.epsilon < 0)
        return refuse(error, "epsilon is %g, and must be finite and not negative", a.epsilon);
    if (!a.w2 != !a.pre)
        return refuse(error, "%s is NULL: give both w2 and pre, or neither", a.w2 ? "pre" : "w2");
    size_t w1_bytes = 0, w2_bytes = 0;
    HR_TRY(vector_bytes("w1", a.w1, a.w1_type, a.width, &w1_bytes, error));
    HR_TRY(vector_bytes("w2", a.w2, a.w2_type, a.width, &w2_bytes, error));
    const size_t bytes = float_bytes(a.rows, a.width);
    const operand operands[] = {
        {"x", a.x, bytes, IN_PLACE},      {"residual", a.residual, bytes, OPTIONAL | IN_PLACE},
        {"w1", a.w1, w1_bytes},           {"w2", a.w2, w2_bytes, OPTIONAL},
        {"post", a.post, bytes, WRITTEN}, {"pre", a.pre, bytes, OPTIONAL | WRITTEN},
    };
    HR_TRY(check_operands(device, operands, HR_COUNT(operands), error));
    return a.rows == 0 ? HR_OK : device->backend->norm_pair(device, &a, error);
}

hr_status hr_norm_pair(hr_device *device, const hr_norm_pair_args *args, hr_error *error)
{
    return named(__func__, norm_pair(device, args, error), error);
}

static hr_status softmax(hr_device *device, const hr_softmax_args *args, hr_error *error)
{
    hr_softmax_args a;
    HR_TRY(read_args(device, &a, sizeof a, args, error));
    HR_TRY(check_count("rows", a.rows, 0, error));
    HR_TRY(check_count("width", a.width, 1, error));
    if (!isfinite(a.temperature) || a.temperature <= 0)
        return refuse(error, "temperature is %g, and must be finite and above 0", a.temperature);
    const size_t bytes = float_bytes(a.rows, a.width);
    const operand operands[] = {{"x", a.x, bytes, IN_PLACE}, {"out", a.out, bytes, WRITTEN}};
    HR_TRY(check_operands(device, operands, HR_COUNT(operands), error));
    return a.rows == 0 ? HR_OK : device->backend->softmax(device, &a, error);
}

hr_status hr_softmax(hr_device *device, const hr_softmax_args *args, hr_error *error)
{
    return named(__func__, softmax(device, args, error), error);
}

/* `out_name` is NULL for an operator that writes no logits. */
static hr_status run_product(hr_device *device, const hr_product *p, const char *out_name, bool argmax, hr_error *error)
{
    if (!p->weight)
        return refuse(error, "weight is NULL");
    if (p->weight->device != device)
        return refuse(error, "weight belongs to another device");
    if (p->precision != HR_FAST && p->precision != HR_EXACT)
        return refuse(error, "precision is %d, and must be HR_FAST or HR_EXACT", (int)p->precision);
    HR_TRY(check_count("tokens", p->tokens, 0, error));
    size_t bias_bytes = 0;
    HR_TRY(vector_bytes("bias", p->bias, p->bias_type, p->weight->rows, &bias_bytes, error));
    const size_t slot_bytes = float_bytes(p->slot, 1), best_bytes = float_bytes(p->tokens, 1);
    const operand operands[] = {
        {"x", p->x, float_bytes(p->tokens, p->weight->columns)},
        {"bias", p->bias, bias_bytes, OPTIONAL},
        {out_name, p->out, float_bytes(p->tokens, p->weight->rows), out_name ? WRITTEN : OPTIONAL},
        {"indices", p->indices, best_bytes, argmax ? WRITTEN : OPTIONAL, slot_bytes},
        {"values", p->values, best_bytes, OPTIONAL | WRITTEN, slot_bytes},
    };
    HR_TRY(check_operands(device, operands, HR_COUNT(operands), error));
    return p->tokens == 0 ? HR_OK : device->backend->product(device, p, error);
}

static hr_product plain_product(size_t tokens, const hr_weight *weight, const hr_buffer *x, hr_precision precision)
{
    return (hr_product){
        .tokens = tokens, .weight = weight, .x = x, .precision = precision, .alpha = 1, .skip = HR_NO_INDEX};
}

static hr_status head_argmax(hr_device *device, const hr_head_argmax_args *args, hr_error *error)
{
    hr_head_argmax_args a;
    HR_TRY(read_args(device, &a, sizeof a, args, error));
    if (isnan(a.soft_cap))
        return refuse(error, "soft_cap is NaN: use 0 for no cap");
    hr_product p = plain_product(a.tokens, a.weight, a.x, a.precision);
    p.indices = a.indices;
    p.values = a.values;
    p.slot = a.slot;
    if (a.skip && a.weight && a.skip_id < a.weight->rows)
        p.skip = (int32_t)a.skip_id;
    if (a.soft_cap > 0 && isfinite(a.soft_cap)) /* an infinite cap changes nothing */
        p.soft_cap = a.soft_cap;
    return run_product(device, &p, NULL, true, error);
}

hr_status hr_head_argmax(hr_device *device, const hr_head_argmax_args *args, hr_error *error)
{
    return named(__func__, head_argmax(device, args, error), error);
}

static hr_status matmul(hr_device *device, const hr_matmul_args *args, hr_error *error)
{
    hr_matmul_args a;
    HR_TRY(read_args(device, &a, sizeof a, args, error));
    hr_product p = plain_product(a.tokens, a.weight, a.x, a.precision);
    p.out = a.out;
    p.alpha = a.alpha;
    return run_product(device, &p, "out", false, error);
}

hr_status hr_matmul(hr_device *device, const hr_matmul_args *args, hr_error *error)
{
    return named(__func__, matmul(device, args, error), error);
}

static hr_status linear(hr_device *device, const hr_linear_args *args, hr_error *error)
{
    hr_linear_args a;
    HR_TRY(read_args(device, &a, sizeof a, args, error));
    hr_product p = plain_product(a.tokens, a.weight, a.x, a.precision);
    p.out = a.out;
    p.bias = a.bias;
    p.bias_type = a.bias ? a.bias_type : HR_F32;
    p.accumulate = a.accumulate;
    return run_product(device, &p, "out", false, error);
}

hr_status hr_linear(hr_device *device, const hr_linear_args *args, hr_error *error)
{
    return named(__func__, linear(device, args, error), error);
}

static hr_status unembed(hr_device *device, const hr_unembed_args *args, hr_error *error)
{
    hr_unembed_args a;
    HR_TRY(read_args(device, &a, sizeof a, args, error));
    hr_product p = plain_product(a.tokens, a.weight, a.x, a.precision);
    p.out = a.logits;
    p.indices = a.indices;
    p.values = a.values;
    p.slot = a.slot;
    return run_product(device, &p, "logits", true, error);
}

hr_status hr_unembed(hr_device *device, const hr_unembed_args *args, hr_error *error)
{
    return named(__func__, unembed(device, args, error), error);
}
