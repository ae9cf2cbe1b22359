/* Swaps a plan's matrices for ones that are encoded as they are read, so only the quantised model stays in memory. */
#include "engine/quantize_load.h"

#include <math.h>
#include <stdatomic.h>

#include "base/numbers.h"
#include "engine/quantize_tensor.h"

enum { PIECE = 256 }; /* the columns that any matrix can be asked for */

typedef struct conversion {
    hr_matrix source;
    const hr_type_info *type;
    const char *name;
    _Atomic float *unfit; /* a value that could not be stored, or 0 */
} conversion;

static void convert_piece(const conversion *c, size_t row, size_t first, size_t columns, uint8_t *to)
{
    uint8_t stored[PIECE * sizeof(float)];
    float values[PIECE];
    hr_matrix_read_row(&c->source, row, first, columns, stored);
    c->source.type->decode(stored, values, columns);
    const float unfit = hr_find_unfit(c->type, values, columns);
    if (unfit == 0) {
        c->type->encode(values, to, columns / c->type->block_values);
        return;
    }
    /* These blocks decode to NaN, which tells of a row that is first read during a step. */
    memset(to, 0xff, hr_row_bytes(c->type, columns));
    atomic_store(c->unfit, unfit);
}

static void make_row(const void *recipe, size_t row, size_t first, size_t columns, uint8_t *to)
{
    const conversion *c = recipe;
    for (size_t done = 0; done < columns; done += PIECE)
        convert_piece(c, row, first + done, hr_min(PIECE, columns - done), to + hr_row_bytes(c->type, done));
}

static void release_rows(const void *recipe, size_t first, size_t count)
{
    hr_release_converted(&((const conversion *)recipe)->source, first, count);
}

static hr_status convert(hr_arena *arena, const char *name, const hr_type_info *type, hr_matrix *matrix,
                         hr_error *error)
{
    conversion *c = hr_arena_alloc(arena, 1, sizeof *c);
    _Atomic float *unfit = hr_arena_alloc(arena, 1, sizeof *unfit);
    if (!c || !unfit)
        return hr_fail_memory(error);
    *c = (conversion){*matrix, type, name, unfit};
    *matrix = (hr_matrix){.type = type,
                          .rows = matrix->rows,
                          .columns = matrix->columns,
                          .make = make_row,
                          .recipe = c,
                          .release = release_rows};
    return HR_OK;
}

/* The type of the exported tensor that a matrix is a part of, or NULL. */
static const hr_type_info *choose_type(const hr_mix *mix, const hr_export *model, const char *name)
{
    const size_t length = strlen(name);
    for (const hr_export_tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
        if (strncmp(t->name, name, length) == 0 && (!t->name[length] || strcmp(t->name + length, ".weight") == 0))
            return hr_mix_choose(mix, model, t);
    return NULL;
}

static hr_status convert_all(const hr_source *source, const hr_mix *mix, const hr_export *model,
                             const hr_matrix_origin *origins, hr_plan *plan, hr_error *error)
{
    const hr_type_info *type = NULL;
    for (size_t i = 0; i < plan->matrix_count; i++) {
        const hr_matrix_origin *origin = &origins[i];
        hr_matrix *matrix = &plan->matrices[i];
        /* gpt-oss was published with these experts, so there are no finer ones. */
        if (!origin->gguf || (origin->experts != 0 && matrix->type->type == HR_MXFP4))
            continue;
        if (matrix->type->block_values != 1)
            return hr_fail(error, HR_ERROR_UNSUPPORTED,
                           "%s is already quantised (%s is %s), and would lose more each time: run it as it is, or "
                           "quantise its F32, F16 or BF16 original",
                           source->path, origin->gguf, matrix->type->name);
        if (origin->expert == 0)
            type = choose_type(mix, model, origin->gguf);
        if (type && type != matrix->type)
            HR_TRY(convert(&plan->arena, origin->gguf, type, matrix, error));
    }
    return HR_OK;
}

hr_status hr_quantize_plan(const hr_source *source, const hr_mix *mix, const hr_model_shape *shape, hr_plan *plan,
                           hr_error *error)
{
    /* The types are chosen for the very list that hr_quantize would write. */
    hr_export model = {0};
    hr_status status = hr_family_export(source, shape->pooling.mode, &model, NULL, error);
    if (status == HR_OK)
        status = convert_all(source, mix, &model, shape->origins, plan, error);
    hr_arena_free(&model.arena);
    return status;
}

hr_status hr_quantize_plan_status(const hr_source *source, const hr_plan *plan, hr_error *error)
{
    for (const hr_matrix *matrix = plan->matrices; matrix < plan->matrices + plan->matrix_count; matrix++) {
        const conversion *c = matrix->recipe;
        const float value = matrix->make == make_row ? atomic_load(c->unfit) : 0;
        if (!isfinite(value))
            return hr_fail(error, HR_ERROR_NUMERIC, "%s: %s holds %s: the weights are damaged; get them again",
                           source->path, c->name, isnan(value) ? "NaN" : "infinity");
        if (value != 0)
            return hr_fail(error, HR_ERROR_NUMERIC,
                           "%s: %s holds %g, which is too large for %s: run the model as it is", source->path, c->name,
                           value, c->type->name);
    }
    return HR_OK;
}
