/* Telling what a file is from its first bytes, so that a refusal can say so. */
#ifndef HR_FORMATS_SNIFF_H
#define HR_FORMATS_SNIFF_H

#include "base/file.h"

bool hr_looks_like_gguf(const hr_mapping *file);
bool hr_looks_like_safetensors(const hr_mapping *file);
/* Fails if the file is one of the things that are often taken for a model, such as a git-lfs pointer. */
hr_status hr_refuse_impostor(const char *path, const hr_mapping *file, hr_error *error);
/* Always fails: says what the file is, or else that it is not `wanted`. */
hr_status hr_refuse_file(const char *path, const hr_mapping *file, const char *wanted, hr_error *error);

#endif
