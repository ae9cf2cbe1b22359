/* What embedding and reranking share: texts become tokens, and the tokens of each become one pooled row. */
#ifndef HR_ENGINE_EMBED_H
#define HR_ENGINE_EMBED_H

#include "engine/model.h"

/* The arguments of a call. */
typedef struct hr_embed_call {
    const char *query; /* NULL unless it reranks */
    size_t query_length;
    const char *const *texts;
    const size_t *lengths;
    size_t count;
    const int32_t *const *ids; /* in place of `texts`, if they are tokens already */
    hr_embed_options options;
} hr_embed_call;

/* One text's part of a list of tokens. */
typedef struct hr_embed_text {
    size_t start, count;
    size_t second_type;     /* as in hr_run */
    size_t first_row, rows; /* the positions that are pooled */
} hr_embed_text;

/* Appends to `tokens`, and fills one of `texts` for each of the call's. */
hr_status hr_embed_tokenize(const hr_model *model, const hr_embed_call *call, hr_tokens *tokens, hr_embed_text *texts,
                            hr_error *error);

/* Takes the mean of a text's rows, of the plan's output width. */
typedef hr_status hr_pooled_visitor(void *user, size_t index, const double *mean);
/* Runs one or more texts, several to a step, and visits each in turn. Of the options it reads `progress` and `user`. */
hr_status hr_embed_run(hr_model *model, const int32_t *tokens, const hr_embed_text *texts, size_t count,
                       const hr_embed_options *options, hr_pooled_visitor *visit, void *user, hr_error *error);

#endif
