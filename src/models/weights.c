/* Loading a module's weights: projections, norms, plain vectors and the vocabulary's tables. */
#include "models/tensors.h"

#include "base/numbers.h"

static bool exists(const hr_loader *loader, const hr_tensor_names *names)
{
    return hr_source_tensor(loader->source, names->stored.text) != NULL;
}

bool hr_has_module(const hr_loader *loader, const hr_module *module, size_t layer)
{
    if (!module->gguf)
        return false;
    const hr_tensor_names names = hr_names_of(loader, module, layer, ".weight");
    return exists(loader, &names);
}

void hr_skip_module(hr_loader *loader, const hr_module *module, size_t layer)
{
    const hr_tensor *tensor =
        hr_source_tensor(loader->source, hr_names_of(loader, module, layer, ".weight").stored.text);
    if (tensor)
        loader->used[tensor - loader->source->tensors] = true;
    hr_skipped *skipped = hr_loader_alloc(loader, 1, sizeof *skipped);
    if (!skipped)
        return;
    *skipped = (hr_skipped){hr_origin_of(loader, module, layer), loader->shape->skipped};
    loader->shape->skipped = skipped;
}

/* Whether the module has a trait that tells a folder from GGUF, and comes from a folder. */
static bool in_folder(const hr_loader *loader, const hr_module *module, unsigned trait)
{
    return !loader->is_gguf && (module->traits & trait) != 0;
}

/* Whether a folder's tensors go into the plan in GGUF's order. */
static bool reorders(const hr_loader *loader)
{
    return !loader->is_gguf && loader->shape->gguf_order;
}

/* Vectors */

static float *decode(hr_loader *loader, const char *name, size_t rows, size_t columns)
{
    hr_matrix matrix = {0};
    if (!hr_take_tensor(loader, name, 1, rows, columns, &matrix))
        return NULL;
    float *values = hr_loader_alloc(loader, rows * columns, sizeof *values);
    for (size_t row = 0; values && row < rows; row++)
        hr_matrix_decode_row(&matrix, row, values + row * columns);
    return values;
}

/* The values are in the loader's arena already, so the plan need not keep a copy. */
static hr_vector_id add_vector(hr_loader *loader, const float *values, size_t count)
{
    const hr_vector_id id = values ? hr_plan_vector(loader->plan, NULL, 0) : HR_NONE;
    if (id != HR_NONE)
        loader->plan->vectors[id] = (hr_vector){values, count};
    return id;
}

float *hr_read_values(hr_loader *loader, const hr_module *module, size_t layer, size_t rows, size_t columns)
{
    return decode(loader, hr_names_of(loader, module, layer, ".weight").stored.text, rows, columns);
}

/* Exports the values, if there are any, and gives them in the plan's order. */
static const float *arrange(hr_loader *loader, const char *name, const float *values, size_t rows, size_t columns,
                            hr_shuffle to_gguf)
{
    if (!values)
        return NULL;
    hr_export_floats(loader, name, values, rows, columns, loader->is_gguf ? (hr_shuffle){0} : to_gguf);
    const bool moves = reorders(loader) && to_gguf.size != 0;
    return moves ? hr_shuffle_floats(loader, name, values, rows, columns, to_gguf) : values;
}

hr_vector_id hr_add_values(hr_loader *loader, const hr_module *module, size_t layer, const float *values, size_t rows,
                           size_t columns, hr_shuffle to_gguf)
{
    const hr_tensor_names names = hr_names_of(loader, module, layer, ".weight");
    return add_vector(loader, arrange(loader, names.gguf.text, values, rows, columns, to_gguf), rows * columns);
}

hr_vector_id hr_load_vector(hr_loader *loader, const hr_module *module, size_t layer, size_t count)
{
    const float *values = hr_read_values(loader, module, layer, 1, count);
    return hr_add_values(loader, module, layer, values, 1, count, (hr_shuffle){0});
}

float hr_load_scalar(hr_loader *loader, const hr_module *module, size_t layer)
{
    const float *value = hr_read_values(loader, module, layer, 1, 1);
    if (value)
        hr_export_constants(loader, hr_names_of(loader, module, layer, ".weight").gguf.text, value, 1);
    return value ? *value : 1;
}

/* NULL if the module has none. */
static const float *load_bias(hr_loader *loader, const hr_module *module, size_t layer, size_t count,
                              hr_shuffle to_gguf)
{
    const hr_tensor_names names = hr_names_of(loader, module, layer, ".bias");
    bool wanted = (module->traits & HR_BIASED) != 0;
    if (module->bias_switch)
        wanted = loader->is_gguf ? exists(loader, &names)
                                 : hr_load_flag(loader, (hr_key){.config = module->bias_switch}, wanted);
    float *values = wanted ? decode(loader, names.stored.text, 1, count) : NULL;
    return arrange(loader, names.gguf.text, values, 1, count, to_gguf);
}

hr_norm_weights hr_load_scaled_norm(hr_loader *loader, const hr_module *module, size_t layer, size_t width, float scale)
{
    float *weight = hr_read_values(loader, module, layer, 1, width);
    for (size_t i = 0; weight && i < width; i++)
        weight[i] = (in_folder(loader, module, HR_ONE_PLUS) ? 1 + weight[i] : weight[i]) * scale;
    hr_norm_weights norm = {hr_add_values(loader, module, layer, weight, 1, width, (hr_shuffle){0})};
    norm.bias = add_vector(loader, load_bias(loader, module, layer, width, (hr_shuffle){0}), width);
    return norm;
}

hr_norm_weights hr_load_norm(hr_loader *loader, const hr_module *module, size_t layer, size_t width)
{
    return hr_load_scaled_norm(loader, module, layer, width, 1);
}

bool hr_load_constants(hr_loader *loader, const char *name, float *values, size_t count)
{
    hr_matrix matrix = {0};
    if (!loader->is_gguf || !hr_source_tensor(loader->source, name) ||
        !hr_take_tensor(loader, name, 1, 1, count, &matrix))
        return false;
    loader->shape->parameters -= count; /* they were not learned */
    hr_matrix_decode_row(&matrix, 0, values);
    hr_export_constants(loader, name, values, count);
    return true;
}

void hr_export_constants(hr_loader *loader, const char *name, const float *values, size_t count)
{
    hr_export_floats(loader, name, values, 1, count, (hr_shuffle){0});
}

/* Matrices */

/* Takes and exports a matrix, which it gives in the plan's order. */
static bool load_matrix(hr_loader *loader, const hr_tensor_names *names, bool transposed, const hr_arrangement *layout,
                        size_t rows, size_t columns, hr_matrix *matrix)
{
    const char *name = names->stored.text;
    if (!hr_take_tensor(loader, name, 1, transposed ? columns : rows, transposed ? rows : columns, matrix) ||
        (transposed && !hr_transpose_tensor(loader, name, matrix)))
        return false;
    hr_matrix exported = *matrix;
    if ((loader->export && !loader->is_gguf) || reorders(loader))
        hr_shuffle_tensor(loader, name, &exported, layout->gguf_rows, layout->gguf_columns);
    if (reorders(loader))
        *matrix = exported;
    hr_export_matrix(loader, names->gguf.text, &exported, 0);
    return loader->status == HR_OK;
}

/* Gives `count` values of a bias, from `first` on, in the order of the parts. */
static hr_vector_id add_bias_part(hr_loader *loader, const float *bias, const hr_shuffle *order, size_t first,
                                  size_t count)
{
    float *part = bias ? hr_loader_alloc(loader, count, sizeof *part) : NULL;
    for (size_t i = 0; part && i < count; i++)
        part[i] = bias[hr_shuffle_source(order, first + i)];
    return add_vector(loader, part, count);
}

void hr_load_arranged(hr_loader *loader, const hr_module *module, size_t layer, const hr_arrangement *layout,
                      const size_t *rows, size_t count, size_t columns, hr_projection *parts)
{
    hr_matrix_origin origin = hr_origin_of(loader, module, layer);
    origin.layout = *layout;
    for (size_t i = 0; i < count; i++) {
        origin.rows += rows[i];
        parts[i] = (hr_projection){HR_NONE, HR_NONE};
    }
    const hr_tensor_names names = hr_names_of(loader, module, layer, ".weight");
    hr_matrix whole = {0};
    if (!load_matrix(loader, &names, in_folder(loader, module, HR_TRANSPOSED), layout, origin.rows, columns, &whole) ||
        !hr_shuffle_tensor(loader, names.stored.text, &whole, layout->parts, (hr_shuffle){0}))
        return;
    const float *bias = load_bias(loader, module, layer, origin.rows, layout->gguf_rows);
    for (size_t i = 0; i < count; origin.first_row += rows[i++]) {
        const hr_matrix part = hr_matrix_rows(&whole, origin.first_row, rows[i]);
        parts[i].weight = hr_add_matrix(loader, &part, &origin);
        parts[i].bias = add_bias_part(loader, bias, &layout->parts, origin.first_row, rows[i]);
    }
}

void hr_load_stacked(hr_loader *loader, const hr_module *module, size_t layer, const size_t *rows, size_t count,
                     size_t columns, hr_projection *parts)
{
    hr_arrangement layout = {0};
    if ((module->traits & HR_INTERLEAVED) != 0)
        layout.gguf_rows = (hr_shuffle){0, 2, loader->shape->head_size / 2, 1};
    hr_load_arranged(loader, module, layer, &layout, rows, count, columns, parts);
}

hr_projection hr_load_projection(hr_loader *loader, const hr_module *module, size_t layer, size_t rows, size_t columns)
{
    hr_projection projection = {0};
    hr_load_stacked(loader, module, layer, &rows, 1, columns, &projection);
    return projection;
}

/* The vocabulary */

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

static const hr_module head_module = {"output", "lm_head"};

static hr_tensor_names head_names(const hr_loader *loader)
{
    hr_tensor_names names = hr_names_of(loader, &head_module, 0, ".weight");
    /* The head sits beside the text model, not inside it. */
    if (!loader->is_gguf)
        names.stored = hr_expand_name(strcmp(loader->prefix, "language_model.model.") == 0 ? "language_model." : "",
                                      head_module.folder, 0, ".weight");
    return names;
}

/* A multimodal config may say so at its top, or in its text model. */
static bool config_ties(hr_loader *loader, bool tied_by_default)
{
    const hr_key inner = {.config = "tie_word_embeddings"}, outer = {NULL, inner.config, loader->source->config};
    return hr_load_flag(loader, outer, false) ||
           hr_load_flag(loader, inner, hr_load_flag(loader, outer, tied_by_default));
}

static hr_matrix_id load_table(hr_loader *loader, const hr_module *module, const hr_tensor_names *names, size_t rows)
{
    hr_matrix_origin origin = hr_origin_of(loader, module, 0);
    origin.rows = rows;
    hr_matrix matrix = {0};
    return load_matrix(loader, names, false, &origin.layout, rows, loader->shape->hidden, &matrix)
               ? hr_add_matrix(loader, &matrix, &origin)
               : HR_NONE;
}

hr_vocabulary_weights hr_load_vocabulary(hr_loader *loader, const hr_module *embedding, size_t default_size,
                                         bool tied_by_default)
{
    hr_tensor_names table = hr_names_of(loader, embedding, 0, ".weight");
    const hr_tensor_names head = head_names(loader);
    const bool may_tie = loader->is_gguf || config_ties(loader, tied_by_default);
    /* As in transformers, a tied pair may be stored under either name, and where both are stored both are used. */
    loader->shape->tied = may_tie && !(exists(loader, &table) && exists(loader, &head));
    if (may_tie && !loader->is_gguf && !exists(loader, &table) && exists(loader, &head))
        table.stored = head.stored;

    const size_t rows = vocabulary_size(loader, table.stored.text, default_size);
    hr_vocabulary_weights weights = {load_table(loader, embedding, &table, rows)};
    if (hr_choose_task(loader, may_tie || exists(loader, &head))) {
        weights.head = loader->shape->tied ? weights.embedding : load_table(loader, &head_module, &head, rows);
        return weights;
    }
    /* An embedder or a reranker has no use for a head that its files hold. */
    weights.head = HR_NONE;
    if (exists(loader, &head))
        hr_claim_tensor(loader, head.stored.text, (size_t[]){rows, loader->shape->hidden}, 2);
    return weights;
}
