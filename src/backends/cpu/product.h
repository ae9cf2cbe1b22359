/* Matrix products on all threads: the one path of the operators and the engine. */
#ifndef HR_BACKENDS_CPU_PRODUCT_H
#define HR_BACKENDS_CPU_PRODUCT_H

#include "backends/cpu/state.h"

enum { HR_MAX_TERMS = 3 };

/* out = activation(alpha * weight * x + bias) * (factor * x), or out += that. */
typedef struct hr_term {
    const hr_packed *weight;
    const hr_packed *factor; /* or NULL */
    float alpha;
    const float *bias; /* or NULL */
    hr_activation activation;
    bool accumulate;
    float *out; /* [tokens, rows], or NULL */
} hr_term;

/* Several products of one input, which share its rounding and one wait for the threads. */
typedef struct hr_terms {
    const float *x; /* [tokens, columns] */
    size_t tokens;
    hr_precision precision;
    hr_term terms[HR_MAX_TERMS];
    size_t count;
    /* If set, it hears of each token's largest weight * x of the first term, on the caller's thread. */
    void (*report_best)(const void *user, size_t token, hr_best best);
    const void *user;
    int32_t skip; /* a row that is never the best, or HR_NO_INDEX */
} hr_terms;

/* Takes the scratch memory that these terms need, for this many tokens or fewer. */
hr_status hr_cpu_reserve_terms(hr_cpu *cpu, const hr_terms *terms, hr_error *error);
void hr_cpu_multiply(const hr_cpu *cpu, const hr_terms *terms);

#endif
