/* `headrace bench --ops`: times each operator beside a plain read, and beside the same work unfused. */
#ifndef HR_APP_CLI_BENCH_OPS_H
#define HR_APP_CLI_BENCH_OPS_H

#include "headrace_ops.h"

/* Prints a table to stdout, or one JSON object. */
hr_status bench_ops(hr_device *device, bool json, hr_error *error);

/* Sorts the samples, and gives their median. */
double hr_bench_median(double *values, size_t count);

#endif
