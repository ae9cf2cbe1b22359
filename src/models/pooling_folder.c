/* Pooling as sentence-transformers saves it: modules.json lists the stages, and each has a folder with its settings. */
#include "base/numbers.h"
#include "formats/paths.h"
#include "models/pooling_files.h"

typedef struct reader {
    hr_loader *loader;
    hr_pooling *pooling;
    hr_arena arena; /* of the JSON */
} reader;

/* One file's settings. `root` is NULL if there is no such file. */
typedef struct settings {
    hr_loader *loader;
    const char *name;
    const hr_json *root;
} settings;

static settings read_file(reader *r, const char *name, hr_json_kind kind)
{
    settings s = {r->loader, name};
    if (r->loader->status == HR_OK)
        r->loader->status = hr_source_json(r->loader->source, name, &r->arena, &s.root, r->loader->error);
    if (s.root && s.root->kind != kind)
        hr_loader_fail(r->loader, HR_ERROR_FORMAT, "%s is not a JSON %s; download it again", name,
                       kind == HR_JSON_ARRAY ? "list" : "object");
    s.root = r->loader->status == HR_OK ? s.root : NULL;
    return s;
}

/* NULL if it is absent, or after a failure. */
static const hr_json *setting(settings s, const char *key, hr_json_kind kind)
{
    static const char *const kinds[HR_JSON_OBJECT + 1] = {[HR_JSON_BOOL] = "true or false",
                                                          [HR_JSON_INTEGER] = "a whole number",
                                                          [HR_JSON_STRING] = "a string",
                                                          [HR_JSON_OBJECT] = "an object"};
    const hr_json *value = hr_json_get(s.root, key);
    if (!value || value->kind == kind)
        return value;
    hr_loader_fail(s.loader, HR_ERROR_FORMAT, "%s in %s must be %s; correct it", hr_printable(key, strlen(key)).text,
                   s.name, kinds[kind]);
    return NULL;
}

static bool flag(settings s, const char *key, bool fallback)
{
    return hr_json_bool(setting(s, key, HR_JSON_BOOL), fallback);
}

static const char *text(settings s, const char *key, const char *fallback)
{
    return hr_json_string(setting(s, key, HR_JSON_STRING), fallback);
}

/* 0 if it is absent. */
static size_t count(settings s, const char *key, size_t limit)
{
    const hr_json *value = setting(s, key, HR_JSON_INTEGER);
    if (value && value->integer > 0 && (uint64_t)value->integer <= limit)
        return (size_t)value->integer;
    if (value)
        hr_loader_fail(s.loader, HR_ERROR_FORMAT, "%s in %s must be from 1 to %zu; correct it", key, s.name, limit);
    return 0;
}

static void refuse(settings s, const char *key, const char *value)
{
    hr_loader_fail(s.loader, HR_ERROR_UNSUPPORTED, "%s asks for %s%s%s, which headrace cannot run; use another model",
                   s.name, key, *value ? " " : "", hr_printable(value, strlen(value)).text);
}

/* Whether torch's activation is `wanted`. The only other one that is allowed is the identity. */
static bool is_activation(settings s, const char *path, const char *wanted)
{
    const char *name = strrchr(path, '.') ? strrchr(path, '.') + 1 : path;
    if (strcmp(name, wanted) != 0 && strcmp(name, "Identity") != 0)
        refuse(s, "the activation", path);
    return strcmp(name, wanted) == 0;
}

/* Modules */

static void set_mode(hr_pooling *pooling, settings s, const char *name)
{
    static const char *const names[] = {[HR_POOL_MEAN] = "mean", [HR_POOL_CLS] = "cls", [HR_POOL_LAST] = "lasttoken"};
    if (pooling->mode != HR_POOL_UNSTATED)
        refuse(s, "several poolings at once", "");
    for (hr_pooling_mode mode = HR_POOL_MEAN; mode <= HR_POOL_LAST; mode++)
        if (strcmp(name, names[mode]) == 0)
            pooling->mode = mode;
    if (pooling->mode == HR_POOL_UNSTATED)
        refuse(s, "the pooling", name);
}

static void read_mode(hr_pooling *pooling, settings s)
{
    static const char *const older[][2] = {{"pooling_mode_cls_token", "cls"},
                                           {"pooling_mode_mean_tokens", "mean"},
                                           {"pooling_mode_lasttoken", "lasttoken"},
                                           {"pooling_mode_max_tokens", "max"},
                                           {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
                                           {"pooling_mode_weightedmean_tokens", "weightedmean"}};
    const hr_json *modes = hr_json_get(s.root, "pooling_mode");
    if (hr_json_is(modes, HR_JSON_ARRAY)) {
        for (size_t i = 0; i < modes->count; i++)
            set_mode(pooling, s, hr_json_string(&modes->items[i], ""));
    } else if (modes) {
        set_mode(pooling, s, text(s, "pooling_mode", ""));
    }
    for (size_t i = 0; !modes && i < HR_COUNT(older); i++)
        if (flag(s, older[i][0], false))
            set_mode(pooling, s, older[i][1]);
    if (pooling->mode == HR_POOL_UNSTATED)
        pooling->mode = HR_POOL_MEAN;
}

static void read_pooling(hr_pooling *pooling, settings s)
{
    pooling->mode = s.loader->options.pooling;
    if (pooling->mode == HR_POOL_UNSTATED)
        read_mode(pooling, s);
    pooling->skips_prompt = !flag(s, "include_prompt", true);
}

static const float *read_floats(hr_loader *loader, const hr_source *source, const char *name, size_t rows,
                                size_t columns)
{
    const hr_tensor *tensor = hr_source_tensor(source, name);
    if (!tensor || !tensor->type || tensor->type->block_values != 1 || tensor->dimensions == 0 ||
        tensor->shape[tensor->dimensions - 1] != columns ||
        tensor->bytes != rows * hr_row_bytes(tensor->type, columns)) {
        hr_loader_fail(loader, HR_ERROR_FORMAT, "%s has no tensor %s of %zu by %zu floats; download it again",
                       hr_path_name(source->path), name, rows, columns);
        return NULL;
    }
    const hr_matrix matrix = {.type = tensor->type,
                              .data = tensor->data,
                              .rows = rows,
                              .columns = columns,
                              .stride = hr_row_bytes(tensor->type, columns)};
    float *values = hr_loader_alloc(loader, rows * columns, sizeof *values);
    for (size_t row = 0; values && row < rows; row++)
        hr_matrix_decode_row(&matrix, row, values + row * columns);
    return values;
}

static void read_dense(reader *r, settings s, const char *folder)
{
    hr_loader *loader = r->loader;
    hr_pooling *pooling = r->pooling;
    const size_t width = pooling->dense_count ? pooling->dense[pooling->dense_count - 1].rows : loader->shape->hidden;
    hr_dense dense = {count(s, "out_features", HR_MAX_HIDDEN), count(s, "in_features", HR_MAX_HIDDEN)};
    dense.has_tanh = is_activation(s, text(s, "activation_function", "Tanh"), "Tanh");
    if (flag(s, "use_residual", false))
        refuse(s, "use_residual", "");
    if (strcmp(text(s, "module_input_name", "sentence_embedding"), "sentence_embedding") != 0)
        refuse(s, "module_input_name", text(s, "module_input_name", ""));
    if (dense.columns != width || dense.rows == 0)
        hr_loader_fail(loader, HR_ERROR_FORMAT, "%s must have out_features, and %zu in_features; correct it", s.name,
                       width);
    const char *path = hr_path_join(&r->arena, loader->source->path, folder);
    if (!path)
        hr_loader_fail(loader, HR_ERROR_MEMORY, "out of memory");
    hr_source *source = NULL;
    if (loader->status == HR_OK)
        loader->status = hr_source_open(path, HR_SOURCE_WHOLE, &source, loader->error);
    if (!source)
        return;
    dense.weight = read_floats(loader, source, "linear.weight", dense.rows, dense.columns);
    dense.bias = flag(s, "bias", true) ? read_floats(loader, source, "linear.bias", 1, dense.rows) : NULL;
    pooling->dense[pooling->dense_count++] = dense;
    hr_source_close(source);
}

static settings read_module_file(reader *r, const char *folder)
{
    if (!hr_is_plain_name(folder, strlen(folder)))
        hr_loader_fail(r->loader, HR_ERROR_FORMAT,
                       "modules.json has the path \"%s\", which is no folder beside it; correct it",
                       hr_printable(folder, strlen(folder)).text);
    const char *name = hr_path_join(&r->arena, folder, "config.json");
    if (!name)
        hr_loader_fail(r->loader, HR_ERROR_MEMORY, "out of memory");
    const settings s = read_file(r, name ? name : "", HR_JSON_OBJECT);
    if (!s.root)
        hr_loader_fail(r->loader, HR_ERROR_IO, "%s is missing; download it with the model", s.name);
    return s;
}

/* We run a transformer and then, for an embedder, its pooling, some Dense layers and normalising, in that order. */
static void read_modules(reader *r, bool has_classifier)
{
    const settings list = read_file(r, "modules.json", HR_JSON_ARRAY);
    hr_pooling *pooling = r->pooling;
    for (size_t i = 0; list.root && i < list.root->count && r->loader->status == HR_OK; i++) {
        const settings module = {r->loader, list.name, &list.root->items[i]};
        const char *type = text(module, "type", ""), *folder = text(module, "path", "");
        const char *name = strncmp(type, "sentence_transformers.", strlen("sentence_transformers.")) == 0
                               ? strrchr(type, '.') + 1
                               : "";
        const bool is_pooled = pooling->mode != HR_POOL_UNSTATED && !pooling->normalizes;
        if (strcmp(name, "Pooling") == 0 && i == 1 && !has_classifier)
            read_pooling(pooling, read_module_file(r, folder));
        else if (strcmp(name, "Dense") == 0 && is_pooled && pooling->dense_count < HR_MAX_DENSE)
            read_dense(r, read_module_file(r, folder), folder);
        else if (strcmp(name, "Normalize") == 0 && is_pooled)
            pooling->normalizes = true;
        else if (i == 0 ? strcmp(name, "Transformer") != 0 : strcmp(name, "Dropout") != 0)
            refuse(list, "the module", type);
    }
}

/* What is done to a text */

static void read_prompts(reader *r, settings s)
{
    hr_pooling *pooling = r->pooling;
    const settings prompts = {r->loader, s.name, setting(s, "prompts", HR_JSON_OBJECT)};
    const char *usual = text(s, "default_prompt_name", NULL);
    pooling->default_prompt = usual ? hr_keep_text(r->loader, usual, strlen(usual)) : NULL;
    if (!prompts.root)
        return;
    if (prompts.root->count > HR_MAX_PROMPTS)
        hr_loader_fail(r->loader, HR_ERROR_LIMIT, "%s has more than %d prompts; remove some", s.name, HR_MAX_PROMPTS);
    pooling->prompts = hr_loader_alloc(r->loader, HR_MAX_PROMPTS, sizeof *pooling->prompts);
    for (size_t i = 0; i < prompts.root->count && r->loader->status == HR_OK; i++) {
        const char *name = prompts.root->members[i].key.string, *prompt = text(prompts, name, "");
        pooling->prompts[pooling->prompt_count++] = (hr_named_prompt){hr_keep_text(r->loader, name, strlen(name)),
                                                                      hr_keep_text(r->loader, prompt, strlen(prompt))};
    }
}

static void read_text_settings(reader *r)
{
    hr_pooling *pooling = r->pooling;
    const settings own = read_file(r, "sentence_bert_config.json", HR_JSON_OBJECT);
    const settings tokenizer = read_file(r, "tokenizer_config.json", HR_JSON_OBJECT);
    pooling->limit = count(own, "max_seq_length", HR_MAX_CONTEXT);
    /* A tokenizer with no limit has a huge number here. */
    const int64_t most = hr_json_integer(hr_json_get(tokenizer.root, "model_max_length"), 0);
    if (pooling->limit == 0 && most > 0 && most <= HR_MAX_CONTEXT)
        pooling->limit = (size_t)most;
    pooling->lowercases = flag(own, "do_lower_case", false);
    pooling->appends_end = flag(tokenizer, "add_eos_token", false);
    pooling->truncates_left = strcmp(text(tokenizer, "truncation_side", "right"), "left") == 0;

    const hr_json *more = setting(own, "processing_kwargs", HR_JSON_OBJECT);
    if (more && more->count > 0)
        refuse(own, "processing_kwargs", "");
    if (hr_json_get(hr_json_get(own.root, "modality_config"), "message"))
        refuse(own, "texts in a chat template", "(modality_config)");
}

static void read_score_settings(reader *r, settings own)
{
    const settings config = {r->loader, "config.json", r->loader->source->config};
    const settings nested = {r->loader, config.name, hr_json_get(config.root, "sentence_transformers")};
    const char *older = text(nested, "activation_fn", text(config, "sbert_ce_default_activation_function", "Sigmoid"));
    const char *newer = text(own, "activation_fn", NULL);
    r->pooling->has_sigmoid = newer ? is_activation(own, newer, "Sigmoid") : is_activation(config, older, "Sigmoid");
    const int64_t padding = hr_json_integer(hr_json_get(r->loader->config, "pad_token_id"), -1);
    r->pooling->skips_padding = !r->loader->family->is_encoder && padding >= 0 && padding <= INT32_MAX;
    r->pooling->padding = r->pooling->skips_padding ? (int32_t)padding : 0;
}

void hr_read_pooling_folder(hr_loader *loader, bool has_classifier)
{
    reader r = {loader, &loader->shape->pooling};
    read_modules(&r, has_classifier);
    if (has_classifier || loader->family->is_encoder || r.pooling->mode != HR_POOL_UNSTATED ||
        loader->options.pooling != HR_POOL_UNSTATED) {
        const settings own = read_file(&r, "config_sentence_transformers.json", HR_JSON_OBJECT);
        if (hr_json_get(own.root, "truncate_dim"))
            refuse(own, "truncate_dim", "");
        read_prompts(&r, own);
        read_text_settings(&r);
        if (has_classifier)
            read_score_settings(&r, own);
    }
    hr_arena_free(&r.arena);
}
