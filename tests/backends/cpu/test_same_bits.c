/* The plans of `check` give the same bits on every tier, however many threads cut up their work. */
#include <math.h>
#include <stdlib.h>

#include "engine/check/check.h"
#include "support/testing.h"

static const hr_backend *cpu;
static const hr_plan *current_plan;
static uint64_t digest;

static hr_status program_create(hr_device *device, const hr_plan *plan, const hr_program_options *options,
                                hr_program **program, hr_error *error)
{
    current_plan = plan;
    return cpu->program_create(device, plan, options, program, error);
}

static hr_status program_step(hr_program *program, const hr_step *step, hr_error *error)
{
    const hr_status status = cpu->program_step(program, step, error);
    for (size_t i = 0; step->logits && i < step->output_count * current_plan->output_width; i++)
        digest = hr_mix64(digest + (isnan(step->logits[i]) ? 1 : hr_float_bits(step->logits[i])));
    return status;
}

/* A CPU that lacks the tier runs the best one that it has. */
static uint64_t digest_of(const char *group, const char *tier, uint32_t threads)
{
    hr_error error;
    hr_device *device = NULL;
    assert_int_equal(setenv("HEADRACE_CPU", tier, 1), 0);
    assert_ok(hr_device_open(&HR_INIT(hr_device_options, .name = "cpu", .threads = threads), &device, &error));
    cpu = device->backend;
    hr_backend wrapped = *cpu;
    wrapped.program_create = program_create;
    wrapped.program_step = program_step;
    device->backend = &wrapped;
    digest = 0;
    assert_ok(hr_check_groups(device, group, NULL, NULL, &error));
    hr_device_close(device);
    assert_true(digest != 0);
    return digest;
}

static void a_group_has_one_digest(void **state)
{
    const uint64_t wanted = digest_of(*state, "scalar", 1);
    assert_int_equal(digest_of(*state, "avx2", 2), wanted);
    assert_int_equal(digest_of(*state, "avx512", 5), wanted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {"epilogues", a_group_has_one_digest, .initial_state = "plan: epilogues"},
        {"whole models", a_group_has_one_digest, .initial_state = "plan: whole model"},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
