/* What the files that run a parsed template share. */
#ifndef HR_TEXT_JINJA_INTERPRETER_H
#define HR_TEXT_JINJA_INTERPRETER_H

#include "text/jinja/syntax.h"

/* The variables of a template, a macro or one pass of a loop. An `if` has no scope of its own. */
typedef struct jinja_scope {
    struct jinja_scope *parent;
    struct jinja_binding *bindings;
    struct jinja_loop *loop;  /* what the name `loop` means here, if anything */
    const jinja_value *block; /* the text that the filters of a block are given */
} jinja_scope;

typedef enum jinja_flow { JINJA_GO_ON, JINJA_BREAK, JINJA_CONTINUE } jinja_flow;

/* scope.c */

jinja_scope *hr_jinja_scope(jinja_run *run, jinja_scope *parent);
void hr_jinja_bind(jinja_run *run, jinja_scope *scope, jinja_value name, uint32_t hash, jinja_value value);
jinja_value hr_jinja_resolve(jinja_run *run, const jinja_scope *scope, const jinja_node *name);
/* Assigns to a name, a tuple of targets, or an attribute of a namespace. */
void hr_jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value);

/* evaluate.c */

jinja_value hr_jinja_evaluate(jinja_run *run, jinja_scope *scope, const jinja_node *node);

/* calls.c */

/* Evaluates a NODE_CALL, NODE_FILTER or NODE_TEST. `caller` is the body of a `call` block, or NULL. */
jinja_value hr_jinja_evaluate_call(jinja_run *run, jinja_scope *scope, const jinja_node *node,
                                   const jinja_node *caller);

/* execute.c */

/* Runs a list of statements, which write to the output. */
jinja_flow hr_jinja_execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements);

/* loop.c */

jinja_flow hr_jinja_run_loop(jinja_run *run, jinja_scope *scope, const jinja_node *node, jinja_value items,
                             uint32_t depth);
/* Runs a recursive loop again, as `loop(items)` does, and gives its text. */
jinja_value hr_jinja_recurse(jinja_run *run, const struct jinja_loop *loop, jinja_value items);

#endif
