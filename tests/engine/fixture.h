/* The set-up of tests that run sequences on the fake model. */
#ifndef HR_TESTS_ENGINE_FIXTURE_H
#define HR_TESTS_ENGINE_FIXTURE_H

#include "engine/fake_model.h"

enum { FIXTURE_SEQUENCES = 8 };

typedef struct fixture {
    void *folder;
    fake_model fake;
    hr_sequence *sequences[FIXTURE_SEQUENCES];
    int32_t texts[FIXTURE_SEQUENCES][FAKE_CONTEXT]; /* printable bytes; each text starts with another */
} fixture;

int fixture_setup(void **state);
int fixture_teardown(void **state);
#define fixture_test(test) cmocka_unit_test_setup_teardown(test, fixture_setup, fixture_teardown)

/* Opens the model and all the sequences. */
fixture *fixture_open(void **state, fake_model fake);
/* Starts a greedy reply of just `length` tokens. */
void fixture_start(fixture *f, size_t sequence, const int32_t *tokens, size_t count, size_t length);
/* Gets one token after a text, checks it, and gives the number of tokens that were reused. */
size_t fixture_continue(fixture *f, size_t sequence, const int32_t *tokens, size_t count);
void fixture_step(fixture *f, size_t times);
/* Polls all the pieces that are ready, and gives their number. */
size_t fixture_drain(fixture *f, size_t sequence);

#endif
