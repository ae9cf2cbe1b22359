/* Making expressions, each of which exists once. */
#include "text/grammar/nodes.h"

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

static uint32_t outline_of(const hr_grammar *grammar, const hr_node *node, hr_expr expr)
{
    const hr_node *nodes = grammar->nodes;
    if (node->kind == HR_NODE_CONCAT)
        return (uint32_t)hr_mix64((uint64_t)nodes[node->a].outline << 32 | nodes[node->b].outline);
    return (uint32_t)hr_mix64(node->kind == HR_NODE_REPEAT ? ~(uint64_t)node->a : expr);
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
    node.outline = outline_of(grammar, &node, added);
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

hr_expr hr_node_intern(hr_grammar *grammar, hr_node node)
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
    return first > last ? HR_NOTHING : hr_node_intern(grammar, (hr_node){.kind = HR_NODE_RANGE, .a = first, .b = last});
}

hr_expr hr_node_concat(hr_grammar *grammar, hr_expr a, hr_expr b)
{
    if (a == HR_NOTHING || b == HR_NOTHING)
        return HR_NOTHING;
    if (a == HR_EPSILON || b == HR_EPSILON)
        return a == HR_EPSILON ? b : a;
    return hr_node_intern(grammar, (hr_node){.kind = HR_NODE_CONCAT, .a = a, .b = b});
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
    return hr_node_intern(grammar, (hr_node){.kind = HR_NODE_REPEAT, .a = item, .b = min, .c = max});
}

hr_expr hr_node_shortest(hr_grammar *grammar, hr_expr expr)
{
    if (hr_node_is(grammar, expr, HR_NULLABLE))
        return HR_EPSILON;
    return expr == HR_NOTHING ? HR_NOTHING : hr_node_intern(grammar, (hr_node){.kind = HR_NODE_SHORTEST, .a = expr});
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
    return hr_node_intern(grammar, (hr_node){.kind = kind, .a = a, .b = b});
}
