/* Checks a finished plan: every index, every shape, and that nothing is read before it is written. */
#include "plan/plan.h"

#include <math.h>

#include "base/numbers.h"

/* The first fault is kept, and a bad operand reads as an empty one, so each operation is checked in a straight line. */
typedef struct checker {
    hr_plan *plan;
    bool *slot_written, *cache_written;
    bool selected;
    hr_status status;
    hr_error *error;
} checker;

#define REQUIRE(c, condition, ...)                                           \
    do {                                                                     \
        if ((c)->status == HR_OK && !(condition))                            \
            (c)->status = hr_fail((c)->error, HR_ERROR_FORMAT, __VA_ARGS__); \
    } while (0)

static bool exists(checker *c, int32_t index, size_t count, const char *what)
{
    const bool found = index >= 0 && (size_t)index < count;
    REQUIRE(c, found, "there is no %s %d", what, (int)index);
    return found;
}

static void same_size(checker *c, size_t found, size_t wanted, const char *what)
{
    REQUIRE(c, found == wanted, "%s is %zu, where %zu is needed", what, found, wanted);
}

/* Gives the slot's width. */
static size_t read_slot(checker *c, hr_slot slot)
{
    if (!exists(c, slot, c->plan->slot_count, "slot"))
        return 0;
    REQUIRE(c, c->slot_written[slot], "slot %d is read before it is written", (int)slot);
    return c->plan->slot_widths[slot];
}

static void write_slot(checker *c, hr_slot out, hr_slot in, size_t width)
{
    if (!exists(c, out, c->plan->slot_count, "slot"))
        return;
    REQUIRE(c, out != in, "slot %d is both the input and the output", (int)out);
    same_size(c, c->plan->slot_widths[out], width, "the output's width");
    c->slot_written[out] = true;
}

static hr_matrix use_matrix(checker *c, hr_matrix_id id)
{
    return exists(c, id, c->plan->matrix_count, "matrix") ? c->plan->matrices[id] : (hr_matrix){0};
}

/* Gives the product's width. */
static size_t multiply(checker *c, hr_matrix_id id, size_t width)
{
    const hr_matrix matrix = use_matrix(c, id);
    same_size(c, matrix.columns, width, "a matrix's number of columns");
    return matrix.rows;
}

static void use_vector(checker *c, hr_vector_id id, size_t count)
{
    if (exists(c, id, c->plan->vector_count, "vector"))
        same_size(c, c->plan->vectors[id].count, count, "a vector's length");
}

static void use_optional_vector(checker *c, hr_vector_id id, size_t count)
{
    if (id != HR_NONE)
        use_vector(c, id, count);
}

static size_t project(checker *c, hr_projection projection, size_t width)
{
    const size_t rows = multiply(c, projection.weight, width);
    use_optional_vector(c, projection.bias, rows);
    return rows;
}

static void use_epsilon(checker *c, float epsilon)
{
    REQUIRE(c, isfinite(epsilon) && epsilon >= 0, "epsilon is %g, and must be finite and not negative", epsilon);
}

static void use_activation(checker *c, hr_activation activation)
{
    REQUIRE(c, (unsigned)activation <= HR_GELU_TANH, "there is no activation %d", (int)activation);
}

static void check_embed(checker *c, const hr_embed_op *op)
{
    const hr_matrix table = use_matrix(c, op->table);
    same_size(c, table.rows, c->plan->vocabulary, "the embedding's number of rows");
    REQUIRE(c, isfinite(op->scale), "the scale is not finite");
    if (op->positions != HR_NONE) {
        const size_t rows = multiply(c, op->positions, table.columns);
        REQUIRE(c, rows >= c->plan->context, "%zu positions are too few for a context of %zu", rows, c->plan->context);
    }
    write_slot(c, op->out, HR_NONE, table.columns);
}

static void check_norm(checker *c, const hr_norm_op *op)
{
    const size_t width = read_slot(c, op->in);
    use_vector(c, op->weight, width);
    use_optional_vector(c, op->bias, width);
    use_epsilon(c, op->epsilon);
    write_slot(c, op->out, op->in, width);
}

static void check_norm_pair(checker *c, const hr_norm_pair_op *op)
{
    const size_t width = read_slot(c, op->in);
    read_slot(c, op->residual);
    use_vector(c, op->post_weight, width);
    use_vector(c, op->pre_weight, width);
    use_epsilon(c, op->epsilon);
    write_slot(c, op->residual, op->in, width);
    write_slot(c, op->out, op->in, width);
    REQUIRE(c, op->out != op->residual, "slot %d is both the residual and the output", (int)op->out);
}

static void check_matmul(checker *c, const hr_matmul_op *op)
{
    const size_t rows = project(c, op->projection, read_slot(c, op->in));
    use_activation(c, op->activation);
    if (op->accumulate)
        read_slot(c, op->out);
    write_slot(c, op->out, op->in, rows);
}

static void check_gated_matmul(checker *c, const hr_gated_matmul_op *op)
{
    const size_t width = read_slot(c, op->in);
    const size_t rows = multiply(c, op->gate, width);
    same_size(c, multiply(c, op->up, width), rows, "the up matrix's number of rows");
    use_activation(c, op->activation);
    write_slot(c, op->out, op->in, rows);
}

static void use_query_heads(checker *c, size_t width, const hr_cache *cache)
{
    REQUIRE(c, width % (cache->kv_heads * cache->head_size) == 0,
            "%zu query values do not divide among %zu KV heads of size %zu", width, cache->kv_heads, cache->head_size);
}

static void check_qkv(checker *c, const hr_qkv_op *op)
{
    if (!exists(c, op->cache, c->plan->cache_count, "cache"))
        return;
    const hr_cache *cache = &c->plan->caches[op->cache];
    REQUIRE(c, !c->cache_written[op->cache], "cache %d is written twice", (int)op->cache);
    c->cache_written[op->cache] = true;

    const size_t width = read_slot(c, op->in);
    const size_t queries = project(c, op->q, width);
    use_query_heads(c, queries, cache);
    same_size(c, project(c, op->k, width), cache->kv_heads * cache->head_size, "the key matrix's number of rows");
    same_size(c, project(c, op->v, width), cache->kv_heads * cache->head_size, "the value matrix's number of rows");
    use_optional_vector(c, op->q_norm, cache->head_size);
    use_optional_vector(c, op->k_norm, cache->head_size);
    use_epsilon(c, op->epsilon);
    if (op->rotation != HR_NONE && exists(c, op->rotation, c->plan->rotation_count, "rotation")) {
        const size_t pairs = c->plan->rotations[op->rotation].pairs;
        REQUIRE(c, pairs >= 1 && pairs <= cache->head_size / 2, "RoPE turns %zu pairs of a head of size %zu", pairs,
                cache->head_size);
    }
    write_slot(c, op->out, op->in, queries);
}

static void check_attention(checker *c, const hr_attention_op *op)
{
    if (!exists(c, op->cache, c->plan->cache_count, "cache"))
        return;
    REQUIRE(c, c->cache_written[op->cache], "cache %d is read before it is written", (int)op->cache);
    REQUIRE(c, isfinite(op->scale), "the scale is not finite");
    const size_t width = read_slot(c, op->in);
    use_query_heads(c, width, &c->plan->caches[op->cache]);
    write_slot(c, op->out, op->in, width);
}

static void check_select(checker *c, const hr_select_op *op)
{
    read_slot(c, op->slots[0]);
    if (op->slots[1] != HR_NONE)
        read_slot(c, op->slots[1]);
    REQUIRE(c, op->slots[0] != op->slots[1], "slot %d is selected twice", (int)op->slots[0]);
    for (size_t i = 0; i < c->plan->slot_count; i++)
        c->slot_written[i] = (hr_slot)i == op->slots[0] || (hr_slot)i == op->slots[1];
    c->selected = true;
}

static void check_head(checker *c, const hr_head_op *op)
{
    REQUIRE(c, c->selected, "no select comes before it");
    REQUIRE(c, op == &c->plan->ops[c->plan->op_count - 1].head, "it is not the last operation");
    REQUIRE(c, isfinite(op->soft_cap), "the soft cap is not finite");
    multiply(c, op->weight, read_slot(c, op->in));
}

/* Gives the operation's name. */
static const char *check_op(checker *c, const hr_op *op)
{
    const bool needs_all_rows =
        op->kind == HR_OP_EMBED || op->kind == HR_OP_QKV || op->kind == HR_OP_ATTENTION || op->kind == HR_OP_SELECT;
    REQUIRE(c, !(needs_all_rows && c->selected), "it comes after the select");
    switch (op->kind) {
    case HR_OP_EMBED:
        check_embed(c, &op->embed);
        return "embed";
    case HR_OP_NORM:
        check_norm(c, &op->norm);
        return "norm";
    case HR_OP_NORM_PAIR:
        check_norm_pair(c, &op->norm_pair);
        return "norm pair";
    case HR_OP_MATMUL:
        check_matmul(c, &op->matmul);
        return "matmul";
    case HR_OP_GATED_MATMUL:
        check_gated_matmul(c, &op->gated_matmul);
        return "gated matmul";
    case HR_OP_QKV:
        check_qkv(c, &op->qkv);
        return "QKV";
    case HR_OP_ATTENTION:
        check_attention(c, &op->attention);
        return "attention";
    case HR_OP_SELECT:
        check_select(c, &op->select);
        return "select";
    case HR_OP_HEAD:
        check_head(c, &op->head);
        return "head";
    }
    REQUIRE(c, false, "there is no such kind");
    return "unknown";
}

/* Row indices are int32, and a product of two sizes must not overflow. */
static bool is_size(size_t size)
{
    return size >= 1 && size <= INT32_MAX;
}

static void check_matrix(checker *c, size_t index)
{
    const hr_matrix *matrix = &c->plan->matrices[index];
    REQUIRE(c, matrix->type && matrix->data, "matrix %zu has no data", index);
    REQUIRE(c, is_size(matrix->rows) && is_size(matrix->columns), "matrix %zu has the shape %zu x %zu", index,
            matrix->rows, matrix->columns);
    REQUIRE(c, !matrix->transposed || matrix->type->block_values == 1, "matrix %zu is transposed, which %s cannot be",
            index, matrix->type->name);
    REQUIRE(c, matrix->stride >= hr_row_bytes(matrix->type, matrix->transposed ? matrix->rows : matrix->columns),
            "matrix %zu has a stride of %zu bytes, which is less than a line", index, matrix->stride);
}

static hr_status check_cache(const hr_cache *cache, hr_error *error)
{
    if (cache->group >= HR_MAX_KV_GROUPS)
        return hr_fail(error, HR_ERROR_UNSUPPORTED, "the model has more than %d sizes of attention window",
                       HR_MAX_KV_GROUPS);
    if (cache->head_size > HR_MAX_HEAD_SIZE)
        return hr_fail(error, HR_ERROR_UNSUPPORTED, "the model's head size is %zu, and the limit is %d",
                       cache->head_size, HR_MAX_HEAD_SIZE);
    if (!is_size(cache->head_size) || !is_size(cache->kv_heads))
        return hr_fail(error, HR_ERROR_FORMAT, "a cache has %zu KV heads of size %zu", cache->kv_heads,
                       cache->head_size);
    return HR_OK;
}

hr_status hr_plan_finish(hr_plan *plan, hr_error *error)
{
    bool *written = hr_arena_alloc(&plan->arena, plan->slot_count + plan->cache_count + 1, sizeof *written);
    if (plan->failed || !written)
        return hr_fail_memory(error);
    for (size_t i = 0; i < plan->cache_count; i++)
        HR_TRY(check_cache(&plan->caches[i], error));
    if (plan->op_count == 0 || plan->ops[plan->op_count - 1].kind != HR_OP_HEAD)
        return hr_fail(error, HR_ERROR_FORMAT, "the plan does not end in a head");

    checker c = {.plan = plan, .slot_written = written, .cache_written = written + plan->slot_count, .error = error};
    for (size_t i = 0; i < plan->slot_count; i++)
        REQUIRE(&c, is_size(plan->slot_widths[i]), "slot %zu has the width %zu", i, plan->slot_widths[i]);
    for (size_t i = 0; i < plan->matrix_count; i++)
        check_matrix(&c, i);
    plan->vocabulary = use_matrix(&c, plan->ops[plan->op_count - 1].head.weight).rows;
    for (size_t i = 0; i < plan->op_count && c.status == HR_OK; i++) {
        const char *name = check_op(&c, &plan->ops[i]);
        if (c.status != HR_OK)
            hr_error_prefix(error, "operation %zu of the plan (%s)", i, name);
    }
    return c.status;
}
