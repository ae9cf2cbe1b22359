/* Checks the kernels that only a plan reaches. Each plan is an embedding, the operation in question and a head. */
#include "engine/check/check.h"

#include <math.h>

enum { VOCABULARY = 37 };
#define EPSILON 1e-5F

static const hr_check_script short_script = {.lengths = {21, 9, 1, 2}, .products = 2, .nan_tokens = true};

static const hr_type_info *f32(void)
{
    return hr_type_find(HR_F32);
}

static hr_slot add_slot(hr_check *c, size_t width)
{
    const hr_slot slot = hr_plan_slot(&c->plan, width);
    if (slot == HR_NONE)
        hr_check_ok(c, hr_fail_memory(&c->error));
    return slot;
}

/* Keeps the size of its input. At times it is part of a taller matrix, as when a file holds Q, K and V as one. */
static hr_matrix_id add_matrix(hr_check *c, const hr_type_info *type, size_t rows, hr_slot in)
{
    const size_t columns = c->plan.slot_widths[in], extra = hr_check_below(c, 2) * 3;
    const hr_matrix whole = hr_check_matrix(c, type, rows + extra, columns, 1 / sqrtf((float)columns));
    const hr_matrix part = hr_matrix_rows(&whole, extra / 2, rows);
    return hr_plan_matrix(&c->plan, &part);
}

static hr_vector_id add_vector(hr_check *c, size_t count, float mean)
{
    float *values = hr_check_normals(c, count, 0.3F);
    for (size_t i = 0; i < count; i++)
        values[i] += mean;
    return hr_plan_vector(&c->plan, values, count);
}

static hr_projection add_projection(hr_check *c, const hr_type_info *type, size_t rows, hr_slot in, bool bias)
{
    const hr_matrix_id weight = add_matrix(c, type, rows, in);
    return (hr_projection){weight, bias ? add_vector(c, rows, 0) : HR_NONE};
}

/* Embeds each token as (normal values + mean) * scale, and HR_CHECK_NAN_TOKEN as NaN. */
static hr_slot add_input(hr_check *c, size_t width, float mean, float scale)
{
    float *values = hr_check_normals(c, VOCABULARY * width, 1);
    for (size_t i = 0; i < VOCABULARY * width; i++)
        values[i] = i / width == HR_CHECK_NAN_TOKEN ? NAN : values[i] + mean;
    const hr_matrix table = {f32(), (const uint8_t *)values, VOCABULARY, width, width * sizeof *values};
    const hr_slot out = add_slot(c, width);
    hr_plan_embed(&c->plan, (hr_embed_op){out, hr_plan_matrix(&c->plan, &table), HR_NONE, scale});
    return out;
}

static void add_head(hr_check *c, hr_slot in)
{
    hr_plan_head(&c->plan, (hr_head_op){in, add_matrix(c, f32(), VOCABULARY, in), 0});
}

static void observe(hr_check *c, hr_slot slot, const hr_check_script *script)
{
    hr_plan_select(&c->plan);
    add_head(c, slot);
    hr_check_plan(c, script);
}

void hr_check_embed(hr_check *c)
{
    static const size_t widths[] = {1, 31, 64, 256, 300};
    static const hr_check_script script = {.lengths = {20, 3}, .start = 50, .products = 1};
    for (size_t i = 0; hr_type_at(i / 2); i++) {
        const hr_type_info *type = hr_type_at(i / 2);
        const size_t width = HR_CHECK_PICK(c, widths);
        const bool positions = i % 2;
        hr_check_case(c, "%s, width %zu%s", type->name, width, positions ? ", with positions" : "");
        const hr_slot out = add_slot(c, width);
        hr_embed_op op = {out, add_matrix(c, type, VOCABULARY, out), HR_NONE, i % 3 ? 33.9F : 1};
        if (positions)
            op.positions = add_matrix(c, hr_check_any_type(c), script.start + script.lengths[0], out);
        hr_plan_embed(&c->plan, op);
        observe(c, out, &script);
    }
}

static hr_slot add_norm(hr_check *c, hr_slot in, bool centred, bool bias)
{
    const size_t width = c->plan.slot_widths[in];
    hr_norm_op op = {.out = add_slot(c, width), .in = in, .epsilon = EPSILON, .centred = centred};
    op.weight = add_vector(c, width, 1);
    op.bias = bias ? add_vector(c, width, 0) : HR_NONE;
    hr_plan_norm(&c->plan, op);
    return op.out;
}

static hr_slot add_norm_pair(hr_check *c, hr_slot residual, hr_slot in)
{
    const size_t width = c->plan.slot_widths[in];
    hr_norm_pair_op op = {.residual = residual, .out = add_slot(c, width), .in = in, .epsilon = EPSILON};
    op.post_weight = add_vector(c, width, 1);
    op.pre_weight = add_vector(c, width, 1);
    hr_plan_norm_pair(&c->plan, op);
    return op.out;
}

void hr_check_norms(hr_check *c)
{
    static const size_t widths[] = {1, 7, 16, 65, 300};
    /* With the first the squares overflow, and with the second epsilon matters. */
    static const float scales[] = {1e25F, 3e-3F, 1};
    static const char *const kinds[] = {"RMS norm", "LayerNorm", "norm pair's output", "norm pair's residual"};
    for (size_t i = 0; i < HR_COUNT(widths) * HR_COUNT(kinds); i++) {
        const size_t width = widths[i / HR_COUNT(kinds)], kind = i % HR_COUNT(kinds);
        const float scale = scales[i % HR_COUNT(scales)];
        hr_check_case(c, "%s, width %zu, values near %g", kinds[kind], width, scale);
        const hr_slot in = add_input(c, width, 3, scale);
        if (kind < 2) {
            observe(c, add_norm(c, in, kind == 1, i % 8 < 4), &short_script);
        } else {
            const hr_slot residual = add_input(c, width, 0, 1);
            const hr_slot out = add_norm_pair(c, residual, in);
            observe(c, kind == 2 ? out : residual, &short_script);
        }
    }
}

static hr_slot add_matmul(hr_check *c, hr_slot in, const hr_type_info *type, size_t rows, hr_activation activation)
{
    const hr_slot out = add_slot(c, rows);
    hr_plan_matmul(&c->plan, (hr_matmul_op){out, in, add_projection(c, type, rows, in, true), activation, false});
    return out;
}

static hr_slot add_gated(hr_check *c, hr_slot in, const hr_type_info *gate, const hr_type_info *up, size_t rows,
                         hr_activation activation)
{
    hr_gated_matmul_op op = {.out = add_slot(c, rows), .in = in, .activation = activation};
    op.gate = (hr_projection){add_matrix(c, gate, rows, in), HR_NONE};
    op.up = (hr_projection){add_matrix(c, up, rows, in), HR_NONE};
    hr_plan_gated_matmul(&c->plan, op);
    return op.out;
}

void hr_check_feed_forward(hr_check *c)
{
    static const char *const names[] = {"no activation", "SiLU", "GELU"};
    static const size_t widths[] = {5, 32, 70, 290}, row_counts[] = {9, 16, 33, 81};
    static const hr_check_script long_script = {.lengths = {270, 9}, .products = 3, .nan_tokens = true};
    for (size_t i = 0; hr_type_at(i / 4); i++) {
        const hr_type_info *type = hr_type_at(i / 4), *up = i % 4 == 3 ? hr_check_any_type(c) : type;
        const bool gated = i % 4 >= 2, accumulate = i % 4 == 1, large = i % 13 == 1;
        const size_t width = large ? 40 : HR_CHECK_PICK(c, widths), rows = large ? 275 : HR_CHECK_PICK(c, row_counts);
        const hr_activation activation = (hr_activation)(i % HR_COUNT(names));
        const float scale = i % 5 == 4 ? 200 : 2; /* the first overflows a careless exponential */
        hr_check_case(c, "%s %s%s%s, %zu x %zu, %s, values near %g", accumulate ? "accumulating" : "plain", type->name,
                      gated ? " gating " : "", gated ? up->name : "", rows, width, names[activation], scale);
        const hr_slot in = add_input(c, width, 0, scale);
        hr_slot out = HR_NONE;
        if (gated) {
            out = add_gated(c, in, type, up, rows, activation);
        } else if (accumulate) {
            out = add_input(c, rows, 0, scale);
            const hr_projection projection = add_projection(c, type, rows, in, i % 8 == 1);
            hr_plan_matmul(&c->plan, (hr_matmul_op){out, in, projection, activation, true});
        } else {
            out = add_matmul(c, in, type, rows, activation);
        }
        observe(c, out, large ? &long_script : &short_script);
    }
}

typedef struct attention_shape {
    size_t heads, kv_heads, head_size, window;
    size_t pairs; /* that RoPE turns */
    bool neighbours, head_norms, biases, mixed_types;
    float sharpness; /* multiplies the scores, if it is not 0 */
} attention_shape;

static int32_t add_rotation(hr_check *c, const attention_shape *a)
{
    float *frequencies = hr_check_alloc(c, a->pairs, sizeof *frequencies);
    for (size_t i = 0; i < a->pairs; i++)
        frequencies[i] = powf(1e4F, -(float)i / (float)a->pairs);
    return hr_plan_rotation(&c->plan, &(hr_rotation){frequencies, a->pairs, a->neighbours});
}

static hr_qkv_op add_qkv(hr_check *c, hr_slot in, const attention_shape *a)
{
    hr_qkv_op op = {.out = add_slot(c, a->heads * a->head_size), .in = in, .epsilon = 0.01F};
    hr_projection *projections[] = {&op.q, &op.k, &op.v};
    for (size_t i = 0; i < HR_COUNT(projections); i++)
        *projections[i] = add_projection(c, a->mixed_types ? hr_check_any_type(c) : f32(),
                                         (i == 0 ? a->heads : a->kv_heads) * a->head_size, in, a->biases);
    op.q_norm = a->head_norms ? add_vector(c, a->head_size, 1) : HR_NONE;
    op.k_norm = a->head_norms ? add_vector(c, a->head_size, 1) : HR_NONE;
    op.rotation = a->pairs > 0 ? add_rotation(c, a) : HR_NONE;
    op.cache = hr_plan_cache(&c->plan, a->kv_heads, a->head_size, a->window);
    hr_plan_qkv(&c->plan, op);
    return op;
}

static hr_slot add_attention(hr_check *c, hr_slot in, const attention_shape *a)
{
    const hr_qkv_op qkv = add_qkv(c, in, a);
    const hr_slot out = add_slot(c, a->heads * a->head_size);
    const float scale = (a->sharpness != 0 ? a->sharpness : 1) / sqrtf((float)a->head_size);
    hr_plan_attention(&c->plan, (hr_attention_op){out, qkv.out, qkv.cache, scale});
    return out;
}

static void begin_attention(hr_check *c, const char *name, const attention_shape *a, const hr_check_script *script)
{
    hr_check_case(c, "%s, %zu heads over %zu of size %zu, window %zu, %zu RoPE pairs%s%s%s, %zu tokens from %zu", name,
                  a->heads, a->kv_heads, a->head_size, a->window, a->pairs, a->neighbours ? " of neighbours" : "",
                  a->head_norms ? ", head norms" : "", a->biases ? ", biases" : "", script->lengths[0], script->start);
}

/* Q is seen as it is, and K and V through attention. */
void hr_check_qkv(hr_check *c)
{
    static const size_t head_sizes[] = {2, 7, 16, 24, 64, 80}, widths[] = {33, 64, 260};
    for (size_t i = 0; i < 4 * HR_COUNT(head_sizes); i++) {
        attention_shape a = {.kv_heads = 1 + hr_check_below(c, 2), .head_size = head_sizes[i / 4], .mixed_types = true};
        a.heads = a.kv_heads * (1 + hr_check_below(c, 2));
        const size_t pair_counts[] = {a.head_size / 2, a.head_size / 2, a.head_size / 5, 0};
        a.pairs = HR_CHECK_PICK(c, pair_counts);
        a.neighbours = i % 4 >= 2;
        a.head_norms = a.head_size > 2 && hr_check_below(c, 2);
        a.biases = hr_check_below(c, 2);
        /* Far positions need RoPE's angle as the plan defines it, and an accurate sine. */
        const hr_check_script script = {.lengths = {19, 6}, .start = i % 3 == 0 ? 20030 : 0, .products = 3};
        a.window = script.start > 0 ? 4 : 0;
        begin_attention(c, i % 2 ? "keys and values" : "queries", &a, &script);
        const hr_slot in = add_input(c, HR_CHECK_PICK(c, widths), 0, 1);
        observe(c, i % 2 ? add_attention(c, in, &a) : add_qkv(c, in, &a).out, &script);
    }
}

void hr_check_attention(hr_check *c)
{
    static const struct {
        attention_shape shape;
        hr_check_script script;
    } cases[] = {
        {{1, 1, 1, 0}, {{70, 5, 1}}},
        {{2, 2, 16, 0, 8}, {{130, 64, 1, 65}}},
        {{3, 1, 64, 0, 32}, {{67, 20}, .nan_tokens = true}},
        {{8, 2, 8, 1}, {{70, 9}, .nan_tokens = true}},
        {{6, 2, 7, 5, 3}, {{40, 140, 3}, .nan_tokens = true}},
        {{7, 1, 40, 17, 20}, {{20, 75}, .nan_tokens = true}},
        {{2, 1, 24, 64, 12}, {{66, 200}, .nan_tokens = true}},
        {{17, 1, 4, 65}, {{140}}},
        {{4, 1, 128, 0, 64}, {{35, 2}}},
        {{2, 1, 256, 9}, {{66}}},
        {{1, 1, HR_MAX_HEAD_SIZE, 0}, {{19, 3}}},
        {{1, 1, 8, 0, 4}, {{650}}},
        {{2, 1, 4, 200, 2}, {{330}, .start = 900}},
        {{2, 1, 16, 0, 8, .sharpness = 40}, {{270}, .exact_only = true}},
    };
    for (size_t i = 0; i < HR_COUNT(cases); i++) {
        hr_check_script script = cases[i].script;
        script.products = 3;
        begin_attention(c, "attention", &cases[i].shape, &script);
        observe(c, add_attention(c, add_input(c, 24, 0, 1), &cases[i].shape), &script);
    }
}

/* A head that is also the embedding, so a device that packs it must still find its rows. */
static void check_tied_head(hr_check *c, const hr_type_info *type, size_t rows, size_t width)
{
    hr_check_case(c, "tied %s, %zu x %zu", type->name, rows, width);
    const hr_slot x = add_slot(c, width);
    const hr_matrix_id table = add_matrix(c, type, rows, x);
    hr_plan_embed(&c->plan, (hr_embed_op){x, table, HR_NONE, 2});
    hr_plan_select(&c->plan);
    hr_plan_head(&c->plan, (hr_head_op){x, table, 0});
    hr_check_plan(c, &(hr_check_script){.lengths = {14, 3}, .products = 2});
}

/* `special`, if it is not 0, replaces one weight. */
static void check_own_head(hr_check *c, const hr_type_info *type, float cap, float special)
{
    hr_check_case(c, "%s, cap %g, one weight %g", type->name, cap, special);
    const hr_slot x = add_input(c, 45, 0, 1);
    const hr_matrix matrix = hr_check_matrix(c, type, VOCABULARY, 45, 0.15F);
    hr_check_copy_row(&matrix, VOCABULARY - 1, 2);
    if (special != 0)
        hr_check_set_weight(&matrix, VOCABULARY - 3, 1, special);
    hr_plan_select(&c->plan);
    hr_plan_head(&c->plan, (hr_head_op){x, hr_plan_matrix(&c->plan, &matrix), cap});
    /* A small cap leaves only the logits near 0, whose errors are large beside it. */
    hr_check_script script = short_script;
    script.exact_only = cap > 0 && cap < 1;
    hr_check_plan(c, &script);
}

void hr_check_head(hr_check *c)
{
    for (size_t i = 0; hr_type_at(i); i++) {
        check_tied_head(c, hr_type_at(i), i % 2 ? 531 : 50, i % 2 ? 40 : 290);
        check_own_head(c, hr_type_at(i), i % 2 ? 30 : 2, 0);
        check_own_head(c, hr_type_at(i), 0, NAN);
    }
    check_own_head(c, f32(), 0.1F, 0);
    check_own_head(c, f32(), 0, INFINITY);
}

/* Three layers, of which two share a group of pages, and a select before the last feed-forward. Both ways of joining
 * a branch to the residual are used: a norm pair, and a matmul that accumulates. */
static void check_model(hr_check *c, size_t width, bool pairs)
{
    hr_check_case(c, "width %zu, joined by %s", width, pairs ? "norm pairs" : "accumulating");
    const hr_slot residual = add_input(c, width, 0, 1);
    hr_slot x = add_norm(c, residual, !pairs, !pairs);
    enum { BRANCHES = 6 };
    for (size_t i = 0; i < BRANCHES; i++) {
        const attention_shape a = {4, i == 0 ? 1 : 2, 8, i == 2 ? 0 : 20, 4, .head_norms = pairs, .mixed_types = true};
        const hr_type_info *type = hr_check_any_type(c);
        if (i == BRANCHES - 1)
            hr_plan_select(&c->plan);
        const hr_slot inner = i % 2 ? add_gated(c, x, type, type, 48, HR_SILU) : add_attention(c, x, &a);
        if (pairs) {
            x = add_norm_pair(c, residual, add_matmul(c, inner, hr_check_any_type(c), width, HR_IDENTITY));
        } else {
            const hr_projection down = add_projection(c, hr_check_any_type(c), width, inner, true);
            hr_plan_matmul(&c->plan, (hr_matmul_op){residual, inner, down, HR_IDENTITY, true});
            x = add_norm(c, residual, i % 2, i % 2);
        }
    }
    add_head(c, x);
    hr_check_plan(c, &(hr_check_script){.lengths = {90, 30, 1}, .products = BRANCHES});
}

void hr_check_model(hr_check *c)
{
    check_model(c, 64, true);
    check_model(c, 45, false);
}
