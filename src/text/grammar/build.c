/* The builders of grammar.h, but for characters and patterns. */
#include <stdlib.h>

#include "text/grammar/nodes.h"
#include "text/tokenizer/vocabulary.h"

hr_expr hr_expr_literal(hr_grammar *grammar, const char *bytes, size_t length)
{
    hr_expr rest = hr_grammar_is_open(grammar) ? HR_EPSILON : HR_NOTHING;
    while (length-- > 0 && rest != HR_NOTHING)
        rest = hr_node_concat(grammar, hr_node_range(grammar, (uint8_t)bytes[length], (uint8_t)bytes[length]), rest);
    return rest;
}

hr_expr hr_expr_text(hr_grammar *grammar, const char *text)
{
    return hr_expr_literal(grammar, text, strlen(text));
}

hr_expr hr_expr_byte_range(hr_grammar *grammar, uint8_t first, uint8_t last)
{
    return hr_grammar_is_open(grammar) ? hr_node_range(grammar, first, last) : HR_NOTHING;
}

hr_expr hr_expr_byte_set(hr_grammar *grammar, const char *bytes)
{
    const size_t base = grammar->stack_count;
    for (; *bytes != '\0'; bytes++)
        hr_node_push(grammar, hr_expr_literal(grammar, bytes, 1));
    return hr_node_pop_union(grammar, base);
}

hr_expr hr_expr_token(hr_grammar *grammar, int32_t token)
{
    if (token < 0 || token >= HR_MAX_TOKENS)
        hr_grammar_fail(grammar, HR_ERROR_ARGUMENT, "the grammar names token %d, which the vocabulary lacks", token);
    const uint32_t symbol = HR_FIRST_TOKEN_SYMBOL + (uint32_t)token;
    return hr_grammar_is_open(grammar) ? hr_node_range(grammar, symbol, symbol) : HR_NOTHING;
}

hr_expr hr_expr_sequence(hr_grammar *grammar, const hr_expr *items, size_t count)
{
    hr_expr rest = hr_grammar_is_open(grammar) ? HR_EPSILON : HR_NOTHING;
    while (count-- > 0)
        rest = hr_node_concat(grammar, items[count], rest);
    return rest;
}

hr_expr hr_expr_choice(hr_grammar *grammar, const hr_expr *items, size_t count)
{
    const size_t base = grammar->stack_count;
    for (size_t i = 0; i < count && hr_grammar_is_open(grammar); i++)
        hr_node_push(grammar, items[i]);
    return hr_node_pop_union(grammar, base);
}

hr_expr hr_expr_repeat(hr_grammar *grammar, hr_expr item, uint32_t min, uint32_t max)
{
    return hr_grammar_is_open(grammar) ? hr_node_repeat(grammar, item, min, max) : HR_NOTHING;
}

hr_expr hr_expr_optional(hr_grammar *grammar, hr_expr item)
{
    return hr_expr_repeat(grammar, item, 0, 1);
}

hr_expr hr_expr_rule(hr_grammar *grammar)
{
    const hr_node rule = {.kind = HR_NODE_RULE, .flags = HR_IRREGULAR};
    return hr_grammar_is_open(grammar) ? hr_node_add(grammar, rule) : HR_NOTHING;
}

void hr_expr_define(hr_grammar *grammar, hr_expr rule, hr_expr body)
{
    hr_node *node = &grammar->nodes[rule];
    if (node->kind != HR_NODE_RULE || node->b != 0)
        hr_grammar_fail(grammar, HR_ERROR_ARGUMENT, "only a rule can be defined, and only once");
    if (!hr_grammar_is_open(grammar))
        return;
    node->a = body;
    node->b = 1;
    node->flags |= hr_node_flags(grammar, node);
}

bool hr_expr_is_regular(const hr_grammar *grammar, hr_expr expr)
{
    return !hr_node_is(grammar, expr, HR_IRREGULAR);
}

static bool needs_regular(hr_grammar *grammar, hr_expr expr)
{
    if (!hr_expr_is_regular(grammar, expr))
        hr_grammar_fail(grammar, HR_ERROR_UNSUPPORTED, "a rule or a token stands where only a regular expression can");
    return hr_grammar_is_open(grammar);
}

static hr_expr intersect(hr_grammar *grammar, hr_node_kind kind, hr_expr a, hr_expr b)
{
    if (!needs_regular(grammar, a) || !needs_regular(grammar, b))
        return HR_NOTHING;
    return hr_node_settle(grammar, hr_node_intersect(grammar, kind, a, b));
}

hr_expr hr_expr_both(hr_grammar *grammar, hr_expr a, hr_expr b)
{
    return intersect(grammar, HR_NODE_BOTH, a, b);
}

hr_expr hr_expr_except(hr_grammar *grammar, hr_expr a, hr_expr b)
{
    return intersect(grammar, HR_NODE_EXCEPT, a, b);
}

hr_expr hr_expr_any_text(hr_grammar *grammar, hr_spelling spelling)
{
    return hr_expr_repeat(grammar, hr_expr_any_char(grammar, spelling), 0, HR_UNBOUNDED);
}

hr_expr hr_expr_through(hr_grammar *grammar, hr_expr marker)
{
    if (!needs_regular(grammar, marker))
        return HR_NOTHING;
    return hr_node_shortest(grammar, hr_node_concat(grammar, hr_expr_any_text(grammar, HR_SPELL_PLAIN), marker));
}

hr_expr hr_expr_without(hr_grammar *grammar, hr_expr marker)
{
    const hr_expr any = hr_expr_any_text(grammar, HR_SPELL_PLAIN);
    return hr_expr_except(grammar, any, hr_node_concat(grammar, hr_expr_through(grammar, marker), any));
}

typedef struct automaton {
    const bool *accepting;
    const hr_automaton_edge *edges;
    size_t state_count, edge_count;
    hr_expr *states;        /* HR_NOTHING for those that lead to no accepting one */
    uint32_t *queue;        /* of states */
    uint32_t *first, *next; /* the edges of each state as a list, by index plus one */
} automaton;

static void link_edges(automaton *a, bool by_target)
{
    memset(a->first, 0, a->state_count * sizeof *a->first);
    for (size_t i = 0; i < a->edge_count; i++) {
        uint32_t *first = &a->first[by_target ? a->edges[i].to : a->edges[i].from];
        a->next[i] = *first;
        *first = (uint32_t)i + 1;
    }
}

static void add_state(hr_grammar *grammar, automaton *a, uint32_t state, uint32_t shortest)
{
    const uint8_t flags = HR_LIVE | (a->accepting[state] ? HR_NULLABLE : 0);
    a->states[state] =
        hr_node_add(grammar, (hr_node){.kind = HR_NODE_RULE, .flags = flags, .b = 1, .shortest = shortest});
}

/* Goes backwards from the accepting states. */
static void add_live_states(hr_grammar *grammar, automaton *a)
{
    size_t count = 0;
    for (uint32_t state = 0; state < a->state_count; state++)
        if (a->accepting[state]) {
            add_state(grammar, a, state, 0);
            a->queue[count++] = state;
        }
    link_edges(a, true);
    for (size_t at = 0; at < count; at++)
        for (uint32_t i = a->first[a->queue[at]]; i != 0 && !hr_grammar_failed(grammar); i = a->next[i - 1]) {
            const hr_automaton_edge edge = a->edges[i - 1];
            if (a->states[edge.from] != HR_NOTHING || edge.label == HR_NOTHING)
                continue;
            add_state(grammar, a, edge.from, grammar->nodes[a->states[edge.to]].shortest + 1);
            a->queue[count++] = edge.from;
        }
}

static void define_states(hr_grammar *grammar, automaton *a)
{
    link_edges(a, false);
    for (size_t state = 0; state < a->state_count; state++) {
        if (a->states[state] == HR_NOTHING)
            continue;
        const size_t base = grammar->stack_count;
        for (uint32_t i = a->first[state]; i != 0; i = a->next[i - 1])
            hr_node_push(grammar, hr_node_concat(grammar, a->edges[i - 1].label, a->states[a->edges[i - 1].to]));
        const hr_expr body = hr_node_pop_union(grammar, base); /* only its edges count, so it needs no HR_EPSILON */
        grammar->nodes[a->states[state]].a = body;
    }
}

hr_expr hr_expr_automaton(hr_grammar *grammar, const bool *accepting, size_t state_count,
                          const hr_automaton_edge *edges, size_t edge_count)
{
    if (state_count == 0 || !hr_grammar_spend(grammar, hr_size_mul(hr_size_add(state_count, edge_count), 4)))
        return HR_NOTHING;
    for (size_t i = 0; i < edge_count && needs_regular(grammar, edges[i].label); i++)
        if (edges[i].from >= state_count || edges[i].to >= state_count ||
            hr_node_is(grammar, edges[i].label, HR_NULLABLE))
            hr_grammar_fail(grammar, HR_ERROR_ARGUMENT, "edge %zu of an automaton has no state, or an empty label", i);
    if (!hr_grammar_is_open(grammar))
        return HR_NOTHING;
    uint32_t *room = calloc(3 * state_count + edge_count, sizeof *room);
    if (room == NULL) {
        hr_grammar_fail(grammar, HR_ERROR_MEMORY, "out of memory");
        return HR_NOTHING;
    }
    automaton a = {accepting, edges, state_count, edge_count, .states = room};
    a.queue = a.states + state_count;
    a.first = a.queue + state_count;
    a.next = a.first + state_count;
    add_live_states(grammar, &a);
    define_states(grammar, &a);
    const hr_expr start = hr_grammar_failed(grammar) ? HR_NOTHING : a.states[0];
    free(room);
    return start;
}

bool hr_expr_is_empty(const hr_grammar *grammar, hr_expr expr)
{
    return grammar->is_finished ? !hr_node_is(grammar, expr, HR_LIVE) : expr == HR_NOTHING;
}

bool hr_expr_matches(hr_grammar *grammar, hr_expr expr, const char *text, size_t length)
{
    const bool can_run = grammar->is_finished ? hr_grammar_begin_call(grammar, NULL) == HR_OK
                                              : needs_regular(grammar, expr) && hr_grammar_spend(grammar, length / 2);
    return can_run && hr_node_is(grammar, hr_node_follow(grammar, expr, text, length), HR_NULLABLE);
}
