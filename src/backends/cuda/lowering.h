/* Turning a plan into commands. slots.c finds what is needed of each slot, weights.c sends the weights, and lower.c
 * and lower_norms.c write the commands. */
#ifndef HR_BACKENDS_CUDA_LOWERING_H
#define HR_BACKENDS_CUDA_LOWERING_H

#include "backends/cuda/program.h"
#include "backends/cuda/upload.h"
#include "plan/uses.h"

enum { HR_MOVED = 2 * HR_REPLACED }; /* one more use of a slot: it is selected from */

/* The packed matrices of an operation: one for each projection, or an expert's gate, up and down. A gate that shares
 * its tiles with its up matrix leaves the second NULL. */
typedef struct hr_op_weights {
    hr_cuda_upload *of[3];
} hr_op_weights;

typedef struct hr_lowered_slot {
    hr_cuda_rows rows;
    /* While it is the result of half a norm, its readers finish that. */
    bool is_half_normed;
    float *squares;
    float epsilon;
} hr_lowered_slot;

typedef struct hr_lowering {
    hr_program *program;
    const hr_plan *plan;
    hr_error *error;
    hr_status status; /* the first failure; what follows it does no harm */

    hr_cuda_upload *uploads;
    size_t upload_count;
    hr_cuda_upload **plain; /* for each matrix */
    hr_op_weights *weights; /* for each operation */
    const float **vectors;
    hr_lowered_slot *slots;

    /* For writing the commands. */
    size_t *cache_offsets;
    const hr_op *folded; /* the last norm that was folded into its neighbours */
    float *keys, *values, *factors;
    hr_cuda_routing routing;
    hr_cuda_rows inner; /* between the experts' products */
    float *results;
} hr_lowering;

/* Zeroed device memory for the rows of a whole batch. */
void *hr_cuda_take_rows(hr_lowering *l, size_t row_bytes);
int hr_cuda_use_of(const hr_op *op, hr_slot slot);
/* How the operations after `op` use what the slot then holds. */
int hr_cuda_later_uses(const hr_lowering *l, const hr_op *op, hr_slot slot);
/* The forms of a slot that these uses need. */
hr_cuda_rows hr_cuda_slot_rows(hr_lowering *l, hr_slot slot, int uses);

/* The forms in which `op` must write a slot. */
static inline hr_cuda_rows hr_cuda_output_of(hr_lowering *l, const hr_op *op, hr_slot slot, int own_uses)
{
    l->slots[slot].is_half_normed = false;
    return hr_cuda_slot_rows(l, slot, hr_cuda_later_uses(l, op, slot) | own_uses);
}

static inline float *hr_cuda_values_of(hr_lowering *l, hr_slot slot)
{
    return hr_cuda_slot_rows(l, slot, HR_AS_VALUES).values;
}

static inline hr_cuda_vector hr_cuda_vector_of(const hr_lowering *l, hr_vector_id id)
{
    return (hr_cuda_vector){id != HR_NONE ? l->vectors[id] : NULL, HR_F32};
}

static inline hr_command *hr_cuda_add(hr_lowering *l, hr_command_kind kind)
{
    hr_command *command = &l->program->commands[l->program->command_count++];
    *command = (hr_command){.kind = kind, .pieces = 1};
    return command;
}

/* What `op`, which writes `slot` from `in`, does of a norm that follows it. That may add a form to `out`. */
hr_cuda_half_norm hr_cuda_fold_norm(hr_lowering *l, const hr_op *op, hr_slot in, hr_slot slot, hr_cuda_rows *out);
/* What is left of a norm or a norm pair. */
void hr_cuda_lower_norm(hr_lowering *l, const hr_op *op);

/* Whether the operation's product is one more term of the launch before it. */
bool hr_cuda_shares_launch(const hr_plan *plan, const hr_op *op);
/* Of all the small weights together. */
size_t hr_cuda_vector_bytes(const hr_plan *plan);
hr_status hr_cuda_send_weights(hr_lowering *l);

/* The working space that lets an attention give each span a block. */
size_t hr_cuda_partial_floats(const hr_plan *plan, const hr_program_options *options, const hr_attention_op *op);

/* Its share of a page. */
static inline size_t hr_cuda_cache_bytes(const hr_cache *cache, const hr_program_options *options)
{
    return cache->kv_heads *
           hr_cuda_kv_head_bytes(cache->head_size, options->precision == HR_EXACT, options->kv == HR_KV_Q8);
}

#endif
