/* The CPU back end: threaded kernels, chosen at run time. HEADRACE_CPU caps the tier. */
#ifndef HR_BACKENDS_CPU_CPU_H
#define HR_BACKENDS_CPU_CPU_H

#include "plan/backend.h"

extern const hr_backend hr_cpu_backend;

#endif
