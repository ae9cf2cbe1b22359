/* Converts tensors into a file, a few megabytes at a time. */
#ifndef HR_ENGINE_QUANTIZE_TENSOR_H
#define HR_ENGINE_QUANTIZE_TENSOR_H

#include "base/pool.h"
#include "models/family.h"

/* The first value that the type cannot store as a finite one, or 0. */
float hr_find_unfit(const hr_type_info *type, const float *values, size_t count);
/* Lets the source of these rows leave memory, if the rows after them do not need it. */
void hr_release_converted(const hr_matrix *matrix, size_t first, size_t count);

/* Appends the tensor as `type`, whose blocks must divide its rows, with the padding that follows it in GGUF. */
hr_status hr_quantize_tensor(hr_pool *pool, const hr_export_tensor *tensor, const hr_type_info *type, hr_new_file *file,
                             hr_error *error);

#endif
