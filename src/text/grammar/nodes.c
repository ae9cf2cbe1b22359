/* Making expressions, each of which exists once. */
#include "text/grammar/nodes.h"

#include <stdlib.h>

enum { SMALL_SORT = 24 };

static uint32_t capped(uint64_t length)
{
    return length < UINT32_MAX ? (uint32_t)length : UINT32_MAX;
}

uint8_t hr_node_flags(const hr_grammar *grammar, const hr_node *node)
{
    const unsigned matches = HR_NULLABLE | HR_LIVE;
    if (node->kind == HR_NODE_RANGE)
        return HR_LIVE | (node->a >= HR_FIRST_TOKEN_SYMBOL ? HR_IRREGULAR : 0);
    if (node->kind == HR_NODE_UNION) {
        unsigned any = 0;
        for (size_t i = 0; i < node->b; i++)
            any |= grammar->nodes[grammar->members[node->a + i]].flags;
        return any & (matches | HR_IRREGULAR);
    }
    const unsigned a = grammar->nodes[node->a].flags & (matches | HR_IRREGULAR);
    if (node->kind == HR_NODE_REPEAT && node->b == 0)
        return a | matches;
    if (node->kind == HR_NODE_REPEAT || node->kind == HR_NODE_SHORTEST || node->kind == HR_NODE_RULE)
        return a;
    const unsigned b = grammar->nodes[node->b].flags;
    if (node->kind == HR_NODE_CONCAT)
        return (a & b & matches) | ((a | b) & HR_IRREGULAR);
    return (a & (node->kind == HR_NODE_BOTH ? b : ~b) & HR_NULLABLE) != 0 ? matches : 0;
}

static uint32_t guess_shortest(const hr_grammar *grammar, const hr_node *node)
{
    const hr_node *nodes = grammar->nodes;
    uint64_t least = UINT32_MAX;
    switch (node->kind) {
    case HR_NODE_RANGE:
        return 1;
    case HR_NODE_CONCAT:
        return capped((uint64_t)nodes[node->a].shortest + nodes[node->b].shortest);
    case HR_NODE_REPEAT:
        return capped((uint64_t)nodes[node->a].shortest * node->b);
    case HR_NODE_BOTH: /* not the larger, for then a step that helps only the smaller would look like none */
        return capped((uint64_t)nodes[node->a].shortest + nodes[node->b].shortest);
    case HR_NODE_UNION:
        for (size_t i = 0; i < node->b; i++)
            least = hr_min(least, nodes[grammar->members[node->a + i]].shortest);
        return (uint32_t)least;
    default:
        return nodes[node->a].shortest;
    }
}

hr_expr hr_node_add(hr_grammar *grammar, hr_node node)
{
    if (!hr_grammar_spend(grammar, 1))
        return HR_NOTHING;
    hr_expr added = grammar->first_free;
    if (grammar->free_count > 0) {
        grammar->first_free = grammar->nodes[added].a;
        grammar->free_count--;
    } else if (HR_GRAMMAR_GROW(grammar, grammar->nodes, grammar->node_capacity, grammar->node_count + 1)) {
        added = (hr_expr)grammar->node_count++;
    } else {
        return HR_NOTHING;
    }
    grammar->nodes[added] = node;
    return added;
}

static size_t hash(const hr_grammar *grammar, const hr_node *node)
{
    if (node->kind != HR_NODE_UNION)
        return hr_mix64(hr_mix64((uint64_t)node->a << 32 | node->b) + ((uint64_t)node->c << 8 | node->kind));
    uint64_t sum = 0;
    for (size_t i = 0; i < node->b; i++)
        sum = hr_mix64(sum + grammar->members[node->a + i]);
    return sum;
}

static bool are_equal(const hr_grammar *grammar, const hr_node *x, const hr_node *y)
{
    if (x->kind != y->kind || x->b != y->b || x->c != y->c)
        return false;
    if (x->kind != HR_NODE_UNION)
        return x->a == y->a;
    return memcmp(grammar->members + x->a, grammar->members + y->a, x->b * sizeof(hr_expr)) == 0;
}

void hr_node_fill_slots(hr_grammar *grammar)
{
    const size_t count = grammar->slot_count;
    memset(grammar->slots, 0, count * sizeof *grammar->slots);
    for (hr_expr expr = 0; expr < grammar->node_count; expr++) {
        if (grammar->nodes[expr].kind == HR_NODE_RULE || grammar->nodes[expr].kind == HR_NODE_LEAF)
            continue;
        size_t at = hash(grammar, &grammar->nodes[expr]) & (count - 1);
        while (grammar->slots[at] != HR_NOTHING)
            at = (at + 1) & (count - 1);
        grammar->slots[at] = expr;
    }
}

static bool grow_slots(hr_grammar *grammar)
{
    size_t needed = hr_max(grammar->slot_count, 1024);
    while (needed < 2 * grammar->node_count)
        needed *= 2;
    if (!HR_GRAMMAR_GROW(grammar, grammar->slots, grammar->slot_count, needed))
        return false;
    hr_node_fill_slots(grammar);
    return true;
}

static hr_expr intern(hr_grammar *grammar, hr_node node)
{
    if (grammar->slot_count < 2 * grammar->node_count && !grow_slots(grammar))
        return HR_NOTHING;
    const size_t wrap = grammar->slot_count - 1;
    size_t at = hash(grammar, &node) & wrap;
    for (; grammar->slots[at] != HR_NOTHING; at = (at + 1) & wrap) {
        if (!hr_grammar_spend(grammar, 1))
            return HR_NOTHING;
        if (are_equal(grammar, &grammar->nodes[grammar->slots[at]], &node))
            return grammar->slots[at];
    }
    node.flags = hr_node_flags(grammar, &node);
    node.shortest = guess_shortest(grammar, &node);
    const hr_expr added = hr_node_add(grammar, node);
    grammar->slots[at] = added;
    if (added != HR_NOTHING && node.kind == HR_NODE_UNION)
        grammar->member_count += node.b;
    return added;
}

hr_expr hr_node_range(hr_grammar *grammar, uint32_t first, uint32_t last)
{
    return first > last ? HR_NOTHING : intern(grammar, (hr_node){.kind = HR_NODE_RANGE, .a = first, .b = last});
}

hr_expr hr_node_concat(hr_grammar *grammar, hr_expr a, hr_expr b)
{
    if (a == HR_NOTHING || b == HR_NOTHING)
        return HR_NOTHING;
    if (a == HR_EPSILON || b == HR_EPSILON)
        return a == HR_EPSILON ? b : a;
    return intern(grammar, (hr_node){.kind = HR_NODE_CONCAT, .a = a, .b = b});
}

hr_expr hr_node_repeat(hr_grammar *grammar, hr_expr item, uint32_t min, uint32_t max)
{
    if (max < min)
        return HR_NOTHING;
    if (hr_node_is(grammar, item, HR_NULLABLE))
        min = 0;
    if (max == 0 || item == HR_EPSILON || item == HR_NOTHING)
        return min == 0 ? HR_EPSILON : HR_NOTHING;
    const hr_node *inner = &grammar->nodes[item];
    const bool is_star = inner->kind == HR_NODE_REPEAT && inner->b == 0 && inner->c == HR_UNBOUNDED;
    if (is_star || (min == 1 && max == 1))
        return item;
    return intern(grammar, (hr_node){.kind = HR_NODE_REPEAT, .a = item, .b = min, .c = max});
}

hr_expr hr_node_shortest(hr_grammar *grammar, hr_expr expr)
{
    if (hr_node_is(grammar, expr, HR_NULLABLE))
        return HR_EPSILON;
    return expr == HR_NOTHING ? HR_NOTHING : intern(grammar, (hr_node){.kind = HR_NODE_SHORTEST, .a = expr});
}

hr_expr hr_node_intersect(hr_grammar *grammar, hr_node_kind kind, hr_expr a, hr_expr b)
{
    const bool is_both = kind == HR_NODE_BOTH;
    if (is_both && a > b)
        return hr_node_intersect(grammar, kind, b, a);
    if (a == HR_NOTHING || b == HR_NOTHING)
        return a;
    if (a == b)
        return is_both ? a : HR_NOTHING;
    if (a == HR_EPSILON)
        return hr_node_is(grammar, b, HR_NULLABLE) == is_both ? HR_EPSILON : HR_NOTHING;
    return intern(grammar, (hr_node){.kind = kind, .a = a, .b = b});
}

void hr_node_push(hr_grammar *grammar, uint64_t value)
{
    if (HR_GRAMMAR_GROW(grammar, grammar->stack, grammar->stack_capacity, grammar->stack_count + 1))
        grammar->stack[grammar->stack_count++] = value;
}

static int compare(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Sorts the stack from `base` up, and drops repeats. */
static void sort_stack(hr_grammar *grammar, size_t base)
{
    const size_t count = grammar->stack_count - base;
    if (count < 2 || !hr_grammar_spend(grammar, count > SMALL_SORT ? 4 * count : count))
        return;
    uint64_t *items = grammar->stack + base;
    if (count > SMALL_SORT)
        qsort(items, count, sizeof *items, compare);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        const uint64_t item = items[i];
        size_t at = kept;
        while (at > 0 && items[at - 1] > item)
            at--;
        if (at > 0 && items[at - 1] == item)
            continue;
        memmove(items + at + 1, items + at, (kept++ - at) * sizeof *items);
        items[at] = item;
    }
    grammar->stack_count = base + kept;
}

/* Puts the members of each union from `base` up in its place, and drops HR_NOTHING. */
static void flatten(hr_grammar *grammar, size_t base)
{
    size_t kept = base;
    for (size_t at = base; at < grammar->stack_count; at++) {
        const hr_expr expr = (hr_expr)grammar->stack[at];
        const hr_node node = grammar->nodes[expr];
        if (node.kind != HR_NODE_UNION && expr != HR_NOTHING)
            grammar->stack[kept++] = expr;
        else if (node.kind == HR_NODE_UNION && hr_grammar_spend(grammar, node.b))
            for (size_t i = 0; i < node.b; i++)
                hr_node_push(grammar, grammar->members[node.a + i]);
    }
    grammar->stack_count = kept;
}

/* A union of the members as they are. */
static hr_expr pop_set(hr_grammar *grammar, size_t base)
{
    flatten(grammar, base);
    sort_stack(grammar, base);
    const size_t count = grammar->stack_count - base, at = grammar->member_count;
    grammar->stack_count = base;
    if (count < 2)
        return count == 0 ? HR_NOTHING : (hr_expr)grammar->stack[base];
    if (!HR_GRAMMAR_GROW(grammar, grammar->members, grammar->member_capacity, at + count))
        return HR_NOTHING;
    for (size_t i = 0; i < count; i++)
        grammar->members[at + i] = (hr_expr)grammar->stack[base + i];
    return intern(grammar, (hr_node){.kind = HR_NODE_UNION, .a = (uint32_t)at, .b = (uint32_t)count});
}

/* h x | h y becomes h (x | y). The tails are joined in their turn, when a derivative comes to them. */
hr_expr hr_node_pop_union(hr_grammar *grammar, size_t base)
{
    if (grammar->stack_count == base + 1)
        return (hr_expr)grammar->stack[--grammar->stack_count];
    flatten(grammar, base);
    for (size_t at = base; at < grammar->stack_count; at++) {
        const hr_node *node = &grammar->nodes[grammar->stack[at]];
        grammar->stack[at] =
            node->kind == HR_NODE_CONCAT ? (uint64_t)node->a << 32 | node->b : grammar->stack[at] << 32 | HR_EPSILON;
    }
    sort_stack(grammar, base);
    const size_t end = grammar->stack_count;
    size_t kept = base;
    for (size_t at = base; at < end;) {
        const hr_expr head = (hr_expr)(grammar->stack[at] >> 32);
        for (; at < end && grammar->stack[at] >> 32 == head; at++)
            hr_node_push(grammar, (hr_expr)grammar->stack[at]);
        const hr_expr tail =
            grammar->stack_count == end + 1 ? (hr_expr)grammar->stack[--grammar->stack_count] : pop_set(grammar, end);
        const hr_expr joined = hr_node_concat(grammar, head, tail);
        grammar->stack[kept++] = joined;
    }
    grammar->stack_count = kept;
    return pop_set(grammar, base);
}

hr_expr hr_node_either(hr_grammar *grammar, hr_expr a, hr_expr b)
{
    if (a == HR_NOTHING || b == HR_NOTHING)
        return a == HR_NOTHING ? b : a;
    const size_t base = grammar->stack_count;
    hr_node_push(grammar, a);
    hr_node_push(grammar, b);
    return hr_node_pop_union(grammar, base);
}
