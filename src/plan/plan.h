/* The plan: a model as a flat list of coarse operations over numbered slots.
 *
 * A family writes it and a back end runs it, and neither knows the other. A slot holds one f32 row for each
 * token of a step. Operations name slots, matrices, vectors, rotations and caches by their index in the plan. */
#ifndef HR_PLAN_PLAN_H
#define HR_PLAN_PLAN_H

#include "base/arena.h"
#include "formats/types.h"

enum {
    HR_NONE = -1,        /* an optional operand that is absent */
    HR_PAGE_TOKENS = 64, /* tokens in a KV page; page n of a sequence starts at position n * HR_PAGE_TOKENS */
    HR_MAX_KV_GROUPS = 4,
    HR_MAX_HEAD_SIZE = 512,
};

typedef int32_t hr_slot;
typedef int32_t hr_matrix_id;
typedef int32_t hr_vector_id;

/* A small weight, decoded at load. A `1 + w` norm holds the sum. */
typedef struct hr_vector {
    const float *values;
    size_t count;
} hr_vector;

/* RoPE. Pair i of a head turns by the angle position * frequencies[i], a product rounded to f32 as in
 * transformers. Values past 2 * pairs are left alone. */
typedef struct hr_rotation {
    const float *frequencies;
    size_t pairs;
    bool neighbours; /* pair i is (2i, 2i + 1); otherwise (i, i + pairs) */
} hr_rotation;

/* The keys and values of one layer. Caches with the same window form a group and share page numbers: a page of
 * a group holds HR_PAGE_TOKENS tokens of each of its caches. */
typedef struct hr_cache {
    size_t kv_heads, head_size;
    size_t group;
} hr_cache;

typedef enum hr_activation { HR_IDENTITY, HR_SILU, HR_GELU_TANH } hr_activation;

typedef struct hr_projection {
    hr_matrix_id weight;
    hr_vector_id bias; /* or HR_NONE */
} hr_projection;

/* out = table[token] * scale + positions[position] */
typedef struct hr_embed_op {
    hr_slot out;
    hr_matrix_id table;
    hr_matrix_id positions; /* or HR_NONE */
    float scale;
} hr_embed_op;

/* out = rms(in) * weight + bias. With `centred` the mean is taken off first, which makes it LayerNorm. */
typedef struct hr_norm_op {
    hr_slot out, in;
    hr_vector_id weight;
    hr_vector_id bias; /* or HR_NONE */
    float epsilon;
    bool centred;
} hr_norm_op;

/* residual += rms(in) * post_weight; out = rms(residual) * pre_weight */
typedef struct hr_norm_pair_op {
    hr_slot residual, out, in;
    hr_vector_id post_weight, pre_weight;
    float epsilon;
} hr_norm_pair_op;

/* out = activation(weight * in + bias), or out += that */
typedef struct hr_matmul_op {
    hr_slot out, in;
    hr_projection projection;
    hr_activation activation;
    bool accumulate;
} hr_matmul_op;

/* out = activation(gate * in) * (up * in) */
typedef struct hr_gated_matmul_op {
    hr_slot out, in;
    hr_matrix_id gate, up;
    hr_activation activation;
} hr_gated_matmul_op;

/* Projects, norms each head of Q and K, and rotates them. Q goes to `out`; K and V go to the cache. */
typedef struct hr_qkv_op {
    hr_slot out, in;
    hr_projection q, k, v;
    hr_vector_id q_norm, k_norm; /* RMS weights of a head's size, or HR_NONE */
    float epsilon;
    int32_t rotation; /* or HR_NONE */
    int32_t cache;
} hr_qkv_op;

/* Causal attention: softmax(scale * q . k) over the keys that the cache's window shows, times their values.
 * Query head h uses KV head h / (heads / kv_heads). */
typedef struct hr_attention_op {
    hr_slot out, in;
    int32_t cache;
    float scale;
} hr_attention_op;

/* Keeps only the rows of the step's outputs in these slots. Later operations see those rows alone, so none of
 * them may be an embed, a QKV or an attention. A plan has exactly one. */
typedef struct hr_select_op {
    hr_slot slots[2]; /* the second may be HR_NONE */
} hr_select_op;

/* The last operation: logits = weight * in, then cap * tanh(logits / cap) if the cap is above 0. */
typedef struct hr_head_op {
    hr_slot in;
    hr_matrix_id weight;
    float soft_cap;
} hr_head_op;

typedef enum hr_op_kind {
    HR_OP_EMBED,
    HR_OP_NORM,
    HR_OP_NORM_PAIR,
    HR_OP_MATMUL,
    HR_OP_GATED_MATMUL,
    HR_OP_QKV,
    HR_OP_ATTENTION,
    HR_OP_SELECT,
    HR_OP_HEAD,
} hr_op_kind;

/* The `out` of an operation is never its `in`. */
typedef struct hr_op {
    hr_op_kind kind;
    union {
        hr_embed_op embed;
        hr_norm_op norm;
        hr_norm_pair_op norm_pair;
        hr_matmul_op matmul;
        hr_gated_matmul_op gated_matmul;
        hr_qkv_op qkv;
        hr_attention_op attention;
        hr_select_op select;
        hr_head_op head;
    };
} hr_op;

typedef struct hr_plan {
    hr_op *ops;
    size_t *slot_widths;
    hr_matrix *matrices; /* a tied head and its embedding are one entry */
    hr_vector *vectors;
    hr_rotation *rotations;
    hr_cache *caches;
    size_t op_count, slot_count, matrix_count, vector_count, rotation_count, cache_count;

    /* For each group: a query at position p sees keys p - window + 1 to p, or all up to p if the window is 0. */
    size_t windows[HR_MAX_KV_GROUPS];
    size_t group_count;

    size_t vocabulary; /* rows of the head, and of the embedding */
    size_t context;    /* the model's own */

    hr_arena arena; /* owns all of the above but the matrices' data */
    bool failed;    /* memory ran out while it was built */
} hr_plan;

/* The first position that a query at `position` sees. */
static inline size_t hr_window_start(size_t window, size_t position)
{
    return window != 0 && position >= window ? position - window + 1 : 0;
}

/* Building, from a zeroed struct. These copy their arguments. A failure sets `failed` and gives HR_NONE, and
 * hr_plan_finish reports it. */
hr_slot hr_plan_slot(hr_plan *plan, size_t width);
hr_matrix_id hr_plan_matrix(hr_plan *plan, const hr_matrix *matrix);
hr_vector_id hr_plan_vector(hr_plan *plan, const float *values, size_t count);
int32_t hr_plan_rotation(hr_plan *plan, const hr_rotation *rotation);
int32_t hr_plan_cache(hr_plan *plan, size_t kv_heads, size_t head_size, size_t window);
void hr_plan_embed(hr_plan *plan, hr_embed_op op);
void hr_plan_norm(hr_plan *plan, hr_norm_op op);
void hr_plan_norm_pair(hr_plan *plan, hr_norm_pair_op op);
void hr_plan_matmul(hr_plan *plan, hr_matmul_op op);
void hr_plan_gated_matmul(hr_plan *plan, hr_gated_matmul_op op);
void hr_plan_qkv(hr_plan *plan, hr_qkv_op op);
void hr_plan_attention(hr_plan *plan, hr_attention_op op);
void hr_plan_select(hr_plan *plan, hr_select_op op);
void hr_plan_head(hr_plan *plan, hr_head_op op);
/* Checks every index and shape, so that a back end need not, and sets `vocabulary`. */
hr_status hr_plan_finish(hr_plan *plan, hr_error *error);
void hr_plan_free(hr_plan *plan);

/* Whether some product uses the matrix, so that each token reads all of it, not one row. */
bool hr_plan_multiplies(const hr_plan *plan, hr_matrix_id matrix);
/* The bytes of one KV page of a group: K and V are f32 at HR_EXACT, and f16 at HR_FAST. */
size_t hr_plan_page_bytes(const hr_plan *plan, size_t group, hr_precision precision);

#endif
