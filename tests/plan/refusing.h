/* Changes one thing in the `plan` that the test's sound_plan() gives, and expects a refusal in its `error`. */
#ifndef HR_TESTS_PLAN_REFUSING_H
#define HR_TESTS_PLAN_REFUSING_H

#include "plan/plan.h"
#include "support/testing.h"

#define assert_change_fails(change, status, part)                      \
    do {                                                               \
        hr_plan plan = sound_plan();                                   \
        (change);                                                      \
        assert_fails(hr_plan_finish(&plan, &error), (status), (part)); \
        hr_plan_free(&plan);                                           \
    } while (0)
#define assert_refused(change, part) assert_change_fails(change, HR_ERROR_FORMAT, part)

#endif
