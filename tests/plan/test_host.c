/* The KV cache grows only into memory that the host has. */
#include "support/testing.h"

#include "base/os.h"
#include "plan/host.h"

static void pages_past_the_free_memory_are_refused_before_any_is_taken(void **state)
{
    (void)state;
    const uint64_t available = hr_memory_available();
    if (available == UINT64_MAX) {
        print_message("this system does not say how much memory is free\n");
        skip();
    }
    /* Each page alone is small enough for the system to grant, and none is written. */
    hr_error error;
    hr_host_pages pages = {.page_bytes = 16 << 20};
    assert_ok(hr_host_pages_reserve(&pages, 1, &error));
    assert_fails(hr_host_pages_reserve(&pages, 4 * available / pages.page_bytes, &error), HR_ERROR_MEMORY,
                 "MB are free; use a shorter text");
    assert_int_equal(pages.count, 1);
    assert_ok(hr_host_pages_reserve(&pages, 2, &error));
    assert_ok(hr_host_pages_reserve(&pages, 1, &error));
    assert_int_equal(pages.count, 2);
    hr_host_pages_free(&pages);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(pages_past_the_free_memory_are_refused_before_any_is_taken)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
