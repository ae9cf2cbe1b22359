/* What the server counts, and its text for Prometheus. */
#ifndef HR_APP_SERVER_HTTP_METRICS_H
#define HR_APP_SERVER_HTTP_METRICS_H

#include "server/worker.h"

/* How one request went. It holds nothing that the client wrote, so all of it may be logged. */
typedef struct hr_outcome {
    const char *route;
    int status;
    bool has_run; /* the engine gave it something, and the tokens and the first two times are known */
    size_t prompt_tokens, cached_tokens, generated_tokens;
    double queue_seconds, first_token_seconds, seconds; /* each from its arrival */
} hr_outcome;

enum { HR_BUCKETS = 16 };

typedef struct hr_histogram {
    uint64_t counts[HR_BUCKETS + 1]; /* of values in each bucket alone, and then of those beyond */
    double sum;
} hr_histogram;

/* A zeroed struct has counted nothing. */
typedef struct hr_metrics {
    struct hr_tally *tallies; /* one for each route and status */
    size_t tally_count, tally_capacity;
    hr_histogram queue, first_token, duration;
    size_t connections, body_bytes, unsent_bytes; /* now */
} hr_metrics;

void hr_metrics_add(hr_metrics *metrics, const hr_outcome *outcome);
void hr_metrics_write(const hr_metrics *metrics, const hr_worker_counts *counts, hr_bytes *out);
void hr_metrics_free(hr_metrics *metrics);

#endif
