/* Running a plan on the reference: the hr_backend entries of the same names. */
#ifndef HR_BACKENDS_REFERENCE_PROGRAM_H
#define HR_BACKENDS_REFERENCE_PROGRAM_H

#include "plan/backend.h"

hr_status hr_reference_program_create(hr_device *device, const hr_plan *plan, const hr_program_options *options,
                                      hr_program **handle, hr_error *error);
void hr_reference_program_destroy(hr_program *handle);
hr_status hr_reference_program_reserve(hr_program *handle, size_t group, size_t count, hr_error *error);
hr_status hr_reference_program_copy_page(hr_program *handle, size_t group, int32_t to, int32_t from, hr_error *error);
hr_status hr_reference_program_step(hr_program *handle, const hr_step *step, hr_error *error);

#endif
