/* Which replies get drafts, how long those are, and what is kept of them.
 *
 * Costs are in plain steps. They are constants and not timings, so equal calls make equal drafts. */
#include "engine/draft.h"

#include "base/bytes.h"
#include "base/numbers.h"
#include "engine/draft_model.h"
#include "engine/model.h"
#include "engine/sequence.h"

enum { MAX_STEP_DRAFTS = 64 }; /* tokens; each may need a row of logits */

static const char *const DRAFTS_BY_DEFAULT[] = {"cpu", "cuda"}; /* back ends */

static const double TOKEN_COST = 0.25; /* of each token of a step after the first, where all use the same weights */
static const double NEW_EXPERTS = 0.6; /* the share of a token's experts that those before it did not choose */
static const double START_COST = 0.25; /* of leaving the kernels for one token */
static const double REREADS = 0.5;     /* the share of drafted tokens that a model with state reads a second time */

/* A draft model's guesses cannot be checked for nothing. It may lose so much at first, and so much for each token. */
static const double FIRST_LOSS = 4, TOKEN_LOSS = 0.01;
static const double MOST_GAIN = 16; /* so that a good start does not pay for a long bad end */
static const double MODEL_PRIOR = 0.75, MODEL_PRIOR_WEIGHT = 4, MODEL_MEMORY = 0.95;

static double token_cost(const hr_model *model)
{
    const hr_plan *plan = &model->plan;
    uint64_t chosen = 0;
    for (size_t i = 0; i < plan->op_count; i++) {
        const hr_experts_op *op = &plan->ops[i].experts;
        if (plan->ops[i].kind == HR_OP_EXPERTS)
            chosen += op->used * (2 * hr_matrix_bytes(&plan->matrices[op->up.first]) +
                                  hr_matrix_bytes(&plan->matrices[op->down.first]));
    }
    const double once = TOKEN_COST + (1 - TOKEN_COST) * NEW_EXPERTS * (double)chosen / (double)model->bytes_per_token;
    return plan->state_count > 0 ? once * (1 + REREADS) : once;
}

static bool drafts_by_default(const hr_backend *backend)
{
    for (size_t i = 0; i < HR_COUNT(DRAFTS_BY_DEFAULT); i++)
        if (strcmp(backend->name, DRAFTS_BY_DEFAULT[i]) == 0)
            return true;
    return false;
}

hr_status hr_draft_open(hr_model *model, const hr_model_options *options, hr_error *error)
{
    const char *name = options->draft != NULL ? options->draft : "auto";
    const bool generates = model->pooling.task == HR_TASK_GENERATE;
    model->drafter.is_asked_for = options->draft != NULL;
    model->drafter.token_cost = token_cost(model);
    if (strcmp(name, "none") == 0)
        return HR_OK;
    if (strcmp(name, "auto") == 0) {
        model->drafter.is_on = generates && drafts_by_default(model->device->backend);
        return HR_OK;
    }
    if (name[0] == '\0')
        return hr_fail(error, HR_ERROR_ARGUMENT, "draft is empty; give auto, none, ngram or a model's path");
    if (!generates)
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "%s: draft is \"%.100s\", but it was not opened to generate; leave it out, or give none",
                       model->source->path, name);
    model->drafter.is_on = true;
    return strcmp(name, "ngram") == 0 ? HR_OK : hr_draft_model_open(model, options, error);
}

/* Planning */

/* A draft stays in the page that the reply's own token has. So it takes no memory, and can pause nobody. */
static size_t longest_draft(const hr_sequence *sequence)
{
    const hr_kv_text *text = &sequence->text;
    if (sequence->planned != 1 || text->computed + 1 != text->length || text->length == sequence->prompt_length)
        return 0;
    const size_t max_tokens = sequence->reply.sampling.max_tokens;
    size_t left = sequence->model->context - text->length;
    if (max_tokens != 0)
        left = hr_min(left, max_tokens - (text->length - sequence->prompt_length));
    return hr_min(hr_min(left - 1, HR_MAX_DRAFT), HR_PAGE_TOKENS - 1 - text->computed % HR_PAGE_TOKENS);
}

/* What one more token costs, over the mean cost of a step's tokens. One that is less likely to be kept is a loss. */
static double least_chance(const hr_model *model, size_t load)
{
    const double cost = model->drafter.token_cost;
    return cost * (double)load / (1 + cost * (double)(load - 1));
}

static size_t draft_from_ngrams(hr_sequence *sequence, size_t load, size_t most)
{
    hr_draft *draft = &sequence->draft;
    const double least = least_chance(sequence->model, load);
    double expected = 0;
    hr_ngram_follow(&draft->ngram, sequence->text.tokens, sequence->text.length);
    const size_t count = hr_ngram_draft(&draft->ngram, sequence->text.tokens, least, most, draft->tokens, &expected);
    return expected >= START_COST + least * (double)count ? count : 0;
}

/* A step of the draft model. */
static double model_cost(const hr_model *model)
{
    return (double)model->drafter.model->bytes_per_token / (double)model->bytes_per_token;
}

/* For the draft model to catch up with the reply. */
static double reading_cost(const hr_sequence *sequence)
{
    const size_t read_to = sequence->draft.read_to;
    return read_to != 0 ? model_cost(sequence->model) * TOKEN_COST * (double)(sequence->text.length - read_to - 1) : 0;
}

static size_t wanted_from_model(const hr_sequence *sequence, size_t load, size_t most)
{
    if (sequence->model->drafter.model == NULL)
        return 0;
    const hr_draft *draft = &sequence->draft;
    const double step = model_cost(sequence->model), least = least_chance(sequence->model, load);
    const double hit = (draft->hits + MODEL_PRIOR_WEIGHT * MODEL_PRIOR) / (draft->guesses + MODEL_PRIOR_WEIGHT);
    const double allowed = FIRST_LOSS + TOKEN_LOSS * (double)(sequence->text.length - sequence->prompt_length);
    if (reading_cost(sequence) - draft->gain >= allowed || (load > 1 && hit < least))
        return 0;
    size_t count = 1;
    for (double chance = hit * hit; count < most && chance >= least + step; chance *= hit)
        count++;
    return count;
}

static size_t planned_tokens(const hr_model *model)
{
    size_t load = 0;
    const hr_sequence *sequence = NULL;
    TAILQ_FOREACH (sequence, &model->scheduler.running, link)
        load += sequence->planned;
    return load;
}

bool hr_draft_is_due(hr_model *model)
{
    const size_t load = planned_tokens(model);
    hr_sequence *sequence = NULL;
    TAILQ_FOREACH (sequence, &model->scheduler.running, link) {
        const size_t most = hr_min(longest_draft(sequence), model->batch - load);
        if (most > 0 && (draft_from_ngrams(sequence, load, most) > 0 || wanted_from_model(sequence, load, most) > 0))
            return true;
    }
    return false;
}

void hr_draft_plan(hr_model *model)
{
    const size_t load = planned_tokens(model);
    size_t room = hr_min(model->batch - load, MAX_STEP_DRAFTS), ordered = 0;
    hr_sequence *sequence = NULL;
    TAILQ_FOREACH (sequence, &model->scheduler.running, link) {
        hr_draft *draft = &sequence->draft;
        const size_t most = hr_min(longest_draft(sequence), room);
        if (most == 0)
            continue;
        draft->count = draft_from_ngrams(sequence, load, most);
        draft->wanted = draft->count == 0 ? wanted_from_model(sequence, load, most) : 0;
        if (draft->wanted > 0) {
            draft->gain -= reading_cost(sequence) + model_cost(model) * (double)draft->wanted;
            draft->read_to = sequence->text.length;
        }
        room -= draft->count + draft->wanted;
        ordered = hr_max(ordered, draft->wanted);
    }
    if (ordered > 0)
        hr_draft_model_run(model, ordered);
}

/* Checking */

hr_status hr_draft_history(hr_sequence *sequence, hr_history *history, hr_error *error)
{
    hr_kv_text *text = &sequence->text;
    const hr_draft *draft = &sequence->draft;
    if (!HR_GROW(text->tokens, text->capacity, text->length + draft->count))
        return hr_fail_memory(error);
    memcpy(text->tokens + text->length, draft->tokens, draft->count * sizeof *draft->tokens);
    *history = hr_sequence_history(sequence);
    history->length += draft->count;
    return HR_OK;
}

static void record(hr_drafter *drafter, hr_draft *draft, size_t accepted)
{
    drafter->drafted += draft->count;
    drafter->accepted += accepted;
    const double gain = draft->gain + (double)accepted - START_COST - drafter->token_cost * (double)draft->count;
    draft->gain = gain < MOST_GAIN ? gain : MOST_GAIN;
    if (draft->wanted == 0)
        return;
    draft->guesses = draft->guesses * MODEL_MEMORY + (double)hr_min(accepted + 1, draft->count);
    draft->hits = draft->hits * MODEL_MEMORY + (double)accepted;
}

/* A run leaves recurrent state only at its end. So if a guess was wrong, the text keeps the state from before the run,
 * and its next run reads the right guesses again. */
void hr_draft_advance(hr_sequence *sequence, const int32_t *best, const float *logits)
{
    hr_model *model = sequence->model;
    hr_draft *draft = &sequence->draft;
    hr_kv_text *text = &sequence->text;
    size_t accepted = 0;
    for (size_t row = 0;; row++) {
        const size_t position = text->length;
        const float *own = logits != NULL ? logits + row * model->plan.vocabulary : NULL;
        if (model->kv.has_state)
            hr_sequence_take_ahead(sequence, best + row, own);
        else
            hr_sequence_advance(sequence, 1, best + row, own);
        if (row == draft->count || text->length == position || text->tokens[position] != draft->tokens[row])
            break;
        accepted++;
        /* A form may bind the reply from any token on, and its mask needs logits that the step may not have made. */
        if (!sequence->running || (logits == NULL && hr_sequence_needs_logits(sequence)))
            break;
    }
    if (model->kv.has_state) {
        const size_t run = 1 + draft->count;
        hr_kv_advance(&model->kv, text, sequence->running && text->length > text->computed + run ? run : 0);
    }
    record(&model->drafter, draft, accepted);
}
