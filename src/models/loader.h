/* What a family is written with: settings and tensors by their names in both formats, and the plan that they go into.
 *
 * The first failure sticks. Later calls do nothing and give harmless values, so a family checks no status. During
 * an export, each setting and tensor that a family loads is also recorded under its GGUF name. */
#ifndef HR_MODELS_LOADER_H
#define HR_MODELS_LOADER_H

#include "models/family.h"

enum {
    HR_MAX_LAYERS = 1024,
    HR_MAX_HEADS = 1024,
    HR_MAX_HIDDEN = 1 << 16,
    HR_MAX_FFN = 1 << 20,
    HR_MAX_VOCABULARY = 1 << 22,
    HR_MAX_CONTEXT = 1 << 24,      /* RoPE needs each position to be exact in f32 */
    HR_MAX_ENCODER_CONTEXT = 8192, /* a step holds a whole text */
    HR_REQUIRED = -1,              /* in place of a setting's default */
};

typedef struct hr_loader hr_loader;

typedef struct hr_family {
    const char *name;           /* general.architecture in GGUF */
    const char *model_types[8]; /* model_type in config.json */
    /* A tensor that the family does not load is an error, unless its name holds one of these. */
    const char *ignored[8];
    void (*build)(hr_loader *loader);
    bool has_experts;    /* otherwise a model that names some is refused */
    const void *variant; /* for a `build` that several architectures share */
    bool is_encoder;     /* its attention is bidirectional, and it has no head */
} hr_family;

struct hr_loader {
    const hr_source *source;
    const hr_family *family;
    hr_build_options options;
    bool is_gguf;
    const hr_json *config; /* of a folder's text model */
    const char *prefix;    /* what a folder puts before the names of its text model's tensors */
    bool *used;            /* for each of the source's tensors */

    hr_plan *plan;
    hr_model_shape *shape;
    hr_export *export;          /* or NULL */
    hr_gguf_metadata *metadata; /* NULL unless a folder is being exported */
    size_t origin_capacity, export_capacity;

    hr_status status;
    hr_error *error;
};

/* loader.c */

void hr_loader_fail(hr_loader *loader, hr_status status, const char *format, ...) HR_PRINTF(3);
/* Says that the model runs, but that GGUF has no way to state `setting`. Only an export fails. */
void hr_loader_not_in_gguf(hr_loader *loader, const char *setting);

/* Memory that lasts as long as the matrices do, which is where their recipes go. It is zeroed, and NULL after a
 * failure. */
hr_arena *hr_loader_arena(hr_loader *loader);
void *hr_loader_alloc(hr_loader *loader, size_t count, size_t item_size);

typedef struct hr_label {
    char text[128];
} hr_label;

/* A name from a file, cut short and made safe to print. */
hr_label hr_printable(const char *text, size_t length);
/* The same for the text under a whole GGUF key; empty if there is none. */
hr_label hr_gguf_text(const hr_source *source, const char *key);

/* settings.c */

typedef struct hr_key {
    const char *gguf;      /* follows "<family>."; NULL if GGUF has no such key */
    const char *config;    /* NULL if config.json has none */
    const hr_json *object; /* the part of the config that holds it; NULL for the top */
} hr_key;

hr_label hr_gguf_key(const hr_loader *loader, const char *name);
/* The value in a GGUF file, or NULL. */
const hr_gguf_value *hr_gguf_setting(const hr_loader *loader, const char *name);
/* Whether the config has `name` as null, which transformers tells from leaving it out. */
bool hr_config_is_null(const hr_loader *loader, const char *name);

/* Both must be above 0. With a `fallback` of 0, a setting may be 0 too, which means off and is not exported. */
size_t hr_load_count(hr_loader *loader, hr_key key, int64_t fallback, size_t limit);
double hr_load_number(hr_loader *loader, hr_key key, double fallback);
/* A count that GGUF must state, and that a config may leave to `usual`. */
size_t hr_load_size(hr_loader *loader, hr_key key, int64_t usual, size_t limit);
/* These two are not exported. */
bool hr_load_flag(hr_loader *loader, hr_key key, bool fallback);
hr_label hr_load_text(hr_loader *loader, hr_key key, const char *fallback);
/* A count that may be left out, and otherwise must be `wanted`. */
void hr_expect_count(hr_loader *loader, hr_key key, size_t wanted);
/* Fails if the setting is there and is neither false nor 0. `feature` names what we would have to support. */
void hr_refuse_setting(hr_loader *loader, hr_key key, const char *feature);
/* GGUF implies the `usual` one. */
hr_activation hr_load_activation(hr_loader *loader, const char *config_key, hr_activation usual);

/* weights.c */

enum {
    HR_BIASED = 1,      /* it has a bias, unless its switch says otherwise */
    HR_TRANSPOSED = 2,  /* a folder stores it as [in, out] */
    HR_INTERLEAVED = 4, /* GGUF reorders each head's rows, so that RoPE turns neighbours */
    HR_ONE_PLUS = 8,    /* a norm that multiplies by 1 + w, where GGUF stores the sum */
    HR_WHOLE_NAME = 16, /* one tensor with no bias, whose names are spelled to their ends */
};

/* A weight and its bias: the names lack ".weight" and ".bias", and '#' stands for the layer. */
typedef struct hr_module {
    const char *gguf, *folder;
    unsigned traits;
    const char *bias_switch; /* the config's flag for a bias, which GGUF then simply has or lacks; or NULL */
} hr_module;

typedef struct hr_norm_weights {
    hr_vector_id weight, bias;
} hr_norm_weights;

typedef struct hr_vocabulary_weights {
    hr_matrix_id embedding, head;
} hr_vocabulary_weights;

/* Whether the source has its weight. A zeroed module is never there. */
bool hr_has_module(const hr_loader *loader, const hr_module *module, size_t layer);
/* Lets the source have a weight that the model does not need. */
void hr_skip_module(hr_loader *loader, const hr_module *module, size_t layer);

hr_projection hr_load_projection(hr_loader *loader, const hr_module *module, size_t layer, size_t rows, size_t columns);
/* One tensor that stacks `count` projections, of `rows[i]` rows each. */
void hr_load_stacked(hr_loader *loader, const hr_module *module, size_t layer, const size_t *rows, size_t count,
                     size_t columns, hr_projection *parts);
/* The same for a tensor whose order differs between the formats, or whose parts alternate. */
void hr_load_arranged(hr_loader *loader, const hr_module *module, size_t layer, const hr_arrangement *layout,
                      const size_t *rows, size_t count, size_t columns, hr_projection *parts);

hr_norm_weights hr_load_norm(hr_loader *loader, const hr_module *module, size_t layer, size_t width);
/* The same with a constant folded into its weight. */
hr_norm_weights hr_load_scaled_norm(hr_loader *loader, const hr_module *module, size_t layer, size_t width,
                                    float scale);

hr_vector_id hr_load_vector(hr_loader *loader, const hr_module *module, size_t layer, size_t count);
float hr_load_scalar(hr_loader *loader, const hr_module *module, size_t layer);
/* hr_load_vector in two halves, between which a family may change the values into what GGUF stores. They are the
 * loader's, and NULL after a failure. `to_gguf` reorders a folder's rows for an export, or the values of its one row.
 */
float *hr_read_values(hr_loader *loader, const hr_module *module, size_t layer, size_t rows, size_t columns);
hr_vector_id hr_add_values(hr_loader *loader, const hr_module *module, size_t layer, const float *values, size_t rows,
                           size_t columns, hr_shuffle to_gguf);

/* The defaults are those of the config's vocab_size and tie_word_embeddings. */
hr_vocabulary_weights hr_load_vocabulary(hr_loader *loader, const hr_module *embedding, size_t default_size,
                                         bool tied_by_default);

/* A GGUF tensor that stands for a setting. False if there is none. */
bool hr_load_constants(hr_loader *loader, const char *name, float *values, size_t count);
void hr_export_constants(hr_loader *loader, const char *name, const float *values, size_t count);

/* pooling.c */

/* Fills the pooling of the loader's shape, and gives whether the model is to generate. hr_load_vocabulary calls it. */
bool hr_choose_task(hr_loader *loader, bool has_head);
/* Adds the last operation. Every family ends here, so that one place decides what a plan gives. */
void hr_end_plan(hr_loader *loader, hr_head_op head);

#endif
