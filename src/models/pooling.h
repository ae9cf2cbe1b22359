/* How a model that embeds or reranks turns texts into tokens, and the rows of its plan into one result. */
#ifndef HR_MODELS_POOLING_H
#define HR_MODELS_POOLING_H

#include "headrace_types.h"

enum { HR_MAX_PROMPTS = 256, HR_MAX_DENSE = 4 };

typedef enum hr_task_kind {
    HR_TASK_GENERATE,
    HR_TASK_EMBED,
    HR_TASK_RERANK,
} hr_task_kind;

/* Which rows count. The numbers are those of GGUF. */
typedef enum hr_pooling_mode {
    HR_POOL_UNSTATED = 0,
    HR_POOL_MEAN = 1,
    HR_POOL_CLS = 2,
    HR_POOL_LAST = 3,
} hr_pooling_mode;

extern const char *const hr_task_names[HR_TASK_RERANK + 1];
extern const char *const hr_pooling_names[HR_POOL_LAST + 1];

/* A layer that follows the pooling. */
typedef struct hr_dense {
    size_t rows, columns;
    const float *weight, *bias; /* the bias may be NULL */
    bool has_tanh;
} hr_dense;

typedef struct hr_named_prompt {
    const char *name, *text;
} hr_named_prompt;

/* Zeroed, it is that of a model that generates. What it points to lasts as long as the plan. */
typedef struct hr_pooling {
    hr_task_kind task;
    bool is_bidirectional; /* so a step must hold a whole text */

    hr_named_prompt *prompts;
    size_t prompt_count;
    const char *default_prompt; /* the name of one, or NULL */
    /* If not NULL, a reranker reads these three round its query and document, and not its tokenizer's frame. */
    const char *form[3];
    bool lowercases, appends_end, truncates_left;
    size_t limit; /* of a text's tokens; 0 for the plan's context */

    hr_pooling_mode mode;
    bool skips_prompt;
    bool skips_padding; /* the last row is that of the last token that is not `padding` */
    int32_t padding;
    hr_dense dense[HR_MAX_DENSE];
    size_t dense_count;
    bool normalizes;
    bool has_sigmoid; /* of a score, which is a row's one value, or else its first less its second */
    bool is_headless; /* a decoder that cannot generate */
    size_t size;      /* of a result */
} hr_pooling;

/* The most tokens in a text, unless the user asks for another number. */
static inline size_t hr_pooling_context(const hr_pooling *pooling, size_t plan_context)
{
    return pooling->limit != 0 && pooling->limit < plan_context ? pooling->limit : plan_context;
}

#endif
