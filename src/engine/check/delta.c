/* Checks gated DeltaNet. */
#include "engine/check/building.h"

#include <math.h>

/* Most heads remember for tens of tokens. Every fourth forgets at once, with an alpha that overflows a careless
 * softplus. */
static void add_weights(hr_check *c, hr_delta_op *op, const hr_state *state)
{
    float *rates = hr_check_normals(c, state->value_heads, 1), *biases = hr_check_normals(c, state->value_heads, 1);
    for (size_t i = 0; i < state->value_heads; i++) {
        rates[i] = -expf(rates[i] - (i % 4 == 3 ? 4.0F : 3.0F));
        biases[i] += i % 4 == 3 ? 100 : 0;
    }
    op->rate = hr_plan_vector(&c->plan, rates, state->value_heads);
    op->alpha_bias = hr_plan_vector(&c->plan, biases, state->value_heads);
    op->filter = hr_check_add_vector(c, hr_state_columns(state) * state->taps, 0.4F);
    op->norm = hr_check_add_vector(c, state->value_size, 1);
}

hr_slot hr_check_add_delta(hr_check *c, hr_slot in, const hr_state *state, const hr_type_info *type)
{
    const size_t width = state->value_heads * state->value_size;
    /* With a smaller epsilon, the norm would magnify the rounding of a query that happens to read almost nothing. */
    hr_delta_op op = {.out = hr_check_add_slot(c, width), .epsilon = 0.1F / (float)state->key_size};
    op.in = hr_check_add_matmul(c, in, type, hr_state_columns(state), HR_IDENTITY);
    op.gate = hr_check_add_matmul(c, in, type, width, HR_IDENTITY);
    op.alpha = hr_check_add_matmul(c, in, hr_type_find(HR_F32), state->value_heads, HR_IDENTITY);
    op.beta = hr_check_add_matmul(c, in, hr_type_find(HR_F32), state->value_heads, HR_IDENTITY);
    add_weights(c, &op, state);
    op.state = hr_plan_state(&c->plan, state);
    hr_plan_delta(&c->plan, op);
    return op.out;
}

void hr_check_delta(hr_check *c)
{
    static const struct {
        hr_state state;
        hr_check_script script;
    } cases[] = {
        {{1, 1, 16, 16, 4}, {{70, 5, 1, 2}}},
        {{2, 4, 8, 12, 4}, {{40, 17, 16, 3}, .nan_tokens = true, .decodes = true}},
        {{2, 6, 7, 33, 3, .tiled = true}, {{33, 20, 1}, .nan_tokens = true}},
        {{3, 3, 40, 5, 2}, {{25, 1, 2, 3, 1, 9, 4, 1, 15, 2, 1, 6}, .decodes = true}},
        {{1, 2, 20, 64, 1}, {{21, 9}}},
        {{1, 2, HR_MAX_STATE_SIZE, HR_MAX_STATE_SIZE, HR_MAX_TAPS}, {{37, 2}, .decodes = true}},
        {{2, 4, 8, 8, 4, .tiled = true}, {{560}}},
    };
    for (size_t i = 0; i < HR_COUNT(cases); i++) {
        const hr_state *s = &cases[i].state;
        hr_check_script script = cases[i].script;
        script.products = 3;
        hr_check_case(c, "%zu %s value heads of size %zu, %zu key heads of size %zu, %zu taps, %zu tokens",
                      s->value_heads, s->tiled ? "tiled" : "grouped", s->value_size, s->key_heads, s->key_size, s->taps,
                      script.lengths[0]);
        hr_check_observe(c, hr_check_add_delta(c, hr_check_add_input(c, 24, 0, 1), s, hr_type_find(HR_F32)), &script);
    }
}
