/* The responses that a later request may fetch or go on from, in memory. Any thread may use it.
 *
 * A response holds only the items that it added, and shares the earlier ones with the response that it went on from.
 * They last while any later response needs them, so a conversation is either whole or gone. Past a limit, the response
 * that was used longest ago goes. */
#ifndef HR_APP_SERVER_API_STORE_H
#define HR_APP_SERVER_API_STORE_H

#include "base/bytes.h"

typedef struct hr_store hr_store;

enum { HR_STORE_BYTES = 256 << 20, HR_STORE_COUNT = 10000 };

/* NULL if memory ran out. */
hr_store *hr_store_create(size_t most_bytes, size_t most_count);
/* It accepts NULL. */
void hr_store_destroy(hr_store *store);

typedef struct hr_record {
    const char *id;
    const char *previous; /* or NULL */
    hr_bytes earlier;     /* the conversation that `previous` gave, in case that has gone since */
    hr_bytes input, output;
    hr_bytes response;
} hr_record;

/* Copies a record. HR_ERROR_LIMIT if its conversation alone is larger than the store. */
hr_status hr_store_put(hr_store *store, const hr_record *record, hr_error *error);

typedef enum hr_stored {
    HR_STORED_RESPONSE,
    HR_STORED_OUTPUT,
    HR_STORED_CONVERSATION, /* every input and output up to its own, in order */
} hr_stored;

/* Appends to `out`. These two are false if there is no such response. */
bool hr_store_get(hr_store *store, const char *id, hr_stored what, hr_bytes *out);
bool hr_store_delete(hr_store *store, const char *id);

/* What it holds now, as its limit counts it. */
size_t hr_store_bytes(hr_store *store);

#endif
