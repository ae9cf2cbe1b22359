/* What most decoders share: sizes, windows and RoPE under the names that Llama gave them, the halves of a pre-norm
 * layer, and experts. */
#ifndef HR_MODELS_PARTS_H
#define HR_MODELS_PARTS_H

#include "models/loader.h"

/* sizes.c */

/* What transformers assumes where a config is silent. With 0, `kv_heads` is `heads` and `head_size` is
 * hidden / heads, and a model needs no `ffn`. */
typedef struct hr_size_defaults {
    int64_t layers, hidden, ffn, heads, kv_heads, head_size, context;
    double epsilon;
} hr_size_defaults;

/* Fills the loader's shape and the plan's context, and gives the epsilon of the RMS norms. */
float hr_load_sizes(hr_loader *loader, const hr_size_defaults *defaults);
/* Fails unless the heads of the loader's shape can be run. */
void hr_check_heads(hr_loader *loader);

/* A flag for each layer: from a config's layer_types, of which those that are not full_attention must be `special`, or
 * from a GGUF list that is there. */
void hr_read_layer_types(hr_loader *loader, const hr_json *types, const char *special, bool *flags);
void hr_read_layer_flags(hr_loader *loader, const char *key, bool *flags);
/* n, if just every nth layer lacks its flag; otherwise 0. */
size_t hr_layer_period(const bool *flags, size_t layers);

typedef struct hr_windows {
    size_t size;
    bool sliding[HR_MAX_LAYERS];
} hr_windows;

/* Unless the model lists its layers' types, every `default_period`th layer sees the whole context, or none does if
 * that is 0. */
hr_windows hr_load_windows(hr_loader *loader, size_t default_size, size_t default_period);
/* The same for a config whose default, `usual`, need have no period. */
hr_windows hr_load_irregular_windows(hr_loader *loader, const hr_windows *usual);

/* rope.c */

typedef struct hr_rope {
    hr_key base;
    double default_base;
    const char *layer_type; /* its entry in rope_parameters, if the family has one for each type of layer */
    bool unscaled;          /* the model's rope_scaling and GGUF's rope.scaling keys are not for these layers */
    bool interleaved;       /* Q and K are HR_INTERLEAVED */
    bool has_factors;       /* llama.cpp reads rope_freqs for this family */
    bool has_long_factors;  /* and LongRoPE's two tensors */
    bool unrounded;         /* YaRN's ramp, in a GGUF file that does not say */
    size_t head_size;       /* 0 for that of the loader's shape */
    double partial;         /* the default partial_rotary_factor; 0 if the family turns whole heads */
    /* GGUF's count of the values that turn. NULL means rope.dimension_count, or none if the rotation is `unscaled`. */
    const char *count_key;
    int32_t sections[3]; /* the default mrope_section of a family that has one, which GGUF must state */
} hr_rope;

/* Adds a rotation to the plan. YaRN may lengthen the plan's context. */
int32_t hr_load_rope(hr_loader *loader, const hr_rope *rope);

/* experts.c */

/* The config's names and defaults. `ffn_key` is NULL if experts have the shape's `ffn`. */
typedef struct hr_expert_settings {
    int64_t experts, used, ffn;
    int64_t shared_ffn; /* 0 if the family has no shared expert */
    const char *used_key, *ffn_key;
} hr_expert_settings;

/* GGUF stacks a layer's experts in ffn_gate_exps, ffn_up_exps and ffn_down_exps, or the first two in ffn_gate_up_exps.
 * A folder has tensors for each expert, or stacks them in gate_up_proj and down_proj, which may be transposed or MXFP4.
 */
typedef struct hr_expert_modules {
    const char *folder;   /* "layers.#.mlp.experts" */
    const char *names[3]; /* of an expert's own gate, up and down, if they are not gate_proj and so on */
    bool biased;
    bool alternating; /* gate_up_proj has a row of the gate, then one of up, and not two halves */
} hr_expert_modules;

/* Fills the experts of the loader's shape. */
void hr_load_expert_sizes(hr_loader *loader, const hr_expert_settings *settings);
/* Gives an operation with its weights and `used`, and with no `scales`. */
hr_experts_op hr_load_experts(hr_loader *loader, const hr_expert_modules *modules, size_t layer);

/* decoder.c */

/* Each branch of a layer reads `normed`, and adds to `residual`. The other slots are made when first needed. */
typedef struct hr_decoder_builder {
    float epsilon;
    hr_activation activation;
    hr_slot residual, normed;
    hr_slot queries, mixed, wide, scores, shared_wide, shared_gate, gated;
} hr_decoder_builder;

/* All but `output` may be zeroed. `fused` stacks Q, K and V, and is used if the source has it, or if there is no other.
 */
typedef struct hr_attention_modules {
    hr_module query, key, value, output;
    hr_module fused, query_norm, key_norm, sinks;
    bool gated; /* each head's rows of Q are followed by as many of a gate, whose sigmoid scales the head's result */
} hr_attention_modules;

/* With `gate` zeroed, `up` stacks the gate's rows and its own. */
typedef struct hr_ffn_modules {
    hr_module gate, up, down;
} hr_ffn_modules;

hr_decoder_builder hr_start_decoder(hr_loader *loader, float epsilon, hr_activation activation);
/* Gives `*slot`, which it first makes if it is HR_NONE or has another width. */
hr_slot hr_need_slot(hr_loader *loader, hr_slot *slot, size_t width);
void hr_add_norm(hr_loader *loader, const hr_decoder_builder *decoder, const hr_module *module, size_t layer);
/* `window` is 0 for none. In the last layer this adds the select too. */
void hr_add_attention(hr_loader *loader, hr_decoder_builder *decoder, const hr_attention_modules *modules, size_t layer,
                      int32_t rotation, size_t window);
/* A gated FFN of the shape's width. */
void hr_add_ffn(hr_loader *loader, hr_decoder_builder *decoder, const hr_ffn_modules *modules, size_t layer);

/* A router and its experts. The rest is for a shared expert, whose output a sigmoid of `shared_gate` scales. */
typedef struct hr_routed_modules {
    hr_module router;
    hr_expert_modules experts;
    hr_ffn_modules shared;
    hr_module shared_gate;
} hr_routed_modules;

/* `unnormalised` is as in hr_experts_op. */
void hr_add_routed_ffn(hr_loader *loader, hr_decoder_builder *decoder, const hr_routed_modules *modules, size_t layer,
                       bool unnormalised);

/* The names that most families have for their feed-forwards. */
extern const hr_ffn_modules hr_usual_ffn;
extern const hr_routed_modules hr_usual_routed;

#endif
