/* Who gives up pages when the KV cache runs short, and that a paused reply is the one it would have been. */
#include <string.h>

#include "base/numbers.h"
#include "engine/embed.h"
#include "engine/fixture.h"
#include "engine/kv_limit.h"

enum { PAGE_BYTES = HR_PAGE_TOKENS * FAKE_SLOT_BYTES, REPLY = 300 };

static hr_model_info info_of(const fixture *f)
{
    hr_error error;
    hr_model_info info = HR_INIT(hr_model_info);
    assert_ok(hr_model_get_info(f->fake.model, &info, &error));
    return info;
}

static void the_least_recently_used_text_gives_up_its_end(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.kv_limit = 10 * PAGE_BYTES});
    fixture_continue(f, 0, f->texts[0], 256);
    fixture_continue(f, 1, f->texts[1], 256);
    assert_int_equal(fixture_continue(f, 2, f->texts[0], 65), 64);
    fixture_continue(f, 3, f->texts[3], 128);
    assert_int_equal(fixture_continue(f, 0, f->texts[0], 256), 255);
    assert_int_equal(fixture_continue(f, 1, f->texts[1], 256), 192);
    assert_true(info_of(f).pauses == 0 && info_of(f).kv_limit == fake_reserved(&f->fake));
}

static void a_prompt_waits_until_it_fits_and_none_passes_it(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.kv_limit = 10 * PAGE_BYTES});
    fixture_start(f, 0, f->texts[0], 300, 20);
    fixture_start(f, 1, f->texts[1], 400, 1);
    fixture_start(f, 2, f->texts[2], 10, 1);
    fixture_step(f, 20);
    assert_int_equal(f->fake.tokens, 319);
    fixture_step(f, 1);
    assert_true(fixture_drain(f, 0) == 20 && fixture_drain(f, 1) == 1 && fixture_drain(f, 2) == 1);
    assert_int_equal(info_of(f).pauses, 0);
}

static void replies_that_share_their_prompt_fit_together(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.kv_limit = 18 * PAGE_BYTES});
    for (size_t s = 0; s < FIXTURE_SEQUENCES; s++)
        fixture_start(f, s, f->texts[0], 650, 30);
    fixture_step(f, 32);
    for (size_t s = 0; s < FIXTURE_SEQUENCES; s++)
        assert_int_equal(fixture_drain(f, s), 30);
    assert_int_equal(f->fake.tokens, 649 + FIXTURE_SEQUENCES * 30);
}

static void the_youngest_reply_is_paused_once_and_the_oldest_never(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.kv_limit = 10 * PAGE_BYTES});
    for (size_t s = 0; s < 2; s++)
        fixture_start(f, s, f->texts[s], 64, 400);
    fixture_step(f, 400);
    assert_true(fixture_drain(f, 0) == 400 && fixture_drain(f, 1) == 257);
    fixture_step(f, 143);
    assert_int_equal(fixture_drain(f, 1), 143);
    assert_int_equal(info_of(f).pauses, 1);
    assert_int_equal(f->fake.tokens, 2 * 463 + 3 * HR_PAGE_TOKENS);
}

static void a_text_that_cannot_fit_alone_fails_with_both_numbers(void **state)
{
    hr_error error;
    const hr_piece *piece = NULL;
    fixture *f = fixture_open(state, (fake_model){.kv_limit = 40 * PAGE_BYTES});
    fixture_continue(f, 1, f->texts[1], 2560);
    assert_fails(hr_sequence_start(f->sequences[0], f->texts[0], 4000, NULL, &error), HR_ERROR_LIMIT,
                 "4000 tokens needs 0.016 MB of KV cache, but the limit is 0.010 MB, which holds 2560 tokens");
    assert_int_equal(fixture_continue(f, 1, f->texts[1], 2560), 2559);
    fixture_start(f, 0, f->texts[0], 2555, 100);
    for (size_t i = 0; i < 6; i++)
        assert_ok(hr_sequence_next(f->sequences[0], &piece, &error));
    assert_fails(hr_sequence_next(f->sequences[0], &piece, &error), HR_ERROR_LIMIT, "2561 tokens needs");
}

static void texts_to_embed_are_held_against_the_limit_before_any_is_run(void **state)
{
    hr_error error;
    fixture *f = fixture_open(state, (fake_model){.kv_limit = 2 * PAGE_BYTES});
    const hr_embed_text texts[] = {{0, 5, .rows = 1}, {5, 129, .rows = 1}};
    assert_fails(hr_embed_run(f->fake.model, f->texts[0], texts, 2, &(hr_embed_options){0}, NULL, NULL, &error),
                 HR_ERROR_LIMIT, "129 tokens needs");
    assert_int_equal(f->fake.steps, 0);
}

static void a_limit_that_holds_no_page_is_refused(void **state)
{
    hr_error error;
    fixture *f = *state;
    f->fake.kv_limit = PAGE_BYTES - 1;
    assert_fails(fake_open(&f->fake, f->folder, &error), HR_ERROR_LIMIT, "raise the limit");
}

static void the_default_limit_follows_the_free_memory(void **state)
{
    hr_error error;
    fixture *f = fixture_open(state, (fake_model){.memory = 16000000});
    assert_int_equal(info_of(f).kv_limit, 15000000);
    hr_kv_set_limit(&f->fake.model->kv, PAGE_BYTES, FAKE_CONTEXT);
    f->fake.memory = 4 * PAGE_BYTES;
    assert_fails(hr_sequence_start(f->sequences[0], f->texts[0], 257, NULL, &error), HR_ERROR_MEMORY,
                 "the device has room for 0.001 MB, which holds 256 tokens");
    fixture_continue(f, 0, f->texts[0], 256);
    assert_int_equal(info_of(f).kv_limit, 4 * PAGE_BYTES);
}

static void the_default_limit_leaves_a_card_room_for_its_steps(void **state)
{
    hr_error error;
    const uint64_t megabytes[][2] = {{1000, 500}, {3000, 2232}, {64000, 60000}};
    for (size_t i = 0; i < HR_COUNT(megabytes); i++) {
        fake_model fake = {.is_card = true, .memory = megabytes[i][0] * 1000000};
        assert_ok(fake_open(&fake, ((fixture *)*state)->folder, &error));
        assert_int_equal(fake.model->kv.limit, megabytes[i][1] * 1000000);
        hr_model_close(fake.model);
    }
}

static void on_a_full_device_only_the_oldest_fails_and_it_can_go_on(void **state)
{
    hr_error error;
    const hr_piece *piece = NULL;
    fixture *f = fixture_open(state, (fake_model){.batch = 101});
    f->fake.memory = 5 * PAGE_BYTES;
    fixture_start(f, 0, f->texts[0], 1, 10);
    fixture_start(f, 1, f->texts[1], 500, 1);
    fixture_step(f, 10);
    assert_int_equal(fixture_drain(f, 0), 10);
    assert_ok(hr_sequence_poll(f->sequences[1], &piece, &error));
    assert_int_equal(info_of(f).pauses, 1);
    assert_fails(hr_sequence_next(f->sequences[1], &piece, &error), HR_ERROR_MEMORY, "KV cache");
    f->fake.memory = 0;
    assert_in_range(fixture_continue(f, 1, f->texts[1], 500), 320 - 100, 320);
}

/* Short texts would fill the whole limit with windows, if nothing were kept for the pool of the full layers. */
static void the_pools_pass_the_limit_only_for_a_text_of_over_half_of_it(void **state)
{
    const uint64_t limit = 40 * PAGE_BYTES;
    fixture *f =
        fixture_open(state, (fake_model){.windows = {0, 64, 128}, .group_count = 3, .batch = 64, .kv_limit = limit});
    for (size_t s = 0; s < FIXTURE_SEQUENCES; s++)
        fixture_continue(f, s, f->texts[s], 128);
    fixture_continue(f, 0, f->texts[0], hr_kv_longest(&f->fake.model->kv, limit / 2, FAKE_CONTEXT));
    assert_in_range(fake_reserved(&f->fake), limit / 2, limit);
    fixture_continue(f, 1, f->texts[1], hr_kv_longest(&f->fake.model->kv, limit, FAKE_CONTEXT));
    assert_in_range(fake_reserved(&f->fake), limit + 1, limit * 3 / 2);
    assert_in_range(info_of(f).kv_bytes, 0, limit);
}

typedef struct transcript {
    int32_t tokens[REPLY];
    double logprobs[REPLY];
    char text[4 * REPLY];
    size_t count, length;
    hr_finish finish;
} transcript;

static void start_request(fixture *f, size_t s, uint64_t seed)
{
    hr_error error;
    uint64_t random = seed * FIXTURE_SEQUENCES + s;
    const hr_sampling sampling =
        HR_INIT(hr_sampling, .max_tokens = REPLY - s, .temperature = (float)(s % 3),
                .frequency_penalty = (float)(s % 2), .seed = seed + 1, .choice = s, .stops = (const char *[]){"abc"},
                .stop_count = s % 4 == 3, .logprobs = s % 3 != 1, .ignore_end = true);
    const size_t count = (size_t[]){1, 100, 100, 333}[random_bits(&random) % 4];
    assert_ok(hr_sequence_start(f->sequences[s], f->texts[random_bits(&random) % 3], count, &sampling, &error));
}

static void transcribe(fixture *f, size_t s, transcript *t)
{
    hr_error error;
    while (t->finish == HR_RUNNING) {
        const hr_piece *piece = NULL;
        assert_ok(hr_sequence_next(f->sequences[s], &piece, &error));
        assert_in_range(t->count, 0, REPLY - 1);
        t->tokens[t->count] = piece->token;
        t->logprobs[t->count++] = piece->logprob;
        memcpy(t->text + t->length, piece->text, piece->length);
        t->length += piece->length;
        t->finish = piece->finish;
    }
}

/* The limit holds two of the longest prompts, but not their replies. */
static void compare_with_alone(void **state, fake_model fake)
{
    fixture *f = fixture_open(state, fake);
    hr_kv *kv = &f->fake.model->kv;
    hr_kv_set_limit(kv, 2 * hr_kv_needed_bytes(kv, 333), FAKE_CONTEXT);
    for (uint64_t seed = 0; seed < 4; seed++) {
        static transcript together[FIXTURE_SEQUENCES], alone;
        const uint64_t pauses = info_of(f).pauses;
        memset(together, 0, sizeof together);
        for (size_t s = 0; s < FIXTURE_SEQUENCES; s++)
            start_request(f, s, seed);
        for (size_t s = FIXTURE_SEQUENCES; s-- > 0;)
            transcribe(f, s, &together[s]);
        assert_in_range(info_of(f).pauses - pauses, 0, 2 * FIXTURE_SEQUENCES);
        for (size_t s = 0; s < FIXTURE_SEQUENCES; s++) {
            memset(&alone, 0, sizeof alone);
            start_request(f, s, seed);
            transcribe(f, s, &alone);
            assert_memory_equal(&alone, &together[s], sizeof alone);
        }
    }
    assert_true(info_of(f).pauses > 0);
}

static void paused_replies_are_the_same_on_full_layers(void **state)
{
    compare_with_alone(state, (fake_model){.batch = 50});
}

static void paused_replies_are_the_same_on_windowed_layers(void **state)
{
    compare_with_alone(state, (fake_model){.windows = {0, 70}, .group_count = 2, .batch = 50, .is_card = true});
}

static void paused_replies_are_the_same_on_recurrent_layers(void **state)
{
    compare_with_alone(state, (fake_model){.has_state = true, .batch = 50});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fixture_test(the_least_recently_used_text_gives_up_its_end),
        fixture_test(a_prompt_waits_until_it_fits_and_none_passes_it),
        fixture_test(replies_that_share_their_prompt_fit_together),
        fixture_test(the_youngest_reply_is_paused_once_and_the_oldest_never),
        fixture_test(a_text_that_cannot_fit_alone_fails_with_both_numbers),
        fixture_test(texts_to_embed_are_held_against_the_limit_before_any_is_run),
        fixture_test(a_limit_that_holds_no_page_is_refused),
        fixture_test(the_default_limit_follows_the_free_memory),
        fixture_test(the_default_limit_leaves_a_card_room_for_its_steps),
        fixture_test(on_a_full_device_only_the_oldest_fails_and_it_can_go_on),
        fixture_test(the_pools_pass_the_limit_only_for_a_text_of_over_half_of_it),
        fixture_test(paused_replies_are_the_same_on_full_layers),
        fixture_test(paused_replies_are_the_same_on_windowed_layers),
        fixture_test(paused_replies_are_the_same_on_recurrent_layers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
