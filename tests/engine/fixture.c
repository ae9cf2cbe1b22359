/* The set-up of tests that run sequences on the fake model. */
#include "engine/fixture.h"

#include <stdlib.h>

int fixture_setup(void **state)
{
    fixture *f = calloc(1, sizeof *f);
    *state = f;
    if (f == NULL)
        return -1;
    uint64_t random = 1;
    for (size_t s = 0; s < FIXTURE_SEQUENCES; s++)
        for (size_t i = 0; i < FAKE_CONTEXT; i++)
            f->texts[s][i] = (int32_t)('A' + (i == 0 ? s : random_bits(&random) % 26));
    return scratch_setup(&f->folder);
}

int fixture_teardown(void **state)
{
    fixture *f = *state;
    for (size_t s = 0; s < FIXTURE_SEQUENCES; s++)
        hr_sequence_close(f->sequences[s]);
    hr_model_close(f->fake.model);
    const int result = scratch_teardown(&f->folder);
    free(f);
    return result;
}

fixture *fixture_open(void **state, fake_model fake)
{
    hr_error error;
    fixture *f = *state;
    f->fake = fake;
    assert_ok(fake_open(&f->fake, f->folder, &error));
    for (size_t s = 0; s < FIXTURE_SEQUENCES; s++)
        assert_ok(hr_sequence_open(f->fake.model, &f->sequences[s], &error));
    return f;
}

void fixture_start(fixture *f, size_t sequence, const int32_t *tokens, size_t count, size_t length)
{
    hr_error error;
    const hr_sampling sampling = HR_INIT(hr_sampling, .max_tokens = length, .ignore_end = true);
    assert_ok(hr_sequence_start(f->sequences[sequence], tokens, count, &sampling, &error));
}

size_t fixture_continue(fixture *f, size_t sequence, const int32_t *tokens, size_t count)
{
    hr_error error;
    const hr_piece *piece = NULL;
    float logits[FAKE_VOCABULARY];
    const size_t before = f->fake.tokens;
    fixture_start(f, sequence, tokens, count, 1);
    assert_ok(hr_sequence_next(f->sequences[sequence], &piece, &error));
    assert_int_equal(piece->token, fake_logits(fake_hash(tokens, count), logits));
    assert_int_equal(piece->cached_tokens + f->fake.tokens - before, count);
    return piece->cached_tokens;
}

void fixture_step(fixture *f, size_t times)
{
    hr_error error;
    for (size_t i = 0; i < times; i++)
        assert_ok(hr_model_step(f->fake.model, &error));
}

size_t fixture_drain(fixture *f, size_t sequence)
{
    hr_error error;
    const hr_piece *piece = NULL;
    for (size_t count = 0;; count++) {
        assert_ok(hr_sequence_poll(f->sequences[sequence], &piece, &error));
        if (piece == NULL)
            return count;
    }
}
