/* The sampling defaults that a model's files state. */
#ifndef HR_ENGINE_DEFAULTS_H
#define HR_ENGINE_DEFAULTS_H

#include "formats/source.h"
#include "headrace.h"

hr_status hr_sampling_defaults(const hr_source *source, hr_sampling *sampling, hr_error *error);

#endif
