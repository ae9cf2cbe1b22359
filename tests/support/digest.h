/* A digest of all that a device gives back in the cases of `check`, to compare tiers and machines by. */
#ifndef HR_TESTS_SUPPORT_DIGEST_H
#define HR_TESTS_SUPPORT_DIGEST_H

#include "headrace_types.h"

/* Runs the groups that start with `prefix` on the CPU. Any two NaNs count as the same. */
hr_status check_digest(const char *prefix, uint32_t threads, uint64_t *result, hr_error *error);

#endif
