/* From a model's plan to its program: its sizes, its placement, and the room for its KV cache. */
#include "base/numbers.h"
#include "engine/draft_model.h"
#include "engine/kv_choice.h"
#include "engine/kv_limit.h"
#include "engine/model.h"
#include "engine/quantize_load.h"
#include "engine/split.h"
#include "models/lora.h"

enum {
    DEFAULT_BATCH = 512,
    MAX_BATCH = 8192, /* a larger step gains no speed and changes no result, but takes memory */
};

static uint64_t vector_bytes(const hr_plan *plan)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan->vector_count; i++)
        bytes += plan->vectors[i].count * sizeof(float);
    return bytes;
}

static uint64_t weight_bytes(const hr_plan *plan)
{
    uint64_t bytes = vector_bytes(plan);
    for (size_t i = 0; i < plan->matrix_count; i++)
        bytes += hr_matrix_bytes(&plan->matrices[i]);
    return bytes;
}

/* Of the experts that a token does not choose. */
static uint64_t idle_bytes(const hr_plan *plan, const hr_experts_op *op)
{
    const hr_expert_weights *kinds[] = {&op->gate, &op->up, &op->down};
    uint64_t bytes = 0;
    for (size_t i = 0; i < HR_COUNT(kinds); i++) {
        const hr_matrix *matrix = &plan->matrices[kinds[i]->first];
        bytes += hr_matrix_bytes(matrix) + (kinds[i]->bias != HR_NONE ? matrix->rows * sizeof(float) : 0);
    }
    return bytes * (plan->slot_widths[op->scores] - op->used);
}

static uint64_t bytes_per_token(const hr_plan *plan)
{
    uint64_t bytes = vector_bytes(plan);
    for (size_t i = 0; i < plan->matrix_count; i++) {
        const hr_matrix *matrix = &plan->matrices[i];
        bytes += plan->multiplied[i] ? hr_matrix_bytes(matrix) : hr_row_bytes(matrix->type, matrix->columns);
    }
    for (size_t i = 0; i < plan->op_count; i++)
        if (plan->ops[i].kind == HR_OP_EXPERTS)
            bytes -= idle_bytes(plan, &plan->ops[i].experts);
    return bytes;
}

/* A default limit gives way to one text, if the device has the memory now. */
hr_status hr_model_check_room(hr_model *model, size_t length, hr_error *error)
{
    hr_kv *kv = &model->kv;
    const uint64_t needed = hr_kv_needed_bytes(kv, length);
    if (needed <= kv->limit)
        return HR_OK;
    const uint64_t room = model->has_kv_limit ? kv->limit : hr_placement_kv_room(model);
    if (needed <= room) {
        hr_kv_set_limit(kv, hr_max(needed, hr_placement_kv_limit(model, room)), model->context);
        return HR_OK;
    }
    return hr_fail(error, model->has_kv_limit ? HR_ERROR_LIMIT : HR_ERROR_MEMORY,
                   "a text of %zu tokens needs %.3f MB of KV cache, but %s %.3f MB, which holds %zu tokens; %s", length,
                   (double)needed / 1e6, model->has_kv_limit ? "the limit is" : "the device has room for",
                   (double)room / 1e6, hr_kv_longest(kv, room, model->context),
                   model->has_kv_limit ? "shorten it, or raise the limit" : "shorten it, or free some memory");
}

/* A larger step takes more working memory and more pages for a window, so it is only for where nothing is short. */
static size_t usual_batch(const hr_model *model, const hr_model_options *options)
{
    const uint64_t ample = (uint64_t)16 << 30;
    hr_device *device = model->device;
    if (device->best_batch == 0 || device->memory_cap != 0 || options->kv_limit != 0)
        return DEFAULT_BATCH;
    return device->backend->memory_available(device) >= model->weight_bytes + ample ? device->best_batch
                                                                                    : DEFAULT_BATCH;
}

hr_status hr_model_measure(hr_model *model, const hr_model_options *options, hr_error *error)
{
    const hr_plan *plan = &model->plan;
    if (options->context > plan->context)
        return hr_fail(error, HR_ERROR_LIMIT,
                       "%s: a context of %zu tokens was asked for, but the model's own is %zu; ask for no more",
                       model->source->path, options->context, plan->context);
    model->context = options->context != 0 ? options->context : hr_pooling_context(&model->pooling, plan->context);
    model->weight_bytes = weight_bytes(plan);
    model->batch = options->batch != 0 ? hr_min(options->batch, MAX_BATCH) : usual_batch(model, options);
    if (model->pooling.is_bidirectional)
        model->batch = hr_max(model->batch, model->context);
    model->limits = (hr_program_options){model->batch, model->context, options->precision};
    HR_TRY(hr_kv_choose(options, &model->limits.kv, error));
    HR_TRY(hr_kv_check_device(model->device->backend, &model->limits, error));
    model->bytes_per_token = bytes_per_token(plan);
    HR_TRY(hr_template_exists(model->source, &model->has_chat_template, error));
    return hr_place_model(model, options, error);
}

static hr_status create_program(hr_model *model, size_t threads, hr_error *error)
{
    model->runner = model->device->backend;
    if (!model->placement.is_cut)
        return model->runner->program_create(model->device, &model->plan, &model->limits, &model->program, error);
    return hr_split_create(model->device, threads, &model->plan, model->placement.share, &model->limits, &model->runner,
                           &model->program, error);
}

static hr_status limit_cache(hr_model *model, uint64_t limit, hr_error *error)
{
    hr_kv_init(&model->kv, model->runner, model->program, &model->plan, &model->limits);
    model->has_kv_limit = limit != 0;
    if (limit == 0)
        limit = hr_placement_kv_limit(model, hr_placement_kv_room(model));
    hr_kv_set_limit(&model->kv, hr_min(limit, model->placement.capped_kv_room), model->context);
    if (model->drafter.model != NULL)
        hr_draft_model_limit(model);
    return model->has_kv_limit ? hr_model_check_room(model, hr_min(model->context, HR_PAGE_TOKENS), error) : HR_OK;
}

hr_status hr_model_load(hr_model *model, const hr_model_options *options, hr_error *error)
{
    const hr_plan *plan = &model->plan;
    HR_TRY(hr_model_measure(model, options, error));
    HR_TRY(hr_suppressed_read(model->source, plan->vocabulary, &model->plan.arena, &model->suppressed, error));

    /* The tokenizer goes first, so that the tree of its JSON is gone before the weights arrive. */
    HR_TRY(hr_tokenizer_load(model->source, &model->tokenizer, error));
    if (model->pooling.appends_end)
        hr_tokenizer_append_end(model->tokenizer);
    HR_TRY(hr_draft_open(model, options, error));
    if (model->drafter.model != NULL)
        HR_TRY(hr_place_model(model, options, error));
    HR_TRY(create_program(model, options->threads, error));
    HR_TRY(hr_quantize_plan_status(model->source, plan, error));
    for (size_t i = 0; i < model->adapter_count; i++)
        hr_adapter_release(&model->adapters[i]);
    HR_TRY(limit_cache(model, options->kv_limit, error));
    HR_TRY(hr_sampler_init(&model->sampler, plan->vocabulary, error));
    return hr_scheduler_init(&model->scheduler, model->batch, error);
}
