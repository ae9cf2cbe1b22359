/* The parts from which cases build c->plan, with random weights. Each gives what it added, or the slot that it wrote.
 */
#ifndef HR_ENGINE_CHECK_BUILDING_H
#define HR_ENGINE_CHECK_BUILDING_H

#include "engine/check/check.h"

enum { HR_CHECK_VOCABULARY = 37 };
#define HR_CHECK_EPSILON 1e-5F

const char *hr_check_activation_name(hr_activation activation);
/* For a case to change what a part added. */
hr_op *hr_check_last_op(hr_check *c);

hr_slot hr_check_add_slot(hr_check *c, size_t width);
/* `count` neighbouring matrices that keep the size of their input. At times they are part of a taller matrix, as when a
 * file holds Q, K and V as one, and at times they are made. */
hr_matrix_id hr_check_add_matrices(hr_check *c, const hr_type_info *type, size_t count, size_t rows, size_t columns);
hr_matrix_id hr_check_add_matrix(hr_check *c, const hr_type_info *type, size_t rows, hr_slot in);
hr_vector_id hr_check_add_vector(hr_check *c, size_t count, float mean);
hr_projection hr_check_add_projection(hr_check *c, const hr_type_info *type, size_t rows, hr_slot in, bool bias);

/* Embeds each token as its row of `values`, times `scale`. The row of HR_CHECK_NAN_TOKEN becomes NaN. */
hr_slot hr_check_add_table(hr_check *c, float *values, size_t width, float scale);
/* The same with normal values + mean. */
hr_slot hr_check_add_input(hr_check *c, size_t width, float mean, float scale);
hr_slot hr_check_add_norm(hr_check *c, hr_slot in, bool centred, bool bias);
hr_slot hr_check_add_norm_pair(hr_check *c, hr_slot residual, hr_slot in);
hr_slot hr_check_add_matmul(hr_check *c, hr_slot in, const hr_type_info *type, size_t rows, hr_activation activation);
hr_slot hr_check_add_gated(hr_check *c, hr_slot in, const hr_type_info *gate, const hr_type_info *up, size_t rows,
                           hr_activation activation);
/* residual += a projection of `in` */
void hr_check_add_branch(hr_check *c, hr_slot residual, hr_slot in, const hr_type_info *type);
/* A slot in which all of these show. */
hr_slot hr_check_add_join(hr_check *c, const hr_slot *slots, size_t count);

typedef struct hr_check_heads {
    size_t heads, kv_heads, head_size, window;
    size_t pairs; /* that RoPE turns */
    bool neighbours, head_norms, biases, mixed_types;
    float sharpness; /* multiplies the scores, if it is not 0 */
    float rotation_scale, soft_cap;
    bool addends, norms_values, keys_are_values, sinks, bidirectional;
    const hr_qkv_op *shares; /* if set, there are only queries, for the cache that this wrote */
} hr_check_heads;

hr_qkv_op hr_check_add_qkv(hr_check *c, hr_slot in, const hr_check_heads *a);
hr_slot hr_check_attend(hr_check *c, const hr_qkv_op *qkv, const hr_check_heads *a);
/* Both of them. */
hr_slot hr_check_add_attention(hr_check *c, hr_slot in, const hr_check_heads *a);

/* experts.c */

typedef struct hr_check_experts_shape {
    size_t count, used, inner;
    hr_activation activation;
    bool biases, scales, unnormalised, accumulate;
    const hr_type_info *gate, *up, *down; /* one that is NULL is like the one before it, and the first is F32 */
} hr_check_experts_shape;

/* Scores that every device holds exactly, so that no rounding changes a choice. They have ties and infinities. */
hr_slot hr_check_add_scores(hr_check *c, size_t count, bool one_nan);
void hr_check_add_experts(hr_check *c, hr_slot out, hr_slot in, hr_slot scores, const hr_check_experts_shape *shape);

/* delta.c */

/* With its four projections. */
hr_slot hr_check_add_delta(hr_check *c, hr_slot in, const hr_state *state, const hr_type_info *type);

/* The end of a plan */

void hr_check_add_head(hr_check *c, hr_slot in);
/* Selects, adds a head, and checks the plan. */
void hr_check_observe(hr_check *c, hr_slot slot, const hr_check_script *script);

#endif
