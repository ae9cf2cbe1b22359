/* The model families: a source in, a plan out. */
#ifndef HR_MODELS_FAMILY_H
#define HR_MODELS_FAMILY_H

#include "formats/gguf_writer.h"
#include "formats/source.h"
#include "models/pooling.h"
#include "models/shuffle.h"
#include "plan/plan.h"

enum { HR_MAX_WEIGHT_TYPES = 48 };

typedef struct hr_type_share {
    const hr_type_info *type;
    size_t tensors;
    uint64_t bytes;
} hr_type_share;

/* The orders of a tensor's rows and columns. A plan has the order that its shape names, but for `parts`. */
typedef struct hr_arrangement {
    hr_shuffle gguf_rows, gguf_columns; /* these make a folder's tensor into GGUF's */
    hr_shuffle parts;                   /* this brings the rows of each part together, in either format */
} hr_arrangement;

/* Where a matrix of the plan came from. Its row r is the row hr_shuffle_source(&layout.parts, first_row + r) of the
 * source's tensor, which has `rows` rows. */
typedef struct hr_matrix_origin {
    /* "blk.0.attn_q" and "layers.0.self_attn.q_proj", with no prefix; NULL for a matrix that no file holds. An expert
     * has the names of a layer's whole stack, "blk.0.ffn_up_exps" and "layers.0.mlp.experts.up_proj". */
    const char *gguf, *folder;
    size_t rows, first_row;
    hr_arrangement layout;
    size_t experts, expert; /* it is number `expert` of so many, or they are 0 */
    /* If a folder has these rows among others, in an order that no shuffle gives: the place of each, and how many rows
     * there are in all. */
    const uint32_t *folder_rows;
    size_t folder_row_count;
} hr_matrix_origin;

/* A weight that checkpoints may keep, and that nothing reads. */
typedef struct hr_skipped {
    hr_matrix_origin names;
    const struct hr_skipped *next;
} hr_skipped;

/* What a model is: for people, and for what rewrites its plan. */
typedef struct hr_model_shape {
    const char *family; /* its name in GGUF: "llama" */
    const struct hr_family *definition;
    size_t layers, hidden, ffn, heads, kv_heads, head_size;
    size_t experts, used_experts, expert_ffn, shared_ffn; /* 0 in a dense model */
    bool tied;                                            /* the head is the embedding */
    bool multimodal;                                      /* only the checkpoint's text model was loaded */
    /* These count the tensors that the model uses, as its files store them. */
    uint64_t parameters;
    hr_type_share types[HR_MAX_WEIGHT_TYPES];
    size_t type_count;
    bool gguf_order;           /* rows and heads are in GGUF's order, and not in a folder's */
    hr_matrix_origin *origins; /* for each matrix of the plan, and in its arena */
    const hr_skipped *skipped; /* a list, in the same arena */
    hr_pooling pooling;
} hr_model_shape;

/* What the user asked for. Zeroed, it gives the model as it is. */
typedef struct hr_build_options {
    size_t context;  /* 0 for the model's own. LongRoPE picks its factors by it */
    bool gguf_order; /* a folder is put in GGUF's order, as a file that `quantize` wrote would be */
    /* With no task, a model generates if it can, unless its files declare another and that is preferred. */
    hr_task_kind task;
    bool has_task, prefers_declared;
    hr_pooling_mode pooling; /* in place of the declared one */
} hr_build_options;

/* Builds and finishes the zeroed `plan`, whose matrices point into `source`. It reads no matrix's values, so it is
 * quick. `options` may be NULL. The caller frees the plan, on failure too. */
hr_status hr_family_build(const hr_source *source, const hr_build_options *options, hr_plan *plan,
                          hr_model_shape *shape, hr_error *error);

/* What a folder puts before this name to mark its text model: "model.", say, or nothing. */
const char *hr_folder_prefix(const char *name);
/* Whether the name belongs to a part that the model's family leaves out, such as an image encoder. */
bool hr_family_skips(const hr_model_shape *shape, const char *name);

/* One tensor of a model as GGUF holds it. */
typedef struct hr_export_tensor {
    const char *name; /* in GGUF */
    hr_matrix matrix; /* its values, in GGUF's order and as GGUF stores them (the sum of a 1 + w norm) */
    bool is_vector;   /* it stays f32; with one row, it has one dimension */
    size_t experts;   /* if not 0, its rows are those of so many matrices, and it has three dimensions */
} hr_export_tensor;

typedef struct hr_export {
    hr_export_tensor *tensors;
    size_t tensor_count;
    size_t vocabulary;
    hr_model_shape shape;
    hr_arena arena; /* owns the above, but for data that lie in the source */
} hr_export;

/* Lists the tensors of a source of either format in the zeroed `model`. For a folder it also writes
 * general.architecture and the family's own keys. `pooling` is as in hr_build_options. The caller frees the arena, on
 * failure too. */
hr_status hr_family_export(const hr_source *source, hr_pooling_mode pooling, hr_export *model,
                           hr_gguf_metadata *metadata, hr_error *error);

#endif
