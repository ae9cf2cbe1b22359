/* Cutting a plan: which side runs each operation, and which slots cross between the turns. */
#include "plan/cut.h"

#include "base/numbers.h"
#include "plan/uses.h"

typedef struct cutter {
    const hr_plan *whole;
    hr_plan_parts *cut;
    hr_cut_side *sides;            /* for each operation */
    bool *is_stale[HR_CUT_SIDES];  /* for each slot: the other side has written it since this one had it */
    int32_t *caches[HR_CUT_SIDES]; /* for each cache, 1 + its number in the part, or 0 */
    bool has_select[HR_CUT_SIDES];
} cutter;

static bool starts_mixing(const hr_op *op)
{
    return op->kind == HR_OP_QKV || op->kind == HR_OP_DELTA;
}

hr_cpu_share hr_largest_cpu_share(const hr_plan *whole)
{
    hr_cpu_share all = {0};
    for (const hr_op *op = whole->ops; op < whole->ops + whole->op_count; op++) {
        all.experts += op->kind == HR_OP_EXPERTS;
        all.layers += starts_mixing(op);
    }
    return all;
}

/* A plan does not name its layers. One starts after the last norm before its attention or recurrence. */
static size_t operations_in_layers(const hr_plan *whole, size_t layers)
{
    size_t start = 0;
    for (size_t i = 0, seen = 0; layers != 0 && i < whole->op_count; i++) {
        if (whole->ops[i].kind == HR_OP_NORM || whole->ops[i].kind == HR_OP_NORM_PAIR)
            start = i + 1;
        if (starts_mixing(&whole->ops[i]) && seen++ == layers)
            break;
    }
    return start;
}

static void choose_sides(cutter *c, hr_cpu_share share, size_t all_experts)
{
    const size_t whole_layers = operations_in_layers(c->whole, share.layers);
    for (size_t i = 0, experts = 0; i < c->whole->op_count; i++) {
        const hr_op_kind kind = c->whole->ops[i].kind;
        const bool is_late_expert = kind == HR_OP_EXPERTS && ++experts + share.experts > all_experts;
        if (kind == HR_OP_SELECT)
            c->sides[i] = c->sides[i - 1];
        else
            c->sides[i] = i < whole_layers || kind == HR_OP_EMBED || is_late_expert ? HR_CPU_SIDE : HR_GPU_SIDE;
    }
}

/* Brings over what the operations from `first` up to `end` read of the other side's work. */
static void add_crossings(cutter *c, size_t first, size_t end)
{
    const hr_cut_side side = c->sides[first], other = !side;
    size_t column = 0;
    for (size_t i = first; i < end; i++) {
        const hr_uses uses = hr_op_uses(&c->whole->ops[i]);
        for (const hr_use *use = uses.of; use < uses.of + uses.count; use++) {
            if (use->how == HR_REPLACED || !c->is_stale[side][use->slot])
                continue;
            hr_plan_op(&c->cut->plans[other], (hr_op){HR_OP_SEND, .crossing = {use->slot, column}});
            hr_plan_op(&c->cut->plans[side], (hr_op){HR_OP_RECEIVE, .crossing = {use->slot, column}});
            c->is_stale[side][use->slot] = false;
            column += c->whole->slot_widths[use->slot];
        }
        for (const hr_use *use = uses.of; use < uses.of + uses.count; use++) {
            if ((use->how & HR_REPLACED) == 0)
                continue;
            c->is_stale[side][use->slot] = false;
            c->is_stale[other][use->slot] = true;
        }
    }
    c->cut->crossing_width = hr_max(c->cut->crossing_width, column);
}

/* Renumbers a cache for the part. Gives false if the other part has it. */
static bool take_cache(cutter *c, hr_cut_side side, int32_t *index)
{
    const hr_cache *cache = &c->whole->caches[*index];
    hr_plan *part = &c->cut->plans[side];
    if (c->caches[!side][*index] != 0)
        return false;
    if (c->caches[side][*index] == 0)
        c->caches[side][*index] =
            1 + hr_plan_cache(part, cache->kv_heads, cache->head_size, c->whole->windows[cache->group]);
    *index = c->caches[side][*index] - 1;
    if (*index != HR_NONE)
        c->cut->groups[side][part->caches[*index].group] = cache->group;
    return true;
}

static bool add_operation(cutter *c, hr_cut_side side, hr_op op)
{
    hr_plan *part = &c->cut->plans[side];
    if ((op.kind == HR_OP_QKV && !take_cache(c, side, &op.qkv.cache)) ||
        (op.kind == HR_OP_ATTENTION && !take_cache(c, side, &op.attention.cache)))
        return false;
    if (op.kind == HR_OP_DELTA)
        op.delta.state = hr_plan_state(part, &c->whole->states[op.delta.state]);
    if (op.kind == HR_OP_SELECT && !c->has_select[!side])
        c->cut->turns_to_select = c->cut->turns;
    c->has_select[side] |= op.kind == HR_OP_SELECT;
    hr_plan_op(part, op);
    return true;
}

static bool add_turn(cutter *c, size_t first, size_t end)
{
    const hr_cut_side side = c->sides[first], other = !side;
    c->cut->turns++;
    if (c->has_select[other] && !c->has_select[side])
        add_operation(c, side, (hr_op){HR_OP_SELECT});
    add_crossings(c, first, end);
    if (first != 0)
        hr_plan_op(&c->cut->plans[other], (hr_op){HR_OP_PAUSE});
    for (size_t i = first; i < end; i++)
        if (!add_operation(c, side, c->whole->ops[i]))
            return false;
    return true;
}

static hr_plan empty_part(const hr_plan *whole)
{
    return (hr_plan){
        .slot_widths = whole->slot_widths,
        .matrices = whole->matrices,
        .vectors = whole->vectors,
        .rotations = whole->rotations,
        .slot_count = whole->slot_count,
        .matrix_count = whole->matrix_count,
        .vector_count = whole->vector_count,
        .rotation_count = whole->rotation_count,
        .vocabulary = whole->vocabulary,
        .output_width = whole->output_width,
        .context = whole->context,
        .embeds = whole->embeds,
        .is_part = true,
    };
}

hr_status hr_plan_cut(const hr_plan *whole, hr_cpu_share share, hr_plan_parts *cut, hr_error *error)
{
    *cut = (hr_plan_parts){.plans = {empty_part(whole), empty_part(whole)}};
    const hr_cpu_share all = hr_largest_cpu_share(whole);
    if (share.layers > all.layers || share.experts > all.experts)
        return hr_fail(error, HR_ERROR_ARGUMENT, "the model has %zu layers, and %zu of them have experts", all.layers,
                       all.experts);
    hr_arena *arena = &cut->plans[HR_CPU_SIDE].arena;
    cutter c = {whole, cut, hr_arena_alloc(arena, whole->op_count, sizeof(hr_cut_side))};
    for (size_t side = 0; side < HR_CUT_SIDES; side++) {
        c.is_stale[side] = hr_arena_alloc(arena, whole->slot_count, sizeof(bool));
        c.caches[side] = hr_arena_alloc(arena, whole->cache_count, sizeof(int32_t));
        if (c.sides == NULL || c.is_stale[side] == NULL || c.caches[side] == NULL)
            return hr_fail_memory(error);
    }
    choose_sides(&c, share, all.experts);
    for (size_t first = 0, end = 0; first < whole->op_count; first = end) {
        while (end < whole->op_count && c.sides[end] == c.sides[first])
            end++;
        if (!add_turn(&c, first, end))
            return hr_fail(error, HR_ERROR_ARGUMENT, "later layers share the KV cache of the first %zu", share.layers);
    }
    HR_TRY(hr_plan_finish(&cut->plans[HR_CPU_SIDE], error));
    return hr_plan_finish(&cut->plans[HR_GPU_SIDE], error);
}

void hr_plan_parts_free(hr_plan_parts *cut)
{
    for (size_t side = 0; side < HR_CUT_SIDES; side++)
        hr_plan_free(&cut->plans[side]);
}

bool hr_part_group(const hr_plan_parts *cut, hr_cut_side side, size_t group, size_t *in_part)
{
    *in_part = group;
    if (group == HR_STATE_GROUP)
        return cut->plans[side].state_count != 0;
    for (*in_part = 0; *in_part < cut->plans[side].group_count; ++*in_part)
        if (cut->groups[side][*in_part] == group)
            return true;
    return false;
}
