/* Running the batches of one or several jobs. */
#include "server/worker/batch.h"

#include <stdlib.h>
#include <string.h>

static bool same_name(const char *a, const char *b)
{
    return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

static bool can_join(const hr_batch *a, const hr_batch *b)
{
    return a->query == NULL && b->query == NULL && a->tokens == NULL && b->tokens == NULL &&
           same_name(a->options.prompt_name, b->options.prompt_name) &&
           same_name(a->options.prefix, b->options.prefix) && a->options.truncate == b->options.truncate &&
           a->options.normalize == b->options.normalize && a->options.parse_special == b->options.parse_special;
}

bool hr_joined_add(hr_joined *joined, hr_ticket *ticket)
{
    const hr_batch *batch = &ticket->job->batch;
    if (joined->count > 0 &&
        (joined->text_count + batch->count > HR_JOINED_TEXTS || !can_join(&joined->tickets[0]->job->batch, batch)))
        return false;
    joined->tickets[joined->count++] = ticket;
    joined->text_count += batch->count;
    return true;
}

static bool is_wanted(void *user, size_t texts_done)
{
    (void)texts_done;
    const hr_joined *joined = user;
    for (size_t i = 0; i < joined->count; i++)
        if (!joined->tickets[i]->is_released)
            return true;
    return false;
}

static hr_status run(hr_joined *joined, hr_model *model, const hr_batch *batch, hr_error *error)
{
    hr_embed_options options = batch->options;
    options.progress = is_wanted;
    options.user = joined;
    if (batch->query != NULL)
        return hr_rerank(model, batch->query, batch->query_length, batch->texts, batch->lengths, batch->count, &options,
                         batch->results, error);
    if (batch->tokens != NULL)
        return hr_embed_tokens(model, batch->tokens, batch->lengths, batch->count, &options, batch->results, error);
    return hr_embed(model, batch->texts, batch->lengths, batch->count, &options, batch->results, error);
}

hr_status hr_joined_run(hr_joined *joined, hr_model *model, hr_error *error)
{
    const hr_job *first = joined->tickets[0]->job;
    if (joined->count == 1)
        return run(joined, model, &first->batch, error);

    const size_t size = first->service->info.result_size;
    const char *texts[HR_JOINED_TEXTS];
    size_t lengths[HR_JOINED_TEXTS], token_counts[HR_JOINED_TEXTS];
    hr_batch all = {.texts = texts, .lengths = lengths, .options = first->batch.options};
    all.options.token_counts = token_counts;
    all.results = calloc(joined->text_count, size * sizeof *all.results);
    if (all.results == NULL)
        return hr_fail_memory(error);
    for (size_t i = 0; i < joined->count; i++) {
        const hr_batch *batch = &joined->tickets[i]->job->batch;
        memcpy(texts + all.count, batch->texts, batch->count * sizeof *texts);
        memcpy(lengths + all.count, batch->lengths, batch->count * sizeof *lengths);
        all.count += batch->count;
    }
    const hr_status status = run(joined, model, &all, error);
    for (size_t i = 0, text = 0; status == HR_OK && i < joined->count; i++) {
        const hr_batch *batch = &joined->tickets[i]->job->batch;
        memcpy(batch->results, all.results + text * size, batch->count * size * sizeof *all.results);
        memcpy(batch->options.token_counts, token_counts + text, batch->count * sizeof *token_counts);
        text += batch->count;
    }
    free(all.results);
    return status;
}
