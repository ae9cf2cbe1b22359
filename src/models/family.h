/* The model families: a source in, a plan out. */
#ifndef HR_MODELS_FAMILY_H
#define HR_MODELS_FAMILY_H

#include "formats/gguf_writer.h"
#include "formats/source.h"
#include "plan/plan.h"

enum { HR_MAX_WEIGHT_TYPES = 48 };

typedef struct hr_type_share {
    const hr_type_info *type;
    size_t tensors;
    uint64_t bytes;
} hr_type_share;

/* What a model is, for people. */
typedef struct hr_model_shape {
    const char *family; /* its name in GGUF: "llama" */
    size_t layers, hidden, ffn, heads, kv_heads, head_size;
    bool tied;       /* the head is the embedding */
    bool multimodal; /* only the checkpoint's text model was loaded */
    /* These count the tensors that the model uses, as its files store them. */
    uint64_t parameters;
    hr_type_share types[HR_MAX_WEIGHT_TYPES];
    size_t type_count;
} hr_model_shape;

/* Builds and finishes the zeroed `plan`, whose matrices point into `source`. It reads no matrix's values, so it is
 * quick. The caller frees the plan, on failure too. */
hr_status hr_family_build(const hr_source *source, hr_plan *plan, hr_model_shape *shape, hr_error *error);

/* One tensor of a model as GGUF holds it. */
typedef struct hr_export_tensor {
    const char *name; /* in GGUF */
    hr_matrix matrix; /* its values; a vector has one row, and holds what GGUF stores (the sum of a 1 + w norm) */
    bool is_vector;
    /* If not 0, GGUF wants the rows of each head of this size interleaved: its row 2i is the matrix's row i, and
     * its row 2i + 1 is row i + size / 2. A vector is already in GGUF's order. */
    size_t interleave;
} hr_export_tensor;

typedef struct hr_export {
    hr_export_tensor *tensors;
    size_t tensor_count;
    size_t vocabulary;
    hr_model_shape shape;
    hr_arena arena; /* owns the above, but for data that lie in the source */
} hr_export;

/* Lists the tensors of a source of either format in the zeroed `model`. For a folder it also writes
 * general.architecture and the family's own keys. The caller frees the arena, on failure too. */
hr_status hr_family_export(const hr_source *source, hr_export *model, hr_gguf_metadata *metadata, hr_error *error);

#endif
