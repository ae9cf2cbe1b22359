/* Loading a layer's experts, in each of the ways that files store them. An export always has GGUF's three stacks. */
#include "models/parts.h"

#include "base/numbers.h"
#include "models/tensors.h"

enum { GATE, UP, DOWN, KINDS };
static const char *const gguf_names[KINDS] = {"blk.#.ffn_gate_exps", "blk.#.ffn_up_exps", "blk.#.ffn_down_exps"};
static const char *const usual_names[KINDS] = {"gate_proj", "up_proj", "down_proj"};

void hr_load_expert_sizes(hr_loader *loader, const hr_expert_settings *settings)
{
    hr_model_shape *s = loader->shape;
    const bool is_gguf = loader->is_gguf;
    /* transformers saves the count under either name. */
    const char *count_key = hr_json_get(loader->config, "num_experts") ? "num_experts" : "num_local_experts";
    s->experts = hr_load_size(loader, (hr_key){"expert_count", count_key}, settings->experts, HR_MAX_EXPERTS);
    s->used_experts =
        hr_load_size(loader, (hr_key){"expert_used_count", settings->used_key}, settings->used, HR_MAX_USED_EXPERTS);
    if (s->used_experts > s->experts)
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "it uses %zu experts for each token, but has only %zu; correct its settings", s->used_experts,
                       s->experts);

    /* Early GGUF files state neither width, and llama.cpp derives them so. */
    const int64_t ffn = s->ffn != 0 ? (int64_t)s->ffn : HR_REQUIRED;
    const size_t share = s->ffn / hr_max(s->used_experts, 1);
    const int64_t derived = share != 0 ? (int64_t)share : HR_REQUIRED;
    const int64_t own = is_gguf ? derived : settings->ffn;
    s->expert_ffn = hr_load_count(loader, (hr_key){"expert_feed_forward_length", settings->ffn_key},
                                  settings->ffn_key ? own : ffn, HR_MAX_FFN);
    if (settings->shared_ffn != 0)
        s->shared_ffn =
            hr_load_count(loader, (hr_key){"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
                          is_gguf ? ffn : settings->shared_ffn, HR_MAX_FFN);
}

/* One layer's experts while they are loaded. */
typedef struct layer_experts {
    hr_loader *loader;
    const hr_expert_modules *modules;
    size_t layer, count, hidden, ffn;
    hr_label folder; /* what their names start with in a folder */
} layer_experts;

/* A tensor that holds one or two kinds of matrix for every expert. */
typedef struct stack {
    hr_label name;
    hr_matrix whole;
    size_t rows, columns; /* of one expert, with both kinds */
    size_t first_row;     /* of the kind that is wanted, after `parts` */
    hr_shuffle parts;
    bool transposed;
} stack;

static size_t rows_of(const layer_experts *x, size_t kind)
{
    return kind == DOWN ? x->hidden : x->ffn;
}

static size_t columns_of(const layer_experts *x, size_t kind)
{
    return kind == DOWN ? x->ffn : x->hidden;
}

static const char *folder_name(const layer_experts *x, size_t kind)
{
    return x->modules->names[kind] ? x->modules->names[kind] : usual_names[kind];
}

static hr_label in_folder(const layer_experts *x, const char *name, const char *suffix)
{
    return hr_expand_name(x->folder.text, name, 0, suffix);
}

static const hr_tensor *find(const layer_experts *x, hr_label name)
{
    return hr_source_tensor(x->loader->source, name.text);
}

static hr_label own_name(const layer_experts *x, size_t expert, size_t kind)
{
    return hr_expand_name(x->folder.text, "#.", expert, hr_expand_name("", folder_name(x, kind), 0, ".weight").text);
}

/* The two shapes tell together, since `hidden` cannot equal both `ffn` and twice that. */
static bool is_transposed(const layer_experts *x)
{
    const hr_tensor *wide = find(x, in_folder(x, "gate_up_proj", "")), *down = find(x, in_folder(x, "down_proj", ""));
    return wide && down && wide->dimensions == 3 && wide->shape[1] == x->hidden && down->shape[1] == x->ffn;
}

/* Names the stack that holds a kind, and gives its shape. */
static stack find_stack(const layer_experts *x, size_t kind)
{
    stack s = {.rows = rows_of(x, kind), .columns = columns_of(x, kind)};
    bool fused = kind != DOWN;
    if (x->loader->is_gguf) {
        s.name = hr_expand_name("", "blk.#.ffn_gate_up_exps", x->layer, ".weight");
        fused = fused && find(x, s.name);
        if (!fused)
            s.name = hr_expand_name("", gguf_names[kind], x->layer, ".weight");
    } else {
        s.name = in_folder(x, fused ? "gate_up_proj" : "down_proj", "");
        s.transposed = is_transposed(x);
        if (fused && x->modules->alternating)
            s.parts = (hr_shuffle){0, x->ffn, 2, 1};
    }
    s.rows *= fused ? 2 : 1;
    s.first_row = fused && kind == UP ? x->ffn : 0;
    return s;
}

static bool take_stack(const layer_experts *x, stack *s)
{
    if (!x->loader->is_gguf && find(x, hr_expand_name(s->name.text, "_blocks", 0, "")))
        return hr_take_mxfp4(x->loader, s->name.text, x->count, s->rows, s->columns, &s->whole);
    return hr_take_tensor(x->loader, s->name.text, x->count, s->transposed ? s->columns : s->rows,
                          s->transposed ? s->rows : s->columns, &s->whole);
}

static bool cut_expert(const layer_experts *x, const stack *s, size_t expert, size_t kind, hr_matrix *matrix)
{
    const size_t lines = s->whole.rows / x->count;
    *matrix = hr_matrix_rows(&s->whole, expert * lines, lines);
    if ((s->transposed && !hr_transpose_tensor(x->loader, s->name.text, matrix)) ||
        !hr_shuffle_tensor(x->loader, s->name.text, matrix, s->parts, (hr_shuffle){0}))
        return false;
    *matrix = hr_matrix_rows(matrix, s->first_row, rows_of(x, kind));
    return true;
}

static bool take_own(const layer_experts *x, size_t expert, size_t kind, hr_matrix_id first, hr_matrix *matrix)
{
    const hr_label name = own_name(x, expert, kind);
    if (!hr_take_tensor(x->loader, name.text, 1, rows_of(x, kind), columns_of(x, kind), matrix))
        return false;
    const hr_type_info *type = expert == 0 ? matrix->type : x->loader->plan->matrices[first].type;
    if (matrix->type != type)
        hr_loader_fail(x->loader, HR_ERROR_UNSUPPORTED,
                       "tensor %s has type %s, but its layer's first expert has %s; save the experts in one type",
                       name.text, matrix->type->name, type->name);
    return matrix->type == type;
}

/* Adds every expert's matrix of one kind, from `s` or, if that is NULL, from tensors of their own. */
static hr_matrix_id add_matrices(const layer_experts *x, size_t kind, const stack *s)
{
    hr_loader *loader = x->loader;
    const hr_label folder = hr_expand_name(x->modules->folder, ".", 0, folder_name(x, kind));
    hr_matrix_origin origin = hr_origin_of(loader, &(hr_module){gguf_names[kind], folder.text}, x->layer);
    origin.rows = rows_of(x, kind);
    origin.experts = x->count;
    const hr_matrix_id first = (hr_matrix_id)loader->plan->matrix_count;
    for (; origin.expert < x->count; origin.expert++) {
        hr_matrix matrix = {0};
        if (!(s ? cut_expert(x, s, origin.expert, kind, &matrix) : take_own(x, origin.expert, kind, first, &matrix)) ||
            hr_add_matrix(loader, &matrix, &origin) == HR_NONE)
            return HR_NONE;
    }
    if (loader->export) {
        hr_matrix all = {0};
        if (!hr_stack_matrices(hr_loader_arena(loader), loader->plan->matrices + first, x->count, &all))
            hr_loader_fail(loader, HR_ERROR_MEMORY, "out of memory");
        hr_export_matrix(loader, hr_expand_name("", gguf_names[kind], x->layer, ".weight").text, &all, x->count);
    }
    return first;
}

static void load_matrices(const layer_experts *x, hr_expert_weights *const *weights)
{
    const bool stacked = x->loader->is_gguf || find(x, in_folder(x, "gate_up_proj", "")) ||
                         find(x, in_folder(x, "gate_up_proj", "_blocks"));
    hr_matrix last = {0};
    for (size_t kind = 0; kind < KINDS; kind++) {
        stack s = find_stack(x, kind);
        if (s.first_row != 0)
            s.whole = last;
        else if (stacked && !take_stack(x, &s))
            return;
        last = s.whole;
        weights[kind]->first = add_matrices(x, kind, stacked ? &s : NULL);
    }
}

/* One kind's part of each expert's fused biases. */
static float *cut_biases(const layer_experts *x, const stack *s, const float *fused, size_t rows)
{
    float *values = hr_loader_alloc(x->loader, x->count * rows, sizeof *values);
    for (size_t i = 0; values && i < x->count * rows; i++)
        values[i] = fused[i / rows * s->rows + hr_shuffle_source(&s->parts, s->first_row + i % rows)];
    return values;
}

/* A folder's biases are stacked and fused as its matrices are. */
static void load_biases(const layer_experts *x, hr_expert_weights *const *weights)
{
    hr_loader *loader = x->loader;
    const float *stored = NULL;
    for (size_t kind = 0; kind < KINDS; kind++) {
        const size_t rows = rows_of(x, kind);
        const stack s = loader->is_gguf ? (stack){.rows = rows} : find_stack(x, kind);
        const hr_label gguf = hr_expand_name(gguf_names[kind], ".bias", 0, "");
        const hr_label folder =
            hr_expand_name(x->modules->folder, kind == DOWN ? ".down_proj" : ".gate_up_proj", 0, "_bias");
        const hr_module module = {gguf.text, folder.text, HR_WHOLE_NAME};
        if (s.first_row == 0)
            stored = hr_read_values(loader, &module, x->layer, x->count, s.rows);
        const float *values = stored && s.rows != rows ? cut_biases(x, &s, stored, rows) : stored;
        weights[kind]->bias = hr_add_values(loader, &module, x->layer, values, x->count, rows, (hr_shuffle){0});
    }
}

hr_experts_op hr_load_experts(hr_loader *loader, const hr_expert_modules *modules, size_t layer)
{
    const hr_model_shape *s = loader->shape;
    const hr_expert_weights none = {HR_NONE, HR_NONE};
    hr_experts_op op = {.used = s->used_experts, .gate = none, .up = none, .down = none, .scales = HR_NONE};
    if (loader->status != HR_OK)
        return op;
    const layer_experts x = {loader,
                             modules,
                             layer,
                             s->experts,
                             s->hidden,
                             s->expert_ffn,
                             hr_expand_name(loader->prefix, modules->folder, layer, ".")};
    hr_expert_weights *const weights[KINDS] = {&op.gate, &op.up, &op.down};
    load_matrices(&x, weights);
    if (modules->biased)
        load_biases(&x, weights);
    return op;
}
