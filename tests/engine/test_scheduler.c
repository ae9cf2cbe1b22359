/* Who gets each step, the limits of a model and a prompt, and what a failure leaves behind. */
#include <math.h>
#include <string.h>

#include "engine/fixture.h"

static void a_long_prompt_does_not_stall_a_reply(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.batch = 101});
    fixture_start(f, 0, f->texts[0], 5, 100);
    fixture_step(f, 1);
    assert_int_equal(fixture_drain(f, 0), 1);
    fixture_start(f, 1, f->texts[1], 1000, 1);
    for (size_t i = 1; i <= 10; i++) {
        fixture_step(f, 1);
        assert_int_equal(fixture_drain(f, 0), 1);
        assert_int_equal(fixture_drain(f, 1), i == 10);
    }
}

static void a_long_prompt_does_not_stall_a_short_one(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.batch = 100});
    fixture_start(f, 0, f->texts[0], 4000, 1);
    fixture_start(f, 1, f->texts[1], 20, 1);
    fixture_step(f, 2);
    assert_int_equal(fixture_drain(f, 1), 1);
}

static void prompts_are_served_in_the_order_of_their_starts(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.batch = 100});
    for (size_t s = FIXTURE_SEQUENCES; s-- > 0;)
        fixture_start(f, s, f->texts[s], 300, 1);
    for (size_t s = FIXTURE_SEQUENCES; s-- > 0;) {
        fixture_step(f, 3);
        assert_int_equal(fixture_drain(f, s), 1);
    }
}

static void short_prompts_overtake_but_leave_a_long_one_half(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.batch = 100});
    fixture_start(f, 0, f->texts[0], 4000, 1);
    fixture_start(f, 1, f->texts[1], 900, 1);
    for (size_t i = 0; i < 80; i++) {
        f->texts[2][0] = (int32_t)(128 + i);
        fixture_start(f, 2, f->texts[2], 50, 1);
        fixture_step(f, 1);
        assert_true(i > 70 || fixture_drain(f, 2) == 1);
    }
    assert_int_equal(fixture_drain(f, 0), 1);
}

static size_t tokens_in_a_step(fixture *f)
{
    const size_t before = f->fake.tokens;
    fixture_step(f, 1);
    return f->fake.tokens - before;
}

static void beside_a_reply_prompts_get_what_the_device_reads_in_a_quarter_second(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.token_seconds = 1.0 / 256});
    fixture_start(f, 0, f->texts[0], 4000, 1);
    assert_int_equal(tokens_in_a_step(f), 512);
    fixture_start(f, 1, f->texts[1], 1, 1000);
    assert_int_equal(tokens_in_a_step(f), 1 + 64);
    fixture_start(f, 2, f->texts[2], 4000, 1);
    assert_int_equal(tokens_in_a_step(f), 1 + 2 * 64);

    f->fake.token_seconds = 1;
    fixture_step(f, 1);
    assert_int_equal(tokens_in_a_step(f), 1 + 2 * 32);
    f->fake.token_seconds = 1e-5;
    fixture_step(f, 12);
    assert_int_equal(tokens_in_a_step(f), 512);
}

static void more_sequences_than_the_batch_take_turns(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.batch = 3});
    for (size_t s = 0; s < 7; s++)
        fixture_start(f, s, f->texts[s], 1, 1000);
    fixture_step(f, 70);
    for (size_t s = 0; s < 7; s++)
        assert_int_equal(fixture_drain(f, s), 30);

    /* Though replies alone could fill every step, a prompt gets its turn. */
    fixture_start(f, 7, f->texts[7], 10, 1);
    fixture_step(f, 10 * FIXTURE_SEQUENCES);
    assert_int_equal(fixture_drain(f, 7), 1);
}

/* Runs so many replies for 100 steps, most of them with draws. */
static const fake_model *decode_together(void **state, fake_model fake, size_t count)
{
    hr_error error;
    hr_sequence *sequences[64];
    fixture *f = fixture_open(state, fake);
    for (size_t s = 0; s < count; s++) {
        const hr_sampling sampling =
            HR_INIT(hr_sampling, .temperature = (float)(s % 3), .top_k = 2, .choice = s, .ignore_end = true);
        assert_ok(hr_sequence_open(f->fake.model, &sequences[s], &error));
        assert_ok(hr_sequence_start(sequences[s], f->texts[0] + s, 1 + s % 4, &sampling, &error));
    }
    fixture_step(f, 100);
    for (size_t s = 0; s < count; s++)
        hr_sequence_close(sequences[s]);
    return &f->fake;
}

static void a_card_can_use_each_step_that_it_runs_ahead(void **state)
{
    const fake_model *fake = decode_together(state, (fake_model){.is_card = true, .has_state = true}, 64);
    assert_int_equal(fake->queued_steps, 99 - 4); /* each length of prompt meets the edge of a page once */
    assert_int_equal(fake->wasted_steps + fake->steps_with_logits, 0);
}

static void a_card_is_not_told_to_run_ahead_of_replies_that_take_turns(void **state)
{
    assert_int_equal(decode_together(state, (fake_model){.is_card = true, .batch = 32}, 40)->wasted_steps, 0);
}

static void only_the_scored_end_of_a_prompt_is_read_in_small_steps(void **state)
{
    hr_error error;
    fixture *f = fixture_open(state, (fake_model){0});
    const hr_sampling sampling = HR_INIT(hr_sampling, .max_tokens = 1, .logprobs = true, .prompt_logprobs = 199);
    assert_ok(hr_sequence_start(f->sequences[0], f->texts[0], 1000, &sampling, &error));
    assert_int_equal(tokens_in_a_step(f), 512);
    assert_int_equal(tokens_in_a_step(f), 800 - 512 + 128);
    assert_int_equal(tokens_in_a_step(f), 200 - 128);
    assert_int_equal(fixture_drain(f, 0), 200);
}

static void logits_are_made_only_when_something_needs_them(void **state)
{
    hr_error error;
    fixture *f = fixture_open(state, (fake_model){.batch = 100});
    fixture_start(f, 0, f->texts[0], 5, 100);
    const hr_sampling warm = HR_INIT(hr_sampling, .temperature = 1, .max_tokens = 2, .ignore_end = true);
    assert_ok(hr_sequence_start(f->sequences[1], f->texts[1], 500, &warm, &error));
    fixture_step(f, 20);
    assert_int_equal(f->fake.steps_with_logits, 2);
    assert_in_range(f->fake.model->scheduler.logit_rows, 2, 16);
}

static hr_reply_form *form_of(const fixture *f, const char *request)
{
    hr_error error;
    hr_reply_form *form = NULL;
    assert_ok(hr_reply_form_from_request(f->fake.model->tokenizer, NULL, request, strlen(request), &form, &error));
    return form;
}

static void only_a_bound_token_needs_logits_and_it_is_never_past_the_tokenizer(void **state)
{
    hr_error error;
    const hr_piece *piece = NULL;
    float logits[FAKE_VOCABULARY];
    fixture *f = fixture_open(state, (fake_model){0});
    hr_sequence *sequence = f->sequences[0];
    hr_reply_form *loose = form_of(f, "{}");
    hr_reply_form *bound = form_of(f, "{\"response_format\": {\"type\": \"json_schema\", \"json_schema\": "
                                      "{\"name\": \"seven\", \"schema\": {\"const\": 7}}}}");
    assert_ok(hr_sequence_start(sequence, f->texts[0], 5, &HR_INIT(hr_sampling, .form = loose), &error));
    assert_ok(hr_sequence_next(sequence, &piece, &error));
    assert_int_equal(f->fake.steps_with_logits, 0);

    hr_logit_bias biases[] = {{FAKE_VOCABULARY - 1, 100}, {' ', -INFINITY},  {'\n', -INFINITY},
                              {'\t', -INFINITY},          {'\r', -INFINITY}, {'7', -INFINITY}};
    hr_sampling sampling =
        HR_INIT(hr_sampling, .form = bound, .biases = biases, .bias_count = 5, .logprobs = true, .top_logprobs = 1);
    assert_ok(hr_sequence_start(sequence, f->texts[0], 5, &sampling, &error));
    assert_ok(hr_sequence_next(sequence, &piece, &error));
    const int32_t best = fake_logits(fake_hash(f->texts[0], 5), logits);
    assert_true(piece->token == '7' && piece->top[0].token == best);
    assert_true(fabs(piece->top[0].logprob - piece->logprob - logits[best] + logits['7']) < 1e-12);

    sampling.bias_count++;
    assert_ok(hr_sequence_start(sequence, f->texts[0], 5, &sampling, &error));
    assert_fails(hr_sequence_next(sequence, &piece, &error), HR_ERROR_ARGUMENT, "that the reply's form allows");
    hr_sequence_stop(sequence);
    hr_reply_form_destroy(loose);
    hr_reply_form_destroy(bound);
}

static void a_nan_stops_its_sequence_alone(void **state)
{
    hr_error error;
    const hr_piece *piece = NULL;
    float logits[FAKE_VOCABULARY];
    fixture *f = fixture_open(state, (fake_model){0});
    f->texts[0][10] = fake_logits(fake_hash(f->texts[0], 10), logits);
    f->fake.poison = fake_hash(f->texts[0], 11);
    fixture_start(f, 0, f->texts[0], 10, 5);
    fixture_start(f, 1, f->texts[1], 10, 5);
    fixture_step(f, 5);
    assert_int_equal(fixture_drain(f, 1), 5);

    assert_ok(hr_sequence_poll(f->sequences[0], &piece, &error));
    assert_int_equal(piece->token, f->texts[0][10]);
    assert_fails(hr_sequence_poll(f->sequences[0], &piece, &error), HR_ERROR_NUMERIC, "position 10 hold NaN");
    assert_null(piece);
    assert_fails(hr_sequence_logits(f->sequences[0], f->texts[0], 11, 1, logits, &error), HR_ERROR_NUMERIC, "NaN");
    assert_int_equal(fixture_continue(f, 0, f->texts[0], 10), 9);
}

static void a_device_fault_reaches_the_step_and_its_sequences(void **state)
{
    hr_error error;
    const hr_piece *piece = NULL;
    fixture *f = fixture_open(state, (fake_model){.batch = 100});
    fixture_start(f, 0, f->texts[0], 500, 1);
    fixture_step(f, 1);
    f->fake.fault = FAULT_STEP;
    assert_fails(hr_model_step(f->fake.model, &error), HR_ERROR_DEVICE, "injected");
    assert_fails(hr_sequence_next(f->sequences[0], &piece, &error), HR_ERROR_DEVICE, "injected");
    assert_int_equal(fixture_continue(f, 0, f->texts[0], 500), 100);
}

static void a_bad_prompt_is_refused_and_costs_nothing(void **state)
{
    hr_error error;
    float logits[FAKE_VOCABULARY];
    fixture *f = fixture_open(state, (fake_model){.context = 100});
    hr_sequence *sequence = f->sequences[0];
    fixture_continue(f, 0, f->texts[0], 50);
    assert_fails(hr_sequence_start(sequence, f->texts[1], 101, NULL, &error), HR_ERROR_LIMIT,
                 "101 tokens, but the context holds 100");
    assert_fails(hr_sequence_start(sequence, NULL, 0, NULL, &error), HR_ERROR_ARGUMENT,
                 "0 tokens, and needs from 1 to 100");
    assert_fails(hr_sequence_start(sequence, (int32_t[]){1, FAKE_VOCABULARY}, 2, NULL, &error), HR_ERROR_ARGUMENT,
                 "token 262 at position 1");
    assert_fails(hr_sequence_logits(sequence, (int32_t[]){-1}, 1, 1, logits, &error), HR_ERROR_ARGUMENT, "token -1");
    assert_fails(hr_sequence_logits(sequence, f->texts[1], 1, 2, logits, &error), HR_ERROR_ARGUMENT, "2 rows");
    assert_int_equal(fixture_continue(f, 0, f->texts[0], 100), 50);
}

static void a_model_too_large_for_memory_is_refused_before_loading(void **state)
{
    hr_error error;
    fixture *f = *state;
    f->fake.memory = 5000000;
    assert_fails(fake_open(&f->fake, f->folder, &error), HR_ERROR_MEMORY,
                 "need 8.0 MB of memory, but the fake device has 5.0 MB free");
    assert_null(f->fake.model->program);
}

static void a_context_above_the_models_own_is_refused(void **state)
{
    hr_error error;
    fixture *f = *state;
    f->fake.context = FAKE_CONTEXT + 1;
    assert_fails(fake_open(&f->fake, f->folder, &error), HR_ERROR_LIMIT,
                 "4097 tokens was asked for, but the model's own is 4096");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fixture_test(a_long_prompt_does_not_stall_a_reply),
        fixture_test(a_long_prompt_does_not_stall_a_short_one),
        fixture_test(prompts_are_served_in_the_order_of_their_starts),
        fixture_test(short_prompts_overtake_but_leave_a_long_one_half),
        fixture_test(beside_a_reply_prompts_get_what_the_device_reads_in_a_quarter_second),
        fixture_test(more_sequences_than_the_batch_take_turns),
        fixture_test(a_card_can_use_each_step_that_it_runs_ahead),
        fixture_test(a_card_is_not_told_to_run_ahead_of_replies_that_take_turns),
        fixture_test(only_the_scored_end_of_a_prompt_is_read_in_small_steps),
        fixture_test(logits_are_made_only_when_something_needs_them),
        fixture_test(only_a_bound_token_needs_logits_and_it_is_never_past_the_tokenizer),
        fixture_test(a_nan_stops_its_sequence_alone),
        fixture_test(a_device_fault_reaches_the_step_and_its_sequences),
        fixture_test(a_bad_prompt_is_refused_and_costs_nothing),
        fixture_test(a_model_too_large_for_memory_is_refused_before_loading),
        fixture_test(a_context_above_the_models_own_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
