/* However long a text grows, only the layers that see all of it take more memory. */
#include "engine/fixture.h"

enum { LENGTH = 32768, WINDOW = 1024, BATCH = 512, MESSAGE = 1500, REPLY = 20 };

/* A chat of LENGTH tokens, turn by turn. The pools never shrink, so their sizes are then the most that it held. */
static fixture *chat(void **state, fake_model fake)
{
    static int32_t text[LENGTH];
    hr_error error;
    uint64_t random = 1;
    for (size_t i = 0; i < LENGTH; i++)
        text[i] = (i + 5) % MESSAGE == 0 ? FAKE_END : (int32_t)(random_bits(&random) % 256);
    fake.own_context = LENGTH;
    fake.batch = BATCH;
    fixture *f = fixture_open(state, fake);
    for (size_t count = MESSAGE; count + REPLY < LENGTH; count += MESSAGE) {
        fixture_start(f, 0, text, count, REPLY);
        for (size_t pieces = 0; pieces < REPLY; pieces += fixture_drain(f, 0))
            assert_ok(hr_model_step(f->fake.model, &error));
    }
    assert_in_range(fixture_continue(f, 0, text, LENGTH), LENGTH - MESSAGE, LENGTH - 1);
    return f;
}

static void windowed_layers_hold_only_their_window_and_its_snapshots(void **state)
{
    const fixture *f = chat(state, (fake_model){.windows = {0, WINDOW}, .group_count = 2});
    const size_t window_pages = WINDOW / HR_PAGE_TOKENS + 1;
    assert_int_equal(f->fake.page_counts[0], LENGTH / HR_PAGE_TOKENS);
    assert_in_range(f->fake.page_counts[1], window_pages,
                    (HR_MAX_SNAPSHOTS + 1) * window_pages + BATCH / HR_PAGE_TOKENS);
}

static void recurrent_layers_hold_only_two_states_and_their_snapshots(void **state)
{
    const fixture *f = chat(state, (fake_model){.has_state = true});
    assert_int_equal(f->fake.page_counts[HR_STATE_GROUP], HR_MAX_SNAPSHOTS + 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fixture_test(windowed_layers_hold_only_their_window_and_its_snapshots),
        fixture_test(recurrent_layers_hold_only_two_states_and_their_snapshots),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
