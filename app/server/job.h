/* One request, from its body to the last byte of its reply.
 *
 * A job passes through three threads, one at a time but for the engine's news:
 *   a reader   parses the body and calls the route's `read`, which answers at once or describes work
 *   the engine does that work, and posts each token as a delta
 *   the loop   has the route write the deltas, and sends the bytes
 * So a route is plain translation, and knows neither sockets nor threads. */
#ifndef HR_APP_SERVER_JOB_H
#define HR_APP_SERVER_JOB_H

#include "server/service.h"

typedef struct hr_job hr_job;

/* Why a request failed. Each API writes this in its own form. */
typedef struct hr_fault {
    int status;       /* of HTTP; 0 if nothing failed */
    const char *code; /* such as "context_length_exceeded", or NULL */
    char param[128];  /* the field at fault, or empty */
    char message[sizeof((hr_error *)0)->message];
    size_t prompt_count; /* of a prompt that is too long, which each API words its own way; otherwise 0 */
} hr_fault;

/* A stretch of a reply: its reasoning, its answer, or one call. */
typedef struct hr_block {
    hr_part_kind kind; /* never HR_PART_ARGUMENTS */
    const char *name;  /* of a call's tool; in the job's arena */
    hr_bytes text;     /* or a call's arguments */
} hr_block;

/* One reply to one prompt. */
typedef struct hr_choice {
    /* Set by `read`. Choices may share a prompt, and all share the job's form. */
    const int32_t *prompt;
    size_t prompt_count;
    hr_sampling sampling;
    bool is_empty; /* no token is wanted. The library gives one at least, which only ends the reply */

    /* The reply so far, as of the part that is being written. */
    hr_block *blocks;
    size_t block_count, block_capacity;
    size_t call_count;
    size_t token_count, reasoning_count, cached_count;
    hr_finish finish;
    size_t stop;    /* as in hr_piece */
    uint64_t seed;  /* likewise */
    hr_bytes notes; /* the route's own, such as log probabilities that wait for the end */
} hr_choice;

/* Texts to embed, or to score for a query. */
typedef struct hr_batch {
    const char *param; /* the field that the texts came from */
    const char *query; /* NULL unless it reranks */
    size_t query_length;
    const char **texts;
    const int32_t **tokens; /* in place of `texts` */
    size_t *lengths;
    size_t count;
    hr_embed_options options; /* with room in `token_counts` */
    float *results;           /* [count, result_size], made by `read` and filled by the engine */
} hr_batch;

typedef struct hr_route {
    /* On a reader. False, with a fault, refuses the request. A job that is left with no choices and no batch has its
     * whole reply in `out`. */
    bool (*read)(hr_job *job);

    /* The rest run on the loop and append to `out`. All but the last two may be NULL. A stream opens with the job's
     * first token, so that a request that the engine refuses still gets an HTTP status. */
    void (*open)(hr_job *job);
    /* Each part of a token, once it is in the choice's last block. `is_new` says that it started that block. */
    void (*part)(hr_job *job, size_t choice, const hr_part *part, bool is_new);
    /* Each token, after its parts. One that `is_prompt` opens no stream, and is not counted in the choice. */
    void (*token)(hr_job *job, size_t choice, const hr_piece *piece);
    /* For a batch it runs on the engine's thread, since the text of its vectors can take seconds. */
    void (*finish)(hr_job *job);
    /* Writes the fault: as the whole body, or as the last event if the stream `is_open`. The server calls it for its
     * own refusals too, on a job that was never read. */
    void (*fail)(hr_job *job);
} hr_route;

struct hr_job {
    const hr_service *service;
    const hr_route *route;
    hr_arena arena;      /* lasts as long as the job */
    hr_bytes input;      /* the body as it came; freed once it is parsed */
    const char *operand; /* what follows the route's path, such as an id, decoded; or NULL */
    const hr_json *body; /* an object, or NULL for a method that takes none */
    char id[25];         /* 24 random hex digits */
    int64_t created;     /* Unix time */
    bool has_body;

    /* Set by `read`. Arrays are in the arena. */
    void *state; /* the route's own */
    bool is_stream;
    hr_choice *choices;
    size_t choice_count;
    hr_reply_form *form; /* or NULL; the job destroys it */
    hr_batch batch;

    hr_fault fault;
    hr_bytes out; /* JSON, or events if `is_stream` and `is_open` */
    bool is_open;
    /* On hr_seconds' clock: when it arrived, when the engine took it up, and its first and latest token. */
    double arrived, admitted, first_token, last_token;

    void *owner;              /* the transport's */
    struct hr_ticket *ticket; /* the worker's */
};

/* NULL if memory ran out. */
hr_job *hr_job_create(const hr_service *service, const hr_route *route);
void hr_job_destroy(hr_job *job);

/* These set the fault and give false. `param` may be NULL. */
bool hr_job_refuse(hr_job *job, int status, const char *param, const char *format, ...) HR_PRINTF(4);
/* The status follows from the library's: 400 for what the request could mend, and otherwise 500 or 503. */
bool hr_job_fail(hr_job *job, const char *param, const hr_error *error);
bool hr_job_fail_memory(hr_job *job);
/* The library names files by their paths, and a client sees only the last part of each. */
void hr_fault_from_error(hr_fault *fault, const hr_service *service, const char *param, const hr_error *error);

/* Parses the input and has the route read it. False if the request was refused. */
bool hr_job_read(hr_job *job);
/* Takes a token into its choice, and has the route write it. */
void hr_job_add(hr_job *job, size_t index, const hr_piece *piece);

#endif
