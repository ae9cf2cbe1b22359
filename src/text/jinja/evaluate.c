/* The evaluation of expressions. */
#include "text/jinja/interpreter.h"

/* Each sort of node has a function of its own, called through a table, so that the stack frame of the recursion holds
 * the values of one sort only. */
typedef jinja_value evaluator(jinja_run *run, jinja_scope *scope, const jinja_node *node);

/* Evaluates a child of `node`, or gives none if there is no such child. Errors are then on the line of `node`. */
static jinja_value operand(jinja_run *run, jinja_scope *scope, const jinja_node *node, const jinja_node *child)
{
    const jinja_value value = child ? hr_jinja_evaluate(run, scope, child) : hr_jinja_none();
    run->line = node->line;
    return value;
}

static jinja_value evaluate_leaf(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    return node->kind == NODE_CONSTANT ? node->value : hr_jinja_resolve(run, scope, node);
}

static jinja_value evaluate_sequence(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    jinja_items list = {0};
    for (const jinja_node *item = node->a; item; item = item->next)
        hr_jinja_push(run, &list, hr_jinja_evaluate(run, scope, item));
    return hr_jinja_sequence(run, node->kind == NODE_LIST ? JINJA_LIST : JINJA_TUPLE, list.items, list.count);
}

static jinja_value evaluate_dict(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value dict = hr_jinja_dict(run, 0);
    for (const jinja_node *item = node->a; item; item = item->next->next) {
        const jinja_value key = hr_jinja_evaluate(run, scope, item);
        hr_jinja_dict_set(run, dict.dict, key, hr_jinja_evaluate(run, scope, item->next));
    }
    return dict;
}

static jinja_value evaluate_attribute(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    return hr_jinja_get_attribute(run, operand(run, scope, node, node->a), node->value);
}

static jinja_value evaluate_binary(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value left = hr_jinja_evaluate(run, scope, node->a), right = operand(run, scope, node, node->b);
    return node->kind == NODE_ITEM ? hr_jinja_get_item(run, left, right)
                                   : hr_jinja_operate(run, node->operation, left, right);
}

static jinja_value evaluate_slice(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value value = hr_jinja_evaluate(run, scope, node->a);
    const jinja_value start = operand(run, scope, node, node->b), stop = operand(run, scope, node, node->c);
    return hr_jinja_slice(run, value, start, stop, operand(run, scope, node, node->d));
}

static jinja_value evaluate_call(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    return hr_jinja_evaluate_call(run, scope, node, NULL);
}

static jinja_value evaluate_unary(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value value = operand(run, scope, node, node->a);
    if (node->kind == NODE_NOT)
        return hr_jinja_bool(!hr_jinja_truth(value));
    return hr_jinja_negate(run, node->kind == NODE_MINUS ? value : hr_jinja_negate(run, value));
}

static jinja_value evaluate_comparison(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    jinja_value left = hr_jinja_evaluate(run, scope, node->a);
    for (const jinja_node *step = node->b; step; step = step->next) {
        const jinja_value right = operand(run, scope, step, step->b);
        if (!hr_jinja_operate(run, step->operation, left, right).integer)
            return hr_jinja_bool(false);
        left = right;
    }
    return hr_jinja_bool(true);
}

static jinja_value evaluate_logic(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value left = hr_jinja_evaluate(run, scope, node->a);
    return hr_jinja_truth(left) == (node->kind == NODE_OR) ? left : hr_jinja_evaluate(run, scope, node->b);
}

static jinja_value evaluate_choice(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_node *chosen = hr_jinja_truth(hr_jinja_evaluate(run, scope, node->a)) ? node->b : node->c;
    return chosen ? hr_jinja_evaluate(run, scope, chosen) : hr_jinja_undefined(JINJA_ABSENT, hr_jinja_word("else"));
}

jinja_value hr_jinja_evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    static evaluator *const evaluators[] = {
        [NODE_CONSTANT] = evaluate_leaf,      [NODE_NAME] = evaluate_leaf,   [NODE_LIST] = evaluate_sequence,
        [NODE_TUPLE] = evaluate_sequence,     [NODE_DICT] = evaluate_dict,   [NODE_ATTRIBUTE] = evaluate_attribute,
        [NODE_ITEM] = evaluate_binary,        [NODE_SLICE] = evaluate_slice, [NODE_CALL] = evaluate_call,
        [NODE_FILTER] = evaluate_call,        [NODE_TEST] = evaluate_call,   [NODE_NOT] = evaluate_unary,
        [NODE_MINUS] = evaluate_unary,        [NODE_PLUS] = evaluate_unary,  [NODE_BINARY] = evaluate_binary,
        [NODE_COMPARE] = evaluate_comparison, [NODE_AND] = evaluate_logic,   [NODE_OR] = evaluate_logic,
        [NODE_CHOICE] = evaluate_choice,
    };
    run->line = node->line;
    hr_jinja_enter(run);
    const jinja_value value = evaluators[node->kind](run, scope, node);
    hr_jinja_leave(run);
    return value;
}
