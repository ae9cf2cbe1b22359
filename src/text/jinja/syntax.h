/* The tree that a template is parsed into. */
#ifndef HR_TEXT_JINJA_SYNTAX_H
#define HR_TEXT_JINJA_SYNTAX_H

#include "text/jinja/builtins.h"

/* Beside each kind are the fields that it uses. A field in brackets is a list, linked through `next`. */
typedef enum jinja_node_kind {
    NODE_CONSTANT,    /* value */
    NODE_NAME,        /* value, hash; builtin, if a global function has this name */
    NODE_LIST,        /* [a] */
    NODE_TUPLE,       /* [a] */
    NODE_DICT,        /* [a]: keys and values in turn */
    NODE_ATTRIBUTE,   /* a.value */
    NODE_ITEM,        /* a[b] */
    NODE_SLICE,       /* a[b:c:d] */
    NODE_CALL,        /* a([b]) */
    NODE_FILTER,      /* a | value([b]), builtin. With no `a` it filters the body of a block */
    NODE_TEST,        /* a is value([b]), builtin */
    NODE_KEYWORD,     /* the argument value=a, or a parameter with its default; hash */
    NODE_SPREAD,      /* the argument *a */
    NODE_SPREAD_DICT, /* the argument **a */
    NODE_NOT,         /* a */
    NODE_MINUS,       /* a */
    NODE_PLUS,        /* a */
    NODE_BINARY,      /* a operation b */
    NODE_COMPARE,     /* a, then [b]: each a NODE_BINARY with no `a`, since comparisons chain */
    NODE_AND,         /* a and b */
    NODE_OR,          /* a or b */
    NODE_CHOICE,      /* b if a else c */

    NODE_PRINT,   /* a */
    NODE_IF,      /* [a] of NODE_BRANCH */
    NODE_BRANCH,  /* the condition a, or none for `else`; [b] */
    NODE_FOR,     /* for a in b if c; d is a NODE_SCOPE, followed by another for `else`; flags */
    NODE_SET,     /* a = b */
    NODE_SCOPE,   /* the bindings [a] of NODE_SET; the body [b] */
    NODE_CAPTURE, /* the NODE_SCOPE b goes through the filters c, if any, to the target a or else the output */
    NODE_MACRO,   /* value([a]) with the body [b]; hash, flags */
    NODE_CALLER,  /* the NODE_CALL a, which is given the NODE_MACRO b */
    NODE_BREAK,
    NODE_CONTINUE,
} jinja_node_kind;

/* The flags of a loop, and those of a macro, which say what special names its body mentions. */
enum { JINJA_RECURSIVE = 1, JINJA_VARARGS = 2, JINJA_KWARGS = 4, JINJA_CALLER = 8 };

typedef struct jinja_node {
    jinja_node_kind kind;
    jinja_operator operation;
    uint32_t line, hash, flags;
    jinja_value value;
    const jinja_builtin *builtin;
    struct jinja_node *a, *b, *c, *d, *next;
} jinja_node;

/* Gives the statements of `source`, which has only LF for line ends and must outlive them. */
const jinja_node *hr_jinja_parse_source(jinja_run *run, jinja_value source);

#endif
