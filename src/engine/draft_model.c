/* The draft model is an ordinary model, with a sequence for each that it drafts for. Its own reuse of prefixes takes
 * back a wrong draft. It samples with the reply's options and seed, so both models see the same noise, and agree at a
 * temperature about as often as their distributions allow. Whatever fails in it only costs a draft. */
#include "engine/draft_model.h"

#include "base/numbers.h"
#include "engine/kv_limit.h"
#include "engine/model.h"
#include "engine/sequence.h"

/* Beside a default limit, its cache gets one part in so many: half of what that limit leaves spare. */
enum { DEFAULT_SHARE = 30 };

static hr_status compare_token(const hr_model *model, int32_t token, hr_error *error)
{
    char *ours = NULL, *theirs = NULL;
    size_t our_length = 0, their_length = 0;
    hr_status status = hr_tokenizer_bytes(model->tokenizer, token, &ours, &our_length, error);
    if (status == HR_OK)
        status = hr_tokenizer_bytes(model->drafter.model->tokenizer, token, &theirs, &their_length, error);
    if (status == HR_OK && (our_length != their_length || memcmp(ours, theirs, our_length) != 0))
        status = hr_fail(error, HR_ERROR_UNSUPPORTED,
                         "%s: its token %d is not the model's; give a draft model with the same vocabulary, or ngram",
                         model->drafter.model->source->path, token);
    hr_free(ours);
    hr_free(theirs);
    return status;
}

static hr_status check_match(const hr_model *model, hr_error *error)
{
    const hr_model *small = model->drafter.model;
    const size_t ours = hr_tokenizer_count(model->tokenizer), theirs = hr_tokenizer_count(small->tokenizer);
    /* A GGUF file lists the ids that pad its matrices, and the sizes of one family pad differently. */
    const size_t common = hr_min(ours, theirs);
    if (hr_max(ours, theirs) - common > common / 256)
        return hr_fail(
            error, HR_ERROR_UNSUPPORTED,
            "%s: it has %zu tokens, and the model %zu; give a draft model with the same vocabulary, or ngram",
            small->source->path, theirs, ours);
    for (size_t token = 0; token < common; token++)
        HR_TRY(compare_token(model, (int32_t)token, error));
    if (small->kv.has_state)
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "%s: its recurrent state cannot be taken back after a wrong draft; give another, or ngram",
                       small->source->path);
    return HR_OK;
}

hr_status hr_draft_model_open(hr_model *model, const hr_model_options *options, hr_error *error)
{
    const hr_model_options own = HR_INIT(hr_model_options, .batch = model->batch, .task = "generate", .draft = "none");
    hr_status status = hr_model_open_beside(model, options->draft, &own, &model->drafter.model, error);
    if (status == HR_OK)
        status = check_match(model, error);
    if (status != HR_OK)
        hr_error_prefix(error, "the draft model");
    return status;
}

void hr_draft_model_limit(hr_model *model)
{
    hr_model *small = model->drafter.model;
    small->has_kv_limit = true;
    /* What it took of the main cache's room could fail a reply that runs without drafts. */
    const uint64_t wanted = model->has_kv_limit ? model->kv.limit : model->kv.limit / DEFAULT_SHARE;
    hr_kv_set_limit(&small->kv, hr_min(wanted, hr_placement_spare_bytes(model) / 2), small->context);
}

static void start(hr_sequence *sequence)
{
    if (sequence->drafting == NULL &&
        hr_sequence_open(sequence->model->drafter.model, &sequence->drafting, NULL) != HR_OK)
        return;
    hr_sampling sampling = sequence->reply.sampling;
    sampling.size = sizeof sampling;
    sampling.max_tokens = sequence->draft.wanted;
    sampling.use_seed = true;
    sampling.form = NULL;
    sampling.logprobs = false;
    sampling.top_logprobs = sampling.prompt_logprobs = 0;
    hr_sequence_start(sequence->drafting, sequence->text.tokens, sequence->text.length, &sampling, NULL);
    sequence->drafting->reply_start = sequence->prompt_length;
}

static void collect(hr_sequence *sequence)
{
    hr_draft *draft = &sequence->draft;
    const hr_piece *piece = NULL;
    while (hr_sequence_poll(sequence->drafting, &piece, NULL) == HR_OK && piece != NULL &&
           (size_t)piece->token < sequence->model->plan.vocabulary)
        draft->tokens[draft->count++] = piece->token;
    hr_sequence_stop(sequence->drafting);
}

void hr_draft_model_run(hr_model *model, size_t longest)
{
    hr_sequence *sequence = NULL;
    TAILQ_FOREACH (sequence, &model->scheduler.running, link)
        if (sequence->draft.wanted > 0)
            start(sequence);
    /* A long prompt is read over several of these calls, so that no step keeps the other replies waiting for it. */
    for (size_t step = 0; step <= longest; step++)
        hr_model_step(model->drafter.model, NULL);
    TAILQ_FOREACH (sequence, &model->scheduler.running, link)
        if (sequence->draft.wanted > 0)
            collect(sequence);
}
