/* hr_embed, hr_embed_tokens and hr_rerank: their arguments, and what follows the pooling. */
#include "engine/embed.h"

#include <math.h>
#include <stdlib.h>

#include "base/elementary.h"
#include "base/numbers.h"
#include "base/sized.h"

typedef struct results {
    const hr_model *model;
    const hr_embed_call *call;
    float *out;      /* [texts, the pooling's size] */
    double *between; /* two rows as wide as any Dense layer */
    size_t widest;
    hr_error *error;
} results;

static void apply_dense(const hr_dense *dense, const double *in, double *out)
{
    enum { CHAINS = 4 }; /* one sum would wait for each addition */
    for (size_t row = 0; row < dense->rows; row++) {
        const float *weights = dense->weight + row * dense->columns;
        double sums[CHAINS] = {dense->bias != NULL ? dense->bias[row] : 0};
        size_t i = 0;
        for (; i + CHAINS <= dense->columns; i += CHAINS)
            for (size_t c = 0; c < CHAINS; c++)
                sums[c] += weights[i + c] * in[i + c];
        for (; i < dense->columns; i++)
            sums[0] += weights[i] * in[i];
        const double sum = sums[0] + sums[1] + sums[2] + sums[3];
        out[row] = dense->has_tanh ? hr_tanh(sum) : sum;
    }
}

static void write_vector(const results *r, const double *values, float *out)
{
    const hr_pooling *pooling = &r->model->pooling;
    for (size_t i = 0; i < pooling->dense_count; i++) {
        double *next = r->between + i % 2 * r->widest;
        apply_dense(&pooling->dense[i], values, next);
        values = next;
    }
    double squares = 0;
    for (size_t i = 0; i < pooling->size; i++)
        squares += values[i] * values[i];
    const double divisor = pooling->normalizes || r->call->options.normalize ? fmax(sqrt(squares), 1e-12) : 1;
    for (size_t i = 0; i < pooling->size; i++)
        out[i] = (float)(values[i] / divisor);
}

static hr_status write_result(void *user, size_t index, const double *mean)
{
    const results *r = user;
    const hr_pooling *pooling = &r->model->pooling;
    const size_t width = r->model->plan.output_width;
    float *out = r->out + index * pooling->size;
    bool is_finite = true;
    for (size_t i = 0; i < width; i++)
        is_finite &= isfinite(mean[i]) != 0;
    if (pooling->task == HR_TASK_RERANK) {
        const double logit = width == 2 ? mean[0] - mean[1] : mean[0];
        *out = (float)(pooling->has_sigmoid || r->call->options.normalize ? 1 / (1 + hr_exp(-logit)) : logit);
    } else {
        write_vector(r, mean, out);
    }
    for (size_t i = 0; i < pooling->size; i++)
        is_finite &= isfinite(out[i]) != 0;
    if (is_finite)
        return HR_OK;
    return hr_fail(r->error, HR_ERROR_NUMERIC,
                   "%s: the model computed NaN or infinity for text %zu; its file may be damaged, or it may need the "
                   "exact precision%s",
                   r->model->source->path, index + 1, hr_model_other_suspects(r->model));
}

static hr_status run_call(hr_model *model, const hr_embed_call *call, float *out, hr_error *error)
{
    results r = {model, call, .error = error};
    r.out = out;
    for (size_t i = 0; i < model->pooling.dense_count; i++)
        r.widest = hr_max(r.widest, model->pooling.dense[i].rows);
    r.between = calloc(2 * r.widest + 1, sizeof *r.between);
    hr_embed_text *texts = calloc(call->count, sizeof *texts);
    hr_tokens tokens = {0};
    hr_status status = texts != NULL && r.between != NULL ? hr_embed_tokenize(model, call, &tokens, texts, error)
                                                          : hr_fail_memory(error);
    if (status == HR_OK)
        status = hr_embed_run(model, tokens.ids, texts, call->count, &call->options, write_result, &r, error);
    for (size_t i = 0; status == HR_OK && call->options.token_counts != NULL && i < call->count; i++)
        call->options.token_counts[i] = texts[i].count;
    free(tokens.ids);
    free(texts);
    free(r.between);
    return status;
}

static hr_status check_and_run(hr_model *model, hr_task_kind task, hr_embed_call call, const hr_embed_options *options,
                               float *out, hr_error *error)
{
    const char *name = hr_task_names[task];
    if (model == NULL || (call.count > 0 && ((call.texts == NULL && call.ids == NULL) || out == NULL)))
        return hr_fail(error, HR_ERROR_ARGUMENT, "hr_%s: the model, the texts and the results must not be NULL", name);
    HR_TRY(hr_model_check_task(model, task, error));
    HR_TRY(hr_sized_read(&call.options, sizeof call.options, options, "hr_embed_options", error));
    for (size_t i = 0; i < call.count; i++)
        if (call.ids != NULL ? call.ids[i] == NULL && call.lengths[i] > 0 : call.texts[i] == NULL)
            return hr_fail(error, HR_ERROR_ARGUMENT, "hr_%s: text %zu of %zu is NULL", name, i + 1, call.count);
    return call.count > 0 ? run_call(model, &call, out, error) : HR_OK;
}

hr_status hr_embed(hr_model *model, const char *const *texts, const size_t *lengths, size_t count,
                   const hr_embed_options *options, float *vectors, hr_error *error)
{
    return check_and_run(model, HR_TASK_EMBED, (hr_embed_call){NULL, 0, texts, lengths, count}, options, vectors,
                         error);
}

hr_status hr_embed_tokens(hr_model *model, const int32_t *const *texts, const size_t *lengths, size_t count,
                          const hr_embed_options *options, float *vectors, hr_error *error)
{
    if (count > 0 && lengths == NULL)
        return hr_fail(error, HR_ERROR_ARGUMENT, "hr_embed_tokens: the lengths must not be NULL");
    return check_and_run(model, HR_TASK_EMBED, (hr_embed_call){.lengths = lengths, .count = count, .ids = texts},
                         options, vectors, error);
}

hr_status hr_rerank(hr_model *model, const char *query, size_t query_length, const char *const *texts,
                    const size_t *lengths, size_t count, const hr_embed_options *options, float *scores,
                    hr_error *error)
{
    if (query == NULL)
        return hr_fail(error, HR_ERROR_ARGUMENT, "hr_rerank: the query must not be NULL");
    return check_and_run(model, HR_TASK_RERANK, (hr_embed_call){query, query_length, texts, lengths, count}, options,
                         scores, error);
}
