/* What a model is opened for, and so how its plan ends: in the head, in its last hidden state, or in a classifier. */
#include "models/pooling_files.h"

#include "base/numbers.h"

const char *const hr_task_names[] = {"generate", "embed", "rerank"};
const char *const hr_pooling_names[] = {"none", "mean", "cls", "last"};

static const hr_module classifier = {"cls.output", "classifier", HR_BIASED};
static const hr_module decoder_classifier = {"cls.output", "score"};

const char *hr_keep_text(hr_loader *loader, const char *text, size_t length)
{
    char *copy = hr_loader_alloc(loader, length + 1, 1);
    return copy ? memcpy(copy, text, length) : "";
}

static bool has_classifier(const hr_loader *loader)
{
    if (loader->is_gguf)
        return hr_has_module(loader, &classifier, 0);
    const hr_json *classes = hr_json_get(loader->source->config, "architectures");
    return hr_json_is(classes, HR_JSON_ARRAY) && classes->count > 0 &&
           hr_ends_with(hr_json_string(&classes->items[0], ""), "ForSequenceClassification");
}

static void check_prompts(hr_loader *loader)
{
    const hr_pooling *pooling = &loader->shape->pooling;
    const char *name = pooling->default_prompt;
    for (size_t i = 0; name && i < pooling->prompt_count; i++)
        if (strcmp(pooling->prompts[i].name, name) == 0)
            return;
    if (name)
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "its default prompt \"%s\" is not among its prompts; correct its settings",
                       hr_printable(name, strlen(name)).text);
}

/* Reads what the files declare, and gives the task that they are for. */
static hr_task_kind read_declared(hr_loader *loader, bool has_head)
{
    hr_pooling *pooling = &loader->shape->pooling;
    const bool classifies = has_classifier(loader), is_encoder = loader->family->is_encoder;
    (loader->is_gguf ? hr_read_pooling_gguf : hr_read_pooling_folder)(loader, classifies);
    check_prompts(loader);
    pooling->is_headless |= !has_head;
    pooling->is_bidirectional = is_encoder;
    if (classifies)
        pooling->mode = is_encoder ? HR_POOL_CLS : HR_POOL_LAST;
    else if (loader->options.pooling != HR_POOL_UNSTATED)
        pooling->mode = loader->options.pooling;
    else if (is_encoder && pooling->mode == HR_POOL_UNSTATED)
        pooling->mode = HR_POOL_MEAN; /* as sentence-transformers does */
    if (pooling->mode == HR_POOL_UNSTATED) {
        *pooling = (hr_pooling){0};
        return HR_TASK_GENERATE;
    }
    if (pooling->dense_count > 0)
        hr_loader_not_in_gguf(loader, "Dense module");
    if (loader->metadata && loader->status == HR_OK)
        hr_export_pooling(loader, classifies);
    return classifies ? HR_TASK_RERANK : HR_TASK_EMBED;
}

/* For a model that can generate. If we cannot honour its pooling, it is described and converted as one with none. */
static hr_task_kind try_declared(hr_loader *loader)
{
    hr_error *error = loader->error;
    loader->error = NULL;
    const hr_task_kind own = read_declared(loader, true);
    loader->error = error;
    if (loader->status == HR_OK)
        return own;
    loader->status = loader->status == HR_ERROR_MEMORY ? hr_fail_memory(error) : HR_OK;
    loader->shape->pooling = (hr_pooling){0};
    return HR_TASK_GENERATE;
}

static void fail_task(hr_loader *loader, hr_task_kind asked, hr_task_kind own)
{
    if (own == HR_TASK_RERANK)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED, "it is a reranker, so it cannot %s; use it to rerank",
                       hr_task_names[asked]);
    else if (asked == HR_TASK_GENERATE)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "it is an embedder with no head, so it cannot generate; use it to embed");
    else if (asked == HR_TASK_EMBED)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "it declares no pooling, so it may not be trained to embed; to embed with it anyway, choose a "
                       "pooling: last, mean or cls");
    else
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "it has no classifier, so it cannot rerank; use a cross-encoder (ForSequenceClassification)");
}

bool hr_choose_task(hr_loader *loader, bool has_head)
{
    const hr_build_options *options = &loader->options;
    hr_pooling *pooling = &loader->shape->pooling;
    const bool can_generate = has_head && !loader->family->is_encoder && !has_classifier(loader) &&
                              !hr_load_flag(loader, (hr_key){.gguf = "pooling.headless"}, false);
    const bool may_generate = can_generate && options->task == HR_TASK_GENERATE;
    const bool generates = may_generate && !options->prefers_declared;
    /* What is declared for embedding must not keep a model from generating, but an export carries it along. */
    if (loader->status != HR_OK || (generates && !loader->metadata))
        return true;
    const hr_task_kind own = may_generate ? try_declared(loader) : read_declared(loader, has_head);
    pooling->task = generates ? HR_TASK_GENERATE : own;
    if (options->has_task && options->task != pooling->task)
        fail_task(loader, options->task, own);
    return pooling->task == HR_TASK_GENERATE;
}

/* Gives the number of labels: one score, or those of "yes" and "no". */
static size_t count_labels(hr_loader *loader)
{
    const hr_gguf_value *labels = hr_gguf_setting(loader, "classifier.output_labels");
    const hr_json *named = hr_json_get(loader->source->config, "id2label");
    size_t count = labels ? labels->count : 1;
    if (!loader->is_gguf)
        count = hr_json_is(named, HR_JSON_OBJECT)
                    ? named->count
                    : hr_load_count(loader, (hr_key){NULL, "num_labels", loader->source->config}, 2, INT32_MAX);
    if (count == 2 && strcmp(hr_load_text(loader, (hr_key){.gguf = "classifier.output_labels"}, "").text, "yes") == 0) {
        loader->shape->pooling.has_sigmoid = true; /* which makes it their softmax */
        return count;
    }
    if (count != 1)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "its classifier has %zu labels, and a reranker has one score; use another model", count);
    return 1;
}

static hr_slot add_classifier(hr_loader *loader, hr_slot in)
{
    const size_t labels = count_labels(loader);
    const char *prefix = loader->prefix;
    loader->prefix = ""; /* it sits beside the text model */
    const hr_projection weights = hr_load_projection(
        loader, loader->family->is_encoder ? &classifier : &decoder_classifier, 0, labels, loader->shape->hidden);
    loader->prefix = prefix;
    const hr_slot scores = hr_plan_slot(loader->plan, labels);
    hr_plan_matmul(loader->plan, (hr_matmul_op){scores, in, weights});
    return scores;
}

void hr_end_plan(hr_loader *loader, hr_head_op head)
{
    hr_pooling *pooling = &loader->shape->pooling;
    if (pooling->task == HR_TASK_GENERATE) {
        hr_plan_head(loader->plan, head);
        return;
    }
    const bool ranks = pooling->task == HR_TASK_RERANK;
    hr_plan_output(loader->plan, (hr_output_op){ranks ? add_classifier(loader, head.in) : head.in});
    pooling->size = ranks                  ? 1
                    : pooling->dense_count ? pooling->dense[pooling->dense_count - 1].rows
                                           : loader->shape->hidden;
}
