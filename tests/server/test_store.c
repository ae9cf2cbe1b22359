/* The store of responses: its limits, and that a conversation is either whole or gone. */
#include "support/testing.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "server/api/store.h"

typedef struct name {
    char text[24];
} name;

static name name_of(size_t number)
{
    name id;
    snprintf(id.text, sizeof id.text, "r%zu", number);
    return id;
}

static hr_bytes bytes_of(char *text)
{
    return (hr_bytes){.data = text, .length = strlen(text)};
}

/* Stores a response whose input is "<" and whose output and body are its id. */
static hr_status put(hr_store *store, size_t number, const char *previous, hr_bytes earlier, hr_error *error)
{
    name id = name_of(number);
    char input[] = "<";
    const hr_record record = {id.text, previous, earlier, bytes_of(input), bytes_of(id.text), bytes_of(id.text)};
    return hr_store_put(store, &record, error);
}

/* `wanted` is NULL for a response that is gone. */
static bool holds(hr_store *store, const char *id, hr_stored what, const char *wanted)
{
    hr_bytes found = {0};
    const bool is_there = hr_store_get(store, id, what, &found);
    const bool is_right = wanted == NULL ? !is_there : is_there && strcmp(found.data, wanted) == 0;
    hr_bytes_free(&found);
    return is_right;
}

static void branches_outlive_the_response_that_they_share(void **state)
{
    (void)state;
    hr_error error;
    hr_store *store = hr_store_create(1 << 20, 100);
    char earlier[] = "<r0";
    assert_ok(put(store, 0, NULL, (hr_bytes){0}, &error));
    assert_ok(put(store, 1, "r0", bytes_of(earlier), &error));
    assert_ok(put(store, 2, "r0", bytes_of(earlier), &error));
    assert_true(hr_store_delete(store, "r0"));
    assert_false(hr_store_delete(store, "r0"));
    /* This one was being generated meanwhile. */
    assert_ok(put(store, 3, "r0", bytes_of(earlier), &error));

    assert_true(holds(store, "r0", HR_STORED_CONVERSATION, NULL));
    assert_true(holds(store, "r1", HR_STORED_CONVERSATION, "<r0<r1"));
    assert_true(holds(store, "r2", HR_STORED_CONVERSATION, "<r0<r2"));
    assert_true(holds(store, "r3", HR_STORED_CONVERSATION, "<r0<r3"));
    assert_true(holds(store, "r3", HR_STORED_OUTPUT, "r3") && holds(store, "r3", HR_STORED_RESPONSE, "r3"));
    for (size_t i = 1; i <= 3; i++)
        assert_true(hr_store_delete(store, name_of(i).text));
    assert_int_equal(hr_store_bytes(store), 0);
    hr_store_destroy(store);
}

static void the_response_used_longest_ago_goes_first(void **state)
{
    (void)state;
    hr_error error;
    hr_store *store = hr_store_create(1 << 20, 2);
    assert_ok(put(store, 0, NULL, (hr_bytes){0}, &error));
    assert_ok(put(store, 1, NULL, (hr_bytes){0}, &error));
    assert_true(holds(store, "r0", HR_STORED_RESPONSE, "r0"));
    assert_ok(put(store, 2, NULL, (hr_bytes){0}, &error));
    assert_true(holds(store, "r1", HR_STORED_RESPONSE, NULL));
    assert_true(holds(store, "r0", HR_STORED_RESPONSE, "r0") && holds(store, "r2", HR_STORED_RESPONSE, "r2"));
    hr_store_destroy(store);
}

static void a_chain_takes_linear_room_until_it_is_refused(void **state)
{
    (void)state;
    enum { ROOM = 1 << 20 };
    hr_error error;
    hr_store *store = hr_store_create(ROOM, 1000);
    hr_bytes whole = {0};
    size_t count = 0;
    while (put(store, count, count > 0 ? name_of(count - 1).text : NULL, whole, &error) == HR_OK) {
        assert_true(hr_store_bytes(store) <= ROOM);
        hr_bytes_printf(&whole, "<r%zu", count++);
    }
    assert_int_equal(error.status, HR_ERROR_LIMIT);
    assert_true(count > ROOM / 64);
    assert_true(holds(store, name_of(count - 1).text, HR_STORED_CONVERSATION, whole.data));
    hr_bytes_free(&whole);
    hr_store_destroy(store);
}

enum { SMALL_ROOM = 8 << 10, ROUNDS = 2000, THREADS = 4 };

typedef struct client {
    hr_store *store;
    size_t first;
    size_t whole, gone, wrong;
} client;

/* Goes on from, or deletes, one of its recent responses, and compares with its own copy of each conversation. */
static void *converse(void *user)
{
    client *self = user;
    hr_bytes known[ROUNDS] = {{0}};
    uint64_t seed = self->first + 1;
    for (size_t i = 0; i < ROUNDS; i++) {
        const size_t from = i - hr_min(i, 1 + random_bits(&seed) % 12);
        const name previous = name_of(self->first + from);
        if (random_bits(&seed) % 8 == 0)
            hr_store_delete(self->store, previous.text);
        const bool goes_on = hr_store_get(self->store, previous.text, HR_STORED_CONVERSATION, &known[i]);
        self->wrong += goes_on && strcmp(known[i].data, known[from].data) != 0;
        self->whole += goes_on;
        self->gone += !goes_on;
        (void)put(self->store, self->first + i, goes_on ? previous.text : NULL, known[i], NULL);
        hr_bytes_printf(&known[i], "<r%zu", self->first + i);
        self->wrong += hr_store_bytes(self->store) > SMALL_ROOM;
    }
    for (size_t i = 0; i < ROUNDS; i++)
        hr_bytes_free(&known[i]);
    return NULL;
}

static void threads_get_whole_conversations_or_none(void **state)
{
    (void)state;
    hr_store *store = hr_store_create(SMALL_ROOM, 1000);
    client clients[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        clients[i] = (client){.store = store, .first = i * ROUNDS};
        assert_int_equal(pthread_create(&threads[i], NULL, converse, &clients[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_true(clients[i].wrong == 0 && clients[i].whole > 0 && clients[i].gone > 0);
    hr_store_destroy(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(branches_outlive_the_response_that_they_share),
        cmocka_unit_test(the_response_used_longest_ago_goes_first),
        cmocka_unit_test(a_chain_takes_linear_room_until_it_is_refused),
        cmocka_unit_test(threads_get_whole_conversations_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
