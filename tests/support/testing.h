/* What every C test needs: cmocka, checks on statuses, seeded random numbers and scratch files. */
#ifndef HR_TESTS_SUPPORT_TESTING_H
#define HR_TESTS_SUPPORT_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "headrace_types.h"

/* Both expect an `hr_error error` in scope, which `call` fills. */
#define assert_ok(call) check_status((call), HR_OK, &error, "", __FILE__, __LINE__)
#define assert_fails(call, status, part) check_status((call), (status), &error, (part), __FILE__, __LINE__)
void check_status(hr_status found, hr_status wanted, const hr_error *error, const char *part, const char *file,
                  int line);

uint64_t random_bits(uint64_t *state);
float random_normal(uint64_t *state);

/* A cmocka set-up and tear-down pair: `*state` is the path of an empty folder. */
int scratch_setup(void **state);
int scratch_teardown(void **state);
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_setup, scratch_teardown)

typedef struct scratch_path {
    char text[1024];
} scratch_path;

/* Writes the file `name` in `folder`, with the folders that lead to it. */
scratch_path scratch_write(const char *folder, const char *name, const void *data, size_t size);
scratch_path scratch_write_text(const char *folder, const char *name, const char *text);

#endif
