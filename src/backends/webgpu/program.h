/* A plan made ready on a WebGPU device. */
#ifndef HR_BACKENDS_WEBGPU_PROGRAM_H
#define HR_BACKENDS_WEBGPU_PROGRAM_H

#include "backends/webgpu/launches.h"

/* One launch of an operation's products. Projections of one type and input share a weight where they can. */
typedef struct hr_wg_projection {
    const hr_wg_weight *weight;
    hr_wg_buffer bias;
    hr_operand addend;
} hr_wg_projection;

/* What the device holds for one operation. */
typedef struct hr_wg_op {
    hr_wg_projection projections[3]; /* up to the first with no weight; an embedding's tables may have gaps */
    hr_wg_buffer vectors[2];
    hr_wg_buffer inner; /* between the experts' up and down; or V of few tokens, if it has a launch of its own */
} hr_wg_op;

/* The pages of one cache or state. They are one buffer, since a kernel binds only a few. */
typedef struct hr_wg_pages {
    size_t group, page_bytes;
    hr_wg_buffer buffer;
} hr_wg_pages;

/* A step as the kernels see it: a place for each token, and then these lists. Each `at` counts words. */
typedef struct hr_wg_description {
    uint32_t *words;
    size_t length;
    size_t tokens, runs, outputs;
    size_t runs_at, outputs_at, turns_at;
    size_t longest_run;
    size_t causal_spans[HR_MAX_KV_GROUPS], run_spans; /* the most that a token sees */
    bool keeps_rows;                                  /* the outputs are the first tokens */
} hr_wg_description;

typedef struct hr_wg_program {
    hr_wg_gpu *gpu;
    const hr_plan *plan;
    hr_program_options options;
    hr_arena arena;

    hr_wg_buffer *owned; /* every buffer but weights, pages and mailboxes */
    size_t owned_count, owned_capacity;
    hr_wg_weight *weights;
    size_t weight_count;
    hr_wg_op *ops;
    hr_wg_rows *slots;
    hr_wg_pages *pages; /* of each cache, and then of each state */

    hr_wg_buffer described, chosen;
    hr_wg_buffer scratch; /* an operation's own, from one of its kernels to the next */
    hr_wg_buffer routes;
    size_t expert_tokens, head_tokens; /* the most at a time */

    /* The step that is being run, and the one that was started ahead of its call. Each has its mailbox. */
    hr_wg_description descriptions[2];
    hr_wg_mailbox mailboxes[2];
    size_t current;
    bool is_ahead;
} hr_wg_program;

static inline hr_wg_program *hr_wg_own(hr_program *handle)
{
    return (hr_wg_program *)(void *)handle;
}

/* The back end's calls */

hr_status hr_wg_program_create(hr_device *device, const hr_plan *plan, const hr_program_options *options,
                               hr_program **handle, hr_error *error);
void hr_wg_program_destroy(hr_program *handle);
hr_status hr_wg_program_reserve(hr_program *handle, size_t group, size_t count, hr_error *error);
hr_status hr_wg_program_copy_page(hr_program *handle, size_t group, int32_t to, int32_t from, hr_error *error);
hr_status hr_wg_program_step(hr_program *handle, const hr_step *step, hr_error *error);

/* Loading (program.c, slots.c and load.c) */

/* A buffer that goes with the program. */
hr_status hr_wg_program_allocate(hr_wg_program *p, size_t bytes, hr_wg_buffer *buffer, hr_error *error);
hr_status hr_wg_make_slots(hr_wg_program *p, hr_error *error);
/* Sends every operation's weights and vectors to the device. */
hr_status hr_wg_load(hr_wg_program *p, hr_error *error);

/* Pages (pages.c) */

size_t hr_wg_cache_page_bytes(const hr_cache *cache, hr_kv_type type);

/* Steps (step.c and record.c) */

/* The most words that describe a step. */
size_t hr_wg_description_words(const hr_plan *plan, const hr_program_options *options);
/* Of attention's partial results for one token. */
size_t hr_wg_partial_bytes(const hr_plan *plan, const hr_attention_op *op, size_t spans);
/* Records every operation but the last. With `follows`, the tokens are those that the last step chose. */
void hr_wg_record_body(hr_wg_program *p, const hr_wg_description *step, bool follows);
/* Records the head for some of the outputs. Their logits, if they are wanted, go to the scratch. */
void hr_wg_record_head(hr_wg_program *p, size_t first, size_t count, bool wants_logits);

#endif
