/* Finding a model's tensors, checking their types and shapes, and handing them to the plan and to an export. */
#include "models/tensors.h"

#include <stdio.h>

#include "base/numbers.h"
#include "models/fp8.h"

hr_label hr_expand_name(const char *prefix, const char *pattern, size_t layer, const char *suffix)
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

hr_tensor_names hr_names_of(const hr_loader *loader, const hr_module *module, size_t layer, const char *suffix)
{
    const char *ending = (module->traits & HR_WHOLE_NAME) != 0 ? "" : suffix;
    const hr_label gguf = hr_expand_name("", module->gguf, layer, ending);
    return (hr_tensor_names){loader->is_gguf ? gguf : hr_expand_name(loader->prefix, module->folder, layer, ending),
                             gguf};
}

/* Finding */

/* Dimensions of 1 do not count, since writers add and drop them. */
static size_t squeeze(const size_t *shape, size_t dimensions, size_t *squeezed)
{
    size_t count = 0;
    for (size_t i = 0; i < dimensions; i++)
        if (shape[i] != 1)
            squeezed[count++] = shape[i];
    return count;
}

static hr_label print_shape(const size_t *shape, size_t dimensions)
{
    hr_label label = {0};
    for (size_t i = 0, n = 0; i < dimensions; i++, n = strlen(label.text))
        (void)snprintf(label.text + n, sizeof label.text - n, "%s%zu", i ? ", " : "", shape[i]);
    return label;
}

const hr_tensor *hr_claim_tensor(hr_loader *loader, const char *name, const size_t *shape, size_t dimensions)
{
    const hr_tensor *tensor = hr_source_tensor(loader->source, name);
    if (!tensor) {
        hr_loader_fail(loader, HR_ERROR_FORMAT, "tensor %s is missing; convert or download the model again", name);
        return NULL;
    }
    size_t found[HR_MAX_DIMENSIONS], wanted[HR_MAX_DIMENSIONS] = {1};
    const size_t count = squeeze(shape, dimensions, wanted);
    if (squeeze(tensor->shape, tensor->dimensions, found) != count || memcmp(found, wanted, count * sizeof *found) != 0)
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "tensor %s has shape [%s], but %s calls for [%s]; check that both belong to the same model",
                       name, print_shape(tensor->shape, tensor->dimensions).text,
                       loader->is_gguf ? "the metadata" : "config.json", print_shape(wanted, hr_max(count, 1)).text);
    loader->used[tensor - loader->source->tensors] = true;
    return loader->status == HR_OK ? tensor : NULL;
}

void hr_count_tensor(hr_loader *loader, const hr_type_info *type, uint64_t bytes, uint64_t values)
{
    hr_model_shape *shape = loader->shape;
    size_t i = 0;
    while (i < shape->type_count && shape->types[i].type != type)
        i++;
    shape->type_count = hr_max(shape->type_count, i + 1);
    shape->types[i].type = type;
    shape->types[i].tensors++;
    shape->types[i].bytes += bytes;
    shape->parameters += values;
}

bool hr_take_tensor(hr_loader *loader, const char *name, size_t stack, size_t rows, size_t columns, hr_matrix *matrix)
{
    const hr_tensor *tensor = hr_source_tensor(loader->source, name);
    if (hr_is_fp8(loader, tensor))
        return hr_take_fp8(loader, name, stack, rows, columns, matrix);
    if (tensor && !tensor->type)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "tensor %s has type %s, which headrace cannot run; use a Q4_K_M, Q8_0 or BF16 file", name,
                       tensor->type_name);
    tensor = hr_claim_tensor(loader, name, (size_t[]){stack, rows, columns}, 3);
    if (!tensor)
        return false;
    *matrix = (hr_matrix){.type = tensor->type,
                          .data = tensor->data,
                          .rows = stack * rows,
                          .columns = columns,
                          .stride = hr_row_bytes(tensor->type, columns),
                          .mapped = true};
    /* Only a last dimension of 1 can do this, with blocks that then run down a column. */
    if (hr_matrix_bytes(matrix) != tensor->bytes) {
        hr_loader_fail(loader, HR_ERROR_FORMAT, "tensor %s has its blocks across rows; convert the model again", name);
        return false;
    }
    hr_count_tensor(loader, tensor->type, tensor->bytes, (uint64_t)matrix->rows * columns);
    return true;
}

bool hr_transpose_tensor(hr_loader *loader, const char *name, hr_matrix *matrix)
{
    if (matrix->make || matrix->type->block_values != 1) {
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "tensor %s is both quantised and transposed; use the original model, or a GGUF file of it",
                       name);
        return false;
    }
    const size_t lines = matrix->rows;
    matrix->rows = matrix->columns;
    matrix->columns = lines;
    matrix->transposed = true;
    return true;
}

bool hr_shuffle_tensor(hr_loader *loader, const char *name, hr_matrix *matrix, hr_shuffle rows, hr_shuffle columns)
{
    if (!hr_shuffle_fits(&rows, matrix->rows, 1) ||
        !hr_shuffle_fits(&columns, matrix->columns, matrix->type->block_values))
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "tensor %s cannot be reordered in whole heads; use the original model as it is", name);
    else if (!hr_shuffle_matrix(hr_loader_arena(loader), matrix, rows, columns))
        hr_loader_fail(loader, HR_ERROR_MEMORY, "out of memory");
    return loader->status == HR_OK;
}

/* Recording */

/* Gives a list with room for `wanted` items, which starts with the `count` of the old one; NULL after a failure. */
static void *grow(hr_loader *loader, void *items, size_t count, size_t *capacity, size_t wanted, size_t item_size)
{
    if (wanted <= *capacity)
        return loader->status == HR_OK ? items : NULL;
    void *larger = hr_loader_alloc(loader, 2 * wanted, item_size);
    if (larger && count != 0)
        memcpy(larger, items, count * item_size);
    *capacity = 2 * wanted;
    return larger;
}

static const char *keep_name(hr_loader *loader, const char *name)
{
    char *copy = hr_loader_alloc(loader, strlen(name) + 1, 1);
    return copy ? memcpy(copy, name, strlen(name) + 1) : "";
}

hr_matrix_origin hr_origin_of(hr_loader *loader, const hr_module *module, size_t layer)
{
    return (hr_matrix_origin){keep_name(loader, hr_expand_name("", module->gguf, layer, "").text),
                              keep_name(loader, hr_expand_name("", module->folder, layer, "").text)};
}

/* A matrix that a family added by itself gets an origin with no names. */
static hr_matrix_origin *cover_matrices(hr_loader *loader)
{
    hr_model_shape *shape = loader->shape;
    const size_t count = loader->plan->matrix_count;
    shape->origins = grow(loader, shape->origins, hr_min(count, loader->origin_capacity), &loader->origin_capacity,
                          count, sizeof *shape->origins);
    return shape->origins;
}

hr_matrix_id hr_add_matrix(hr_loader *loader, const hr_matrix *matrix, const hr_matrix_origin *origin)
{
    const hr_matrix_id id = hr_plan_matrix(loader->plan, matrix);
    if (id == HR_NONE)
        hr_loader_fail(loader, HR_ERROR_MEMORY, "out of memory");
    hr_matrix_origin *origins = cover_matrices(loader);
    if (!origins)
        return HR_NONE;
    origins[id] = *origin;
    return id;
}

static void export_tensor(hr_loader *loader, const char *name, hr_export_tensor tensor)
{
    hr_export *export = loader->export;
    tensor.name = keep_name(loader, name);
    export->tensors = grow(loader, export->tensors, export->tensor_count, &loader->export_capacity,
                           export->tensor_count + 1, sizeof tensor);
    if (export->tensors)
        export->tensors[export->tensor_count++] = tensor;
}

void hr_export_matrix(hr_loader *loader, const char *name, const hr_matrix *matrix, size_t experts)
{
    if (loader->export)
        export_tensor(loader, name, (hr_export_tensor){.matrix = *matrix, .experts = experts});
}

const float *hr_shuffle_floats(hr_loader *loader, const char *name, const float *values, size_t rows, size_t columns,
                               hr_shuffle shuffle)
{
    const size_t count = rows * columns, line = rows == 1 ? 1 : columns;
    if (!hr_shuffle_fits(&shuffle, count / line, 1))
        hr_loader_fail(loader, HR_ERROR_FORMAT, "tensor %s does not hold whole heads; correct the settings", name);
    float *copy = hr_loader_alloc(loader, count, sizeof *copy);
    for (size_t i = 0; copy && i < count; i++)
        copy[i] = values[hr_shuffle_source(&shuffle, i / line) * line + i % line];
    return copy;
}

void hr_export_floats(hr_loader *loader, const char *name, const float *values, size_t rows, size_t columns,
                      hr_shuffle shuffle)
{
    const float *copy = loader->export ? hr_shuffle_floats(loader, name, values, rows, columns, shuffle) : NULL;
    if (!copy)
        return;
    const hr_matrix matrix = {.type = hr_type_find(HR_F32),
                              .data = (const uint8_t *)copy,
                              .rows = rows,
                              .columns = columns,
                              .stride = columns * sizeof *copy};
    export_tensor(loader, name, (hr_export_tensor){.matrix = matrix, .is_vector = true});
}

/* Before and after */

/* The class that saved a folder decides what its tensors' names start with. The first is a slip of some releases of
 * transformers, which many fine-tunes of Qwen 3.5 were published with. */
static const char *const prefixes[] = {"model.language_model.language_model.language_model.",
                                       "model.language_model.",
                                       "language_model.model.",
                                       "language_model.",
                                       "model.",
                                       "transformer.",
                                       "bert."};

const char *hr_folder_prefix(const char *name)
{
    for (size_t p = 0; p < HR_COUNT(prefixes); p++)
        if (strncmp(name, prefixes[p], strlen(prefixes[p])) == 0)
            return prefixes[p];
    return "";
}

static const char *find_prefix(const hr_source *source)
{
    for (size_t p = 0; p < HR_COUNT(prefixes); p++)
        for (size_t i = 0; i < source->tensor_count; i++)
            if (strncmp(source->tensors[i].name, prefixes[p], strlen(prefixes[p])) == 0)
                return prefixes[p];
    return "";
}

void hr_tensors_begin(hr_loader *loader)
{
    const size_t count = loader->source->tensor_count;
    if (count == 0)
        hr_loader_fail(loader, HR_ERROR_FORMAT, "it holds no tensors, so it may be a vocabulary; give a whole model");
    loader->prefix = find_prefix(loader->source);
    loader->used = hr_loader_alloc(loader, count, sizeof *loader->used);
}

void hr_tensors_end(hr_loader *loader)
{
    cover_matrices(loader);
    for (size_t i = 0; i < loader->source->tensor_count && loader->status == HR_OK; i++) {
        const char *name = loader->source->tensors[i].name;
        if (!loader->used[i] && !hr_family_skips(loader->shape, name) && !hr_is_activation_scale(loader, name))
            hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                           "tensor %s has no place in this %s model, whose output would be wrong without it; %s",
                           hr_printable(name, strlen(name)).text, loader->family->name,
                           strstr(name, "lora") ? "give the adapter with --lora, in a folder of its own"
                                                : "check that the settings belong to these weights");
    }
}
