/* What the language can do with values: operators, attributes, filters, tests, methods and global functions. */
#ifndef HR_TEXT_JINJA_BUILTINS_H
#define HR_TEXT_JINJA_BUILTINS_H

#include "text/jinja/text.h"

enum { JINJA_MAX_PARAMETERS = 4 };

typedef struct jinja_arguments {
    jinja_value positional; /* a tuple */
    const jinja_dict *keywords;
} jinja_arguments;

typedef struct jinja_call {
    jinja_value self;                           /* what is filtered or tested, or the receiver of a method */
    jinja_value argument[JINJA_MAX_PARAMETERS]; /* in the order of the parameters; absent where none was given */
    jinja_arguments all;
    int variant;
} jinja_call;

/* One row of a table, which ends with a row of zeros. */
typedef struct jinja_builtin {
    const char *name;
    const char *parameters; /* names with spaces between; one that may be left out ends in '?'. "*" takes anything */
    jinja_value (*function)(jinja_run *run,
                            const jinja_call *call); /* NULL for what Jinja or Python has and we refuse */
    int variant;                                     /* for rows that share a function */
} jinja_builtin;

enum { JINJA_MUTATES = -1 }; /* the variant of a method that the sandbox forbids */

typedef enum jinja_operator {
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
    JINJA_CONCAT,
    JINJA_EQUAL,
    JINJA_NOT_EQUAL,
    JINJA_LESS,
    JINJA_LESS_EQUAL,
    JINJA_GREATER,
    JINJA_GREATER_EQUAL,
    JINJA_IN,
    JINJA_NOT_IN,
} jinja_operator;

/* operators.c */

const char *hr_jinja_operator_symbol(jinja_operator operation);
jinja_value hr_jinja_operate(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right);
jinja_value hr_jinja_negate(jinja_run *run, jinja_value value);

/* access.c: `value.name` tries an attribute and then an item, and `value[key]` the other way round. */

jinja_value hr_jinja_get_attribute(jinja_run *run, jinja_value value, jinja_value name);
jinja_value hr_jinja_get_item(jinja_run *run, jinja_value value, jinja_value key);
/* The attribute alone, or an absent value. */
jinja_value hr_jinja_own_attribute(jinja_run *run, jinja_value value, jinja_value name);

/* builtins.c. The lookups give NULL for an unknown name. */

const jinja_builtin *hr_jinja_lookup(const jinja_builtin *table, jinja_value name);
const jinja_builtin *hr_jinja_find_filter(jinja_value name);
/* Fails for a filter or test that is unknown or refused. `sort` is "filter" or "test". */
const jinja_builtin *hr_jinja_need_builtin(jinja_run *run, const jinja_builtin *builtin, const char *sort,
                                           jinja_value name);
jinja_value hr_jinja_call_builtin(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                                  jinja_arguments arguments);

/* The tables, each in the file of its name. */
const jinja_builtin *hr_jinja_value_filters(void);
const jinja_builtin *hr_jinja_list_filters(void);
const jinja_builtin *hr_jinja_tests(void);
const jinja_builtin *hr_jinja_globals(void);
const jinja_builtin *hr_jinja_string_methods(void);
const jinja_builtin *hr_jinja_methods(jinja_kind kind);

/* globals.c. As in transformers, the names in a namespace may not start with an underscore. */

void hr_jinja_check_namespace_key(jinja_run *run, jinja_value key);

/* loop.c */

int64_t hr_jinja_loop_length(jinja_run *run, struct jinja_loop *loop);
jinja_value hr_jinja_loop_attribute(jinja_run *run, struct jinja_loop *loop, jinja_value name);
const jinja_builtin *hr_jinja_loop_methods(void);

#endif
