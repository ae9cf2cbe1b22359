/* Log probabilities against long double, and the likeliest tokens against sorting. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "engine/logprobs.h"
#include "support/testing.h"

enum { WIDE = 5003 };

static double logprob(const float *logits, size_t count, int32_t best, int32_t token)
{
    hr_error error;
    hr_logprobs logprobs;
    hr_piece piece = {.token = token};
    assert_ok(hr_logprobs_init(&logprobs, count, &error));
    hr_logprobs_fill(&logprobs, logits, best, 0, &piece);
    hr_logprobs_free(&logprobs);
    assert_true(piece.top == NULL && piece.top_count == 0);
    return piece.logprob;
}

static void log_probabilities_keep_the_digits_of_f64(void **state)
{
    (void)state;
    const float logits[] = {1, -1, 3, 0.5F, 3, -INFINITY, 2, 2};
    long double total = 0;
    for (size_t i = 0; i < HR_COUNT(logits); i++)
        total += expl(logits[i]);
    assert_true(fabsl(logprob(logits, HR_COUNT(logits), 2, 3) - (0.5L - logl(total))) < 1e-15L);
    assert_true(fabs(logprob((float[]){1000, 960}, 2, 0, 0) / exp(-40) + 1) < 1e-15);
    assert_true(logprob((float[]){-FLT_MAX, FLT_MAX, 0}, 3, 1, 1) == 0);
    uint64_t random = 2;
    for (size_t round = 0; round < 50; round++) {
        const float other = -fabsf(random_normal(&random)) * 10;
        assert_true(fabsl(logprob((float[]){other, 0}, 2, 1, 1) / log1pl(expl(other)) + 1) < 1e-15L);
    }
}

static int by_rank(const void *left, const void *right)
{
    const hr_token_logprob *a = left;
    const hr_token_logprob *b = right;
    return a->logprob != b->logprob ? (a->logprob < b->logprob) - (a->logprob > b->logprob) : a->token - b->token;
}

static void the_likeliest_tokens_agree_with_sorting(void **state)
{
    (void)state;
    hr_error error;
    uint64_t random = 1;
    for (size_t round = 0; round < 60; round++) {
        const size_t count = (size_t[]){1, 63, 64, 200, WIDE}[round % 5];
        const size_t wanted = (size_t[]){1, 20, HR_MAX_TOP_LOGPROBS}[round % 3];
        float logits[WIDE];
        hr_token_logprob sorted[WIDE];
        long double total = 0;
        for (size_t i = 0; i < count; i++) { /* every other row has many ties */
            logits[i] = round % 2 ? random_normal(&random) * 6 : roundf(random_normal(&random) * 3);
            logits[i] = i % 9 == 8 ? -INFINITY : logits[i];
            sorted[i] = (hr_token_logprob){(int32_t)i, logits[i]};
            total += expl(logits[i]);
        }
        qsort(sorted, count, sizeof *sorted, by_rank);
        hr_logprobs logprobs;
        hr_piece piece = {.token = sorted[0].token};
        assert_ok(hr_logprobs_init(&logprobs, count, &error));
        hr_logprobs_fill(&logprobs, logits, sorted[0].token, wanted, &piece);
        assert_int_equal(piece.top_count, hr_min(wanted, count));
        assert_true(piece.logprob == piece.top[0].logprob);
        assert_true(piece.logprob == logprob(logits, count, piece.token, piece.token));
        for (size_t i = 0; i < piece.top_count; i++) {
            const long double exact = sorted[i].logprob - logl(total);
            assert_int_equal(piece.top[i].token, sorted[i].token);
            assert_true(piece.top[i].logprob == exact || fabsl(piece.top[i].logprob - exact) < 2e-14L);
        }
        hr_logprobs_free(&logprobs);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(log_probabilities_keep_the_digits_of_f64),
        cmocka_unit_test(the_likeliest_tokens_agree_with_sorting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
