/* The execution of statements. */
#include "text/jinja/interpreter.h"

/* Called through a table, as the evaluators of expressions are, to keep the stack frames small. */
typedef jinja_flow executor(jinja_run *run, jinja_scope *scope, const jinja_node *node);

static jinja_flow execute_print(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const jinja_mark mark = hr_jinja_mark(run);
    hr_jinja_print(run, node->kind == NODE_PRINT ? hr_jinja_evaluate(run, scope, node->a)
                                                 : hr_jinja_evaluate_call(run, scope, node->a, node->b));
    hr_jinja_rewind(run, mark);
    return JINJA_GO_ON;
}

static jinja_flow execute_if(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    for (const jinja_node *branch = node->a; branch; branch = branch->next)
        if (!branch->a || hr_jinja_truth(hr_jinja_evaluate(run, scope, branch->a)))
            return hr_jinja_execute(run, scope, branch->b);
    return JINJA_GO_ON;
}

static jinja_flow execute_for(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    return hr_jinja_run_loop(run, scope, node, hr_jinja_evaluate(run, scope, node->b), 0);
}

static jinja_flow execute_set(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    hr_jinja_assign(run, scope, node->a, hr_jinja_evaluate(run, scope, node->b));
    return JINJA_GO_ON;
}

static jinja_flow execute_scope(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    jinja_scope *inner = hr_jinja_scope(run, scope);
    for (const jinja_node *binding = node->a; binding; binding = binding->next)
        hr_jinja_assign(run, inner, binding->a, hr_jinja_evaluate(run, scope, binding->b));
    return hr_jinja_execute(run, inner, node->b);
}

static jinja_flow execute_capture(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    const size_t start = hr_jinja_begin(run);
    jinja_scope *inner = hr_jinja_scope(run, scope);
    const jinja_flow flow = hr_jinja_execute(run, inner, node->b->b);
    const jinja_value text = hr_jinja_take(run, start);
    if (flow != JINJA_GO_ON)
        return flow;
    inner->block = &text;
    const jinja_value value = node->c ? hr_jinja_evaluate(run, inner, node->c) : text;
    inner->block = NULL;
    if (node->a)
        hr_jinja_assign(run, scope, node->a, value);
    else
        hr_jinja_print(run, value);
    return JINJA_GO_ON;
}

static jinja_flow execute_macro(jinja_run *run, jinja_scope *scope, const jinja_node *node)
{
    hr_jinja_bind(run, scope, node->value, node->hash, JINJA_VALUE(JINJA_MACRO, .macro = node, .scope = scope));
    return JINJA_GO_ON;
}

jinja_flow hr_jinja_execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements)
{
    static executor *const executors[] = {
        [NODE_PRINT] = execute_print, [NODE_IF] = execute_if,        [NODE_FOR] = execute_for,
        [NODE_SET] = execute_set,     [NODE_SCOPE] = execute_scope,  [NODE_CAPTURE] = execute_capture,
        [NODE_MACRO] = execute_macro, [NODE_CALLER] = execute_print,
    };
    jinja_flow flow = JINJA_GO_ON;
    hr_jinja_enter(run);
    for (const jinja_node *node = statements; node && flow == JINJA_GO_ON; node = node->next) {
        run->line = node->line;
        hr_jinja_spend(run, 1);
        flow = node->kind == NODE_BREAK      ? JINJA_BREAK
               : node->kind == NODE_CONTINUE ? JINJA_CONTINUE
                                             : executors[node->kind](run, scope, node);
    }
    hr_jinja_leave(run);
    return flow;
}
