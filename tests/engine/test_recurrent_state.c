/* What a model with recurrent state keeps, shares and reads again. */
#include <string.h>

#include "engine/embed.h"
#include "engine/fixture.h"

enum { OPENING = 5 }; /* tokens with which a template opens a reply; the last two start its thinking */

static size_t states_in_use(const fixture *f)
{
    return f->fake.model->kv.groups[HR_STATE_GROUP].used;
}

/* Writes a whole reply into `text`, and gives the number of prompt tokens that were reused. */
static size_t reply(fixture *f, size_t sequence, int32_t *text, size_t count, size_t length)
{
    hr_error error;
    const hr_piece *piece = NULL;
    float logits[FAKE_VOCABULARY];
    fixture_start(f, sequence, text, count, length);
    for (size_t i = count; i < count + length; i++) {
        assert_ok(hr_sequence_next(f->sequences[sequence], &piece, &error));
        assert_int_equal(piece->token, fake_logits(fake_hash(text, i), logits));
        text[i] = piece->token;
    }
    return piece->cached_tokens;
}

static void a_chat_goes_on_from_the_end_of_its_reply(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.has_state = true});
    assert_int_equal(reply(f, 0, f->texts[0], 100, 50), 0);
    assert_int_equal(reply(f, 0, f->texts[0], 200, 50), 149);
    assert_int_equal(fixture_continue(f, 1, f->texts[0], 300), 249);
}

static void a_rewritten_reply_is_read_again_from_the_message_before_it(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.has_state = true});
    int32_t *text = f->texts[0];
    int32_t answered[FAKE_CONTEXT];
    text[39] = FAKE_END;
    for (size_t end = 200; end < 3800; end += 200) {
        text[end - 1] = text[end - 61] = FAKE_END;
        memcpy(answered, text, sizeof answered);
        answered[end + OPENING - 2] = '<';
        const size_t steps = f->fake.steps;
        assert_int_equal(reply(f, 0, answered, end + OPENING, 30), end - 200);
        assert_int_equal(f->fake.steps - steps, 30 + (end == 200 ? 2 : 1));
        assert_in_range(states_in_use(f), 3, HR_MAX_SNAPSHOTS + 1);
    }
    /* Another chat finds the system prompt, many turns later. */
    text[45] = '!';
    assert_int_equal(fixture_continue(f, 1, text, 100), 40);
}

static void the_same_prompt_is_answered_again(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.has_state = true});
    reply(f, 0, f->texts[0], 300, 100);
    assert_int_equal(reply(f, 1, f->texts[0], 300, 100), 299);
    assert_int_equal(reply(f, 0, f->texts[0], 300, 100), 299);
    /* One snapshot that both share, and where each has got to. */
    assert_int_equal(states_in_use(f), 3);

    f->texts[2][299 - OPENING] = FAKE_END;
    reply(f, 2, f->texts[2], 300, 100);
    assert_int_equal(reply(f, 2, f->texts[2], 300, 100), 300 - OPENING);
}

static void a_short_prompt_is_one_step(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.has_state = true});
    f->texts[0][8] = FAKE_END;
    fixture_continue(f, 0, f->texts[0], HR_MARK_SPACING);
    assert_int_equal(f->fake.steps, 1);
    assert_int_equal(states_in_use(f), 1);
}

static void a_prefix_that_two_texts_share_is_kept_for_the_third(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.has_state = true});
    const size_t reused[] = {0, 0, 400, 400};
    for (size_t i = 0; i < 4; i++) {
        f->texts[0][400] = (int32_t)('0' + i);
        assert_int_equal(fixture_continue(f, 0, f->texts[0], 4000), reused[i]);
    }
}

static void continuations_are_scored_from_their_first_row(void **state)
{
    hr_error error;
    float logits[10][FAKE_VOCABULARY];
    fixture *f = fixture_open(state, (fake_model){.has_state = true});
    for (size_t i = 0; i < 4; i++) {
        f->texts[0][191] = (int32_t)('0' + i);
        assert_ok(hr_sequence_logits(f->sequences[0], f->texts[0], 200, 10, logits[0], &error));
        assert_int_equal(f->fake.tokens, 200 + 10 * i);
    }
}

static void an_edit_costs_in_proportion_to_what_follows_it(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.has_state = true, .batch = 64});
    int32_t *text = f->texts[0];
    fixture_continue(f, 0, text, 4000);
    assert_int_equal(f->fake.page_counts[HR_STATE_GROUP], HR_MAX_SNAPSHOTS + 2);
    for (size_t edit = 100; edit < 4000; edit += 100) {
        memcpy(f->texts[1], text, sizeof f->texts[1]);
        f->texts[1][edit] = '!';
        const size_t wasted = edit - fixture_continue(f, 1, f->texts[1], edit + 1);
        assert_in_range(wasted, 0, 4000 - edit + HR_SNAPSHOT_SPACING);
        fixture_continue(f, 1, f->texts[2], 1);
    }
}

static void each_reply_swaps_its_own_two_pages(void **state)
{
    hr_error error;
    fixture *f = fixture_open(state, (fake_model){.has_state = true});
    for (size_t s = 0; s < 3; s++)
        fixture_start(f, s, f->texts[s], 50, 200);
    fixture_step(f, 4);
    f->fake.queued_steps = 0;
    fixture_step(f, 100);
    assert_int_equal(f->fake.queued_steps, 98); /* but for the edges of two pages */
    assert_int_equal(f->fake.wasted_steps, 0);

    /* Each has a snapshot and those two, and three pages of keys and values. One that stops needs only one state. */
    hr_sequence_stop(f->sequences[0]);
    hr_model_info info = HR_INIT(hr_model_info);
    assert_ok(hr_model_get_info(f->fake.model, &info, &error));
    assert_int_equal(info.kv_bytes, 8 * FAKE_STATE_BYTES + 9 * HR_PAGE_TOKENS * FAKE_SLOT_BYTES);
}

static void a_failed_step_loses_nothing(void **state)
{
    hr_error error;
    fixture *f = fixture_open(state, (fake_model){.has_state = true, .batch = 100});
    fixture_start(f, 0, f->texts[0], 500, 1);
    fixture_step(f, 2);
    f->fake.fault = FAULT_STEP;
    assert_fails(hr_model_step(f->fake.model, &error), HR_ERROR_DEVICE, "injected");
    assert_int_equal(fixture_continue(f, 0, f->texts[0], 500), 200);
}

static void a_snapshot_makes_way_when_memory_runs_out(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.has_state = true});
    f->texts[0][19] = FAKE_END;
    fixture_start(f, 0, f->texts[0], 50, 10);
    fixture_step(f, 2);
    f->fake.fault = FAULT_RESERVE;
    fixture_step(f, 10);
    assert_int_equal(f->fake.fault, FAULT_NONE);
    assert_int_equal(fixture_drain(f, 0), 10);
    assert_int_equal(fixture_continue(f, 0, f->texts[0], 50), 49);
    assert_int_equal(fixture_continue(f, 0, f->texts[0], 30), 0);
}

static hr_status keep_first_value(void *user, size_t index, const double *mean)
{
    ((double *)user)[index] = mean[0];
    return HR_OK;
}

static void a_text_to_embed_waits_for_the_memory_of_those_before_it(void **state)
{
    hr_error error;
    fixture *f = fixture_open(state, (fake_model){.has_state = true});
    hr_model *model = f->fake.model;
    model->plan.output_width = FAKE_VOCABULARY;
    const hr_embed_text texts[] = {{0, 5, .first_row = 4, .rows = 1}, {5, 7, .first_row = 6, .rows = 1}};
    const hr_embed_options options = {0};
    double values[2];
    f->fake.fault = FAULT_RESERVE;
    assert_fails(hr_embed_run(model, f->texts[0], texts, 2, &options, keep_first_value, values, &error),
                 HR_ERROR_MEMORY, "KV cache");
    assert_ok(hr_embed_run(model, f->texts[0], texts, 1, &options, keep_first_value, values, &error));
    f->fake.fault = FAULT_RESERVE;
    assert_ok(hr_embed_run(model, f->texts[0], texts, 2, &options, keep_first_value, values, &error));
    assert_int_equal(f->fake.fault, FAULT_NONE);
    assert_int_equal(hr_kv_bytes(&model->kv), 0);
    for (size_t i = 0; i < 2; i++) {
        float logits[FAKE_VOCABULARY];
        fake_logits(fake_hash(f->texts[0] + texts[i].start, texts[i].count), logits);
        assert_true(values[i] == logits[0]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fixture_test(a_chat_goes_on_from_the_end_of_its_reply),
        fixture_test(a_rewritten_reply_is_read_again_from_the_message_before_it),
        fixture_test(the_same_prompt_is_answered_again),
        fixture_test(a_short_prompt_is_one_step),
        fixture_test(a_prefix_that_two_texts_share_is_kept_for_the_third),
        fixture_test(continuations_are_scored_from_their_first_row),
        fixture_test(an_edit_costs_in_proportion_to_what_follows_it),
        fixture_test(each_reply_swaps_its_own_two_pages),
        fixture_test(a_failed_step_loses_nothing),
        fixture_test(a_snapshot_makes_way_when_memory_runs_out),
        fixture_test(a_text_to_embed_waits_for_the_memory_of_those_before_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
