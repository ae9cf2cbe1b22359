/* Where a model declares its pooling: the files of sentence-transformers, or GGUF's keys. */
#ifndef HR_MODELS_POOLING_FILES_H
#define HR_MODELS_POOLING_FILES_H

#include "models/loader.h"

/* Both fill the zeroed pooling of the loader's shape, but for its task and size. */
void hr_read_pooling_folder(hr_loader *loader, bool has_classifier);
void hr_read_pooling_gguf(hr_loader *loader, bool has_classifier);
void hr_export_pooling(hr_loader *loader, bool has_classifier);

/* A copy that lasts as long as the plan; "" after a failure. */
const char *hr_keep_text(hr_loader *loader, const char *text, size_t length);

#endif
