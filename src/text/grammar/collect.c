/* Dropping the states that masks have looked at and no matcher has entered. A counted string makes hundreds of those
 * for each character, so without this a long reply would use up the grammar's memory. What is kept keeps its number,
 * so every copy of a matcher stays good. */
#include <stdlib.h>

#include "text/grammar/masks.h"
#include "text/grammar/nodes.h"

enum { SPARE_BYTES = 16 << 20 };

static size_t bytes_in_use(const hr_grammar *grammar)
{
    return (grammar->node_count - grammar->free_count) * sizeof(hr_node) + grammar->edge_count * sizeof(hr_edge) +
           grammar->member_count * sizeof(hr_expr);
}

void hr_grammar_plan_collection(hr_grammar *grammar)
{
    grammar->collect_at = bytes_in_use(grammar) * 5 / 4 + SPARE_BYTES;
}

typedef struct marking {
    hr_grammar *grammar;
    hr_expr *waiting; /* room for all nodes */
    size_t count;
    uint32_t stamp;
} marking;

static void mark(marking *m, hr_expr expr)
{
    if (expr < m->grammar->built_count || m->grammar->nodes[expr].mark == m->stamp)
        return;
    m->grammar->nodes[expr].mark = m->stamp;
    m->waiting[m->count++] = expr;
}

/* Matching makes no range and no rule, so each node here has parts. */
static void mark_held(marking *m)
{
    const hr_grammar *grammar = m->grammar;
    for (hr_expr expr = (hr_expr)grammar->built_count; expr < grammar->node_count; expr++)
        if (hr_node_is(grammar, expr, HR_HELD))
            mark(m, expr);
    while (m->count > 0) {
        const hr_node node = grammar->nodes[m->waiting[--m->count]];
        if (node.kind == HR_NODE_UNION) {
            for (size_t i = 0; i < node.b; i++)
                mark(m, grammar->members[node.a + i]);
        } else {
            mark(m, node.a);
            if (node.kind != HR_NODE_REPEAT && node.kind != HR_NODE_SHORTEST)
                mark(m, node.b);
        }
    }
}

/* `members` takes the place of the grammar's. Edges may lead anywhere, so all are dropped. */
static void sweep(hr_grammar *grammar, uint32_t stamp, hr_expr *members)
{
    grammar->edge_count = grammar->member_count = grammar->free_count = 0;
    for (hr_expr expr = (hr_expr)grammar->node_count - 1; expr > HR_EPSILON; expr--) {
        hr_node *node = &grammar->nodes[expr];
        if (expr >= grammar->built_count && node->mark != stamp) {
            *node = (hr_node){.kind = HR_NODE_LEAF, .a = grammar->first_free};
            grammar->first_free = expr;
            grammar->free_count++;
        }
        node->flags &= ~(HR_EXPANDED | HR_PRUNED);
        node->edge_count = 0;
        if (node->kind == HR_NODE_UNION) {
            memcpy(members + grammar->member_count, grammar->members + node->a, node->b * sizeof *members);
            node->a = (uint32_t)grammar->member_count;
            grammar->member_count += node->b;
        }
    }
    free(grammar->members);
    grammar->members = members;
}

void hr_grammar_collect(hr_grammar *grammar)
{
    if (bytes_in_use(grammar) < grammar->collect_at)
        return;
    marking m = {grammar, calloc(grammar->node_count, sizeof(hr_expr)), .stamp = ++grammar->stamp};
    hr_expr *members = m.waiting == NULL ? NULL : calloc(grammar->member_capacity + 1, sizeof *members);
    if (members != NULL) {
        mark_held(&m);
        sweep(grammar, m.stamp, members);
        hr_node_fill_slots(grammar);
        hr_masks_forget(grammar->masks);
        hr_grammar_plan_collection(grammar);
    }
    free(m.waiting);
}
