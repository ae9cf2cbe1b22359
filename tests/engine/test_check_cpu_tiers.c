/* Every CPU tier that this machine has passes the whole check, on one thread and on several. */
#include <stdlib.h>
#include <string.h>

#include "headrace_ops.h"
#include "support/testing.h"

typedef struct setting {
    const char *tier;
    size_t threads;
} setting;

/* Asked of the processor, so that a tier which we fail to choose is a failure and not a skip. */
static bool processor_has(const char *tier)
{
#ifdef __x86_64__
    if (strcmp(tier, "avx2") == 0)
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (strcmp(tier, "avx512") == 0)
        return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw");
#endif
    return strcmp(tier, "scalar") == 0;
}

static void print_failure(void *user, const char *name, size_t cases, const char *failure)
{
    *(size_t *)user += cases;
    if (failure)
        print_error("%s: %s\n", name, failure);
}

static void passes(void **state)
{
    const setting *s = *state;
    if (!processor_has(s->tier)) {
        print_message("this processor lacks %s\n", s->tier);
        skip();
    }
    assert_int_equal(setenv("HEADRACE_CPU", s->tier, 1), 0);
    hr_error error;
    hr_device *device = NULL;
    assert_ok(hr_device_open(&HR_INIT(hr_device_options, .name = "cpu", .threads = s->threads), &device, &error));
    assert_non_null(strstr(hr_device_description(device), s->tier));
    size_t cases = 0;
    const hr_status status = hr_device_check(device, print_failure, &cases, &error);
    hr_device_close(device);
    assert_ok(status);
    assert_true(cases > 1000);
}

#define ON(tier, threads)                                                      \
    {                                                                          \
#tier " with threads = " #threads, passes, .initial_state = &(setting) \
        {                                                                      \
#tier, threads                                                     \
        }                                                                      \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {ON(scalar, 1), ON(scalar, 3), ON(avx2, 1),
                                       ON(avx2, 3),   ON(avx512, 1), ON(avx512, 3)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
