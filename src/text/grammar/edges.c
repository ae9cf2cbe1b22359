/* The derivatives of an expression, for all symbols at once. */
#include <stdlib.h>

#include "text/grammar/nodes.h"

enum { SMALL_SORT = 24 };

static hr_edge edge_of(uint32_t first, uint32_t last, hr_expr to)
{
    return (hr_edge){.first = first, .more = last - first, .to = to};
}

static void add_pending(hr_grammar *grammar, hr_edge edge)
{
    if (edge.to != HR_NOTHING && hr_grammar_spend(grammar, 1) &&
        HR_GRAMMAR_GROW(grammar, grammar->pending, grammar->pending_capacity, grammar->pending_count + 1))
        grammar->pending[grammar->pending_count++] = edge;
}

/* `head`, then `tail`. What comes next stays on top, so a step costs the same at any depth of nesting. */
static hr_expr attach(hr_grammar *grammar, hr_expr head, hr_expr tail)
{
    const hr_node node = grammar->nodes[head];
    if (node.kind != HR_NODE_CONCAT || tail == HR_EPSILON)
        return hr_node_concat(grammar, head, tail);
    return hr_node_concat(grammar, node.a, hr_node_concat(grammar, node.b, tail));
}

/* Adds the edges of `head`, each followed by `tail`. */
static void gather(hr_grammar *grammar, hr_expr head, hr_expr tail)
{
    if (!hr_grammar_spend(grammar, 1) || !hr_node_ready(grammar, head))
        return;
    const hr_node node = grammar->nodes[head];
    for (size_t i = 0; i < node.edge_count; i++) {
        hr_edge edge = grammar->edges[node.edges + i];
        edge.to = attach(grammar, edge.to, tail);
        add_pending(grammar, edge);
    }
}

/* A loop and no recursion, since a run of optional parts may be long. */
static void gather_chain(hr_grammar *grammar, hr_expr expr)
{
    while (grammar->nodes[expr].kind == HR_NODE_CONCAT && !hr_node_is(grammar, expr, HR_PRUNED)) {
        const hr_node node = grammar->nodes[expr];
        gather(grammar, node.a, node.b);
        if (!hr_node_is(grammar, node.a, HR_NULLABLE) || hr_grammar_failed(grammar))
            return;
        expr = node.b;
    }
    gather(grammar, expr, HR_EPSILON);
}

static void gather_repeat(hr_grammar *grammar, hr_node node)
{
    const uint32_t min = node.b - (node.b > 0), max = node.c - (node.c != HR_UNBOUNDED);
    gather(grammar, node.a, hr_node_repeat(grammar, node.a, min, max));
}

static void gather_shortest(hr_grammar *grammar, hr_expr inner)
{
    const size_t base = grammar->pending_count;
    gather(grammar, inner, HR_EPSILON);
    for (size_t i = base; i < grammar->pending_count; i++)
        grammar->pending[i].to = hr_node_shortest(grammar, grammar->pending[i].to);
}

static void gather_intersection(hr_grammar *grammar, hr_node node)
{
    if (!hr_node_ready(grammar, node.a) || !hr_node_ready(grammar, node.b))
        return;
    const hr_node a = grammar->nodes[node.a], b = grammar->nodes[node.b];
    if (!hr_grammar_spend(grammar, a.edge_count + b.edge_count))
        return;
    for (size_t i = 0, j = 0; i < a.edge_count; i++) {
        const hr_edge left = grammar->edges[a.edges + i];
        for (uint32_t first = left.first, last = 0; first <= hr_edge_last(left); first = last + 1) {
            while (j < b.edge_count && hr_edge_last(grammar->edges[b.edges + j]) < first)
                j++;
            const hr_edge right = j < b.edge_count ? grammar->edges[b.edges + j] : (hr_edge){HR_FIRST_TOKEN_SYMBOL};
            const bool overlaps = right.first <= first;
            last = (uint32_t)hr_min(hr_edge_last(left), overlaps ? hr_edge_last(right) : right.first - 1U);
            const hr_expr to = hr_node_intersect(grammar, node.kind, left.to, overlaps ? right.to : HR_NOTHING);
            add_pending(grammar, edge_of(first, last, to));
        }
    }
}

static void gather_node(hr_grammar *grammar, hr_expr expr)
{
    const hr_node node = grammar->nodes[expr];
    switch (node.kind) {
    case HR_NODE_BOTH:
    case HR_NODE_EXCEPT:
        gather_intersection(grammar, node);
        break;
    case HR_NODE_RANGE:
        add_pending(grammar, edge_of(node.a, node.b, HR_EPSILON));
        break;
    case HR_NODE_CONCAT:
        gather_chain(grammar, expr);
        break;
    case HR_NODE_REPEAT:
        gather_repeat(grammar, node);
        break;
    case HR_NODE_SHORTEST:
        gather_shortest(grammar, node.a);
        break;
    case HR_NODE_RULE:
        gather(grammar, node.a, HR_EPSILON);
        break;
    default:
        for (size_t i = 0; i < node.b; i++)
            gather(grammar, grammar->members[node.a + i], HR_EPSILON);
    }
}

static int compare(const void *left, const void *right)
{
    return (int)((const hr_edge *)left)->first - (int)((const hr_edge *)right)->first;
}

static void sort_edges(hr_edge *edges, size_t count)
{
    if (count > SMALL_SORT)
        qsort(edges, count, sizeof *edges, compare);
    for (size_t i = 1; i < count; i++) {
        const hr_edge edge = edges[i];
        size_t at = i;
        for (; at > 0 && edges[at - 1].first > edge.first; at--)
            edges[at] = edges[at - 1];
        edges[at] = edge;
    }
}

/* Appends to the edges that start at `start`. */
static void add_edge(hr_grammar *grammar, size_t start, hr_edge edge)
{
    if (grammar->edge_count > start && edge.first < HR_FIRST_TOKEN_SYMBOL) {
        hr_edge *last = &grammar->edges[grammar->edge_count - 1];
        if (last->to == edge.to && hr_edge_last(*last) + 1 == edge.first) {
            *last = edge_of(last->first, hr_edge_last(edge), edge.to);
            return;
        }
    }
    if (HR_GRAMMAR_GROW(grammar, grammar->edges, grammar->edge_capacity, grammar->edge_count + 1))
        grammar->edges[grammar->edge_count++] = edge;
}

/* Makes edges of those that are pending from `base` up: where they overlap, an edge leads to the union. The sweep
 * keeps those that cover `first` at the front of the list. */
static void merge_pending(hr_grammar *grammar, size_t base)
{
    hr_edge *list = grammar->pending + base;
    const size_t count = grammar->pending_count - base, start = grammar->edge_count;
    sort_edges(list, count);
    uint32_t first = 0;
    for (size_t next = 0, active = 0; (next < count || active > 0) && hr_grammar_spend(grammar, 1 + active);) {
        if (active == 0)
            first = list[next].first;
        while (next < count && list[next].first == first)
            list[active++] = list[next++];
        size_t last = next < count ? list[next].first - 1U : UINT32_MAX, kept = 0;
        const size_t alternatives = grammar->stack_count;
        for (size_t i = 0; i < active; i++) {
            last = hr_min(last, hr_edge_last(list[i]));
            hr_node_push(grammar, list[i].to);
        }
        add_edge(grammar, start, edge_of(first, (uint32_t)last, hr_node_pop_union(grammar, alternatives)));
        for (size_t i = 0; i < active; i++)
            if (hr_edge_last(list[i]) > last)
                list[kept++] = list[i];
        active = kept;
        first = (uint32_t)last + 1;
    }
}

static bool is_intersection(const hr_node *node)
{
    return node->kind == HR_NODE_BOTH || node->kind == HR_NODE_EXCEPT;
}

bool hr_node_expand(hr_grammar *grammar, hr_expr expr)
{
    if (hr_node_is(grammar, expr, HR_EXPANDED))
        return true;
    if (!hr_grammar_descend(grammar))
        return false;
    const size_t base = grammar->pending_count;
    if (hr_node_is(grammar, expr, HR_LIVE) || is_intersection(&grammar->nodes[expr]))
        gather_node(grammar, expr);
    grammar->depth--;
    const size_t start = grammar->edge_count;
    if (grammar->pending_count > base)
        merge_pending(grammar, base);
    grammar->pending_count = base;
    if (hr_grammar_failed(grammar)) {
        grammar->edge_count = start;
        return false;
    }
    hr_node *node = &grammar->nodes[expr];
    node->edges = (uint32_t)start;
    node->edge_count = (uint32_t)(grammar->edge_count - start);
    node->flags |= HR_EXPANDED | (is_intersection(node) ? 0 : HR_PRUNED);
    return true;
}

bool hr_node_prune(hr_grammar *grammar, hr_expr expr)
{
    if (!hr_node_expand(grammar, expr))
        return false;
    const hr_node node = grammar->nodes[expr];
    if (node.flags & HR_PRUNED)
        return true;
    for (size_t i = 0; i < node.edge_count; i++)
        hr_node_settle(grammar, grammar->edges[node.edges + i].to);
    /* Those searches may have come back to this node, and pruned it. */
    if (hr_grammar_failed(grammar) || hr_node_is(grammar, expr, HR_PRUNED))
        return !hr_grammar_failed(grammar);
    size_t kept = 0;
    for (size_t i = 0; i < node.edge_count; i++)
        if (hr_node_is(grammar, grammar->edges[node.edges + i].to, HR_LIVE))
            grammar->edges[node.edges + kept++] = grammar->edges[node.edges + i];
    grammar->nodes[expr].edge_count = (uint32_t)kept;
    grammar->nodes[expr].flags |= HR_PRUNED;
    return true;
}

hr_expr hr_node_step(hr_grammar *grammar, hr_expr expr, uint32_t symbol)
{
    if (!hr_node_ready(grammar, expr))
        return HR_NOTHING;
    const hr_node *node = &grammar->nodes[expr];
    for (size_t low = node->edges, high = low + node->edge_count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        const hr_edge edge = grammar->edges[middle];
        if (symbol < edge.first)
            high = middle;
        else if (symbol > hr_edge_last(edge))
            low = middle + 1;
        else
            return edge.to;
    }
    return HR_NOTHING;
}

hr_expr hr_node_follow(hr_grammar *grammar, hr_expr expr, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length && expr != HR_NOTHING; i++)
        expr = hr_node_step(grammar, expr, (uint8_t)bytes[i]);
    return expr;
}
