/* What chat completions and legacy completions share: their common fields, and all of a reply but its choices. */
#ifndef HR_APP_SERVER_API_ENVELOPE_H
#define HR_APP_SERVER_API_ENVELOPE_H

#include "server/job.h"

/* The start of both routes' `state`. */
typedef struct hr_envelope {
    const char *prefix;        /* of the id */
    const char *whole, *chunk; /* the `object` of each */
    size_t n;                  /* choices for each prompt */
    bool has_usage;            /* a stream ends in a chunk of usage */
    bool has_running_usage;    /* and every other chunk has the usage so far */
    bool has_token_ids;
    bool echoes;   /* set by the route before it reads the rest: a reply starts with its prompt */
    bool is_empty; /* and ends there */
} hr_envelope;

/* Reads the common fields, and makes `envelope`, which is in the job's arena, its state. */
bool hr_envelope_read(hr_job *job, hr_envelope *envelope, hr_sampling *sampling);

/* These go round the choices of the whole reply, or of a chunk. The prompt of `first`, which may be NULL, is written if
 * token ids were asked for. The last chunk of a choice `is_final`. */
void hr_envelope_open(hr_job *job, const hr_choice *first);
void hr_envelope_close(hr_job *job, bool is_final);
/* What follows the last choice of a stream. */
void hr_envelope_end_stream(hr_job *job);

/* "stop" or "length", or NULL while the choice runs. */
const char *hr_envelope_finish_reason(const hr_choice *choice);

/* Both routes keep in a choice's notes a line for each token, of JSON values with tabs between them. The first is the
 * token's id, or nothing for a token of the prompt. This writes one column as an array. */
void hr_envelope_put_column(hr_bytes *out, const char *key, const hr_bytes *notes, size_t column);

#endif
