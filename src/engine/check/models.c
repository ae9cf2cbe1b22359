/* Checks small whole models, in which a device may fuse one operation with the next. */
#include "engine/check/building.h"

/* Three layers, of which two share a group of pages, and a select before the last feed-forward. Both ways of joining
 * a branch to the residual are used: a norm pair, and a matmul that accumulates. */
static void check_model(hr_check *c, size_t width, bool pairs)
{
    hr_check_case(c, "width %zu, joined by %s", width, pairs ? "norm pairs" : "accumulating");
    const hr_slot residual = hr_check_add_input(c, width, 0, 1);
    hr_slot x = hr_check_add_norm(c, residual, !pairs, !pairs);
    enum { BRANCHES = 6 };
    for (size_t i = 0; i < BRANCHES; i++) {
        /* Head norms of an odd size may leave the later weights out of line. */
        const hr_check_heads a = {4, i == 0 ? 1 : 2,      pairs && i == 0 ? 9 : 8, i == 2 ? 0 : 20,
                                  4, .head_norms = pairs, .mixed_types = true};
        const hr_type_info *type = hr_check_any_type(c);
        if (i == BRANCHES - 1)
            hr_plan_select(&c->plan);
        const hr_slot inner =
            i % 2 ? hr_check_add_gated(c, x, type, type, 48, HR_SILU) : hr_check_add_attention(c, x, &a);
        if (pairs) {
            x = hr_check_add_norm_pair(c, residual,
                                       hr_check_add_matmul(c, inner, hr_check_any_type(c), width, HR_IDENTITY));
        } else {
            hr_check_add_branch(c, residual, inner, hr_check_any_type(c));
            x = hr_check_add_norm(c, residual, i % 2, i % 2);
        }
    }
    hr_check_add_head(c, x);
    hr_check_plan(c, &(hr_check_script){.lengths = {90, 30, 1}, .products = BRANCHES, .decodes = true});
}

/* Two recurrent layers of different shapes share a page of state. Between them is attention with a gate on its output.
 */
static void check_hybrid(hr_check *c, size_t width, size_t tokens)
{
    static const hr_state states[] = {{2, 4, 16, 16, 4}, {1, 3, 24, 10, 3, .tiled = true}};
    hr_check_case(c, "a hybrid of width %zu, %zu tokens", width, tokens);
    const hr_type_info *type = hr_type_find(HR_Q8_0);
    const hr_slot residual = hr_check_add_input(c, width, 0, 1), scores = hr_check_add_scores(c, 6, false);
    hr_slot x = hr_check_add_norm(c, residual, false, false);
    hr_check_add_branch(c, residual, hr_check_add_delta(c, x, &states[0], type), type);
    x = hr_check_add_norm(c, residual, false, false);
    const hr_slot mixed = hr_check_add_attention(c, x, &(hr_check_heads){4, 2, 8, 0, 2, .head_norms = true});
    const hr_slot gated = hr_check_add_matmul(c, x, type, 32, HR_SIGMOID);
    hr_check_last_op(c)->matmul.factor = (hr_operand){true, mixed};
    hr_check_add_branch(c, residual, gated, type);
    x = hr_check_add_norm(c, residual, false, false);
    hr_check_add_experts(c, residual, x, scores,
                         &(hr_check_experts_shape){6, 2, 32, HR_SILU, .accumulate = true, .gate = type});
    x = hr_check_add_norm(c, residual, false, false);
    const hr_slot last = hr_check_add_delta(c, x, &states[1], type);
    hr_plan_select(&c->plan);
    hr_check_add_branch(c, residual, last, type);
    hr_check_add_head(c, hr_check_add_norm(c, residual, false, false));
    hr_check_plan(c, &(hr_check_script){{tokens, 30, 1}, .products = 8, .decodes = true});
}

/* Each branch is added to its own input and then normed, as in BERT. */
static void check_encoder(hr_check *c, size_t width)
{
    hr_check_case(c, "an encoder of width %zu", width);
    hr_slot x = hr_check_add_input(c, width, 0, 1);
    const hr_matrix_id positions = hr_check_add_matrix(c, hr_type_find(HR_F32), 70, x),
                       types = hr_check_add_matrix(c, hr_type_find(HR_F32), 2, x);
    hr_embed_op *embed = &hr_check_last_op(c)->embed;
    *embed = (hr_embed_op){x, embed->table, positions, 1, true, types};
    x = hr_check_add_norm(c, x, true, true);
    for (size_t i = 0; i < 4; i++) {
        const hr_check_heads a = {2, 2, 16, .biases = true, .bidirectional = true};
        if (i == 3)
            hr_plan_select(&c->plan);
        hr_check_add_branch(c, x,
                            i % 2 ? hr_check_add_matmul(c, x, hr_type_find(HR_F32), 80, HR_GELU_ERF)
                                  : hr_check_add_attention(c, x, &a),
                            hr_type_find(HR_F32));
        x = hr_check_add_norm(c, x, true, true);
    }
    hr_plan_output(&c->plan, (hr_output_op){x});
    hr_check_plan(c, &(hr_check_script){{70, 8, 1, 13, 22, 5}, .products = 4, .nan_tokens = true});
}

void hr_check_model(hr_check *c)
{
    check_model(c, 64, true);
    check_model(c, 45, true);
    check_model(c, 45, false);
    check_hybrid(c, 64, 70);
    check_hybrid(c, 45, 140);
    check_encoder(c, 48);
}

/* A layer in the commonest types, with enough tokens for the kernels of prefill. */
void hr_check_trial(hr_check *c)
{
    enum { WIDTH = 96 };
    hr_check_case(c, "one layer of width %d", WIDTH);
    const hr_type_info *q4_k = hr_type_find(HR_Q4_K), *q6_k = hr_type_find(HR_Q6_K);
    const hr_slot residual = hr_check_add_input(c, WIDTH, 0, 1);
    hr_slot x = hr_check_add_norm(c, residual, false, false);
    hr_check_add_branch(c, residual, hr_check_add_attention(c, x, &(hr_check_heads){2, 1, 16, 0, 8}), q4_k);
    x = hr_check_add_norm(c, residual, false, false);
    hr_check_add_branch(c, residual, hr_check_add_gated(c, x, q4_k, q4_k, 40, HR_SILU), q6_k);
    hr_check_observe(c, residual, &(hr_check_script){{36, 3}, .products = 4, .decodes = true});
}
