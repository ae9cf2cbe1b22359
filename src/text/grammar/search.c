/* Whether an intersection matches any text: a search of its derivatives for one that matches the empty text. It tries
 * first those that seem nearest to that, so it seldom strays, however large the counts. What it learns is kept. */
#include <stdlib.h>

#include "text/grammar/nodes.h"

typedef struct visit {
    hr_expr expr;
    uint32_t parent;
} visit;

typedef struct search {
    visit *visits;
    uint64_t *heap; /* a guess at the distance, over an index in `visits`; the least is on top */
    size_t count, capacity, heap_count, heap_capacity;
    uint32_t stamp;
} search;

static void enqueue(hr_grammar *grammar, search *s, hr_expr expr, uint32_t parent)
{
    if (!HR_GRAMMAR_GROW(grammar, s->visits, s->capacity, s->count + 1) ||
        !HR_GRAMMAR_GROW(grammar, s->heap, s->heap_capacity, s->heap_count + 1))
        return;
    grammar->nodes[expr].mark = s->stamp;
    const uint64_t key = (uint64_t)grammar->nodes[expr].shortest << 32 | s->count;
    s->visits[s->count++] = (visit){expr, parent};
    size_t at = s->heap_count++;
    for (; at > 0 && s->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        s->heap[at] = s->heap[(at - 1) / 2];
    s->heap[at] = key;
}

static uint32_t dequeue(search *s)
{
    const uint64_t top = s->heap[0], key = s->heap[--s->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < s->heap_count; child = 2 * at + 1) {
        child += child + 1 < s->heap_count && s->heap[child + 1] < s->heap[child];
        if (s->heap[child] >= key)
            break;
        s->heap[at] = s->heap[child];
        at = child;
    }
    s->heap[at] = key;
    return (uint32_t)top;
}

/* Whether an edge of a visit leads to something live. If none does, the new places are queued. */
static bool look_ahead(hr_grammar *grammar, search *s, uint32_t index)
{
    const hr_expr expr = s->visits[index].expr;
    if (!hr_node_expand(grammar, expr) || !hr_grammar_spend(grammar, 1 + grammar->nodes[expr].edge_count))
        return false;
    const hr_node node = grammar->nodes[expr];
    for (size_t i = 0; i < node.edge_count; i++)
        if (hr_node_is(grammar, grammar->edges[node.edges + i].to, HR_LIVE))
            return true;
    for (size_t i = 0; i < node.edge_count; i++) {
        const hr_expr to = grammar->edges[node.edges + i].to;
        if (!hr_node_is(grammar, to, HR_DEAD) && grammar->nodes[to].mark != s->stamp)
            enqueue(grammar, s, to, index);
    }
    return false;
}

static void run(hr_grammar *grammar, search *s, hr_expr start)
{
    enqueue(grammar, s, start, 0);
    while (s->heap_count > 0 && !hr_grammar_failed(grammar)) {
        uint32_t index = dequeue(s);
        if (!look_ahead(grammar, s, index))
            continue;
        for (; index != 0; index = s->visits[index].parent)
            grammar->nodes[s->visits[index].expr].flags |= HR_LIVE;
        grammar->nodes[start].flags |= HR_LIVE;
        return;
    }
    for (size_t i = 0; i < s->count && !hr_grammar_failed(grammar); i++)
        grammar->nodes[s->visits[i].expr].flags |= HR_DEAD;
}

hr_expr hr_node_settle(hr_grammar *grammar, hr_expr expr)
{
    if (!hr_node_is(grammar, expr, HR_LIVE | HR_DEAD) && hr_grammar_descend(grammar)) {
        search s = {.stamp = ++grammar->stamp};
        run(grammar, &s, expr);
        grammar->depth--;
        grammar->bytes -= s.capacity * sizeof *s.visits + s.heap_capacity * sizeof *s.heap;
        free(s.visits);
        free(s.heap);
    }
    return hr_node_is(grammar, expr, HR_LIVE) ? expr : HR_NOTHING;
}
