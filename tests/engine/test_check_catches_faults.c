/* The check is only worth its verdict if it catches broken kernels. Here the reference is wrapped, and broken in one
 * small way at a time. */
#include <float.h>
#include <math.h>

#include "backends/reference/reference.h"
#include "engine/check/check.h"
#include "support/testing.h"

typedef hr_status norm_kernel(hr_device *device, hr_norm_pair_args *args);
typedef hr_status softmax_kernel(hr_device *device, hr_softmax_args *args);
typedef hr_status product_kernel(hr_device *device, hr_product *p);
typedef hr_status step_kernel(hr_program *program, hr_step *step);

typedef struct fault {
    const char *name, *group, *symptom;
    norm_kernel *norm;
    softmax_kernel *softmax;
    product_kernel *product;
    step_kernel *step;
    void (*misread)(hr_plan *plan, hr_op *op); /* changes the device's own copy of a plan, an operation at a time */
} fault;

static const hr_backend *const sound = &hr_reference_backend;
static hr_arena plans;

static void *duplicate(const void *data, size_t bytes)
{
    void *copy = hr_arena_alloc(&plans, bytes + 1, 1);
    assert_non_null(copy);
    return bytes > 0 ? memcpy(copy, data, bytes) : copy;
}

static float *floats(const hr_buffer *buffer)
{
    return buffer->memory;
}

static hr_status ignores_epsilon(hr_device *device, hr_norm_pair_args *args)
{
    args->epsilon = 0;
    return sound->norm_pair(device, args, NULL);
}

static hr_status confuses_weight_types(hr_device *device, hr_norm_pair_args *args)
{
    if (args->w2_type == HR_BF16)
        args->w2_type = HR_F16;
    return sound->norm_pair(device, args, NULL);
}

static hr_status squares_overflow(hr_device *device, hr_norm_pair_args *args)
{
    const bool overflows = isinf(floats(args->x)[0] * floats(args->x)[0]);
    const hr_status status = sound->norm_pair(device, args, NULL);
    if (overflows)
        floats(args->post)[0] = 0;
    return status;
}

static hr_status holds_4608_values(hr_device *device, hr_norm_pair_args *args)
{
    const hr_status status = sound->norm_pair(device, args, NULL);
    if (args->pre && args->width > 4608)
        floats(args->pre)[4608] = 0;
    return status;
}

static hr_status has_a_coarse_exponential(hr_device *device, hr_softmax_args *args)
{
    args->temperature /= 1.00005F;
    return sound->softmax(device, args, NULL);
}

static hr_status clamps_the_temperature(hr_device *device, hr_softmax_args *args)
{
    args->temperature = fminf(args->temperature, 1e20F);
    return sound->softmax(device, args, NULL);
}

static hr_status hides_nan(hr_device *device, hr_softmax_args *args)
{
    const hr_status status = sound->softmax(device, args, NULL);
    for (size_t i = 0; i < args->rows * args->width; i++)
        floats(args->out)[i] = fmaxf(floats(args->out)[i], 0);
    return status;
}

static hr_status leaks_into_masked_values(hr_device *device, hr_softmax_args *args)
{
    const hr_status status = sound->softmax(device, args, NULL);
    for (size_t i = 0; i < args->rows * args->width; i++)
        floats(args->out)[i] += FLT_MIN / 2;
    return status;
}

static hr_status writes_before_its_output(hr_device *device, hr_softmax_args *args)
{
    floats(args->out)[-1] = 0;
    return sound->softmax(device, args, NULL);
}

static hr_status writes_past_its_output(hr_device *device, hr_product *p)
{
    if (p->weight->rows % 16 == 15)
        floats(p->out)[p->tokens * p->weight->rows] = 0;
    return sound->product(device, p, NULL);
}

static hr_status changes_its_input(hr_device *device, hr_product *p)
{
    const hr_status status = sound->product(device, p, NULL);
    floats(p->x)[0] = 0;
    return status;
}

static hr_status reads_past_its_input(hr_device *device, hr_product *p)
{
    const hr_status status = sound->product(device, p, NULL);
    if (p->weight->columns % 256 != 0)
        floats(p->out)[p->tokens * p->weight->rows - 1] += 0 * floats(p->x)[p->tokens * p->weight->columns];
    return status;
}

static hr_status stops_at_256_tokens(hr_device *device, hr_product *p)
{
    p->tokens = hr_min(p->tokens, 256);
    return sound->product(device, p, NULL);
}

static hr_status is_slightly_off_at_exact(hr_device *device, hr_product *p)
{
    p->alpha *= 1.00002F;
    return sound->product(device, p, NULL);
}

static hr_status is_slightly_off_at_fast(hr_device *device, hr_product *p)
{
    p->alpha *= p->precision == HR_FAST ? 1.012F : 1;
    return sound->product(device, p, NULL);
}

static hr_status rounds_otherwise_in_a_batch(hr_device *device, hr_product *p)
{
    p->alpha *= p->tokens > 6 ? 1 + FLT_EPSILON : 1;
    return sound->product(device, p, NULL);
}

static hr_status spreads_nan_to_the_token_before(hr_device *device, hr_product *p)
{
    const hr_status status = sound->product(device, p, NULL);
    for (size_t t = 0; t + 1 < p->tokens; t++)
        floats(p->out)[t * p->weight->rows] += 0 * floats(p->x)[(t + 1) * p->weight->columns];
    return status;
}

/* As a kernel does that negates codes in 8 bits. */
static hr_status mistakes_minus_128(hr_device *device, hr_product *p)
{
    const hr_matrix *matrix = p->weight->packed;
    uint8_t *data = (uint8_t *)matrix->data;
    for (size_t i = 0; i < hr_matrix_bytes(matrix); i++)
        if (i % matrix->type->block_bytes >= sizeof(uint16_t) && data[i] == 0x80)
            data[i] = 0x7f;
    return sound->product(device, p, NULL);
}

static hr_status drops_the_bias_if_accumulating(hr_device *device, hr_product *p)
{
    p->bias = p->accumulate ? NULL : p->bias;
    return sound->product(device, p, NULL);
}

static hr_status never_skips(hr_device *device, hr_product *p)
{
    p->skip = HR_NO_INDEX;
    return sound->product(device, p, NULL);
}

static hr_status ignores_the_slot(hr_device *device, hr_product *p)
{
    p->slot = 0;
    return sound->product(device, p, NULL);
}

static hr_status never_caps(hr_device *device, hr_product *p)
{
    p->soft_cap = 0;
    return sound->product(device, p, NULL);
}

static hr_status gives_ties_to_a_later_task(hr_device *device, hr_product *p)
{
    const hr_status status = sound->product(device, p, NULL);
    int32_t *best = (int32_t *)p->indices->memory + p->slot;
    for (size_t row = 256; p->out && *best != HR_NO_INDEX && row < p->weight->rows; row++)
        if (floats(p->out)[row] == floats(p->out)[*best])
            *best = (int32_t)row;
    return status;
}

static hr_status chooses_0_for_none(hr_device *device, hr_product *p)
{
    const hr_status status = sound->product(device, p, NULL);
    int32_t *best = (int32_t *)p->indices->memory + p->slot;
    for (size_t t = 0; t < p->tokens; t++)
        best[t] = best[t] == HR_NO_INDEX ? 0 : best[t];
    return status;
}

static void forgets_positions(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_EMBED)
        op->embed.positions = HR_NONE;
}

static void never_centres(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_NORM)
        op->norm.centred = false;
}

static void gates_with_silu_always(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_GATED_MATMUL && op->gated_matmul.activation == HR_GELU_TANH)
        op->gated_matmul.activation = HR_SILU;
}

static void norms_keys_as_queries(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_QKV)
        op->qkv.k_norm = op->qkv.q_norm;
}

static void forgets_the_value_bias(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_QKV)
        op->qkv.v.bias = HR_NONE;
}

static void turns_halves_always(hr_plan *plan, hr_op *op)
{
    if (op->kind == HR_OP_QKV && op->qkv.rotation != HR_NONE)
        plan->rotations[op->qkv.rotation].neighbours = false;
}

static void sees_one_key_too_many(hr_plan *plan, hr_op *op)
{
    if (op->kind == HR_OP_ATTENTION && plan->windows[0] >= 16)
        plan->windows[0]++;
}

static void selects_one_slot(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_SELECT)
        op->select.count = 1;
}

static void leaves_logits_uncapped(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_HEAD)
        op->head.soft_cap = 0;
}

static void ignores_token_types(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_EMBED)
        op->embed.has_types = false;
}

static void never_scales_a_pair(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_NORM_PAIR)
        op->norm_pair.scale = 0;
}

static void takes_tanh_for_erf(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_MATMUL && op->matmul.activation == HR_GELU_ERF)
        op->matmul.activation = HR_GELU_TANH;
}

static void starts_a_factor_at_0(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_MATMUL)
        op->matmul.factor.column = 0;
}

static void forgets_the_up_addend(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_GATED_MATMUL)
        op->gated_matmul.up.addend.given = false;
}

static void never_norms_values(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_QKV)
        op->qkv.norms_values = false;
}

static void never_scales_a_rotation(hr_plan *plan, hr_op *op)
{
    if (op->kind == HR_OP_QKV && op->qkv.rotation != HR_NONE)
        plan->rotations[op->qkv.rotation].scale = 0;
}

static void leaves_scores_uncapped(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_ATTENTION)
        op->attention.soft_cap = 0;
}

static void loses_sinks_with_no_window(hr_plan *plan, hr_op *op)
{
    if (op->kind == HR_OP_ATTENTION && plan->windows[0] == 0)
        op->attention.has_sinks = false;
}

static void never_looks_ahead(hr_plan *plan, hr_op *op)
{
    if (op->kind == HR_OP_ATTENTION && plan->caches[0].kv_heads == 2)
        op->attention.bidirectional = false;
}

static void always_normalises_shares(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_EXPERTS)
        op->experts.unnormalised = false;
}

static void forgets_the_down_bias(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_EXPERTS)
        op->experts.down.bias = HR_NONE;
}

static void uses_8_experts_at_most(hr_plan *plan, hr_op *op)
{
    (void)plan;
    if (op->kind == HR_OP_EXPERTS)
        op->experts.used = hr_min(op->experts.used, 8);
}

static void never_tiles_heads(hr_plan *plan, hr_op *op)
{
    if (op->kind == HR_OP_DELTA)
        plan->states[op->delta.state].tiled = false;
}

/* The scores' table is the embedding just before the experts. */
static float *own_scores(hr_plan *plan, const hr_op *op)
{
    hr_matrix *table = &plan->matrices[op[-1].embed.table];
    float *scores = duplicate(table->data, hr_matrix_bytes(table));
    table->data = (const uint8_t *)scores;
    return scores;
}

static void gives_ties_to_a_later_expert(hr_plan *plan, hr_op *op)
{
    if (op->kind != HR_OP_EXPERTS)
        return;
    float *scores = own_scores(plan, op);
    const size_t count = plan->slot_widths[op->experts.scores];
    for (size_t token = 0; token < plan->vocabulary; token++)
        scores[token * count + count - 1] = nextafterf(scores[token * count + count - 1], 1000);
}

static void passes_over_a_nan_score(hr_plan *plan, hr_op *op)
{
    if (op->kind != HR_OP_EXPERTS)
        return;
    float *scores = own_scores(plan, op);
    for (size_t i = 0; i < plan->vocabulary * plan->slot_widths[op->experts.scores]; i++)
        scores[i] = isnan(scores[i]) ? -100 : scores[i];
}

/* As a device does that starts on the next step, though the page that this writes is still needed. */
static hr_status spoils_a_kept_state(hr_program *program, hr_step *step)
{
    const hr_status status = sound->program_step(program, step, NULL);
    for (const hr_run *run = step->runs; run < step->runs + step->run_count; run++)
        assert_int_equal(sound->program_copy_page(program, HR_STATE_GROUP, run->state_from, run->state_to, NULL),
                         HR_OK);
    return status;
}

static hr_status takes_its_own_choice(hr_program *program, hr_step *step)
{
    static int32_t expected[HR_CHECK_SEQUENCES];
    static size_t expected_count;
    if (step->continues && step->token_count == expected_count)
        step->tokens = expected;
    const hr_status status = sound->program_step(program, step, NULL);
    expected_count = step->continues && step->token_count == step->run_count ? step->run_count : 0;
    for (size_t i = 0; i < expected_count; i++)
        expected[i] = step->best[i] != HR_NO_INDEX ? step->best[i] : HR_CHECK_NAN_TOKEN;
    return status;
}

static hr_status uses_one_page_table(hr_program *program, hr_step *step)
{
    hr_run runs[HR_CHECK_SEQUENCES];
    for (size_t i = 0; i < step->run_count; i++) {
        runs[i] = step->runs[i];
        runs[i].pages[0] = step->runs[0].pages[0];
    }
    hr_step changed = *step;
    changed.runs = runs;
    return sound->program_step(program, &changed, NULL);
}

static hr_status rounds_otherwise_in_decode(hr_program *program, hr_step *step)
{
    const hr_status status = sound->program_step(program, step, NULL);
    if (step->token_count == 1 && step->output_count == 1 && step->logits)
        step->logits[0] = nextafterf(step->logits[0], 0);
    return status;
}

static hr_status chooses_among_nan(hr_program *program, hr_step *step)
{
    const hr_status status = sound->program_step(program, step, NULL);
    for (size_t i = 0; i < step->output_count && !step->logits; i++)
        step->best[i] = step->best[i] == HR_NO_INDEX ? 0 : step->best[i];
    return status;
}

#define FAULT(kernel, function, group, symptom)         \
    {                                                   \
#function, group, symptom, .kernel = (function) \
    }

/* clang-format off */
static const fault faults[] = {
    FAULT(norm,    ignores_epsilon,                 "norm pair",    "should be within"),
    FAULT(norm,    confuses_weight_types,           "norm pair",    "pre with BF16"),
    FAULT(norm,    squares_overflow,                "norm pair",    "extreme rows"),
    FAULT(norm,    holds_4608_values,               "norm pair",    "value 4608"),
    FAULT(softmax, has_a_coarse_exponential,        "softmax",      "should be within"),
    FAULT(softmax, clamps_the_temperature,          "softmax",      "temperature 3.40282e+38"),
    FAULT(softmax, hides_nan,                       "softmax",      "nan"),
    FAULT(softmax, leaks_into_masked_values,        "softmax",      "should be 0"),
    FAULT(softmax, writes_before_its_output,        "softmax",      "wrote before a buffer"),
    FAULT(product, writes_past_its_output,          "matmul Q5_K",  "wrote past a buffer"),
    FAULT(product, changes_its_input,               "matmul F16",   "wrote into an input"),
    FAULT(product, reads_past_its_input,            "matmul Q4_K",  "outside a buffer"),
    FAULT(product, stops_at_256_tokens,             "matmul Q4_0",  "row 256 was not written"),
    FAULT(product, is_slightly_off_at_exact,        "matmul BF16",  "exact, matmul: the relative error"),
    FAULT(product, is_slightly_off_at_fast,         "matmul Q6_K",  "fast, matmul: the relative error"),
    FAULT(product, rounds_otherwise_in_a_batch,     "matmul Q5_0",  "the bits must be the same"),
    FAULT(product, spreads_nan_to_the_token_before, "matmul Q4_K",  "extreme activations"),
    FAULT(product, mistakes_minus_128,              "matmul Q8_0",  "extreme codes"),
    FAULT(product, drops_the_bias_if_accumulating,  "linear F32",   "accumulating"),
    FAULT(step,    uses_one_page_table,             "plan: QKV",    "keys and values"),
    FAULT(step,    rounds_otherwise_in_decode,      "plan: norms",  "the bits must be the same"),
    FAULT(step,    chooses_among_nan,               "plan: head",   "chose 0, and -1 before"),
    FAULT(misread, forgets_positions,               "plan: embed",  "with positions"),
    FAULT(misread, never_centres,                   "plan: norms",  "LayerNorm"),
    FAULT(misread, gates_with_silu_always,          "plan: feed",   "GELU"),
    FAULT(misread, norms_keys_as_queries,           "plan: QKV",    "head norms"),
    FAULT(misread, forgets_the_value_bias,          "plan: QKV",    "biases"),
    FAULT(misread, turns_halves_always,             "plan: QKV",    "of neighbours"),
    FAULT(misread, sees_one_key_too_many,           "plan: atten",  "window 17"),
    FAULT(misread, selects_one_slot,                "plan: whole",  "in ragged steps"),
    FAULT(misread, leaves_logits_uncapped,          "plan: head",   "cap 2"),
    FAULT(misread, ignores_token_types,             "plan: embed",  "with token types"),
    FAULT(misread, never_scales_a_pair,             "plan: norms",  "scaled norm pair"),
    FAULT(misread, takes_tanh_for_erf,              "plan: epil",   "GELU with erf"),
    FAULT(misread, starts_a_factor_at_0,            "plan: epil",   "a factor for each value"),
    FAULT(misread, forgets_the_up_addend,           "plan: epil",   "addends"),
    FAULT(misread, never_norms_values,              "plan: QKV",    "normed values"),
    FAULT(misread, never_scales_a_rotation,         "plan: QKV",    ", scaled"),
    FAULT(misread, leaves_scores_uncapped,          "plan: atten",  "capped"),
    FAULT(misread, loses_sinks_with_no_window,      "plan: atten",  "sinks, 400 tokens"),
    FAULT(misread, never_looks_ahead,               "plan: whole",  "an encoder"),
    FAULT(misread, always_normalises_shares,        "plan: exper",  "unnormalised"),
    FAULT(misread, forgets_the_down_bias,           "plan: exper",  "biases"),
    FAULT(misread, uses_8_experts_at_most,          "plan: exper",  "10 of 200"),
    FAULT(misread, never_tiles_heads,               "plan: delta",  "tiled"),
    FAULT(misread, gives_ties_to_a_later_expert,    "plan: exper",  "2 of 3"),
    FAULT(misread, passes_over_a_nan_score,         "plan: exper",  "nan"),
    FAULT(step,    spoils_a_kept_state,             "plan: delta",  "in ragged steps"),
    FAULT(step,    takes_its_own_choice,            "plan: delta",  "in decoding steps"),
    FAULT(product, never_skips,                     "head argmax and unembed F16",  "skipped id"),
    FAULT(product, ignores_the_slot,                "head argmax and unembed Q8_0", "belongs to no token"),
    FAULT(product, never_caps,                      "head argmax and unembed Q4_K", "with a cap"),
    FAULT(product, gives_ties_to_a_later_task,      "head argmax and unembed BF16", "logits give"),
    FAULT(product, chooses_0_for_none,              "head argmax and unembed Q6_K", "logits give -1"),
};
/* clang-format on */

static const fault *current;

static hr_status norm_pair(hr_device *device, const hr_norm_pair_args *args, hr_error *error)
{
    hr_norm_pair_args copy = *args;
    return current->norm ? current->norm(device, &copy) : sound->norm_pair(device, args, error);
}

static hr_status softmax(hr_device *device, const hr_softmax_args *args, hr_error *error)
{
    hr_softmax_args copy = *args;
    return current->softmax ? current->softmax(device, &copy) : sound->softmax(device, args, error);
}

static hr_status product(hr_device *device, const hr_product *p, hr_error *error)
{
    hr_product copy = *p;
    return current->product ? current->product(device, &copy) : sound->product(device, p, error);
}

static hr_status program_step(hr_program *program, const hr_step *step, hr_error *error)
{
    hr_step copy = *step;
    return current->step ? current->step(program, &copy) : sound->program_step(program, step, error);
}

static hr_status program_create(hr_device *device, const hr_plan *plan, const hr_program_options *options,
                                hr_program **program, hr_error *error)
{
    hr_plan *copy = duplicate(plan, sizeof *plan);
    copy->ops = duplicate(plan->ops, plan->op_count * sizeof *plan->ops);
    copy->rotations = duplicate(plan->rotations, plan->rotation_count * sizeof *plan->rotations);
    copy->states = duplicate(plan->states, plan->state_count * sizeof *plan->states);
    copy->matrices = duplicate(plan->matrices, plan->matrix_count * sizeof *plan->matrices);
    for (size_t i = 0; current->misread && i < copy->op_count; i++)
        current->misread(copy, &copy->ops[i]);
    return sound->program_create(device, copy, options, program, error);
}

typedef struct verdicts {
    size_t passed, failed, cases;
} verdicts;

static void count_verdict(void *user, const char *name, size_t cases, const char *failure)
{
    (void)name;
    verdicts *seen = user;
    seen->cases += cases;
    *(failure ? &seen->failed : &seen->passed) += 1;
}

static hr_status check_wrapped(const fault *with, verdicts *seen, hr_error *error)
{
    hr_backend wrapped = *sound;
    wrapped.norm_pair = norm_pair;
    wrapped.softmax = softmax;
    wrapped.product = product;
    wrapped.program_create = program_create;
    wrapped.program_step = program_step;
    hr_device device = {.backend = &wrapped};
    current = with;
    const hr_status status = hr_check_groups(&device, with->group, count_verdict, seen, error);
    current = NULL;
    hr_arena_free(&plans);
    return status;
}

static void a_fault_is_caught_and_described(void **state)
{
    const fault *with = *state;
    hr_error error;
    verdicts seen = {0};
    assert_fails(check_wrapped(with, &seen, &error), HR_ERROR_DEVICE, with->symptom);
    assert_int_equal(seen.failed, 1);
}

static void the_wrapper_alone_passes(void **state)
{
    (void)state;
    static const char *const groups[] = {"norm pair", "linear F32", "head argmax and unembed F16", "plan: norms"};
    hr_error error;
    verdicts seen = {0};
    for (size_t i = 0; i < HR_COUNT(groups); i++)
        assert_ok(check_wrapped(&(fault){.group = groups[i]}, &seen, &error));
    assert_int_equal(seen.passed, HR_COUNT(groups));
    assert_true(seen.cases > 100);
}

static void one_failed_group_does_not_stop_the_others(void **state)
{
    (void)state;
    hr_error error;
    verdicts seen = {0};
    const fault everywhere = {.group = "linear", .product = drops_the_bias_if_accumulating};
    assert_fails(check_wrapped(&everywhere, &seen, &error), HR_ERROR_DEVICE, "groups of checks, first linear F32");
    assert_true(seen.failed >= 9);
}

int main(void)
{
    struct CMUnitTest tests[2 + HR_COUNT(faults)] = {
        cmocka_unit_test(the_wrapper_alone_passes),
        cmocka_unit_test(one_failed_group_does_not_stop_the_others),
    };
    for (size_t i = 0; i < HR_COUNT(faults); i++)
        tests[2 + i] = (struct CMUnitTest){
            .name = faults[i].name, .test_func = a_fault_is_caught_and_described, .initial_state = (void *)&faults[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
