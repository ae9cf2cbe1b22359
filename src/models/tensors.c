/* Finding a model's tensors, checking their types and shapes, and handing them to the plan and to an export. */
#include "models/loader.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

/* One tensor, by its name in the source and in GGUF. */
typedef struct tensor_names {
    hr_label stored, gguf;
} tensor_names;

static hr_label expand(const char *prefix, const char *pattern, size_t layer, const char *suffix)
{
    hr_label name = {0};
    const char *mark = strchr(pattern, '#');
    if (mark)
        (void)snprintf(name.text, sizeof name.text, "%s%.*s%zu%s%s", prefix, (int)(mark - pattern), pattern, layer,
                       mark + 1, suffix);
    else
        (void)snprintf(name.text, sizeof name.text, "%s%s%s", prefix, pattern, suffix);
    return name;
}

static tensor_names names_of(const hr_loader *loader, const hr_module *module, size_t layer, const char *suffix)
{
    const hr_label gguf = expand("", module->gguf, layer, suffix);
    return (tensor_names){loader->is_gguf ? gguf : expand(loader->prefix, module->folder, layer, suffix), gguf};
}

static bool exists(const hr_loader *loader, const tensor_names *names)
{
    return hr_source_tensor(loader->source, names->stored.text) != NULL;
}

/* Whether the module has a trait that tells a folder from GGUF, and comes from a folder. */
static bool in_folder(const hr_loader *loader, const hr_module *module, unsigned trait)
{
    return !loader->is_gguf && (module->traits & trait) != 0;
}

/* GGUF writers add and drop outer dimensions of 1. */
static bool has_shape(const hr_tensor *tensor, size_t lines, size_t length)
{
    const size_t n = tensor->dimensions;
    for (size_t i = 0; i + 2 < n; i++)
        if (tensor->shape[i] != 1)
            return false;
    return n >= 1 && tensor->shape[n - 1] == length && (n >= 2 ? tensor->shape[n - 2] : 1) == lines;
}

static void fail_shape(hr_loader *loader, const hr_tensor *tensor, size_t lines, size_t length)
{
    char found[HR_MAX_DIMENSIONS * 24] = "", wanted[48];
    for (size_t i = 0; i < tensor->dimensions; i++)
        (void)snprintf(found + strlen(found), sizeof found - strlen(found), "%s%zu", i ? ", " : "", tensor->shape[i]);
    if (lines == 1)
        (void)snprintf(wanted, sizeof wanted, "%zu", length);
    else
        (void)snprintf(wanted, sizeof wanted, "%zu, %zu", lines, length);
    hr_loader_fail(loader, HR_ERROR_FORMAT,
                   "tensor %s has shape [%s], but %s calls for [%s]; check that both belong to the same model",
                   tensor->name, found, loader->is_gguf ? "the metadata" : "config.json", wanted);
}

static void count_tensor(hr_loader *loader, const hr_tensor *tensor, uint64_t values)
{
    hr_model_shape *shape = loader->shape;
    size_t i = 0;
    while (i < shape->type_count && shape->types[i].type != tensor->type)
        i++;
    shape->type_count = hr_max(shape->type_count, i + 1);
    shape->types[i].type = tensor->type;
    shape->types[i].tensors++;
    shape->types[i].bytes += tensor->bytes;
    shape->parameters += values;
}

/* Every tensor that a model uses passes through here. */
static bool take(hr_loader *loader, const char *name, size_t rows, size_t columns, bool transposed, hr_matrix *matrix)
{
    const size_t lines = transposed ? columns : rows, length = transposed ? rows : columns;
    const hr_tensor *tensor = hr_source_tensor(loader->source, name);
    if (!tensor)
        hr_loader_fail(loader, HR_ERROR_FORMAT, "tensor %s is missing; convert or download the model again", name);
    else if (!tensor->type)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "tensor %s has type %s, which headrace cannot run; use a Q4_K_M, Q8_0 or BF16 file", name,
                       tensor->type_name);
    else if (!has_shape(tensor, lines, length))
        fail_shape(loader, tensor, lines, length);
    if (!tensor || loader->status != HR_OK)
        return false;
    loader->used[tensor - loader->source->tensors] = true;
    count_tensor(loader, tensor, (uint64_t)rows * columns);
    *matrix = (hr_matrix){.type = tensor->type,
                          .data = tensor->data,
                          .rows = rows,
                          .columns = columns,
                          .stride = hr_row_bytes(tensor->type, length),
                          .transposed = transposed,
                          .mapped = true};
    return true;
}

/* Exporting */

static void export_tensor(hr_loader *loader, const char *name, hr_export_tensor tensor)
{
    hr_export *export = loader->export;
    tensor.name = hr_arena_string(&export->arena, name, strlen(name));
    if (tensor.name)
        export->tensors[export->tensor_count++] = tensor;
    else
        hr_loader_fail(loader, HR_ERROR_MEMORY, "out of memory");
}

/* `interleave` is as in hr_export_tensor. */
static void export_vector(hr_loader *loader, const char *name, const float *values, size_t count, size_t interleave)
{
    if (!loader->export || loader->status != HR_OK)
        return;
    float *copy = hr_arena_alloc(&loader->export->arena, count, sizeof *copy);
    if (!copy) {
        hr_loader_fail(loader, HR_ERROR_MEMORY, "out of memory");
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const size_t in_head = interleave ? i % interleave : 0;
        copy[i] = values[i - in_head + in_head / 2 + in_head % 2 * (interleave / 2)];
    }
    const hr_matrix matrix = {.type = hr_type_find(HR_F32),
                              .data = (const uint8_t *)copy,
                              .rows = 1,
                              .columns = count,
                              .stride = count * sizeof *copy};
    export_tensor(loader, name, (hr_export_tensor){.matrix = matrix, .is_vector = true});
}

void hr_export_constants(hr_loader *loader, const char *name, const float *values, size_t count)
{
    export_vector(loader, name, values, count, 0);
}

/* Loading */

static size_t interleave_of(const hr_loader *loader, const hr_module *module)
{
    return in_folder(loader, module, HR_INTERLEAVED) ? loader->shape->head_size : 0;
}

static bool load_matrix(hr_loader *loader, const hr_module *module, const tensor_names *names, size_t rows,
                        size_t columns, hr_matrix *matrix)
{
    if (!take(loader, names->stored.text, rows, columns, in_folder(loader, module, HR_TRANSPOSED), matrix))
        return false;
    if (loader->export)
        export_tensor(loader, names->gguf.text,
                      (hr_export_tensor){.matrix = *matrix, .interleave = interleave_of(loader, module)});
    return true;
}

/* The caller frees the values, which are NULL after a failure. */
static float *decode_vector(hr_loader *loader, const char *name, size_t count)
{
    hr_matrix matrix = {0};
    if (!take(loader, name, 1, count, false, &matrix))
        return NULL;
    float *values = calloc(count, sizeof *values);
    if (values)
        hr_matrix_decode_row(&matrix, 0, values);
    else
        hr_loader_fail(loader, HR_ERROR_MEMORY, "out of memory");
    return values;
}

/* The same for a module's bias, which is NULL too if it has none. */
static float *load_bias(hr_loader *loader, const hr_module *module, size_t layer, size_t count)
{
    const tensor_names names = names_of(loader, module, layer, ".bias");
    bool wanted = (module->traits & HR_BIASED) != 0;
    if (module->bias_switch)
        wanted = loader->is_gguf ? exists(loader, &names)
                                 : hr_load_flag(loader, (hr_key){.config = module->bias_switch}, false);
    float *values = wanted ? decode_vector(loader, names.stored.text, count) : NULL;
    if (values)
        export_vector(loader, names.gguf.text, values, count, interleave_of(loader, module));
    return values;
}

void hr_load_stacked(hr_loader *loader, const hr_module *module, size_t layer, const size_t *rows, size_t count,
                     size_t columns, hr_projection *parts)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += rows[i];
        parts[i] = (hr_projection){HR_NONE, HR_NONE};
    }
    const tensor_names names = names_of(loader, module, layer, ".weight");
    hr_matrix whole = {0};
    if (!load_matrix(loader, module, &names, total, columns, &whole))
        return;
    float *bias = load_bias(loader, module, layer, total);
    for (size_t i = 0, first = 0; i < count; first += rows[i++]) {
        const hr_matrix part = hr_matrix_rows(&whole, first, rows[i]);
        parts[i].weight = hr_plan_matrix(loader->plan, &part);
        if (bias)
            parts[i].bias = hr_plan_vector(loader->plan, bias + first, rows[i]);
    }
    free(bias);
}

hr_projection hr_load_projection(hr_loader *loader, const hr_module *module, size_t layer, size_t rows, size_t columns)
{
    hr_projection projection = {0};
    hr_load_stacked(loader, module, layer, &rows, 1, columns, &projection);
    return projection;
}

hr_norm_weights hr_load_scaled_norm(hr_loader *loader, const hr_module *module, size_t layer, size_t width, float scale)
{
    hr_norm_weights norm = {HR_NONE, HR_NONE};
    const tensor_names names = names_of(loader, module, layer, ".weight");
    float *weight = decode_vector(loader, names.stored.text, width);
    if (!weight)
        return norm;
    for (size_t i = 0; i < width; i++)
        weight[i] = (in_folder(loader, module, HR_ONE_PLUS) ? 1 + weight[i] : weight[i]) * scale;
    export_vector(loader, names.gguf.text, weight, width, 0);
    norm.weight = hr_plan_vector(loader->plan, weight, width);
    free(weight);

    float *bias = load_bias(loader, module, layer, width);
    if (bias)
        norm.bias = hr_plan_vector(loader->plan, bias, width);
    free(bias);
    return norm;
}

hr_norm_weights hr_load_norm(hr_loader *loader, const hr_module *module, size_t layer, size_t width)
{
    return hr_load_scaled_norm(loader, module, layer, width, 1);
}

bool hr_load_constants(hr_loader *loader, const char *name, float *values, size_t count)
{
    hr_matrix matrix = {0};
    if (!loader->is_gguf || !hr_source_tensor(loader->source, name) || !take(loader, name, 1, count, false, &matrix))
        return false;
    loader->shape->parameters -= count; /* they were not learned */
    hr_matrix_decode_row(&matrix, 0, values);
    hr_export_constants(loader, name, values, count);
    return true;
}

/* GGUF need not state the vocabulary's size, so there the embedding's rows are the authority. */
static size_t vocabulary_size(hr_loader *loader, const char *embedding, size_t default_size)
{
    if (!loader->is_gguf)
        return hr_load_count(loader, (hr_key){"vocab_size", "vocab_size"}, (int64_t)default_size, HR_MAX_VOCABULARY);
    const hr_tensor *tensor = hr_source_tensor(loader->source, embedding);
    const size_t rows = tensor && tensor->dimensions >= 2 ? tensor->shape[tensor->dimensions - 2] : 1;
    if (rows == 0 || rows > HR_MAX_VOCABULARY)
        hr_loader_fail(loader, HR_ERROR_LIMIT, "tensor %s has %zu rows, and a vocabulary has 1 to %d", embedding, rows,
                       HR_MAX_VOCABULARY);
    return rows;
}

static tensor_names head_names(const hr_loader *loader)
{
    static const hr_module head = {"output", "lm_head"};
    tensor_names names = names_of(loader, &head, 0, ".weight");
    /* The head sits beside the text model, not inside it. */
    if (!loader->is_gguf)
        names.stored = expand(strcmp(loader->prefix, "language_model.model.") == 0 ? "language_model." : "",
                              head.folder, 0, ".weight");
    return names;
}

hr_vocabulary_weights hr_load_vocabulary(hr_loader *loader, const hr_module *embedding, size_t default_size,
                                         bool tied_by_default)
{
    tensor_names table = names_of(loader, embedding, 0, ".weight");
    const tensor_names head = head_names(loader);
    const bool may_tie =
        loader->is_gguf || hr_load_flag(loader, (hr_key){.config = "tie_word_embeddings"}, tied_by_default);
    /* As in transformers, a tied pair may be stored under either name, and where both are stored both are used. */
    loader->shape->tied = may_tie && !(exists(loader, &table) && exists(loader, &head));
    if (may_tie && !loader->is_gguf && !exists(loader, &table) && exists(loader, &head))
        table.stored = head.stored;

    const size_t rows = vocabulary_size(loader, table.stored.text, default_size);
    hr_vocabulary_weights weights = {HR_NONE, HR_NONE};
    hr_matrix matrix = {0};
    if (load_matrix(loader, embedding, &table, rows, loader->shape->hidden, &matrix))
        weights.embedding = weights.head = hr_plan_matrix(loader->plan, &matrix);
    if (!loader->shape->tied && load_matrix(loader, embedding, &head, rows, loader->shape->hidden, &matrix))
        weights.head = hr_plan_matrix(loader->plan, &matrix);
    return weights;
}

/* Before and after */

/* The class that saved a folder decides what its tensors' names start with. */
static const char *find_prefix(const hr_source *source)
{
    static const char *const prefixes[] = {"model.language_model.", "language_model.model.", "language_model.",
                                           "model.", "transformer."};
    for (size_t p = 0; p < HR_COUNT(prefixes); p++)
        for (size_t i = 0; i < source->tensor_count; i++)
            if (strncmp(source->tensors[i].name, prefixes[p], strlen(prefixes[p])) == 0)
                return prefixes[p];
    return "";
}

void hr_tensors_begin(hr_loader *loader)
{
    enum { MADE_TENSORS = 1 }; /* an export may add rope_freqs */
    const size_t count = loader->source->tensor_count;
    if (count == 0) {
        hr_loader_fail(loader, HR_ERROR_FORMAT, "it holds no tensors, so it may be a vocabulary; give a whole model");
        return;
    }
    loader->prefix = find_prefix(loader->source);
    loader->used = hr_arena_alloc(&loader->plan->arena, count, sizeof *loader->used);
    hr_export *export = loader->export;
    if (export)
        export->tensors = hr_arena_alloc(&export->arena, count + MADE_TENSORS, sizeof *export->tensors);
    if (!loader->used || (export && !export->tensors))
        hr_loader_fail(loader, HR_ERROR_MEMORY, "out of memory");
}

static bool is_ignored(const hr_family *family, const char *name)
{
    for (size_t i = 0; i < HR_COUNT(family->ignored) && family->ignored[i]; i++)
        if (strstr(name, family->ignored[i]))
            return true;
    return false;
}

void hr_tensors_end(hr_loader *loader)
{
    for (size_t i = 0; i < loader->source->tensor_count && loader->status == HR_OK; i++) {
        const char *name = loader->source->tensors[i].name;
        if (!loader->used[i] && !is_ignored(loader->family, name))
            hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                           "tensor %s has no place in this %s model, whose output would be wrong without it; %s",
                           hr_printable(name, strlen(name)).text, loader->family->name,
                           strstr(name, "lora") ? "merge the adapter into its base model first"
                                                : "check that the settings belong to these weights");
    }
}
