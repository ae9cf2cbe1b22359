/* An adapted projection gains two products before it: thin = A * in, and addend = B * thin.
 *
 * Several adapters share those two, with their A's one under the other and their scaled B's side by side. Both are
 * f32, and are made as they are packed, in the order of the model's own rows and columns. */
#include "models/lora.h"

#include <stdlib.h>

#include "base/numbers.h"

enum { PIECE = 256, MAX_PROJECTIONS = 8, MAX_SLOTS = 256 };

/* The matrices */

/* One adapter's share of a projection. The shuffles lead from the model's order to the adapter's. */
typedef struct term {
    const hr_lora_pair *pair;
    hr_shuffle rows, columns;
    const uint32_t *listed_rows; /* if not NULL, in place of `rows` */
} term;

typedef struct update {
    const hr_matrix_origin *origin;
    term *terms;
    size_t term_count, rank;
} update;

static float value_at(const hr_matrix *matrix, size_t row, size_t column)
{
    const hr_type_info *type = matrix->type;
    float block[PIECE];
    type->decode(matrix->data + row * matrix->stride + column / type->block_values * type->block_bytes, block, 1);
    return block[column % type->block_values];
}

/* The term that holds a rank, which becomes an index within it. */
static const term *term_of(const update *u, size_t *rank)
{
    const term *t = u->terms;
    for (; *rank >= t->pair->a.rows; t++)
        *rank -= t->pair->a.rows;
    return t;
}

static void make_a(const void *recipe, size_t row, size_t first, size_t columns, uint8_t *to)
{
    const term *t = term_of(recipe, &row);
    for (size_t i = 0; i < columns; i++) {
        const float value = value_at(&t->pair->a, row, hr_shuffle_source(&t->columns, first + i));
        memcpy(to + i * sizeof value, &value, sizeof value);
    }
}

static void make_b(const void *recipe, size_t row, size_t first, size_t columns, uint8_t *to)
{
    const update *u = recipe;
    const size_t stored = hr_shuffle_source(&u->origin->layout.parts, u->origin->first_row + row);
    for (size_t i = 0; i < columns; i++) {
        size_t rank = first + i;
        const term *t = term_of(u, &rank);
        const size_t own = t->listed_rows ? t->listed_rows[stored] : hr_shuffle_source(&t->rows, stored);
        const float value = (float)(t->pair->scale * value_at(&t->pair->b, own, rank));
        memcpy(to + i * sizeof value, &value, sizeof value);
    }
}

/* Matching pairs with projections */

typedef struct entry {
    const char *name; /* as an origin has it */
    const hr_lora_pair *pair;
    bool used;
} entry;

typedef struct pair_index {
    const hr_adapter *adapter;
    entry *entries; /* by name */
} pair_index;

typedef struct rewrite {
    hr_plan *plan;
    const hr_model_shape *shape;
    pair_index *indices;
    size_t adapter_count;
    hr_slot slots[MAX_SLOTS]; /* the added ones, which each operation uses afresh */
    bool taken[MAX_SLOTS];
    size_t slot_count;
    hr_error *error;
} rewrite;

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const entry *)a)->name, ((const entry *)b)->name);
}

static bool is_gguf(const hr_adapter *adapter)
{
    return adapter->source->format == HR_FORMAT_GGUF;
}

static hr_status index_adapter(const rewrite *r, const hr_adapter *adapter, pair_index *index)
{
    if (adapter->family && strcmp(adapter->family, r->shape->family) != 0)
        return hr_fail(
            r->error, HR_ERROR_FORMAT,
            "%s is an adapter for the architecture \"%s\", but the model's is \"%s\"; give the model that it "
            "was trained on",
            adapter->source->path, adapter->family, r->shape->family);
    *index = (pair_index){adapter, hr_arena_alloc(&r->plan->arena, adapter->pair_count, sizeof(entry))};
    if (!index->entries)
        return hr_fail_memory(r->error);
    for (size_t i = 0; i < adapter->pair_count; i++) {
        const char *module = adapter->pairs[i].module;
        index->entries[i] = (entry){module + strlen(hr_folder_prefix(module)), &adapter->pairs[i]};
    }
    qsort(index->entries, adapter->pair_count, sizeof(entry), compare_entries);
    return HR_OK;
}

static hr_shuffle to_adapter(const rewrite *r, const hr_adapter *adapter, hr_shuffle to_gguf)
{
    if (r->shape->gguf_order == is_gguf(adapter))
        return (hr_shuffle){0};
    return r->shape->gguf_order ? to_gguf : (hr_shuffle){to_gguf.first, to_gguf.inner, to_gguf.outer, to_gguf.size};
}

static hr_status add_term(const rewrite *r, const pair_index *index, size_t columns, update *u)
{
    const hr_adapter *adapter = index->adapter;
    const hr_matrix_origin *origin = u->origin;
    const entry wanted = {is_gguf(adapter) ? origin->gguf : origin->folder};
    entry *found =
        wanted.name ? bsearch(&wanted, index->entries, adapter->pair_count, sizeof wanted, compare_entries) : NULL;
    if (!found)
        return HR_OK;
    found->used = true;
    const term t = {found->pair, to_adapter(r, adapter, origin->layout.gguf_rows),
                    to_adapter(r, adapter, origin->layout.gguf_columns), is_gguf(adapter) ? NULL : origin->folder_rows};
    const size_t rows = t.listed_rows ? origin->folder_row_count : origin->rows;
    if (t.pair->b.rows != rows || t.pair->a.columns != columns || !hr_shuffle_fits(&t.rows, origin->rows, 1) ||
        !hr_shuffle_fits(&t.columns, columns, 1))
        return hr_fail(r->error, HR_ERROR_FORMAT,
                       "%s: %s is for a matrix of [%zu, %zu], but the model's is [%zu, %zu]; give the model that the "
                       "adapter was trained on",
                       adapter->source->path, t.pair->module, t.pair->b.rows, t.pair->a.columns, rows, columns);
    if (t.pair->scale != 0) {
        u->terms[u->term_count++] = t;
        u->rank += t.pair->a.rows;
    }
    return HR_OK;
}

/* What all the adapters add to a matrix. Its rank is 0 if that is nothing. */
static hr_status find_update(const rewrite *r, hr_matrix_id matrix, const update **found)
{
    update *u = hr_arena_alloc(&r->plan->arena, 1, sizeof *u);
    term *terms = hr_arena_alloc(&r->plan->arena, r->adapter_count, sizeof *terms);
    if (!u || !terms)
        return hr_fail_memory(r->error);
    *u = (update){&r->shape->origins[matrix], terms};
    *found = u;
    for (size_t i = 0; i < r->adapter_count; i++)
        HR_TRY(add_term(r, &r->indices[i], r->plan->matrices[matrix].columns, u));
    return HR_OK;
}

static hr_status refuse_pair(const rewrite *r, const hr_adapter *adapter, const entry *e)
{
    const char *path = adapter->source->path;
    const char *kind = strstr(e->name, "experts") || strstr(e->name, "_exps")              ? "experts"
                       : strcmp(e->name, "lm_head") == 0 || strcmp(e->name, "output") == 0 ? "the head"
                       : strcmp(e->name, "token_embd") == 0                                ? "an embedding"
                                                                                           : NULL;
    if (kind)
        return hr_fail(r->error, HR_ERROR_UNSUPPORTED,
                       "%s: %s is a LoRA on %s, which headrace cannot apply; " HR_MERGE_IT, path, e->pair->module,
                       kind);
    return hr_fail(r->error, HR_ERROR_FORMAT,
                   "%s: %s is not a projection of this %s model of %zu layers; give the model that the adapter was "
                   "trained on, from a file that fuses the same tensors",
                   path, e->pair->module, r->shape->family, r->shape->layers);
}

/* Whether the model's logits owe nothing to the module. */
static bool is_idle(const hr_model_shape *shape, const entry *e)
{
    for (const hr_skipped *skipped = shape->skipped; skipped; skipped = skipped->next)
        if (strcmp(e->name, skipped->names.gguf) == 0 || strcmp(e->name, skipped->names.folder) == 0)
            return true;
    return hr_family_skips(shape, e->pair->module);
}

static hr_status check_all_used(const rewrite *r, const pair_index *index)
{
    bool any = false;
    for (const entry *e = index->entries; e < index->entries + index->adapter->pair_count; e++) {
        if (!e->used && !is_idle(r->shape, e))
            return refuse_pair(r, index->adapter, e);
        any |= e->used;
    }
    if (!any)
        return hr_fail(r->error, HR_ERROR_UNSUPPORTED,
                       "%s adapts only parts that headrace does not run, such as %s; leave it out",
                       index->adapter->source->path, index->entries->pair->module);
    return HR_OK;
}

/* The operations */

static hr_slot take_slot(rewrite *r, size_t width)
{
    size_t i = 0;
    while (i < r->slot_count && (r->taken[i] || r->plan->slot_widths[r->slots[i]] != width))
        i++;
    const hr_slot slot = i < r->slot_count ? r->slots[i] : hr_plan_slot(r->plan, width);
    if (i < MAX_SLOTS && slot != HR_NONE) {
        r->slots[i] = slot;
        r->taken[i] = true;
        r->slot_count = hr_max(r->slot_count, i + 1);
    }
    return slot;
}

static hr_slot add_product(rewrite *r, hr_slot in, size_t rows, size_t columns, hr_row_maker *make, const update *u)
{
    const hr_matrix matrix = {
        .type = hr_type_find(HR_F32), .rows = rows, .columns = columns, .make = make, .recipe = u};
    const hr_slot out = take_slot(r, rows);
    hr_plan_matmul(r->plan, (hr_matmul_op){out, in, {hr_plan_matrix(r->plan, &matrix), HR_NONE}});
    return out;
}

/* As the parts of a fused tensor do. */
static bool have_one_a(const update *a, const update *b)
{
    bool same = a->term_count == b->term_count;
    for (size_t i = 0; same && i < a->term_count; i++)
        same = a->terms[i].pair == b->terms[i].pair;
    return same;
}

static hr_slot input_of(const hr_op *op)
{
    return op->kind == HR_OP_QKV ? op->qkv.in : op->kind == HR_OP_MATMUL ? op->matmul.in : op->gated_matmul.in;
}

/* Neighbouring operations that project one input. None of them writes it. */
typedef struct group {
    hr_op *ops;
    const hr_projection *projections[MAX_PROJECTIONS];
    size_t op_count, count;
} group;

static group find_group(hr_op *ops, size_t left)
{
    enum { MOST_IN_ONE = 3 };
    group g = {.ops = ops, .op_count = 1};
    g.count = hr_op_projections(ops, g.projections);
    for (; g.count != 0 && g.count + MOST_IN_ONE <= MAX_PROJECTIONS && g.op_count < left; g.op_count++) {
        const size_t more = hr_op_projections(&ops[g.op_count], g.projections + g.count);
        if (more == 0 || input_of(&ops[g.op_count]) != input_of(ops))
            break;
        g.count += more;
    }
    return g;
}

/* All the A's come first, and then all the B's, so that a back end can fuse each kind, and the group as before. */
static hr_status add_group(rewrite *r, const group *g)
{
    const update *updates[MAX_PROJECTIONS];
    hr_slot thin[MAX_PROJECTIONS];
    memset(r->taken, 0, sizeof r->taken);
    for (size_t i = 0; i < g->count; i++) {
        const hr_matrix_id weight = g->projections[i]->weight;
        HR_TRY(find_update(r, weight, &updates[i]));
        const update *u = updates[i];
        if (u->rank == 0)
            thin[i] = HR_NONE;
        else if (i > 0 && have_one_a(updates[i - 1], u))
            thin[i] = thin[i - 1];
        else
            thin[i] = add_product(r, input_of(g->ops), u->rank, r->plan->matrices[weight].columns, make_a, u);
    }
    for (size_t i = 0; i < g->count; i++) {
        hr_projection *projection = (hr_projection *)g->projections[i]; /* the operations are ours to change */
        const size_t rows = r->plan->matrices[projection->weight].rows;
        if (i > 0 && g->projections[i - 1]->weight == projection->weight) /* K serves as V */
            projection->addend = g->projections[i - 1]->addend;
        else if (thin[i] != HR_NONE)
            projection->addend =
                (hr_operand){true, add_product(r, thin[i], rows, updates[i]->rank, make_b, updates[i])};
    }
    for (size_t i = 0; i < g->op_count; i++)
        hr_plan_op(r->plan, g->ops[i]);
    return HR_OK;
}

hr_status hr_lora_apply(hr_plan *plan, const hr_model_shape *shape, const hr_adapter *adapters, size_t count,
                        hr_error *error)
{
    rewrite r = {plan, shape, hr_arena_alloc(&plan->arena, count, sizeof *r.indices), count, .error = error};
    if (!r.indices)
        return hr_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        HR_TRY(index_adapter(&r, &adapters[i], &r.indices[i]));

    hr_op *ops = plan->ops; /* they stay in the arena */
    const size_t op_count = plan->op_count;
    plan->op_count = 0;
    for (size_t done = 0; done < op_count;) {
        const group g = find_group(ops + done, op_count - done);
        HR_TRY(add_group(&r, &g));
        done += g.op_count;
    }
    for (size_t i = 0; i < count; i++)
        HR_TRY(check_all_used(&r, &r.indices[i]));
    return hr_plan_finish(plan, error);
}
