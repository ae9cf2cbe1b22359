/* What a back end provides: memory, packed weights, the operators, and running a plan.
 *
 * The engine checks every argument first, so a back end may trust sizes, indices and types. */
#ifndef HR_PLAN_BACKEND_H
#define HR_PLAN_BACKEND_H

#include "headrace_ops.h"
#include "plan/draw.h"
#include "plan/plan.h"

typedef struct hr_backend hr_backend;
typedef struct hr_program hr_program; /* a plan made ready on a device, with its KV pages; each back end's own */

struct hr_device {
    const hr_backend *backend;
    void *state;
    size_t index; /* which of its kind; this and `stream` are set before it is opened */
    void *stream;
    uint64_t memory_cap; /* if not 0, the most that a GPU's back end may ask for from now on, all told */
    size_t best_batch;   /* if not 0, the tokens that a step needs to keep it busy */
    char description[192];
    char note[sizeof((hr_error *)0)->message];
};

struct hr_buffer {
    hr_device *device;
    void *memory;
    size_t bytes;
    bool owned;
};

struct hr_weight {
    hr_device *device;
    void *packed;
    size_t rows, columns;
};

/* The head argmax, the matmul, the linear and the unembed are all this: y = alpha * (weight * x) + bias. */
typedef struct hr_product {
    size_t tokens;
    const hr_weight *weight;
    const hr_buffer *x;
    hr_precision precision;
    float alpha;
    const hr_buffer *bias; /* or NULL */
    hr_type bias_type;
    hr_buffer *out; /* or NULL; never x */
    bool accumulate;
    /* The argmax of y, as hr_head_argmax_args describes it. It comes with alpha 1 and no bias. */
    hr_buffer *indices, *values; /* either may be NULL */
    size_t slot;
    int32_t skip; /* or HR_NO_INDEX */
    float soft_cap;
} hr_product;

typedef struct hr_program_options {
    size_t batch;   /* most tokens in a step, and so most runs and outputs */
    size_t context; /* every position is below this */
    hr_precision precision;
    hr_kv_type kv;
    /* For a part of a plan: whole pages of the host's memory, which both parts share. */
    float *crossing;
    size_t crossing_bytes;
} hr_program_options;

/* Neighbouring tokens of one sequence. */
typedef struct hr_run {
    size_t count;
    size_t position; /* of the first */
    /* For each group, the page that holds positions from n * HR_PAGE_TOKENS at index n. Only the entries that the
     * run writes or sees are read. Slots of a page that no query sees may hold anything, NaN too. No other run of
     * the step sees or writes a page that this one writes. */
    const int32_t *pages[HR_MAX_KV_GROUPS];
    /* If the plan has states: the page of HR_STATE_GROUP with the state before the run, which is not read at position
     * 0, and another page for the state after it, which no other run of the step names. */
    int32_t state_from, state_to;
    bool state_is_spare; /* unless the step fails, nothing needs `state_from` after it */
    size_t second_type;  /* if not 0, tokens from this position on have type 1, and not 0 */
} hr_run;

/* A ragged batch. Prefill and decode are both this. */
typedef struct hr_step {
    const int32_t *tokens; /* those of each run in turn; at least one */
    size_t token_count;
    const hr_run *runs;
    size_t run_count;
    const int32_t *outputs; /* rising indices into `tokens`: those that need the head; there may be none */
    size_t output_count;
    /* On the host. With `logits` NULL the head argmax runs, and otherwise the unembed. */
    float *logits; /* [output_count, output_width]; never NULL for a plan with no head, which leaves `best` alone */
    int32_t *best; /* [output_count]: the argmax, or HR_NO_INDEX if a logit is NaN or the largest is infinite */
    /* [output_count], or NULL. Only for a back end that samples, and with `logits` NULL: an index in `best` is then the
     * token drawn for the next position, or HR_ALL_FORBIDDEN. All the draws' adjustments lie in the one array. */
    const hr_draw *draws;
    const hr_adjustment *adjustments;
    size_t adjustment_count;
    /* A hint: the next step will likely be this one a position on, with each output's choice as its token. A back end
     * may start on it, and so write each run's next slot if that lies in the same page. With states, that
     * needs each `state_from` to be spare: the next step is expected to swap the two pages, and so writes it. */
    bool continues;
    /* For a part of a plan: this is the step that last paused, and it goes on from there. */
    bool resumes;
} hr_step;

/* What a program takes of its device's memory. */
typedef struct hr_footprint {
    uint64_t bytes;                        /* at most, with no KV page */
    size_t page_bytes[HR_STATE_GROUP + 1]; /* for each group */
} hr_footprint;

struct hr_backend {
    const char *name;
    bool samples;      /* it takes a step's draws */
    bool has_kv_types; /* all of them, and not only that of a program's precision */
    bool has_fast_q8;  /* or else, besides that one, q8 at HR_FAST */
    bool runs_parts;   /* of a plan that was cut */
    /* What its driver may take of the device's memory for a process, beside all that the back end asks for. */
    uint64_t driver_bytes;
    bool needs_trial; /* "auto" takes it only after a short check, since we cannot have tested its hardware */
    /* Whether the machine seems to have such a GPU, working or not. NULL for a back end that is the host itself. */
    bool (*is_present)(void);
    /* Fills the device's state and description. `threads` 0 is the default. */
    hr_status (*open)(hr_device *device, size_t threads, hr_error *error);
    void (*close)(hr_device *device);
    hr_status (*wait)(hr_device *device, hr_error *error);
    /* Bytes of the device's memory that are free, or UINT64_MAX if that is unknown. */
    uint64_t (*memory_available)(hr_device *device);
    hr_status (*measure_read)(hr_device *device, size_t bytes, double *bytes_per_second, hr_error *error);

    /* Sets `memory` to `bytes` of zeros. */
    hr_status (*buffer_create)(hr_buffer *buffer, hr_error *error);
    /* Refuses a caller's memory that the device cannot use. May be NULL. */
    hr_status (*buffer_wrap)(hr_buffer *buffer, hr_error *error);
    void (*buffer_destroy)(hr_buffer *buffer);
    hr_status (*buffer_write)(hr_buffer *buffer, size_t offset, const void *data, size_t bytes, hr_error *error);
    hr_status (*buffer_read)(const hr_buffer *buffer, size_t offset, void *data, size_t bytes, hr_error *error);

    /* Sets `packed`, which does not point into `matrix`. */
    hr_status (*weight_create)(hr_weight *weight, const hr_matrix *matrix, hr_error *error);
    void (*weight_destroy)(hr_weight *weight);

    /* Rows, widths and tokens are at least 1. */
    hr_status (*norm_pair)(hr_device *device, const hr_norm_pair_args *args, hr_error *error);
    hr_status (*softmax)(hr_device *device, const hr_softmax_args *args, hr_error *error);
    hr_status (*product)(hr_device *device, const hr_product *product, hr_error *error);

    /* NULL if it keeps weights and pages at their stored sizes, and needs little else. */
    hr_footprint (*program_footprint)(const hr_plan *plan, const hr_program_options *options);
    /* The plan and its matrices' data outlive the program. */
    hr_status (*program_create)(hr_device *device, const hr_plan *plan, const hr_program_options *options,
                                hr_program **program, hr_error *error);
    void (*program_destroy)(hr_program *program);
    /* Makes pages 0 to count - 1 of a group exist, HR_STATE_GROUP too. Those that exist keep their contents. */
    hr_status (*program_reserve)(hr_program *program, size_t group, size_t count, hr_error *error);
    hr_status (*program_copy_page)(hr_program *program, size_t group, int32_t to, int32_t from, hr_error *error);
    /* Allocates nothing, and returns when the step's results are on the host. */
    hr_status (*program_step)(hr_program *program, const hr_step *step, hr_error *error);
};

static inline bool hr_backend_has_kv(const hr_backend *backend, hr_precision precision, hr_kv_type type)
{
    return backend->has_kv_types || type == hr_kv_type_of(precision) ||
           (backend->has_fast_q8 && precision == HR_FAST && type == HR_KV_Q8);
}

#endif
