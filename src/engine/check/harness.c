/* What a case is made of: guarded memory that is freed for it, and comparisons that end it. */
#include "engine/check/check.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

/* A guard is wider than a few vectors, and 4 past a multiple of any vector's size. */
enum { GUARD_BYTES = 260, POISON = 0xffc5 };

typedef struct hr_check_resource {
    struct hr_check_resource *next;
    hr_device *device;
    hr_buffer *whole, *inner; /* with and without its guards */
    const uint8_t *image;     /* what `whole` began as */
    bool input;
    hr_weight *weight;
    hr_program *program;
} resource;

void hr_check_case(hr_check *c, const char *format, ...)
{
    hr_check_guards(c);
    hr_check_release(c);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(c->subject, sizeof c->subject, format, arguments);
    va_end(arguments);
    c->stage[0] = '\0';
    c->cases++;
}

void hr_check_stage(hr_check *c, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(c->stage, sizeof c->stage, format, arguments);
    va_end(arguments);
}

_Noreturn void hr_check_fail(hr_check *c, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(c->error.message, sizeof c->error.message, format, arguments);
    va_end(arguments);
    c->error.status = HR_ERROR_DEVICE;
    longjmp(c->escape, 1);
}

void hr_check_ok(hr_check *c, hr_status status)
{
    if (status != HR_OK)
        longjmp(c->escape, 1);
}

static void check_guard(hr_check *c, const resource *r)
{
    const uint8_t *now = hr_check_read(c, r->whole);
    const size_t bytes = r->inner->bytes, end = GUARD_BYTES + bytes;
    const char *where = NULL;
    if (memcmp(now, r->image, GUARD_BYTES) != 0)
        where = "before a buffer";
    else if (memcmp(now + end, r->image + end, GUARD_BYTES) != 0)
        where = "past a buffer";
    else if (r->input && memcmp(now, r->image, end) != 0)
        where = "into an input";
    if (where) {
        c->stage[0] = '\0';
        hr_check_fail(c, "a kernel wrote %s of %zu bytes", where, bytes);
    }
}

void hr_check_guards(hr_check *c)
{
    for (const resource *r = c->resources; r; r = r->next)
        if (r->inner && r->device == c->devices[HR_TESTED])
            check_guard(c, r);
}

void hr_check_release(hr_check *c)
{
    for (const resource *r = c->resources; r; r = r->next) {
        hr_buffer_destroy(r->inner);
        hr_buffer_destroy(r->whole);
        hr_weight_destroy(r->weight);
        if (r->program)
            r->device->backend->program_destroy(r->program);
    }
    c->resources = NULL;
    hr_plan_free(&c->plan);
    hr_arena_free(&c->arena);
}

void *hr_check_alloc(hr_check *c, size_t count, size_t item_size)
{
    const size_t words = hr_size_mul(count, item_size) / sizeof(uint64_t) + 1;
    uint64_t *memory = hr_arena_alloc(&c->arena, words, sizeof *memory);
    if (!memory) {
        hr_error_set(&c->error, HR_ERROR_MEMORY, "out of memory");
        longjmp(c->escape, 1);
    }
    for (size_t i = 0; i < words; i++)
        memory[i] = POISON * 0x0001000100010001ULL;
    return memory;
}

bool hr_check_is_poison(const void *word)
{
    return memcmp(word, &(uint32_t){POISON * 0x00010001U}, sizeof(uint32_t)) == 0;
}

static resource *add_resource(hr_check *c, hr_side side)
{
    resource *r = hr_check_alloc(c, 1, sizeof *r);
    *r = (resource){.next = c->resources, .device = c->devices[side]};
    c->resources = r;
    return r;
}

hr_buffer *hr_check_output(hr_check *c, hr_side side, const void *data, size_t bytes)
{
    resource *r = add_resource(c, side);
    const size_t whole_bytes = bytes + 2 * GUARD_BYTES;
    uint8_t *image = hr_check_alloc(c, whole_bytes, 1);
    if (data)
        memcpy(image + GUARD_BYTES, data, bytes);
    r->image = image;
    hr_check_ok(c, hr_buffer_create(r->device, whole_bytes, &r->whole, &c->error));
    hr_check_ok(c, hr_buffer_write(r->whole, 0, image, whole_bytes, &c->error));
    hr_check_ok(c, hr_buffer_wrap(r->device, (uint8_t *)r->whole->memory + GUARD_BYTES, bytes, &r->inner, &c->error));
    return r->inner;
}

const hr_buffer *hr_check_input(hr_check *c, hr_side side, const void *data, size_t bytes)
{
    if (!data)
        return NULL;
    const hr_buffer *buffer = hr_check_output(c, side, data, bytes);
    c->resources->input = true;
    return buffer;
}

void *hr_check_read(hr_check *c, const hr_buffer *buffer)
{
    if (!buffer)
        return NULL;
    void *data = hr_check_alloc(c, buffer->bytes, 1);
    hr_check_ok(c, hr_buffer_read(buffer, 0, data, buffer->bytes, &c->error));
    return data;
}

const hr_weight *hr_check_weight(hr_check *c, hr_side side, const hr_matrix *matrix)
{
    resource *r = add_resource(c, side);
    const hr_weight_options options =
        HR_INIT(hr_weight_options, .data = matrix->data, .bytes = hr_matrix_bytes(matrix), .rows = matrix->rows,
                .columns = matrix->columns, .type = matrix->type->type, .transposed = matrix->transposed);
    hr_check_ok(c, hr_weight_create(r->device, &options, &r->weight, &c->error));
    return r->weight;
}

hr_program *hr_check_program(hr_check *c, hr_side side, const hr_program_options *options)
{
    resource *r = add_resource(c, side);
    hr_program *program = NULL;
    hr_check_ok(c, r->device->backend->program_create(r->device, &c->plan, options, &program, &c->error));
    r->program = program;
    return program;
}

void hr_check_near(hr_check *c, size_t row, size_t index, float found, float wanted, double tolerance, double unit)
{
    const double size = fabsf(wanted), allowed = tolerance * (size > unit ? size : unit);
    if (isfinite(wanted) && fabs((double)found - wanted) <= allowed)
        return;
    if (hr_check_is_poison(&found))
        hr_check_fail(c, "value %zu of row %zu was not written, or comes from outside a buffer", index, row);
    if (isfinite(wanted) || isfinite(found))
        hr_check_fail(c, "value %zu of row %zu is %.9g, and should be within %.2g of %.9g", index, row, found, allowed,
                      wanted);
}

void hr_check_pooled(hr_check *c, const float *found, const float *wanted, size_t count, double tolerance)
{
    double errors = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(wanted[i]))
            continue;
        const double difference = (double)found[i] - wanted[i];
        errors += difference * difference;
        squares += (double)wanted[i] * wanted[i];
    }
    if (!(errors <= tolerance * tolerance * squares))
        hr_check_fail(c, "the relative error of %zu values is %.3g, and the limit is %.2g", count,
                      sqrt(errors / squares), tolerance);
}

void hr_check_same_bits(hr_check *c, size_t row, const float *found, const float *wanted, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (hr_float_bits(found[i]) != hr_float_bits(wanted[i]) && !(isnan(found[i]) && isnan(wanted[i])))
            hr_check_fail(c, "value %zu of row %zu is %.9g, and was %.9g before: the bits must be the same", i, row,
                          found[i], wanted[i]);
}

double hr_check_rms(const float *values, size_t count)
{
    double squares = 0;
    size_t finite = 0;
    for (size_t i = 0; i < count; i++) {
        if (isfinite(values[i])) {
            squares += (double)values[i] * values[i];
            finite++;
        }
    }
    return finite > 0 ? sqrt(squares / (double)finite) : 0;
}
