/* The parts from which cases build a plan. */
#include "engine/check/building.h"

#include <math.h>

const char *hr_check_activation_name(hr_activation activation)
{
    static const char *const names[] = {"no activation", "SiLU", "GELU",          "GELU with erf",
                                        "sigmoid",       "tanh", "clamped SwiGLU"};
    return names[activation];
}

hr_op *hr_check_last_op(hr_check *c)
{
    if (c->plan.failed)
        hr_check_ok(c, hr_fail_memory(&c->error));
    return &c->plan.ops[c->plan.op_count - 1];
}

hr_slot hr_check_add_slot(hr_check *c, size_t width)
{
    const hr_slot slot = hr_plan_slot(&c->plan, width);
    if (slot == HR_NONE)
        hr_check_ok(c, hr_fail_memory(&c->error));
    return slot;
}

static void make_row(const void *recipe, size_t row, size_t first, size_t columns, uint8_t *to)
{
    hr_matrix_read_row(recipe, row, first, columns, to);
}

hr_matrix_id hr_check_add_matrices(hr_check *c, const hr_type_info *type, size_t count, size_t rows, size_t columns)
{
    const size_t extra = hr_check_below(c, 2) * 3;
    hr_matrix *stored = hr_check_alloc(c, 1, sizeof *stored);
    *stored = hr_check_matrix(c, type, count * rows + extra, columns, 1 / sqrtf((float)columns));
    const hr_matrix made = {type, .rows = stored->rows, .columns = columns, .make = make_row, .recipe = stored};
    const hr_matrix *whole = hr_check_below(c, 4) == 0 ? &made : stored;
    const hr_matrix_id first = (hr_matrix_id)c->plan.matrix_count;
    for (size_t i = 0; i < count; i++) {
        const hr_matrix part = hr_matrix_rows(whole, extra / 2 + i * rows, rows);
        hr_plan_matrix(&c->plan, &part);
    }
    return first;
}

hr_matrix_id hr_check_add_matrix(hr_check *c, const hr_type_info *type, size_t rows, hr_slot in)
{
    return hr_check_add_matrices(c, type, 1, rows, c->plan.slot_widths[in]);
}

hr_vector_id hr_check_add_vector(hr_check *c, size_t count, float mean)
{
    float *values = hr_check_normals(c, count, 0.3F);
    for (size_t i = 0; i < count; i++)
        values[i] += mean;
    return hr_plan_vector(&c->plan, values, count);
}

hr_projection hr_check_add_projection(hr_check *c, const hr_type_info *type, size_t rows, hr_slot in, bool bias)
{
    const hr_matrix_id weight = hr_check_add_matrix(c, type, rows, in);
    return (hr_projection){weight, bias ? hr_check_add_vector(c, rows, 0) : HR_NONE};
}

hr_slot hr_check_add_table(hr_check *c, float *values, size_t width, float scale)
{
    for (size_t i = 0; i < width; i++)
        values[HR_CHECK_NAN_TOKEN * width + i] = NAN;
    const hr_matrix table = {hr_type_find(HR_F32), (const uint8_t *)values, HR_CHECK_VOCABULARY, width,
                             width * sizeof *values};
    const hr_slot out = hr_check_add_slot(c, width);
    hr_plan_embed(&c->plan, (hr_embed_op){out, hr_plan_matrix(&c->plan, &table), HR_NONE, scale});
    return out;
}

hr_slot hr_check_add_input(hr_check *c, size_t width, float mean, float scale)
{
    float *values = hr_check_normals(c, HR_CHECK_VOCABULARY * width, 1);
    for (size_t i = 0; i < HR_CHECK_VOCABULARY * width; i++)
        values[i] += mean;
    return hr_check_add_table(c, values, width, scale);
}

void hr_check_add_head(hr_check *c, hr_slot in)
{
    hr_plan_head(&c->plan, (hr_head_op){in, hr_check_add_matrix(c, hr_type_find(HR_F32), HR_CHECK_VOCABULARY, in), 0});
}

void hr_check_observe(hr_check *c, hr_slot slot, const hr_check_script *script)
{
    hr_plan_select(&c->plan);
    hr_check_add_head(c, slot);
    hr_check_plan(c, script);
}

hr_slot hr_check_add_norm(hr_check *c, hr_slot in, bool centred, bool bias)
{
    const size_t width = c->plan.slot_widths[in];
    hr_norm_op op = {.out = hr_check_add_slot(c, width), .in = in, .epsilon = HR_CHECK_EPSILON, .centred = centred};
    op.weight = hr_check_add_vector(c, width, 1);
    op.bias = bias ? hr_check_add_vector(c, width, 0) : HR_NONE;
    hr_plan_norm(&c->plan, op);
    return op.out;
}

hr_slot hr_check_add_norm_pair(hr_check *c, hr_slot residual, hr_slot in)
{
    const size_t width = c->plan.slot_widths[in];
    hr_norm_pair_op op = {
        .residual = residual, .out = hr_check_add_slot(c, width), .in = in, .epsilon = HR_CHECK_EPSILON};
    op.post_weight = hr_check_add_vector(c, width, 1);
    op.pre_weight = hr_check_add_vector(c, width, 1);
    hr_plan_norm_pair(&c->plan, op);
    return op.out;
}

hr_slot hr_check_add_matmul(hr_check *c, hr_slot in, const hr_type_info *type, size_t rows, hr_activation activation)
{
    const hr_slot out = hr_check_add_slot(c, rows);
    hr_plan_matmul(&c->plan,
                   (hr_matmul_op){out, in, hr_check_add_projection(c, type, rows, in, true), activation, false});
    return out;
}

hr_slot hr_check_add_gated(hr_check *c, hr_slot in, const hr_type_info *gate, const hr_type_info *up, size_t rows,
                           hr_activation activation)
{
    hr_gated_matmul_op op = {.out = hr_check_add_slot(c, rows), .in = in, .activation = activation};
    op.gate = (hr_projection){hr_check_add_matrix(c, gate, rows, in), HR_NONE};
    op.up = (hr_projection){hr_check_add_matrix(c, up, rows, in), HR_NONE};
    hr_plan_gated_matmul(&c->plan, op);
    return op.out;
}

void hr_check_add_branch(hr_check *c, hr_slot residual, hr_slot in, const hr_type_info *type)
{
    const hr_projection projection = hr_check_add_projection(c, type, c->plan.slot_widths[residual], in, true);
    hr_plan_matmul(&c->plan, (hr_matmul_op){residual, in, projection, HR_IDENTITY, true});
}

hr_slot hr_check_add_join(hr_check *c, const hr_slot *slots, size_t count)
{
    const hr_slot out = hr_check_add_matmul(c, slots[0], hr_type_find(HR_F32), 32, HR_IDENTITY);
    for (size_t i = 1; i < count; i++)
        hr_check_add_branch(c, out, slots[i], hr_type_find(HR_F32));
    return out;
}

static int32_t add_rotation(hr_check *c, const hr_check_heads *a)
{
    float *frequencies = hr_check_alloc(c, a->pairs, sizeof *frequencies);
    for (size_t i = 0; i < a->pairs; i++)
        frequencies[i] = powf(1e4F, -(float)i / (float)a->pairs);
    return hr_plan_rotation(&c->plan, &(hr_rotation){frequencies, a->pairs, a->neighbours, a->rotation_scale});
}

hr_qkv_op hr_check_add_qkv(hr_check *c, hr_slot in, const hr_check_heads *a)
{
    hr_qkv_op op = {.out = hr_check_add_slot(c, a->heads * a->head_size), .in = in, .epsilon = 0.01F};
    hr_projection *projections[] = {&op.q, &op.k, &op.v};
    op.k = op.v = (hr_projection){HR_NONE, HR_NONE};
    for (size_t i = 0; i < (a->shares ? 1 : HR_COUNT(projections)); i++) {
        const size_t rows = (i == 0 ? a->heads : a->kv_heads) * a->head_size;
        *projections[i] = hr_check_add_projection(c, a->mixed_types ? hr_check_any_type(c) : hr_type_find(HR_F32), rows,
                                                  in, a->biases);
        if (a->addends)
            projections[i]->addend =
                (hr_operand){true, hr_check_add_matmul(c, in, hr_type_find(HR_F32), rows, HR_IDENTITY)};
    }
    if (a->keys_are_values)
        op.v = op.k;
    op.norms_values = a->norms_values;
    op.q_norm = a->head_norms ? hr_check_add_vector(c, a->head_size, 1) : HR_NONE;
    op.k_norm = a->head_norms && !a->shares ? hr_check_add_vector(c, a->head_size, 1) : HR_NONE;
    op.rotation = a->pairs > 0 ? add_rotation(c, a) : HR_NONE;
    op.cache = a->shares ? a->shares->cache : hr_plan_cache(&c->plan, a->kv_heads, a->head_size, a->window);
    hr_plan_qkv(&c->plan, op);
    return op;
}

hr_slot hr_check_attend(hr_check *c, const hr_qkv_op *qkv, const hr_check_heads *a)
{
    hr_attention_op op = {hr_check_add_slot(c, a->heads * a->head_size),
                          qkv->out,
                          qkv->cache,
                          .soft_cap = a->soft_cap,
                          .has_sinks = a->sinks,
                          .bidirectional = a->bidirectional};
    op.scale = (a->sharpness != 0 ? a->sharpness : 1) / sqrtf((float)a->head_size);
    if (a->sinks) { /* most take a fair share of hundreds of keys; one is nothing, and one is all */
        float *sinks = hr_check_normals(c, a->heads, 1);
        for (size_t i = 0; i < a->heads; i++)
            sinks[i] += i == 2 ? -200.0F : i == 5 ? 200.0F : 4.0F;
        op.sinks = hr_plan_vector(&c->plan, sinks, a->heads);
    }
    hr_plan_attention(&c->plan, op);
    return op.out;
}

hr_slot hr_check_add_attention(hr_check *c, hr_slot in, const hr_check_heads *a)
{
    const hr_qkv_op qkv = hr_check_add_qkv(c, in, a);
    return hr_check_attend(c, &qkv, a);
}
