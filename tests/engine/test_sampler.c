/* The sampler, against a plain version that sorts, and at the limits of its options. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "engine/sampler.h"
#include "support/testing.h"

enum { WIDE = 5003, NARROW = 8 };

static const float narrow_logits[NARROW] = {1, -1, 3, 0.5F, 3, -INFINITY, 2, 2};

static hr_status choose(const float *logits, hr_sampling sampling, hr_history history, int32_t *token, hr_error *error)
{
    hr_sampler sampler;
    hr_status status = hr_sampler_init(&sampler, NARROW, error);
    if (status == HR_OK)
        status = hr_sampler_choose(&sampler, &sampling, logits, &history, (hr_allowed){0}, token, error);
    hr_sampler_free(&sampler);
    return status;
}

/* A bit for each token that some of 500 seeds draw. */
static unsigned drawn_set(const float *logits, hr_sampling sampling, hr_history history)
{
    hr_error error;
    unsigned set = 0;
    for (sampling.seed = 0; sampling.seed < 500; sampling.seed++) {
        int32_t token = 0;
        assert_ok(choose(logits, sampling, history, &token, &error));
        set |= 1U << token;
    }
    return set;
}

static void extreme_options_give_the_limiting_behaviour(void **state)
{
    (void)state;
    const struct {
        hr_sampling sampling;
        unsigned set;
    } cases[] = {
        {{.temperature = 0}, 0x04},
        {{.temperature = 1e-4F}, 0x14},
        {{.temperature = FLT_TRUE_MIN}, 0x14},
        {{.temperature = FLT_MAX}, 0xdf},
        {{.temperature = 2, .use_top_p = true, .top_p = 0}, 0x04},
        {{.temperature = 2, .use_top_p = true, .top_p = 1}, 0xdf},
        {{.temperature = 2, .top_k = SIZE_MAX}, 0xdf},
        {{.temperature = 2, .top_k = 1}, 0x14},
        {{.temperature = 2, .top_k = 3}, 0xd4},
        {{.temperature = 2, .min_p = 1}, 0x14},
    };
    for (size_t i = 0; i < HR_COUNT(cases); i++)
        assert_int_equal(drawn_set(narrow_logits, cases[i].sampling, (hr_history){0}), cases[i].set);
    const float zeros[NARROW] = {-1, -0.0F, 0, -0.0F, -FLT_MAX, -1, -1, -0.0F};
    assert_int_equal(drawn_set(zeros, (hr_sampling){.temperature = 1, .top_k = 1}, (hr_history){0}), 0x8e);
}

static void bias_comes_first_and_then_the_penalties(void **state)
{
    (void)state;
    hr_error error;
    hr_sampler sampler;
    const hr_logit_bias biases[] = {{0, -2}, {0, -1}, {7, -INFINITY}};
    const hr_sampling sampling = {
        .repeat_penalty = 2, .presence_penalty = 0.5F, .frequency_penalty = 0.125F, .biases = biases, .bias_count = 3};
    const hr_history history = {(int32_t[]){0, 2, 2, 4, 1, 4, 4, 7}, 4, 8};
    const float wanted[NARROW] = {-4, -2.625F, 1.5F, 0.5F, 0.75F, -INFINITY, 2, -INFINITY};
    assert_ok(hr_sampler_init(&sampler, NARROW, &error));
    for (size_t round = 0; round < 2; round++) {
        int32_t token = 0;
        assert_ok(hr_sampler_choose(&sampler, &sampling, narrow_logits, &history, (hr_allowed){0}, &token, &error));
        assert_memory_equal(sampler.scores, wanted, sizeof wanted);
        assert_int_equal(token, 6);
    }
    hr_sampler_free(&sampler);
    assert_int_equal(drawn_set(narrow_logits, (hr_sampling){.temperature = 1, .frequency_penalty = -FLT_MAX}, history),
                     0x92);
}

static void invalid_options_are_named(void **state)
{
    (void)state;
    hr_error error;
    const struct {
        hr_sampling sampling;
        const char *part;
    } cases[] = {
        {{.temperature = -1}, "temperature is -1"},
        {{.temperature = NAN}, "temperature"},
        {{.temperature = INFINITY}, "temperature"},
        {{.use_top_p = true, .top_p = 1.5F}, "top_p is 1.5"},
        {{.min_p = -0.5F}, "min_p"},
        {{.repeat_penalty = -1}, "repeat_penalty"},
        {{.presence_penalty = NAN}, "presence_penalty"},
        {{.frequency_penalty = -INFINITY}, "frequency_penalty"},
        {{.logprobs = true, .top_logprobs = 257}, "top_logprobs is 257; give at most 256"},
        {{.top_logprobs = 1}, "logprobs is off"},
        {{.bias_count = 1}, "NULL"},
        {{.biases = &(hr_logit_bias){NARROW, 1}, .bias_count = 1}, "token 8"},
        {{.biases = &(hr_logit_bias){1, INFINITY}, .bias_count = 1}, "bias of token 1"},
    };
    for (size_t i = 0; i < HR_COUNT(cases); i++)
        assert_fails(hr_sampling_check(&cases[i].sampling, NARROW, &error), HR_ERROR_ARGUMENT, cases[i].part);
}

static void rows_with_no_sound_choice_are_errors(void **state)
{
    (void)state;
    hr_error error;
    int32_t token = 0;
    hr_logit_bias biases[NARROW];
    for (int32_t i = 0; i < NARROW; i++) {
        float logits[NARROW] = {0};
        logits[i] = i % 3 != 0 ? NAN : INFINITY;
        assert_fails(choose(logits, (hr_sampling){.temperature = 1}, (hr_history){0}, &token, &error), HR_ERROR_NUMERIC,
                     "NaN");
        biases[i] = (hr_logit_bias){i, -INFINITY};
    }
    const hr_sampling forbidding = {.biases = biases, .bias_count = NARROW};
    assert_fails(choose(narrow_logits, forbidding, (hr_history){0}, &token, &error), HR_ERROR_ARGUMENT, "every token");
}

typedef struct ranked {
    double share;
    int32_t token;
} ranked;

static int by_share(const void *left, const void *right)
{
    const ranked *a = left;
    const ranked *b = right;
    return a->share != b->share ? (a->share < b->share) - (a->share > b->share) : a->token - b->token;
}

/* Marks the tokens that are kept. */
static void filter_by_sorting(const float *logits, const hr_sampling *sampling, bool *kept)
{
    ranked order[WIDE];
    double top = -INFINITY;
    for (int32_t i = 0; i < WIDE; i++)
        top = fmax(top, logits[i]);
    for (int32_t i = 0; i < WIDE; i++)
        order[i] = (ranked){exp((logits[i] - top) / sampling->temperature), i};
    qsort(order, WIDE, sizeof *order, by_share);
    const double kth = sampling->top_k > 0 ? order[hr_min(sampling->top_k, WIDE) - 1].share : 0;
    double total = 0;
    for (size_t i = 0; i < WIDE && order[i].share >= kth; i++)
        total += order[i].share;
    const double least = fmax(fmax(kth, sampling->min_p), 0x1p-40);
    const double most = sampling->use_top_p ? sampling->top_p * total : INFINITY;
    double above = 0;
    for (size_t i = 0; i < WIDE && order[i].share >= least && above < most; above += order[i++].share)
        kept[order[i].token] = true;
}

static void filters_agree_with_sorting(void **state)
{
    (void)state;
    hr_error error;
    hr_row row;
    hr_sampler sampler;
    uint64_t random = 3;
    assert_ok(hr_row_init(&row, WIDE, &error));
    assert_ok(hr_sampler_init(&sampler, WIDE, &error));
    for (size_t round = 0; round < 300; round++) {
        float logits[WIDE];
        bool kept[WIDE] = {0};
        const float spread = (float)(1 + round % 5);
        for (size_t i = 0; i < WIDE; i++) /* every other row has many ties */
            logits[i] = round % 2 ? random_normal(&random) * spread : roundf(random_normal(&random) * spread * 4) / 4;
        const hr_sampling sampling = {
            .temperature = (float[]){0.3F, 0.7F, 1, 1.9F}[random_bits(&random) % 4],
            .top_k = (size_t[]){0, 0, 1, 40, 79, 80, 3000, WIDE + 1}[random_bits(&random) % 8],
            .top_p = (float[]){0.13F, 0.61F, 0.93F}[random_bits(&random) % 3],
            .use_top_p = random_bits(&random) % 3 != 0,
            .min_p = (float[]){0, 0, 0.001F, 0.2F}[random_bits(&random) % 4],
        };
        filter_by_sorting(logits, &sampling, kept);
        assert_true(hr_row_scan(&row, logits));
        const hr_draw draw = hr_sampler_describe(&sampler, &sampling, &(hr_history){0}, sampler.adjustments);
        const hr_cut cut = hr_row_cut(&row, &draw);
        for (size_t i = 0; i < WIDE; i++)
            assert_int_equal(hr_cut_keeps(cut, row.top - logits[i], i), kept[i]);
    }
    hr_sampler_free(&sampler);
    hr_row_free(&row);
}

/* Neighbouring values of the seed, the choice or the position give independent draws from the softmax. */
static void pairs_of_draws_follow_the_distribution(void **state)
{
    (void)state;
    enum { DRAWS = 20000 };
    hr_error error;
    double shares[NARROW];
    double total = 0;
    for (size_t i = 0; i < NARROW; i++)
        total += shares[i] = exp(narrow_logits[i] / 2.0);
    for (size_t varied = 0; varied < 3; varied++) {
        double counts[NARROW][NARROW] = {0};
        for (size_t draw = 0; draw < DRAWS; draw += 2) {
            int32_t pair[2] = {0};
            for (size_t i = 0; i < 2; i++) {
                size_t keys[3] = {0};
                keys[varied] = draw + i;
                const hr_sampling sampling = {.temperature = 2, .seed = keys[0], .choice = keys[1]};
                assert_ok(choose(narrow_logits, sampling, (hr_history){.length = keys[2]}, &pair[i], &error));
            }
            counts[pair[0]][pair[1]]++;
        }
        double chi_square = 0;
        for (size_t a = 0; a < NARROW; a++) {
            for (size_t b = 0; b < NARROW; b++) {
                const double wanted = shares[a] * shares[b] / (total * total) * DRAWS / 2;
                chi_square += pow(counts[a][b] - wanted, 2) / fmax(wanted, 1e-9);
            }
        }
        assert_true(chi_square < 84); /* 48 degrees of freedom pass this 999 times in 1,000 */
    }
}

/* Whole blocks share a clock's first part, so this needs a row of several, the last of them partial. */
static void draws_from_a_wide_row_follow_the_distribution(void **state)
{
    (void)state;
    enum { TOKENS = 150, DRAWS = 30000 };
    hr_error error;
    hr_sampler sampler;
    float logits[TOKENS];
    double counts[TOKENS] = {0};
    double total = 0;
    uint64_t random = 9;
    for (size_t i = 0; i < TOKENS; i++) {
        logits[i] = random_normal(&random) + (i / HR_ROW_BLOCK == 1 ? -1.0F : 0);
        total += exp((double)logits[i]);
    }
    assert_ok(hr_sampler_init(&sampler, TOKENS, &error));
    for (hr_sampling sampling = {.temperature = 1}; sampling.seed < DRAWS; sampling.seed++) {
        int32_t token = 0;
        assert_ok(hr_sampler_choose(&sampler, &sampling, logits, &(hr_history){0}, (hr_allowed){0}, &token, &error));
        counts[token]++;
    }
    hr_sampler_free(&sampler);
    double chi_square = 0;
    for (size_t i = 0; i < TOKENS; i++) {
        const double wanted = exp((double)logits[i]) / total * DRAWS;
        chi_square += pow(counts[i] - wanted, 2) / wanted;
    }
    assert_true(chi_square < 208); /* 149 degrees of freedom pass this 999 times in 1,000 */
}

static void a_mask_is_a_bias_of_minus_infinity(void **state)
{
    (void)state;
    hr_error error;
    hr_sampler sampler;
    static hr_logit_bias biases[WIDE + 1];
    uint64_t random = 5;
    assert_ok(hr_sampler_init(&sampler, WIDE, &error));
    for (size_t round = 0; round < 60; round++) {
        float logits[WIDE];
        uint64_t bits[WIDE / 64 + 2];
        for (size_t i = 0; i < HR_COUNT(bits); i++)
            bits[i] = (uint64_t[]){0, UINT64_MAX, random_bits(&random)}[random_bits(&random) % 3];
        /* A head may be padded past its tokenizer, or be shorter. The ids past the tokenizer would win. */
        const hr_allowed allowed = {bits, (size_t[]){WIDE, WIDE - 100, 4480, WIDE + 30}[round % 4]};
        size_t count = 0;
        biases[count++] = (hr_logit_bias){(int32_t)(random_bits(&random) % WIDE), 5};
        for (size_t i = 0; i < WIDE; i++) {
            logits[i] = random_normal(&random) * 2 + (i < allowed.count ? 0.0F : 20);
            if (i >= allowed.count || (bits[i / 64] >> i % 64) % 2 == 0)
                biases[count++] = (hr_logit_bias){(int32_t)i, -INFINITY};
        }
        hr_sampling sampling = {.temperature = (float)(round % 3),
                                .top_k = round % 5 * 3,
                                .top_p = 0.7F,
                                .use_top_p = round % 7 < 3,
                                .seed = round,
                                .biases = biases,
                                .bias_count = 1};
        int32_t masked = 0, biased = 0;
        assert_ok(hr_sampler_choose(&sampler, &sampling, logits, &(hr_history){0}, allowed, &masked, &error));
        sampling.bias_count = count;
        assert_ok(hr_sampler_choose(&sampler, &sampling, logits, &(hr_history){0}, (hr_allowed){0}, &biased, &error));
        assert_int_equal(masked, biased);
    }
    hr_sampler_free(&sampler);
}

static void a_mask_that_leaves_no_token_is_an_error(void **state)
{
    (void)state;
    hr_error error;
    hr_sampler sampler;
    int32_t token = 0;
    const hr_allowed allowed = {&(uint64_t){0x22}, NARROW};
    const hr_sampling sampling = {.biases = &(hr_logit_bias){1, -INFINITY}, .bias_count = 1};
    assert_ok(hr_sampler_init(&sampler, NARROW, &error));
    assert_fails(hr_sampler_choose(&sampler, &sampling, narrow_logits, &(hr_history){0}, allowed, &token, &error),
                 HR_ERROR_ARGUMENT, "the biases forbid every token that the reply's form allows");
    hr_sampler_free(&sampler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(extreme_options_give_the_limiting_behaviour),
        cmocka_unit_test(bias_comes_first_and_then_the_penalties),
        cmocka_unit_test(invalid_options_are_named),
        cmocka_unit_test(rows_with_no_sound_choice_are_errors),
        cmocka_unit_test(filters_agree_with_sorting),
        cmocka_unit_test(pairs_of_draws_follow_the_distribution),
        cmocka_unit_test(draws_from_a_wide_row_follow_the_distribution),
        cmocka_unit_test(a_mask_is_a_bias_of_minus_infinity),
        cmocka_unit_test(a_mask_that_leaves_no_token_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
