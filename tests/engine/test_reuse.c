/* What the KV cache reuses, shares and gives back. */
#include <string.h>

#include "engine/fixture.h"
#include "engine/sequence.h"

static size_t pages_in_use(const fixture *f)
{
    hr_error error;
    hr_model_info info = HR_INIT(hr_model_info);
    assert_ok(hr_model_get_info(f->fake.model, &info, &error));
    return info.kv_bytes / (HR_PAGE_TOKENS * FAKE_SLOT_BYTES);
}

static void a_sequence_rewinds_to_the_common_prefix(void **state)
{
    fixture *f = fixture_open(state, (fake_model){0});
    int32_t *text = f->texts[0];
    assert_int_equal(pages_in_use(f), 0);
    assert_int_equal(fixture_continue(f, 0, text, 200), 0);
    assert_int_equal(fixture_continue(f, 0, text, 300), 200);
    assert_int_equal(fixture_continue(f, 0, text, 300), 299);
    assert_int_equal(pages_in_use(f), 5);
    text[70] = '!';
    assert_int_equal(fixture_continue(f, 0, text, 100), 70);
    assert_int_equal(pages_in_use(f), 2);
    assert_int_equal(f->fake.copies, 0);
}

static void freed_pages_are_used_before_the_cache_grows(void **state)
{
    fixture *f = fixture_open(state, (fake_model){0});
    fixture_continue(f, 0, f->texts[0], 640);
    hr_sequence_close(f->sequences[0]);
    f->sequences[0] = NULL;
    assert_int_equal(pages_in_use(f), 0);
    fixture_continue(f, 1, f->texts[1], 641);
    assert_int_equal(f->fake.page_counts[0], 11);
}

static void sequences_share_whole_pages_and_copy_a_partial_one(void **state)
{
    fixture *f = fixture_open(state, (fake_model){0});
    fixture_continue(f, 0, f->texts[0], 300);
    memcpy(f->texts[1], f->texts[0], 200 * sizeof(int32_t));
    f->texts[1][200] = '!';
    assert_int_equal(fixture_continue(f, 1, f->texts[1], 250), 200);
    assert_int_equal(f->fake.copies, 1);
    assert_int_equal(pages_in_use(f), 6);
    assert_int_equal(fixture_continue(f, 0, f->texts[0], 301), 300);
}

static void sequences_that_start_together_compute_their_prefix_once(void **state)
{
    hr_error error;
    fixture *f = fixture_open(state, (fake_model){.batch = 100});
    for (size_t s = 0; s < 4; s++)
        fixture_start(f, s, f->texts[0], 1000, 1);
    for (size_t i = 0; i < 11; i++)
        assert_ok(hr_model_step(f->fake.model, &error));
    for (size_t s = 0; s < 4; s++)
        assert_int_equal(fixture_drain(f, s), 1);
    assert_int_equal(f->fake.tokens, 1003);
}

/* The prefix has no end of a turn, and the first text goes on far past it. */
static void read_a_shared_prefix_once(void **state, fake_model fake)
{
    enum { PREFIX = 1000, TEXTS = 6, REST = 400 };
    fixture *f = fixture_open(state, fake);
    for (size_t s = 0; s < FIXTURE_SEQUENCES; s++) {
        memmove(f->texts[s], f->texts[0], PREFIX * sizeof(int32_t));
        f->texts[s][PREFIX] = (int32_t)('0' + s);
    }
    for (size_t s = 0; s < TEXTS; s++)
        fixture_start(f, s, f->texts[s], PREFIX + REST, 1);
    fixture_start(f, TEXTS, f->texts[0], PREFIX + REST, 1);
    fixture_step(f, 30);
    for (size_t s = 0; s <= TEXTS; s++)
        assert_int_equal(fixture_drain(f, s), 1);
    assert_int_equal(f->fake.tokens, PREFIX + TEXTS * REST + 1);
    assert_int_equal(fixture_continue(f, TEXTS + 1, f->texts[TEXTS + 1], PREFIX + REST), PREFIX);
}

static void full_layers_read_a_shared_prefix_once(void **state)
{
    read_a_shared_prefix_once(state, (fake_model){0});
}

static void windowed_layers_read_a_shared_prefix_once(void **state)
{
    read_a_shared_prefix_once(state, (fake_model){.windows = {0, 64}, .group_count = 2});
}

static void recurrent_layers_read_a_shared_prefix_once(void **state)
{
    read_a_shared_prefix_once(state, (fake_model){.has_state = true});
}

static void a_window_is_kept_where_two_texts_part_for_the_third(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.windows = {64}});
    const size_t reused[] = {0, 0, 400, 400};
    for (size_t s = 0; s < 4; s++) {
        f->texts[0][400] = (int32_t)('0' + s);
        assert_int_equal(fixture_continue(f, s, f->texts[0], 1000), reused[s]);
    }
}

static void a_follower_keeps_what_its_leader_read_before_it_closed(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.batch = 100, .has_state = true});
    for (size_t s = 0; s < 2; s++)
        fixture_start(f, s, f->texts[0], 1000, 1);
    fixture_step(f, 5);
    hr_sequence_close(f->sequences[0]);
    f->sequences[0] = NULL;
    fixture_step(f, 6);
    assert_int_equal(fixture_drain(f, 1), 1);
    assert_int_equal(f->fake.tokens, 1000);
}

static void equal_hashes_of_unequal_texts_share_nothing(void **state)
{
    fixture *f = fixture_open(state, (fake_model){0});
    fixture_continue(f, 0, f->texts[0], 200);
    f->texts[0][5] = '!';
    fixture_start(f, 1, f->texts[0], 200, 1);
    memcpy(f->sequences[1]->text.hashes, f->sequences[0]->text.hashes, 3 * sizeof(uint64_t));
    f->sequences[1]->text.tokens[5] = f->sequences[0]->text.tokens[5];
    f->sequences[1]->text.tokens[100] = '!';
    fixture_step(f, 1);
    assert_int_equal(f->fake.tokens, 200 + 195);
}

static void hashes_differ_from_one_opening_of_a_model_to_the_next(void **state)
{
    hr_error error;
    hr_kv_text text = {0};
    fake_model other = {0};
    fixture *f = fixture_open(state, (fake_model){0});
    fixture_start(f, 0, f->texts[0], HR_PAGE_TOKENS, 1);
    assert_ok(fake_open(&other, f->folder, &error));
    assert_ok(hr_kv_assign(&other.model->kv, &text, f->texts[0], HR_PAGE_TOKENS, 0, &error));
    assert_int_not_equal(text.hashes[0], f->sequences[0]->text.hashes[0]);
    hr_kv_release(&other.model->kv, &text);
    hr_model_close(other.model);
}

static void a_window_holds_only_what_it_sees(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.windows = {128}, .batch = 64});
    fixture_continue(f, 0, f->texts[0], 4000);
    assert_int_equal(pages_in_use(f), 3);
    assert_int_equal(f->fake.page_counts[0], 3);
}

static void the_same_prompt_is_answered_again_after_a_long_reply(void **state)
{
    hr_error error;
    fixture *f = fixture_open(state, (fake_model){.windows = {0, 65}, .group_count = 2});
    /* The window of the prompt's last token just reaches a page that the next token no longer sees. */
    fixture_start(f, 0, f->texts[0], 320, 500);
    for (size_t i = 0; i < 500; i++)
        assert_ok(hr_model_step(f->fake.model, &error));
    assert_int_equal(fixture_continue(f, 0, f->texts[0], 320), 319);
}

static void a_chat_is_rewound_to_its_snapshots(void **state)
{
    fixture *f = fixture_open(state, (fake_model){.windows = {64}});
    int32_t *text = f->texts[0];
    for (size_t end = 300; end < 3000; end += 300)
        text[end - 1] = FAKE_END;
    fixture_continue(f, 0, text, 3000);
    assert_int_equal(pages_in_use(f), HR_MAX_SNAPSHOTS * 2);

    /* At a boundary; inside a message, which falls back to the page after the boundary; at a boundary that was
     * forgotten, which falls back to the first; and before the first. Another sequence gets the same. */
    const size_t edits[][2] = {{2700, 2700}, {2600, 2432}, {1200, 320}, {100, 0}};
    for (size_t i = 0; i < 4; i++) {
        text[edits[i][0]] = '!';
        assert_int_equal(fixture_continue(f, 1, text, edits[i][0] + 1), edits[i][1]);
        fixture_continue(f, 1, f->texts[1], 1);
        assert_int_equal(fixture_continue(f, 0, text, edits[i][0] + 1), edits[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        fixture_test(a_sequence_rewinds_to_the_common_prefix),
        fixture_test(freed_pages_are_used_before_the_cache_grows),
        fixture_test(sequences_share_whole_pages_and_copy_a_partial_one),
        fixture_test(sequences_that_start_together_compute_their_prefix_once),
        fixture_test(full_layers_read_a_shared_prefix_once),
        fixture_test(windowed_layers_read_a_shared_prefix_once),
        fixture_test(recurrent_layers_read_a_shared_prefix_once),
        fixture_test(a_window_is_kept_where_two_texts_part_for_the_third),
        fixture_test(a_follower_keeps_what_its_leader_read_before_it_closed),
        fixture_test(equal_hashes_of_unequal_texts_share_nothing),
        fixture_test(hashes_differ_from_one_opening_of_a_model_to_the_next),
        fixture_test(a_window_holds_only_what_it_sees),
        fixture_test(the_same_prompt_is_answered_again_after_a_long_reply),
        fixture_test(a_chat_is_rewound_to_its_snapshots),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
