/* Single tensors by their whole names: what the loaders of loader.h and parts.h are written with. */
#ifndef HR_MODELS_TENSORS_H
#define HR_MODELS_TENSORS_H

#include "models/loader.h"

/* One tensor, by its name in the source and in GGUF. */
typedef struct hr_tensor_names {
    hr_label stored, gguf;
} hr_tensor_names;

/* prefix + pattern + suffix, with the layer in place of '#'. */
hr_label hr_expand_name(const char *prefix, const char *pattern, size_t layer, const char *suffix);
/* The suffix is left off a module that has HR_WHOLE_NAME. */
hr_tensor_names hr_names_of(const hr_loader *loader, const hr_module *module, size_t layer, const char *suffix);

/* Finds a tensor of this shape and of any type, and marks it as used; NULL after a failure. */
const hr_tensor *hr_claim_tensor(hr_loader *loader, const char *name, const size_t *shape, size_t dimensions);
/* Adds a tensor to what the model's shape reports. */
void hr_count_tensor(hr_loader *loader, const hr_type_info *type, uint64_t bytes, uint64_t values);
/* Claims and counts a tensor of [stack, rows, columns] in a type that we run, and gives it as a matrix of stack * rows
 * rows. */
bool hr_take_tensor(hr_loader *loader, const char *name, size_t stack, size_t rows, size_t columns, hr_matrix *matrix);
/* The same for the two tensors `name`_blocks and `name`_scales. */
bool hr_take_mxfp4(hr_loader *loader, const char *name, size_t stack, size_t rows, size_t columns, hr_matrix *matrix);
/* Makes the rows of a stored matrix its columns. */
bool hr_transpose_tensor(hr_loader *loader, const char *name, hr_matrix *matrix);
bool hr_shuffle_tensor(hr_loader *loader, const char *name, hr_matrix *matrix, hr_shuffle rows, hr_shuffle columns);
/* A copy with its rows reordered, or the values of its one row; NULL after a failure. */
const float *hr_shuffle_floats(hr_loader *loader, const char *name, const float *values, size_t rows, size_t columns,
                               hr_shuffle shuffle);

/* An origin with only the module's two names. */
hr_matrix_origin hr_origin_of(hr_loader *loader, const hr_module *module, size_t layer);
hr_matrix_id hr_add_matrix(hr_loader *loader, const hr_matrix *matrix, const hr_matrix_origin *origin);

/* These do nothing outside an export. The second copies its values. */
void hr_export_matrix(hr_loader *loader, const char *name, const hr_matrix *matrix, size_t experts);
void hr_export_floats(hr_loader *loader, const char *name, const float *values, size_t rows, size_t columns,
                      hr_shuffle shuffle);

/* Called before and after the family's `build`. */
void hr_tensors_begin(hr_loader *loader);
void hr_tensors_end(hr_loader *loader);

#endif
