/* Gated DeltaNet's sizes and weights, in each order that files store them.
 *
 * Several value heads share a key head. A folder has those of one key head together. The GGUF of Qwen 3.5 has the
 * first of every key head, then the second of each, and so on. A plan runs either order. */
#include "models/delta.h"

#include <math.h>

#include "base/elementary.h"
#include "base/numbers.h"
#include "models/tensors.h"

static const hr_module mixed = {"blk.#.attn_qkv", "layers.#.linear_attn.in_proj_qkv"};
static const hr_module gate = {"blk.#.attn_gate", "layers.#.linear_attn.in_proj_z"};
static const hr_module beta = {"blk.#.ssm_beta", "layers.#.linear_attn.in_proj_b"};
static const hr_module alpha = {"blk.#.ssm_alpha", "layers.#.linear_attn.in_proj_a"};
static const hr_module filter = {"blk.#.ssm_conv1d", "layers.#.linear_attn.conv1d"};
static const hr_module rate = {"blk.#.ssm_a", "layers.#.linear_attn.A_log", HR_WHOLE_NAME};
static const hr_module alpha_bias = {"blk.#.ssm_dt.bias", "layers.#.linear_attn.dt_bias", HR_WHOLE_NAME};
static const hr_module norm = {"blk.#.ssm_norm", "layers.#.linear_attn.norm"};
static const hr_module output = {"blk.#.ssm_out", "layers.#.linear_attn.out_proj"};
/* Later GGUF files stack the first four in pairs. */
static const hr_module stacked_mixed_gate = {"blk.#.attn_qkv_gate", ""};
static const hr_module stacked_beta_alpha = {"blk.#.ssm_beta_alpha", ""};
/* Qwen3-Next's pairs. Only early GGUF files keep the first. */
static const hr_module fused_mixed_gate = {"blk.#.ssm_in", "layers.#.linear_attn.in_proj_qkvz"};
static const hr_module fused_beta_alpha = {"blk.#.ssm_ba", "layers.#.linear_attn.in_proj_ba"};

/* GGUF states the width of all the value heads together. */
static size_t load_value_size(hr_loader *loader, size_t heads)
{
    const size_t size = hr_load_count(loader, (hr_key){.config = "linear_value_head_dim"}, 128, HR_MAX_STATE_SIZE);
    const size_t width =
        hr_load_size(loader, (hr_key){"ssm.inner_size"}, (int64_t)(heads * size), heads * HR_MAX_STATE_SIZE);
    if (width % heads != 0)
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "%s is %zu, which is no multiple of its %zu value heads; convert the model again",
                       hr_gguf_key(loader, "ssm.inner_size").text, width, heads);
    return width / heads;
}

hr_delta hr_start_delta(hr_loader *loader, bool fused)
{
    hr_state s = {.tiled = loader->shape->gguf_order && !fused};
    s.key_heads = hr_load_size(loader, (hr_key){"ssm.group_count", "linear_num_key_heads"}, 16, HR_MAX_HEADS);
    s.value_heads = hr_load_size(loader, (hr_key){"ssm.time_step_rank", "linear_num_value_heads"}, 32, HR_MAX_HEADS);
    s.key_size = hr_load_size(loader, (hr_key){"ssm.state_size", "linear_key_head_dim"}, 128, HR_MAX_STATE_SIZE);
    s.value_size = load_value_size(loader, s.value_heads);
    s.taps = hr_load_size(loader, (hr_key){"ssm.conv_kernel", "linear_conv_kernel_dim"}, 4, HR_MAX_TAPS);
    if (s.value_heads % s.key_heads != 0)
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "its %zu recurrent value heads are not a multiple of its %zu key heads; correct its settings",
                       s.value_heads, s.key_heads);
    return (hr_delta){s, fused, HR_NONE, HR_NONE, HR_NONE, HR_NONE, HR_NONE};
}

static size_t value_width(const hr_state *s)
{
    return s->value_heads * s->value_size;
}

/* Brings a folder's value heads, of `size` lines each from line `first` on, into GGUF's order. */
static hr_shuffle to_gguf(const hr_delta *delta, size_t first, size_t size)
{
    const hr_state *s = &delta->state;
    return delta->fused ? (hr_shuffle){0} : (hr_shuffle){first, s->key_heads, s->value_heads / s->key_heads, size};
}

static hr_shuffle mixed_to_gguf(const hr_delta *delta)
{
    return to_gguf(delta, 2 * delta->state.key_heads * delta->state.key_size, delta->state.value_size);
}

static hr_projection load_matrix(hr_loader *loader, const hr_module *module, size_t layer, size_t rows, size_t columns,
                                 hr_arrangement layout)
{
    hr_projection projection = {0};
    hr_load_arranged(loader, module, layer, &layout, &rows, 1, columns, &projection);
    return projection;
}

/* Qwen3-Next's widest tensor has, for each key head in turn, its rows of Q, K, V and the gate. */
typedef struct unfused {
    hr_matrix source;
    size_t heads, rows[4]; /* of each kind in one head */
} unfused;

static unfused unfused_shape(const hr_state *s)
{
    const size_t values = value_width(s) / s->key_heads;
    return (unfused){.heads = s->key_heads, .rows = {s->key_size, s->key_size, values, values}};
}

static size_t fused_row(const unfused *u, size_t row)
{
    size_t kind = 0, offset = 0;
    for (; row >= u->heads * u->rows[kind]; kind++) {
        row -= u->heads * u->rows[kind];
        offset += u->rows[kind];
    }
    return row / u->rows[kind] * (u->rows[0] + u->rows[1] + u->rows[2] + u->rows[3]) + offset + row % u->rows[kind];
}

static void make_unfused(const void *recipe, size_t row, size_t first, size_t columns, uint8_t *to)
{
    const unfused *u = recipe;
    hr_matrix_read_row(&u->source, fused_row(u, row), first, columns, to);
}

/* Any run of rows is spread over the whole source. */
static void release_unfused(const void *recipe, size_t first, size_t count)
{
    const unfused *u = recipe;
    if (first + count == u->source.rows)
        hr_matrix_release(&u->source);
}

static void load_unfused(hr_loader *loader, const hr_state *s, size_t layer, hr_projection *parts)
{
    const size_t rows[] = {hr_state_columns(s), value_width(s)}, hidden = loader->shape->hidden;
    const hr_tensor_names names = hr_names_of(loader, &fused_mixed_gate, layer, ".weight");
    unfused *u = hr_loader_alloc(loader, 1, sizeof *u);
    parts[0] = parts[1] = (hr_projection){HR_NONE, HR_NONE};
    if (!u)
        return;
    *u = unfused_shape(s);
    if (!hr_take_tensor(loader, names.stored.text, 1, rows[0] + rows[1], hidden, &u->source))
        return;
    const hr_matrix whole = {.type = u->source.type,
                             .rows = u->source.rows,
                             .columns = hidden,
                             .make = make_unfused,
                             .recipe = u,
                             .release = release_unfused};
    for (size_t i = 0; i < 2; i++) {
        const hr_matrix part = hr_matrix_rows(&whole, i * rows[0], rows[i]);
        const hr_module *module = i == 0 ? &mixed : &gate;
        hr_matrix_origin origin = hr_origin_of(loader, module, layer);
        origin.rows = rows[i];
        parts[i].weight = hr_add_matrix(loader, &part, &origin);
        hr_export_matrix(loader, hr_names_of(loader, module, layer, ".weight").gguf.text, &part, 0);
    }
}

/* A PEFT adapter is for the fused tensor, however the model's file holds it. */
static void note_fused_rows(hr_loader *loader, const hr_state *s, size_t layer, const hr_projection *parts)
{
    const unfused shape = unfused_shape(s);
    const size_t count = hr_state_columns(s) + value_width(s);
    const char *name = hr_origin_of(loader, &fused_mixed_gate, layer).folder;
    uint32_t *rows = hr_loader_alloc(loader, count, sizeof *rows);
    if (!rows)
        return;
    for (size_t row = 0; row < count; row++)
        rows[row] = (uint32_t)fused_row(&shape, row);
    for (size_t i = 0; i < 2; i++) {
        hr_matrix_origin *origin = &loader->shape->origins[parts[i].weight];
        origin->folder = name;
        origin->folder_rows = rows + i * hr_state_columns(s) - origin->first_row;
        origin->folder_row_count = count;
    }
}

static void load_mixed_and_gate(hr_loader *loader, const hr_delta *delta, size_t layer, hr_projection *parts)
{
    const hr_state *s = &delta->state;
    const size_t rows[] = {hr_state_columns(s), value_width(s)}, hidden = loader->shape->hidden;
    if (delta->fused && (!loader->is_gguf || hr_has_module(loader, &fused_mixed_gate, layer))) {
        load_unfused(loader, s, layer, parts);
    } else if (loader->is_gguf && hr_has_module(loader, &stacked_mixed_gate, layer)) {
        hr_load_stacked(loader, &stacked_mixed_gate, layer, rows, 2, hidden, parts);
    } else {
        parts[0] = load_matrix(loader, &mixed, layer, rows[0], hidden, (hr_arrangement){mixed_to_gguf(delta)});
        parts[1] =
            load_matrix(loader, &gate, layer, rows[1], hidden, (hr_arrangement){to_gguf(delta, 0, s->value_size)});
    }
    if (delta->fused)
        note_fused_rows(loader, s, layer, parts);
}

static void load_beta_and_alpha(hr_loader *loader, const hr_delta *delta, size_t layer, hr_projection *parts)
{
    const hr_state *s = &delta->state;
    const size_t rows[] = {s->value_heads, s->value_heads}, hidden = loader->shape->hidden;
    if (delta->fused) {
        const hr_arrangement layout = {.parts = {0, s->key_heads, 2, s->value_heads / s->key_heads}};
        hr_load_arranged(loader, &fused_beta_alpha, layer, &layout, rows, 2, hidden, parts);
    } else if (loader->is_gguf && hr_has_module(loader, &stacked_beta_alpha, layer)) {
        hr_load_stacked(loader, &stacked_beta_alpha, layer, rows, 2, hidden, parts);
    } else {
        parts[0] = load_matrix(loader, &beta, layer, rows[0], hidden, (hr_arrangement){to_gguf(delta, 0, 1)});
        parts[1] = load_matrix(loader, &alpha, layer, rows[1], hidden, (hr_arrangement){to_gguf(delta, 0, 1)});
    }
}

static hr_vector_id load_filter(hr_loader *loader, const hr_delta *delta, size_t layer)
{
    const size_t rows = hr_state_columns(&delta->state), taps = delta->state.taps;
    const float *values = hr_read_values(loader, &filter, layer, rows, taps);
    /* MLX's converter moves this axis, and adds 1 to the norms without saying so. */
    const hr_tensor *tensor =
        hr_source_tensor(loader->source, hr_names_of(loader, &filter, layer, ".weight").stored.text);
    if (values && tensor->dimensions == 3 && tensor->shape[2] != taps)
        hr_loader_fail(
            loader, HR_ERROR_UNSUPPORTED,
            "tensor %s is laid out for MLX, which rewrites the norms too; use the original model, or a GGUF file of it",
            tensor->name);
    return hr_add_values(loader, &filter, layer, values, rows, taps, mixed_to_gguf(delta));
}

/* One value for each value head. GGUF holds the rate itself, and a folder the logarithm of its size. */
static hr_vector_id load_head_values(hr_loader *loader, const hr_delta *delta, const hr_module *module, size_t layer)
{
    const size_t count = delta->state.value_heads;
    float *values = hr_read_values(loader, module, layer, 1, count);
    for (size_t i = 0; values && module == &rate && !loader->is_gguf && i < count; i++)
        values[i] = (float)-hr_exp((double)values[i]);
    return hr_add_values(loader, module, layer, values, 1, count, to_gguf(delta, 0, 1));
}

void hr_add_delta(hr_loader *loader, const hr_decoder_builder *decoder, hr_delta *delta, size_t layer)
{
    const hr_state *s = &delta->state;
    hr_plan *plan = loader->plan;
    if (loader->status != HR_OK)
        return;

    /* These four are neighbours with one input, so a back end can fuse them. */
    hr_projection inputs[4];
    load_mixed_and_gate(loader, delta, layer, inputs);
    load_beta_and_alpha(loader, delta, layer, inputs + 2);
    hr_slot *const slots[] = {&delta->mixed, &delta->gate, &delta->beta, &delta->alpha};
    const size_t widths[] = {hr_state_columns(s), value_width(s), s->value_heads, s->value_heads};
    for (size_t i = 0; i < HR_COUNT(inputs); i++)
        hr_plan_matmul(plan, (hr_matmul_op){hr_need_slot(loader, slots[i], widths[i]), decoder->normed, inputs[i]});

    hr_delta_op op = {hr_need_slot(loader, &delta->out, value_width(s)),
                      delta->mixed,
                      delta->gate,
                      delta->alpha,
                      delta->beta,
                      .epsilon = decoder->epsilon};
    op.filter = load_filter(loader, delta, layer);
    op.rate = load_head_values(loader, delta, &rate, layer);
    op.alpha_bias = load_head_values(loader, delta, &alpha_bias, layer);
    op.norm = hr_load_norm(loader, &norm, layer, s->value_size).weight;
    op.state = hr_plan_state(plan, s);
    hr_plan_delta(plan, op);
    if (layer + 1 == loader->shape->layers)
        hr_plan_select(plan);

    const hr_arrangement layout = {.gguf_columns = to_gguf(delta, 0, s->value_size)};
    const hr_projection out = load_matrix(loader, &output, layer, loader->shape->hidden, value_width(s), layout);
    hr_plan_matmul(plan, (hr_matmul_op){decoder->residual, op.out, out, .accumulate = true});
}
