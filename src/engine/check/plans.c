/* Checks the simple operations of a plan. Each plan is an embedding, the operation in question and a head. */
#include "engine/check/building.h"

#include <math.h>

static const hr_check_script short_script = {.lengths = {21, 9, 1, 2}, .products = 2, .nan_tokens = true};

void hr_check_embed(hr_check *c)
{
    static const size_t widths[] = {1, 31, 64, 256, 300};
    static const hr_check_script script = {.lengths = {20, 3}, .start = 50, .products = 1};
    for (size_t i = 0; hr_type_at(i / 2); i++) {
        const hr_type_info *type = hr_type_at(i / 2);
        const size_t width = HR_CHECK_PICK(c, widths);
        const bool positions = i % 2, has_types = i % 5 < 2;
        hr_check_case(c, "%s, width %zu%s%s", type->name, width, positions ? ", with positions" : "",
                      has_types ? ", with token types" : "");
        const hr_slot out = hr_check_add_slot(c, width);
        hr_embed_op op = {out, hr_check_add_matrix(c, type, HR_CHECK_VOCABULARY, out), HR_NONE, i % 3 ? 33.9F : 1};
        if (positions)
            op.positions = hr_check_add_matrix(c, hr_check_any_type(c), script.start + script.lengths[0], out);
        op.has_types = has_types;
        if (has_types)
            op.types = hr_check_add_matrix(c, hr_check_any_type(c), 2, out);
        hr_plan_embed(&c->plan, op);
        hr_check_observe(c, out, &script);
    }
}

static void check_norm_pieces(hr_check *c, size_t piece, size_t pieces, bool centred, bool accumulate)
{
    hr_check_case(c, "%s%s in %zu pieces of %zu", accumulate ? "accumulating " : "", centred ? "LayerNorm" : "RMS norm",
                  pieces, piece);
    const size_t width = piece * pieces;
    hr_norm_op op = {.bias = HR_NONE, .epsilon = HR_CHECK_EPSILON, .centred = centred, .accumulate = accumulate};
    op.out = accumulate ? hr_check_add_input(c, width, 0, 1) : hr_check_add_slot(c, width);
    op.in = hr_check_add_matmul(c, hr_check_add_input(c, 24, 1, 1), hr_type_find(HR_F32), width, HR_IDENTITY);
    op.weight = hr_check_add_vector(c, piece, 1);
    if (centred && !accumulate)
        op.bias = hr_check_add_vector(c, piece, 0);
    hr_plan_norm(&c->plan, op);
    hr_check_observe(c, op.out, &short_script);
}

static void check_scaled_pair(hr_check *c, size_t width, bool shows_residual)
{
    hr_check_case(c, "scaled norm pair's %s, width %zu", shows_residual ? "residual" : "output", width);
    const hr_slot residual = hr_check_add_input(c, width, 0, 1);
    const hr_slot out = hr_check_add_norm_pair(c, residual, hr_check_add_input(c, width, 1, 1));
    hr_check_last_op(c)->norm_pair.scale = shows_residual ? 0.37F : -0.002F; /* so small that epsilon matters */
    hr_check_observe(c, shows_residual ? residual : out, &short_script);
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
        const hr_slot in = hr_check_add_input(c, width, 3, scale);
        if (kind < 2) {
            hr_check_observe(c, hr_check_add_norm(c, in, kind == 1, i % 8 < 4), &short_script);
        } else {
            const hr_slot residual = hr_check_add_input(c, width, 0, 1);
            const hr_slot out = hr_check_add_norm_pair(c, residual, in);
            hr_check_observe(c, kind == 2 ? out : residual, &short_script);
        }
    }
    static const size_t pieces[][2] = {{7, 5}, {64, 3}, {65, 1}};
    for (size_t i = 0; i < 4 * HR_COUNT(pieces); i++)
        check_norm_pieces(c, pieces[i / 4][0], pieces[i / 4][1], i % 2, i % 4 >= 2);
    check_scaled_pair(c, 65, false);
    check_scaled_pair(c, 300, true);
}

void hr_check_feed_forward(hr_check *c)
{
    static const size_t widths[] = {5, 32, 70, 290}, row_counts[] = {9, 16, 33, 81};
    static const hr_check_script long_script = {.lengths = {270, 9}, .products = 3, .nan_tokens = true};
    for (size_t i = 0; hr_type_at(i / 4); i++) {
        const hr_type_info *type = hr_type_at(i / 4), *up = i % 4 == 3 ? hr_check_any_type(c) : type;
        const bool gated = i % 4 >= 2, accumulate = i % 4 == 1, large = i % 13 == 1;
        if (hr_check_stride(type) > 1 && i % 4 != i / 4 % 4)
            continue;
        const size_t width = large ? 40 : HR_CHECK_PICK(c, widths), rows = large ? 275 : HR_CHECK_PICK(c, row_counts);
        const hr_activation activation = (hr_activation)(i % (HR_GELU_TANH + 1));
        const float scale = i % 5 == 4 ? 200 : 2; /* the first overflows a careless exponential */
        hr_check_case(c, "%s %s%s%s, %zu x %zu, %s, values near %g", accumulate ? "accumulating" : "plain", type->name,
                      gated ? " gating " : "", gated ? up->name : "", rows, width, hr_check_activation_name(activation),
                      scale);
        const hr_slot in = hr_check_add_input(c, width, 0, scale);
        hr_slot out = HR_NONE;
        if (gated) {
            out = hr_check_add_gated(c, in, type, up, rows, activation);
        } else if (accumulate) {
            out = hr_check_add_input(c, rows, 0, scale);
            const hr_projection projection = hr_check_add_projection(c, type, rows, in, i % 8 == 1);
            hr_plan_matmul(&c->plan, (hr_matmul_op){out, in, projection, activation, true});
        } else {
            out = hr_check_add_matmul(c, in, type, rows, activation);
        }
        hr_check_observe(c, out, large ? &long_script : &short_script);
    }
}

/* A product with all that can be asked of it. Its values reach well past the limits of HR_CLAMPED_SWIGLU. */
static void check_epilogue(hr_check *c, hr_activation activation, bool gated, size_t variant)
{
    static const char *const factor_names[] = {"", ", a factor for each token", ", a factor for each value"};
    static const size_t widths[] = {40, 290, 520}, row_counts[] = {9, 32, 81};
    const size_t width = HR_CHECK_PICK(c, widths), rows = HR_CHECK_PICK(c, row_counts), factor = gated ? 0 : variant;
    const bool addends = variant != 0, accumulate = !gated && hr_check_below(c, 2);
    const hr_type_info *type = hr_check_any_type(c), *up = variant == 2 ? hr_check_any_type(c) : type;
    hr_check_case(c, "%s%s%s%s, %zu x %zu, %s%s%s", accumulate ? "accumulating " : "", type->name,
                  gated ? " gating " : "", gated ? up->name : "", rows, width, hr_check_activation_name(activation),
                  addends ? ", addends" : "", factor_names[factor]);
    const bool is_bounded = activation == HR_SIGMOID || activation == HR_TANH; /* so it would magnify large errors */
    const hr_slot in = hr_check_add_input(c, width, 0, is_bounded ? 1.5F : 4);
    const hr_slot out = accumulate ? hr_check_add_input(c, rows, 0, 1) : hr_check_add_slot(c, rows);
    hr_projection projections[2];
    for (size_t i = 0; i <= gated; i++) {
        projections[i] = hr_check_add_projection(c, i == 0 ? type : up, rows, in, true);
        if (addends)
            projections[i].addend = (hr_operand){true, hr_check_add_input(c, rows, 0, 1)};
    }
    hr_operand factors = {factor != 0, .column = factor == 2 ? 5 : 0};
    if (factors.given)
        factors.slot = hr_check_add_input(c, factor == 2 ? rows + 7 : 1, 0, 1);
    if (gated)
        hr_plan_gated_matmul(&c->plan, (hr_gated_matmul_op){out, in, projections[0], projections[1], activation});
    else
        hr_plan_matmul(&c->plan, (hr_matmul_op){out, in, projections[0], activation, accumulate, factors});
    hr_check_observe(
        c, out, &(hr_check_script){{hr_check_below(c, 3) == 0 ? 140 : 21, 9, 1}, .products = 2, .nan_tokens = true});
}

/* Products of one input in a row, which a device may run together. With `chained`, some need the ones before them. */
static void check_neighbours(hr_check *c, size_t count, size_t width, bool chained)
{
    enum { MOST = 8 };
    hr_check_case(c, "%zu %sproducts of one input of width %zu", count, chained ? "chained " : "", width);
    const hr_slot in = hr_check_add_input(c, width, 0, 1);
    hr_slot outs[MOST];
    for (size_t i = 0; i < count; i++) {
        static const size_t row_counts[] = {70, 1, 33, 6};
        const size_t rows = chained ? 33 : row_counts[i % HR_COUNT(row_counts)];
        const hr_type_info *type = i % 2 ? hr_type_find(HR_F32) : hr_check_any_type(c);
        if (i == 2 && count > 4) {
            outs[i] = hr_check_add_gated(c, in, type, type, rows, HR_SILU);
            continue;
        }
        outs[i] = hr_check_add_matmul(c, in, type, rows, i == 1 ? HR_SIGMOID : HR_IDENTITY);
        hr_matmul_op *op = &hr_check_last_op(c)->matmul;
        if (chained && i == 1)
            op->projection.addend = (hr_operand){true, outs[0]};
        if (chained && i == 3)
            op->factor = (hr_operand){true, outs[2]};
        if (chained && i >= 4) { /* the first changes what its neighbour reads, and the rest what theirs writes */
            op->out = outs[i] = outs[2];
            op->accumulate = true;
        }
    }
    hr_check_observe(c, hr_check_add_join(c, outs, count),
                     &(hr_check_script){{75, 9, 1}, .products = 3, .nan_tokens = true});
}

/* A low-rank pair that comes in as an addend, and an RMS norm that a device may fold into the product before it. */
static void check_adapted(hr_check *c, size_t rank, size_t tokens)
{
    hr_check_case(c, "an adapter of rank %zu, then a norm, %zu tokens", rank, tokens);
    const hr_slot residual = hr_check_add_input(c, 48, 0, 1), in = hr_check_add_input(c, 70, 0, 1);
    const hr_slot low = hr_check_add_matmul(c, in, hr_type_find(HR_F32), rank, HR_IDENTITY);
    hr_projection projection = hr_check_add_projection(c, hr_type_find(HR_Q8_0), 48, in, false);
    projection.addend = (hr_operand){true, hr_check_add_matmul(c, low, hr_type_find(HR_F32), 48, HR_IDENTITY)};
    hr_plan_matmul(&c->plan, (hr_matmul_op){residual, in, projection, .accumulate = true});
    hr_check_observe(c, hr_check_add_norm(c, residual, false, false),
                     &(hr_check_script){{tokens, 5}, .products = 3, .nan_tokens = true});
}

void hr_check_epilogues(hr_check *c)
{
    for (int activation = HR_IDENTITY; activation <= HR_CLAMPED_SWIGLU; activation++)
        for (size_t i = activation == HR_CLAMPED_SWIGLU ? 3 : 0; i < 6; i++)
            check_epilogue(c, (hr_activation)activation, i >= 3, i % 3);
    check_neighbours(c, 2, 40, false);
    check_neighbours(c, 4, 290, false);
    check_neighbours(c, 8, 64, false);
    check_neighbours(c, 6, 290, true);
    check_adapted(c, 4, 20);
    check_adapted(c, 16, 530);
}

/* A head that is also the embedding, so a device that packs it must still find its rows. */
static void check_tied_head(hr_check *c, const hr_type_info *type, size_t rows, size_t width)
{
    hr_check_case(c, "tied %s, %zu x %zu", type->name, rows, width);
    const hr_slot x = hr_check_add_slot(c, width);
    const hr_matrix_id table = hr_check_add_matrix(c, type, rows, x);
    hr_plan_embed(&c->plan, (hr_embed_op){x, table, HR_NONE, 2});
    hr_plan_select(&c->plan);
    hr_plan_head(&c->plan, (hr_head_op){x, table, 0});
    hr_check_plan(c, &(hr_check_script){.lengths = {14, 3}, .products = 2});
}

/* `special`, if it is not 0, replaces one weight. */
static void check_own_head(hr_check *c, const hr_type_info *type, float cap, float special)
{
    hr_check_case(c, "%s, cap %g, one weight %g", type->name, cap, special);
    const hr_slot x = hr_check_add_input(c, 45, 0, 1);
    const hr_matrix matrix = hr_check_matrix(c, type, HR_CHECK_VOCABULARY, 45, 0.15F);
    hr_check_copy_row(&matrix, HR_CHECK_VOCABULARY - 1, 2);
    if (special != 0)
        hr_check_set_weight(&matrix, HR_CHECK_VOCABULARY - 3, 1, special);
    hr_plan_select(&c->plan);
    hr_plan_head(&c->plan, (hr_head_op){x, hr_plan_matrix(&c->plan, &matrix), cap});
    /* A small cap leaves only the logits near 0, whose errors are large beside it. */
    hr_check_script script = short_script;
    script.exact_only = cap > 0 && cap < 1;
    hr_check_plan(c, &script);
}

/* In place of a head. A pooler's layers come after the select. */
static void check_output(hr_check *c, size_t width, bool pooled)
{
    hr_check_case(c, "an output of width %zu%s", width, pooled ? ", after a pooler" : "");
    hr_slot x = hr_check_add_input(c, pooled ? 45 : width, 0, 1);
    hr_plan_select(&c->plan);
    if (pooled)
        x = hr_check_add_matmul(c, hr_check_add_matmul(c, x, hr_type_find(HR_F32), 45, HR_TANH), hr_type_find(HR_F32),
                                width, HR_IDENTITY);
    hr_plan_output(&c->plan, (hr_output_op){x});
    hr_check_plan(c, &short_script);
}

void hr_check_head(hr_check *c)
{
    for (size_t i = 0; hr_type_at(i); i++) {
        check_tied_head(c, hr_type_at(i), i % 2 ? 531 : 50, i % 2 ? 40 : 290);
        if (hr_check_stride(hr_type_at(i)) > 1)
            continue;
        check_own_head(c, hr_type_at(i), i % 2 ? 30 : 2, 0);
        check_own_head(c, hr_type_at(i), 0, NAN);
    }
    check_own_head(c, hr_type_find(HR_F32), 0.1F, 0);
    check_own_head(c, hr_type_find(HR_F32), 0, INFINITY);
    check_output(c, 300, false);
    check_output(c, 1, true);
    check_output(c, 70, true);
}
