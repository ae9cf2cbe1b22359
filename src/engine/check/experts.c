/* Checks experts. */
#include "engine/check/building.h"

#include <math.h>

/* What is special about a token's scores. The rest have few values, and so many ties. */
enum { ALL_EQUAL = 1, ZEROS_OF_BOTH_SIGNS, HIGH, LOW, MOSTLY_MASKED, RISING, ONE_NAN };

static float score_of(hr_check *c, size_t token, size_t expert, size_t count)
{
    const float drawn = (float)hr_check_below(c, 8 + count / 2) * (count > 32 ? 0.03125F : 0.25F) - 1;
    switch (token) {
    case ALL_EQUAL:
        return 0.5F;
    case ZEROS_OF_BOTH_SIGNS:
        return expert < count / 2 ? -0.0F : 0.0F;
    case HIGH:
        return drawn + 200;
    case LOW:
        return drawn - 200;
    case MOSTLY_MASKED:
        return expert == count / 2 ? drawn : -INFINITY;
    case RISING:
        return (float)expert / 64;
    default:
        return drawn;
    }
}

hr_slot hr_check_add_scores(hr_check *c, size_t count, bool one_nan)
{
    float *scores = hr_check_alloc(c, HR_CHECK_VOCABULARY * count, sizeof *scores);
    for (size_t i = 0; i < HR_CHECK_VOCABULARY * count; i++)
        scores[i] = score_of(c, i / count, i % count, count);
    if (one_nan)
        scores[ONE_NAN * count + count - 1] = NAN;
    return hr_check_add_table(c, scores, count, 1);
}

static hr_expert_weights add_weights(hr_check *c, const hr_check_experts_shape *shape, const hr_type_info *type,
                                     size_t rows, size_t columns)
{
    const hr_matrix_id first = hr_check_add_matrices(c, type, shape->count, rows, columns);
    return (hr_expert_weights){first, shape->biases ? hr_check_add_vector(c, shape->count * rows, 0) : HR_NONE};
}

static hr_check_experts_shape with_types(hr_check_experts_shape shape)
{
    shape.gate = shape.gate ? shape.gate : hr_type_find(HR_F32);
    shape.up = shape.up ? shape.up : shape.gate;
    shape.down = shape.down ? shape.down : shape.up;
    return shape;
}

void hr_check_add_experts(hr_check *c, hr_slot out, hr_slot in, hr_slot scores, const hr_check_experts_shape *shape)
{
    const hr_check_experts_shape s = with_types(*shape);
    hr_experts_op op = {out,
                        in,
                        scores,
                        s.used,
                        .activation = s.activation,
                        .unnormalised = s.unnormalised,
                        .accumulate = s.accumulate};
    op.gate = add_weights(c, &s, s.gate, s.inner, c->plan.slot_widths[in]);
    op.up = add_weights(c, &s, s.up, s.inner, c->plan.slot_widths[in]);
    op.down = add_weights(c, &s, s.down, c->plan.slot_widths[out], s.inner);
    op.scales = s.scales ? hr_check_add_vector(c, s.count, 1) : HR_NONE;
    hr_plan_experts(&c->plan, op);
}

static void check_layer(hr_check *c, hr_check_experts_shape shape, size_t width, size_t tokens)
{
    const hr_check_experts_shape s = with_types(shape);
    hr_check_case(c, "%zu of %zu, %s gating %s then %s, %zu x %zu, %s%s%s%s%s, %zu tokens", s.used, s.count,
                  s.gate->name, s.up->name, s.down->name, s.inner, width, hr_check_activation_name(s.activation),
                  s.biases ? ", biases" : "", s.scales ? ", scales" : "", s.unnormalised ? ", unnormalised" : "",
                  s.accumulate ? ", accumulating" : "", tokens);
    const hr_slot in = hr_check_add_input(c, width, 0, s.activation == HR_CLAMPED_SWIGLU ? 4 : 1);
    const hr_slot out = s.accumulate ? hr_check_add_input(c, width, 0, 0.2F) : hr_check_add_slot(c, width);
    hr_check_add_experts(c, out, in, hr_check_add_scores(c, s.count, true), &s);
    hr_check_observe(c, out, &(hr_check_script){{tokens, 9, 1}, .products = 3, .nan_tokens = true});
}

/* The weight types, with a few to hundreds of tokens for each expert. */
static void check_types(hr_check *c)
{
    static const size_t widths[] = {33, 64, 290}, inners[] = {9, 32, 40, 70}, lengths[] = {6, 21, 50, 170};
    static const hr_activation activations[] = {HR_SILU, HR_GELU_TANH, HR_CLAMPED_SWIGLU};
    for (size_t i = 0; hr_type_at(i); i++) {
        hr_check_experts_shape s = {3 + i % 2, 2, HR_CHECK_PICK(c, inners), activations[i % HR_COUNT(activations)],
                                    .gate = hr_type_at(i)};
        s.biases = hr_check_below(c, 2);
        s.accumulate = hr_check_below(c, 2);
        s.up = i % 5 == 3 ? hr_check_any_type(c) : NULL;
        s.down = i % 3 == 1 ? hr_check_any_type(c) : s.gate;
        const size_t tokens = lengths[i % HR_COUNT(lengths)];
        check_layer(c, s, widths[hr_check_below(c, HR_COUNT(widths) - (tokens > 100))], tokens);
    }
}

/* Scores from a product, whose rounding at `fast` may change a choice. */
static void check_router(hr_check *c, size_t count, size_t width)
{
    hr_check_case(c, "a router for %zu experts, width %zu", count, width);
    const hr_slot in = hr_check_add_input(c, width, 0, 1), out = hr_check_add_slot(c, 20);
    const hr_slot scores = hr_check_add_matmul(c, in, hr_type_find(HR_F32), count, HR_IDENTITY);
    hr_check_add_experts(c, out, in, scores, &(hr_check_experts_shape){count, 2, 8, HR_SILU});
    hr_check_observe(c, out, &(hr_check_script){{30, 9}, .products = 3, .nan_tokens = true, .exact_only = true});
}

/* Two layers of different shapes, each between RMS norms that only products read. The first has a shared expert, and
 * the second comes after the select. */
static void check_layers(hr_check *c, size_t width, size_t tokens)
{
    hr_check_case(c, "two layers between norms, width %zu, %zu tokens", width, tokens);
    const hr_type_info *type = hr_type_find(HR_Q8_0);
    const hr_slot residual = hr_check_add_input(c, width, 0, 1);
    const hr_slot scores[] = {hr_check_add_scores(c, 8, false), hr_check_add_scores(c, 5, false)};
    hr_check_add_branch(c, residual, hr_check_add_input(c, 24, 0, 1), type);
    hr_slot x = hr_check_add_norm(c, residual, false, false);
    const hr_operand share = {true, hr_check_add_matmul(c, x, hr_type_find(HR_F32), 1, HR_SIGMOID)};
    hr_check_add_branch(c, residual, hr_check_add_gated(c, x, type, type, 40, HR_SILU), type);
    hr_check_last_op(c)->matmul.factor = share;
    hr_check_add_experts(c, residual, x, scores[0],
                         &(hr_check_experts_shape){8, 4, 24, HR_SILU, .accumulate = true, .gate = type});
    x = hr_check_add_norm(c, residual, false, false);
    hr_plan_select(&c->plan);
    hr_check_add_experts(c, residual, x, scores[1],
                         &(hr_check_experts_shape){5, 1, 64, HR_GELU_TANH, .accumulate = true});
    hr_check_add_head(c, hr_check_add_norm(c, residual, false, false));
    hr_check_plan(c, &(hr_check_script){{tokens, 20, 1}, .products = 5, .nan_tokens = true, .decodes = true});
}

void hr_check_experts(hr_check *c)
{
    const hr_type_info *q4_0 = hr_type_find(HR_Q4_0), *q4_k = hr_type_find(HR_Q4_K), *bf16 = hr_type_find(HR_BF16);
    const struct {
        hr_check_experts_shape shape;
        size_t width, tokens;
    } cases[] = {
        {{1, 1, 16, HR_SILU}, 16, 20},
        {{3, 3, 17, HR_GELU_ERF, .scales = true}, 7, 40},
        {{3, 2, 24, HR_SILU, .biases = true, .gate = q4_0}, 32, 530},
        {{4, 1, 300, HR_SILU, .unnormalised = true, .gate = q4_k}, 130, 30},
        {{5, 2, 33, HR_CLAMPED_SWIGLU, .biases = true, .gate = q4_0, .up = bf16}, 40, 150},
        {{32, 4, 32, HR_CLAMPED_SWIGLU, .biases = true, .accumulate = true, .gate = bf16}, 32, 110},
        {{33, 5, 8, HR_GELU_TANH, .scales = true, .unnormalised = true}, 12, 70},
        {{128, 8, 6, HR_SILU, .gate = q4_0}, 20, 70},
        {{200, 10, 3, HR_SILU, .biases = true, .unnormalised = true}, 9, 50},
        {{HR_MAX_EXPERTS, HR_MAX_USED_EXPERTS, 5, HR_SILU, .scales = true}, 8, 50},
    };
    for (size_t i = 0; i < HR_COUNT(cases); i++)
        check_layer(c, cases[i].shape, cases[i].width, cases[i].tokens);
    check_router(c, 6, 600);
    check_layers(c, 64, 90);
    check_layers(c, 45, 25);
    check_types(c);
}
