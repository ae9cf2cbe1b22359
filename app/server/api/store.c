/* A table of responses by id, in the order of their use, over a tree of the turns that they share. */
#include "server/api/store.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { BUCKETS = 4096 };

/* What one response added to a conversation. */
typedef struct turn {
    struct turn *parent;
    size_t users; /* its entry, and the turns that go on from it */
    size_t start; /* of `text` in the conversation */
    size_t depth; /* turns before it */
    size_t length, output_length;
    char text[];
} turn;

typedef struct entry {
    struct entry *next; /* in its bucket */
    struct entry *older, *newer;
    turn *turn;
    size_t size;
    char id[]; /* and after its NUL, the response */
} entry;

struct hr_store {
    pthread_mutex_t lock;
    size_t bytes, count, most_bytes, most_count;
    entry *oldest, *newest;
    entry *buckets[BUCKETS];
};

/* Where the entry with this id is linked, or would be. The server draws the ids, so no client can crowd a bucket. */
static entry **find(hr_store *store, const char *id)
{
    uint64_t hash = 0;
    for (const char *at = id; *at != '\0'; at++)
        hash = hr_mix64(hash + (unsigned char)*at);
    entry **link = &store->buckets[hash % BUCKETS];
    while (*link != NULL && strcmp((*link)->id, id) != 0)
        link = &(*link)->next;
    return link;
}

static void leave_order(hr_store *store, entry *item)
{
    *(item->older != NULL ? &item->older->newer : &store->oldest) = item->newer;
    *(item->newer != NULL ? &item->newer->older : &store->newest) = item->older;
}

static void make_newest(hr_store *store, entry *item)
{
    item->older = store->newest;
    item->newer = NULL;
    *(store->newest != NULL ? &store->newest->newer : &store->oldest) = item;
    store->newest = item;
}

static bool drop(hr_store *store, const char *id)
{
    entry **link = find(store, id), *item = *link;
    if (item == NULL)
        return false;
    *link = item->next;
    leave_order(store, item);
    for (turn *at = item->turn; at != NULL && --at->users == 0;) {
        turn *unused = at;
        at = at->parent;
        store->bytes -= sizeof *unused + unused->length;
        free(unused);
    }
    store->bytes -= item->size;
    store->count--;
    free(item);
    return true;
}

hr_store *hr_store_create(size_t most_bytes, size_t most_count)
{
    hr_store *store = calloc(1, sizeof *store);
    if (store == NULL || pthread_mutex_init(&store->lock, NULL) != 0) {
        free(store);
        return NULL;
    }
    store->most_bytes = most_bytes;
    store->most_count = hr_max(most_count, 1);
    return store;
}

void hr_store_destroy(hr_store *store)
{
    if (store == NULL)
        return;
    for (size_t i = 0; i < BUCKETS; i++)
        while (store->buckets[i] != NULL)
            drop(store, store->buckets[i]->id);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

static char *copy(char *to, const hr_bytes *from)
{
    if (from->length > 0)
        memcpy(to, from->data, from->length);
    return to + from->length;
}

static hr_status put(hr_store *store, const hr_record *record, hr_error *error)
{
    drop(store, record->id);
    const entry *previous = record->previous != NULL ? *find(store, record->previous) : NULL;
    turn *parent = previous != NULL ? previous->turn : NULL;
    const hr_bytes earlier = parent != NULL ? (hr_bytes){0} : record->earlier;
    const size_t id_size = strlen(record->id) + 1;
    const size_t start = parent != NULL ? parent->start + parent->length : 0;
    const size_t depth = parent != NULL ? parent->depth + 1 : 0;
    const size_t length = earlier.length + record->input.length + record->output.length;
    const size_t size = sizeof(entry) + id_size + record->response.length;
    /* Were it let in, it would drive out every other response, and then go itself. */
    const size_t alone = size + (depth + 1) * sizeof(turn) + start + length;
    if (alone > store->most_bytes)
        return hr_fail(error, HR_ERROR_LIMIT,
                       "the conversation takes %zu bytes, and the store holds %zu; set store to false, or start anew",
                       alone, store->most_bytes);
    turn *added = malloc(sizeof *added + length);
    entry *item = malloc(size);
    if (added == NULL || item == NULL) {
        free(added);
        free(item);
        return hr_fail_memory(error);
    }
    *added = (turn){parent, 1, start, depth, length, record->output.length};
    copy(copy(copy(added->text, &earlier), &record->input), &record->output);
    if (parent != NULL)
        parent->users++;
    *item = (entry){.turn = added, .size = size};
    memcpy(item->id, record->id, id_size);
    copy(item->id + id_size, &record->response);

    store->bytes += size + sizeof *added + length;
    store->count++;
    while (store->oldest != NULL && (store->bytes > store->most_bytes || store->count > store->most_count))
        drop(store, store->oldest->id);
    *find(store, record->id) = item;
    make_newest(store, item);
    return HR_OK;
}

hr_status hr_store_put(hr_store *store, const hr_record *record, hr_error *error)
{
    pthread_mutex_lock(&store->lock);
    const hr_status status = put(store, record, error);
    pthread_mutex_unlock(&store->lock);
    return status;
}

static void append_conversation(const turn *last, hr_bytes *out)
{
    const size_t length = last->start + last->length;
    if (!hr_bytes_reserve(out, length))
        return;
    for (const turn *at = last; at != NULL; at = at->parent)
        memcpy(out->data + out->length + at->start, at->text, at->length);
    out->length += length;
    out->data[out->length] = '\0';
}

bool hr_store_get(hr_store *store, const char *id, hr_stored what, hr_bytes *out)
{
    pthread_mutex_lock(&store->lock);
    entry *item = *find(store, id);
    if (item != NULL) {
        leave_order(store, item);
        make_newest(store, item);
        const turn *last = item->turn;
        const size_t id_size = strlen(id) + 1;
        if (what == HR_STORED_RESPONSE)
            hr_bytes_append(out, item->id + id_size, item->size - sizeof *item - id_size);
        else if (what == HR_STORED_OUTPUT)
            hr_bytes_append(out, last->text + last->length - last->output_length, last->output_length);
        else
            append_conversation(last, out);
    }
    pthread_mutex_unlock(&store->lock);
    return item != NULL;
}

bool hr_store_delete(hr_store *store, const char *id)
{
    pthread_mutex_lock(&store->lock);
    const bool was_there = drop(store, id);
    pthread_mutex_unlock(&store->lock);
    return was_there;
}

size_t hr_store_bytes(hr_store *store)
{
    pthread_mutex_lock(&store->lock);
    const size_t bytes = store->bytes;
    pthread_mutex_unlock(&store->lock);
    return bytes;
}
