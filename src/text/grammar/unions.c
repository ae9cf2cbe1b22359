/* Making unions, which are kept small: alternatives are joined if they start alike, or differ only in their counts. */
#include <stdlib.h>

#include "text/grammar/nodes.h"

enum { SMALL_SORT = 24, DEEPEST_COUNT = 8, EXPR_BITS = 24, LENGTH_BITS = 16 };
_Static_assert(HR_GRAMMAR_MAX_BYTES / sizeof(hr_node) <= 1 << EXPR_BITS, "every expression fits in a key");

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

/* One expression for the texts of two, as a{1,5}b is for a{1,3}b and a{4,5}b; or HR_NOTHING if there is none. */
static hr_expr join_counts(hr_grammar *grammar, hr_expr left, hr_expr right, unsigned depth)
{
    const hr_node x = grammar->nodes[left], y = grammar->nodes[right];
    if (left == right)
        return left;
    if (x.outline != y.outline || x.kind != y.kind || depth == DEEPEST_COUNT || !hr_grammar_spend(grammar, 1))
        return HR_NOTHING;
    if (x.kind == HR_NODE_REPEAT && x.a == y.a && hr_max(x.b, y.b) <= hr_min(x.c, y.c) + 1)
        return hr_node_repeat(grammar, x.a, (uint32_t)hr_min(x.b, y.b), (uint32_t)hr_max(x.c, y.c));
    if (x.kind != HR_NODE_CONCAT)
        return HR_NOTHING;
    const hr_expr a = join_counts(grammar, x.a, y.a, depth + 1);
    const hr_expr b = a == HR_NOTHING ? a : join_counts(grammar, x.b, y.b, depth + 1);
    const bool is_exact = x.a == y.a || x.b == y.b || (a == x.a && b == x.b) || (a == y.a && b == y.b);
    return is_exact ? hr_node_concat(grammar, a, b) : HR_NOTHING;
}

/* Sorts the expressions from `base` up, so that those with one outline are neighbours, the shortest first. */
static void sort_members(hr_grammar *grammar, size_t base)
{
    for (size_t at = base; at < grammar->stack_count; at++) {
        const hr_node *node = &grammar->nodes[grammar->stack[at]];
        const uint64_t order = (uint64_t)node->outline << LENGTH_BITS | hr_min(node->shortest, (1 << LENGTH_BITS) - 1);
        grammar->stack[at] |= order << EXPR_BITS;
    }
    sort_stack(grammar, base);
    for (size_t at = base; at < grammar->stack_count; at++)
        grammar->stack[at] &= (1 << EXPR_BITS) - 1;
}

/* Without this, (\w+ ?){1,50} would keep an alternative for each number of words that its text may have had. */
static bool join_neighbours(hr_grammar *grammar, size_t base)
{
    const size_t end = grammar->stack_count;
    size_t kept = base;
    for (size_t at = base; at < end; at++) {
        const hr_expr expr = (hr_expr)grammar->stack[at];
        const hr_expr joined =
            kept > base ? join_counts(grammar, (hr_expr)grammar->stack[kept - 1], expr, 0) : HR_NOTHING;
        if (joined != HR_NOTHING)
            grammar->stack[kept - 1] = joined;
        else
            grammar->stack[kept++] = expr;
    }
    grammar->stack_count = kept;
    return kept < end;
}

/* A union of the members, whose heads are left as they are. */
static hr_expr pop_set(hr_grammar *grammar, size_t base)
{
    do {
        flatten(grammar, base);
        sort_members(grammar, base);
    } while (join_neighbours(grammar, base));
    const size_t count = grammar->stack_count - base, at = grammar->member_count;
    grammar->stack_count = base;
    if (count < 2)
        return count == 0 ? HR_NOTHING : (hr_expr)grammar->stack[base];
    if (!HR_GRAMMAR_GROW(grammar, grammar->members, grammar->member_capacity, at + count))
        return HR_NOTHING;
    for (size_t i = 0; i < count; i++)
        grammar->members[at + i] = (hr_expr)grammar->stack[base + i];
    return hr_node_intern(grammar, (hr_node){.kind = HR_NODE_UNION, .a = (uint32_t)at, .b = (uint32_t)count});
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
