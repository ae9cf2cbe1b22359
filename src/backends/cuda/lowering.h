/* Turning a plan into commands. slots.c finds what is needed of each slot, weights.c sends the weights, and lower.c
 * writes the commands. */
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
    /* While it is the result of a norm that has no kernel, its readers finish that norm. */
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

    /* lower.c's own. */
    size_t *cache_offsets;
    const hr_op *folded; /* the last norm that got no kernel */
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

/* Whether the operation's product is one more term of the launch before it. */
bool hr_cuda_shares_launch(const hr_plan *plan, const hr_op *op);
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
