/* A grammar's life, and its limits. Start at nodes.h. */
#include <stdlib.h>

#include "text/grammar/masks.h"
#include "text/grammar/nodes.h"

#define REMEDY "; make its schema or pattern simpler"

hr_status hr_grammar_create(hr_grammar **grammar, hr_error *error)
{
    *grammar = NULL;
    hr_grammar *made = calloc(1, sizeof *made);
    if (made == NULL)
        return hr_fail_memory(error);
    made->work_left = HR_GRAMMAR_BUILD_WORK;
    hr_node_add(made, (hr_node){.flags = HR_DEAD | HR_EXPANDED | HR_PRUNED, .shortest = UINT32_MAX});
    hr_node_add(made, (hr_node){.flags = HR_NULLABLE | HR_LIVE | HR_EXPANDED | HR_PRUNED});
    if (hr_grammar_failed(made)) {
        hr_grammar_destroy(made);
        return hr_fail_memory(error);
    }
    *grammar = made;
    return HR_OK;
}

void hr_grammar_destroy(hr_grammar *grammar)
{
    if (grammar == NULL)
        return;
    hr_masks_destroy(grammar->masks);
    free(grammar->nodes);
    free(grammar->slots);
    free(grammar->members);
    free(grammar->edges);
    free(grammar->stack);
    free(grammar->pending);
    free(grammar->categories);
    free(grammar);
}

/* The room to spare is kept, or the next item would double an array that may be near the limit. */
static void *duplicate(hr_grammar *copy, const void *items, size_t capacity, size_t count, size_t item_size)
{
    void *made = capacity > 0 ? malloc(capacity * item_size) : NULL;
    if (made != NULL)
        memcpy(made, items, count * item_size);
    else if (capacity > 0)
        hr_grammar_fail(copy, HR_ERROR_MEMORY, "out of memory");
    copy->bytes += capacity * item_size;
    return made;
}

hr_status hr_grammar_copy(const hr_grammar *grammar, hr_grammar **copy, hr_error *error)
{
    *copy = NULL;
    hr_grammar *made = malloc(sizeof *made);
    if (made == NULL)
        return hr_fail_memory(error);
    *made = *grammar;
    made->stack = NULL;
    made->pending = NULL;
    made->categories = NULL;
    made->masks = NULL;
    made->stack_capacity = made->pending_capacity = made->category_count = made->bytes = 0;
    made->failure.status = HR_OK;
    made->nodes = duplicate(made, grammar->nodes, grammar->node_capacity, grammar->node_count, sizeof(hr_node));
    made->slots = duplicate(made, grammar->slots, grammar->slot_count, grammar->slot_count, sizeof(hr_expr));
    made->members = duplicate(made, grammar->members, grammar->member_capacity, grammar->member_count, sizeof(hr_expr));
    made->edges = duplicate(made, grammar->edges, grammar->edge_capacity, grammar->edge_count, sizeof(hr_edge));
    if (hr_grammar_failed(made) || hr_masks_create(&made->masks, NULL) != HR_OK) {
        hr_grammar_destroy(made);
        return hr_fail_memory(error);
    }
    *copy = made;
    return HR_OK;
}

hr_status hr_grammar_status(const hr_grammar *grammar, hr_error *error)
{
    if (hr_grammar_failed(grammar) && error != NULL)
        *error = grammar->failure;
    return grammar->failure.status;
}

bool hr_grammar_spend(hr_grammar *grammar, size_t work)
{
    if (work <= grammar->work_left)
        grammar->work_left -= work;
    else if (grammar->is_finished)
        hr_grammar_fail(grammar, HR_ERROR_LIMIT,
                        "the grammar takes more than %d steps for one token, or %d for each of many" REMEDY,
                        HR_GRAMMAR_TOKEN_WORK, 2 * HR_GRAMMAR_MEAN_WORK);
    else
        hr_grammar_fail(grammar, HR_ERROR_LIMIT, "the grammar takes more than %d steps to build" REMEDY,
                        HR_GRAMMAR_BUILD_WORK);
    return !hr_grammar_failed(grammar);
}

bool hr_grammar_grow(hr_grammar *grammar, void *pointer, size_t *capacity, size_t needed, size_t item_size)
{
    const size_t before = *capacity, most = hr_max(hr_max(needed, 16), 2 * before);
    if (hr_size_mul(most - before, item_size) > HR_GRAMMAR_MAX_BYTES - grammar->bytes)
        hr_grammar_fail(grammar, HR_ERROR_LIMIT, "the grammar needs more than %d MiB" REMEDY,
                        HR_GRAMMAR_MAX_BYTES >> 20);
    if (!hr_grammar_failed(grammar) && !hr_grow(pointer, capacity, needed, item_size))
        hr_grammar_fail(grammar, HR_ERROR_MEMORY, "out of memory");
    grammar->bytes += (*capacity - before) * item_size;
    return !hr_grammar_failed(grammar);
}

bool hr_grammar_descend(hr_grammar *grammar)
{
    if (grammar->depth == HR_GRAMMAR_MAX_DEPTH)
        hr_grammar_fail(grammar, HR_ERROR_LIMIT, "the grammar nests more than %d deep" REMEDY, HR_GRAMMAR_MAX_DEPTH);
    if (!hr_grammar_spend(grammar, 1))
        return false;
    grammar->depth++;
    return true;
}

bool hr_grammar_is_open(hr_grammar *grammar)
{
    if (grammar->is_finished)
        hr_grammar_fail(grammar, HR_ERROR_ARGUMENT, "a finished grammar cannot be added to");
    return !hr_grammar_failed(grammar);
}

hr_status hr_grammar_begin_call(hr_grammar *grammar, hr_error *error)
{
    if (!grammar->is_finished)
        return hr_fail(error, HR_ERROR_ARGUMENT, "the grammar is not finished");
    grammar->failure.status = HR_OK;
    grammar->work_left = hr_min(grammar->work_left + HR_GRAMMAR_MEAN_WORK, HR_GRAMMAR_TOKEN_WORK);
    if (grammar->stamp > INT32_MAX) { /* one call takes far fewer stamps than are left */
        for (size_t i = 0; i < grammar->node_count; i++)
            grammar->nodes[i].mark = 0;
        grammar->stamp = 0;
    }
    hr_grammar_collect(grammar);
    return HR_OK;
}

/* Finds what can be empty and what can end, now that the rules have their bodies. Flags are only ever gained. */
static void settle_rules(hr_grammar *grammar)
{
    for (bool changed = true;
         changed && hr_grammar_spend(grammar, (grammar->node_count + grammar->member_count) / 4);) {
        changed = false;
        for (hr_node *node = grammar->nodes; node < grammar->nodes + grammar->node_count; node++) {
            const uint8_t flags = node->flags & HR_IRREGULAR ? node->flags | hr_node_flags(grammar, node) : node->flags;
            changed |= flags != node->flags;
            node->flags = flags;
        }
    }
}

/* How deep the making of an expression's edges can recurse, which is without end if a rule starts with itself. It is
 * kept in `depths`, where 0 is unknown. */
static unsigned measure_depth(hr_grammar *grammar, uint16_t *depths, hr_expr expr)
{
    enum { IN_PROGRESS = UINT16_MAX };
    if (depths[expr] == IN_PROGRESS)
        hr_grammar_fail(grammar, HR_ERROR_UNSUPPORTED, "the grammar is left-recursive: a rule starts with itself");
    if (depths[expr] != 0 || !hr_grammar_descend(grammar))
        return depths[expr];
    depths[expr] = IN_PROGRESS;
    hr_node node = grammar->nodes[expr];
    size_t below = 0;
    if (node.kind == HR_NODE_UNION) {
        for (size_t i = 0; i < node.b; i++)
            below = hr_max(below, measure_depth(grammar, depths, grammar->members[node.a + i]));
    } else if (node.kind != HR_NODE_RANGE && node.kind != HR_NODE_LEAF) {
        below = measure_depth(grammar, depths, node.a);
        if (node.kind == HR_NODE_BOTH || node.kind == HR_NODE_EXCEPT)
            below = hr_max(below, measure_depth(grammar, depths, node.b));
    }
    while (node.kind == HR_NODE_CONCAT && hr_node_is(grammar, node.a, HR_NULLABLE) && hr_grammar_spend(grammar, 1)) {
        const hr_expr rest = node.b;
        node = grammar->nodes[rest];
        const bool is_chain = node.kind == HR_NODE_CONCAT;
        if (is_chain && depths[rest] == 0) {
            below = hr_max(below, measure_depth(grammar, depths, node.a));
        } else {
            below = hr_max(below, measure_depth(grammar, depths, rest) - is_chain);
            break;
        }
    }
    grammar->depth--;
    if (below >= HR_GRAMMAR_MAX_DEPTH)
        hr_grammar_fail(grammar, HR_ERROR_LIMIT, "the grammar nests more than %d deep" REMEDY, HR_GRAMMAR_MAX_DEPTH);
    depths[expr] = (uint16_t)(below + 1);
    return depths[expr];
}

static void check_nodes(hr_grammar *grammar, const hr_tokenizer *tokenizer)
{
    uint16_t *depths = calloc(grammar->node_count, sizeof *depths);
    if (depths == NULL) {
        hr_grammar_fail(grammar, HR_ERROR_MEMORY, "out of memory");
        return;
    }
    for (hr_expr expr = 0; expr < grammar->node_count && !hr_grammar_failed(grammar); expr++) {
        const hr_node *node = &grammar->nodes[expr];
        if (node->kind == HR_NODE_RULE && node->b == 0)
            hr_grammar_fail(grammar, HR_ERROR_ARGUMENT, "a rule of the grammar was never defined");
        if (node->kind == HR_NODE_RANGE && tokenizer != NULL &&
            node->a >= HR_FIRST_TOKEN_SYMBOL + hr_tokenizer_count(tokenizer))
            hr_grammar_fail(grammar, HR_ERROR_ARGUMENT, "the grammar names token %u, which the vocabulary lacks",
                            node->a - HR_FIRST_TOKEN_SYMBOL);
        measure_depth(grammar, depths, expr);
    }
    free(depths);
}

hr_status hr_grammar_finish(hr_grammar *grammar, const hr_tokenizer *tokenizer, hr_error *error)
{
    if (hr_grammar_is_open(grammar)) {
        settle_rules(grammar);
        check_nodes(grammar, tokenizer);
    }
    HR_TRY(hr_grammar_status(grammar, error));
    if (tokenizer != NULL) {
        HR_TRY(hr_token_index_of(tokenizer, &grammar->index, error));
        HR_TRY(hr_masks_create(&grammar->masks, error));
    }
    grammar->tokenizer = tokenizer;
    grammar->is_finished = true;
    grammar->work_left = HR_GRAMMAR_TOKEN_WORK;
    grammar->built_count = grammar->node_count;
    hr_grammar_plan_collection(grammar);
    return HR_OK;
}
