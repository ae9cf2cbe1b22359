/* The table of families, and building or exporting a source with the one that it names. */
#include "models/tensors.h"

#include <stdio.h>

#include "base/numbers.h"

extern const hr_family hr_llama;
extern const hr_family hr_gemma1, hr_gemma2, hr_gemma3, hr_gemma4;
extern const hr_family hr_gpt2;
extern const hr_family hr_qwen2, hr_qwen2_moe, hr_qwen2_vl, hr_qwen3, hr_qwen3_moe, hr_qwen3_vl, hr_qwen3_vl_moe;
extern const hr_family hr_bert;
extern const hr_family hr_qwen35, hr_qwen35_moe, hr_qwen3_next;
extern const hr_family hr_gpt_oss;
extern const hr_family hr_phi3;

static const hr_family *const families[] = {
    &hr_llama,        /* and SmolLM, Mistral and Mixtral */
    &hr_gemma1,       /* and CodeGemma */
    &hr_gemma2,       /* with soft caps */
    &hr_gemma3,       /* with or without its image encoder */
    &hr_gemma4,       /* dense, E2B and E4B, or with experts */
    &hr_gpt2,         /* and DistilGPT2 */
    &hr_qwen2,        /* and 1.5 and 2.5 */
    &hr_qwen2_moe,    /* with a shared expert */
    &hr_qwen2_vl,     /* and 2.5, without the image encoder */
    &hr_qwen3,        /* dense */
    &hr_qwen3_moe,    /* with experts */
    &hr_qwen3_vl,     /* without the image encoder */
    &hr_qwen3_vl_moe, /* likewise */
    &hr_qwen35,       /* and later */
    &hr_qwen35_moe,   /* with experts */
    &hr_qwen3_next,   /* their forerunner */
    &hr_gpt_oss,      /* MXFP4 or not */
    &hr_phi3,         /* and 3.5, 4 and 4 mini */
    &hr_bert,         /* which embeds or reranks */
};

bool hr_family_skips(const hr_model_shape *shape, const char *name)
{
    const hr_family *family = shape->definition;
    for (size_t i = 0; i < HR_COUNT(family->ignored) && family->ignored[i]; i++)
        if (strstr(name, family->ignored[i]))
            return true;
    return false;
}

hr_label hr_gguf_text(const hr_source *source, const char *key)
{
    const char *text = "";
    size_t cursor = 0, length = 0;
    return hr_gguf_next_string(hr_source_value(source, key), &cursor, &text, &length) ? hr_printable(text, length)
                                                                                      : (hr_label){0};
}

/* Ollama converts some models in its own way: with the image encoder inside, or with other names and settings. */
static void refuse_ollamas_form(hr_loader *loader)
{
    static const char *const telltales[] = {"blk.0.attn_sinks", "blk.0.ssm_dt"};
    const hr_source *source = loader->source;
    if (!loader->is_gguf || !hr_source_tensor(source, "token_embd.weight"))
        return;
    for (size_t i = 0; i < source->tensor_count; i++) {
        const char *name = source->tensors[i].name;
        bool tells = strncmp(name, "v.", 2) == 0;
        for (size_t t = 0; t < HR_COUNT(telltales); t++)
            tells = tells || strcmp(name, telltales[t]) == 0;
        if (tells)
            hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                           "tensor %s shows that this is Ollama's own form of GGUF, which headrace cannot run; use a "
                           "GGUF file made for llama.cpp, or the model's folder",
                           hr_printable(name, strlen(name)).text);
    }
}

static const hr_family *find_family(hr_loader *loader)
{
    const char *key = loader->is_gguf ? "general.architecture" : "model_type in config.json";
    const hr_label name = loader->is_gguf ? hr_gguf_text(loader->source, key)
                                          : hr_load_text(loader, (hr_key){.config = "model_type"}, "");
    char known[512] = "";
    for (size_t i = 0; i < HR_COUNT(families); i++) {
        const hr_family *family = families[i];
        const char *const *names = loader->is_gguf ? &family->name : family->model_types;
        for (size_t n = 0; n < (loader->is_gguf ? 1 : HR_COUNT(family->model_types)) && names[n]; n++) {
            if (strcmp(name.text, names[n]) == 0)
                return family;
            (void)snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", *known ? ", " : "", names[n]);
        }
    }
    if (*name.text)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "%s is \"%s\", an architecture that headrace cannot run; it runs %s", key, name.text, known);
    else
        hr_loader_fail(loader, HR_ERROR_FORMAT, "%s is missing; it must be one of %s", key, known);
    return NULL;
}

/* What no family runs, said before it can show as a missing tensor or, worse, not at all. */
static void refuse_variants(hr_loader *loader)
{
    if (strcmp(hr_gguf_text(loader->source, "general.type").text, "adapter") == 0)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "it is an adapter, not a model; give its base model, and this file with --lora");
    if (!loader->family->has_experts) {
        hr_refuse_setting(loader, (hr_key){"expert_count", "num_local_experts"}, "experts in a dense architecture");
        hr_refuse_setting(loader, (hr_key){.config = "num_experts"}, "experts in a dense architecture");
    }
    if (!hr_json_equals(hr_json_get(loader->config, "use_bidirectional_attention"), "vision")) /* images alone */
        hr_refuse_setting(loader, (hr_key){.config = "use_bidirectional_attention"}, "bidirectional attention");
    if (!loader->family->is_encoder && !hr_load_flag(loader, (hr_key){"attention.causal", "is_causal"}, true))
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "its attention is bidirectional, which headrace runs only in BERT");
}

static hr_status load(hr_loader *loader)
{
    loader->is_gguf = loader->source->format == HR_FORMAT_GGUF;
    loader->config = loader->source->config;
    refuse_ollamas_form(loader);
    loader->family = find_family(loader);
    if (!loader->family)
        return loader->status;
    const char *name = loader->family->name;
    const hr_json *text_config = hr_json_get(loader->config, "text_config");
    const bool is_nested = hr_json_is(text_config, HR_JSON_OBJECT);
    *loader->shape = (hr_model_shape){.family = name,
                                      .definition = loader->family,
                                      .gguf_order = loader->is_gguf || loader->options.gguf_order,
                                      .multimodal = is_nested || hr_json_get(loader->config, "vision_config")};
    if (is_nested)
        loader->config = text_config;
    if (loader->metadata)
        hr_gguf_put_string(loader->metadata, "general.architecture", name, strlen(name));

    refuse_variants(loader);
    hr_tensors_begin(loader);
    HR_TRY(loader->status);
    loader->family->build(loader);
    hr_tensors_end(loader);
    HR_TRY(loader->status);
    const hr_status status = hr_plan_finish(loader->plan, loader->error);
    if (status != HR_OK)
        hr_error_prefix(loader->error, "%s", loader->source->path);
    return status;
}

hr_status hr_family_build(const hr_source *source, const hr_build_options *options, hr_plan *plan,
                          hr_model_shape *shape, hr_error *error)
{
    return load(&(hr_loader){.source = source,
                             .options = options ? *options : (hr_build_options){0},
                             .plan = plan,
                             .shape = shape,
                             .error = error});
}

hr_status hr_family_export(const hr_source *source, hr_pooling_mode pooling, hr_export *model,
                           hr_gguf_metadata *metadata, hr_error *error)
{
    /* The plan is built and thrown away: what is exported is then exactly what would run. */
    hr_plan plan = {0};
    const hr_status status = load(&(hr_loader){.source = source,
                                               .options.pooling = pooling,
                                               .plan = &plan,
                                               .shape = &model->shape,
                                               .export = model,
                                               .metadata = source->format == HR_FORMAT_GGUF ? NULL : metadata,
                                               .error = error});
    model->vocabulary = plan.vocabulary;
    hr_plan_free(&plan);
    return status == HR_OK && metadata ? hr_bytes_status(&metadata->bytes, error) : status;
}
