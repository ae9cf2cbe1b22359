/* The CPU back end, wrapped so that its results pass through a hash. */
#include "support/digest.h"

#include <math.h>

#include "engine/check/check.h"

static const hr_backend *cpu;
static const hr_plan *current_plan;
static uint64_t digest;

static void add_floats(const void *data, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float value = 0;
        memcpy(&value, (const uint8_t *)data + i * sizeof value, sizeof value);
        digest = hr_mix64(digest + (isnan(value) ? 1 : hr_float_bits(value)));
    }
}

static hr_status buffer_read(const hr_buffer *buffer, size_t offset, void *data, size_t bytes, hr_error *error)
{
    HR_TRY(cpu->buffer_read(buffer, offset, data, bytes, error));
    add_floats(data, bytes / sizeof(float));
    return HR_OK;
}

static hr_status program_create(hr_device *device, const hr_plan *plan, const hr_program_options *options,
                                hr_program **program, hr_error *error)
{
    current_plan = plan;
    return cpu->program_create(device, plan, options, program, error);
}

static hr_status program_step(hr_program *program, const hr_step *step, hr_error *error)
{
    HR_TRY(cpu->program_step(program, step, error));
    add_floats(step->logits, step->logits ? step->output_count * current_plan->output_width : 0);
    return HR_OK;
}

hr_status check_digest(const char *prefix, uint32_t threads, uint64_t *result, hr_error *error)
{
    hr_device *device = NULL;
    HR_TRY(hr_device_open(&HR_INIT(hr_device_options, .name = "cpu", .threads = threads), &device, error));
    cpu = device->backend;
    hr_backend wrapped = *cpu;
    wrapped.buffer_read = buffer_read;
    wrapped.program_create = program_create;
    wrapped.program_step = program_step;
    device->backend = &wrapped;
    digest = 0;
    const hr_status status = hr_check_groups(device, prefix, NULL, NULL, error);
    hr_device_close(device);
    *result = digest;
    return status == HR_OK && digest == 0 ? hr_fail(error, HR_ERROR_ARGUMENT, "no group starts with %s", prefix)
                                          : status;
}
