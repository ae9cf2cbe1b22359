/* The reference back end: plain scalar C with f64 sums, the oracle for the others. */
#ifndef HR_BACKENDS_REFERENCE_REFERENCE_H
#define HR_BACKENDS_REFERENCE_REFERENCE_H

#include "plan/backend.h"

extern const hr_backend hr_reference_backend;

#endif
