/* The inside of a grammar: one graph of shared expressions, which are also the states of its automaton.
 *
 * What may follow a symbol is again an expression, the derivative. An expression's edges list its derivatives, and are
 * made when they are first needed. A rule's derivative is its body's, so the stack of a parser is here a chain of
 * concatenations, and a matcher is one number. Alternatives that start alike are joined, so ambiguous stacks share
 * their tops as well as their bottoms, and their number does not grow exponentially.
 *
 * No edge leads to an expression that matches nothing. That is why a matcher has no dead ends. */
#ifndef HR_TEXT_GRAMMAR_NODES_H
#define HR_TEXT_GRAMMAR_NODES_H

#include "base/numbers.h"
#include "text/grammar/grammar.h"

/* A symbol is a byte, or a token's id plus this. */
enum { HR_FIRST_TOKEN_SYMBOL = 256 };

typedef enum hr_node_kind {
    HR_NODE_LEAF,     /* HR_NOTHING and HR_EPSILON; or a free node, of which a is the next */
    HR_NODE_RANGE,    /* a symbol from a to b */
    HR_NODE_CONCAT,   /* a, then b */
    HR_NODE_UNION,    /* any of the b expressions at `members + a` */
    HR_NODE_REPEAT,   /* a, from b to c times */
    HR_NODE_BOTH,     /* a and b */
    HR_NODE_EXCEPT,   /* a and not b */
    HR_NODE_SHORTEST, /* a match of a that starts with no other */
    HR_NODE_RULE,     /* a, once b is set. A state of an explicit automaton is one too */
} hr_node_kind;

enum {
    HR_NULLABLE = 1, /* matches the empty text */
    HR_LIVE = 2,     /* is known to match some text. Where rules take part, these two wait for hr_grammar_finish */
    HR_DEAD = 4,     /* is known to match none */
    HR_IRREGULAR = 8,
    HR_EXPANDED = 16, /* has its edges, though those of an intersection may still lead to dead ends */
    HR_PRUNED = 32,   /* has its final edges */
    HR_HELD = 64,     /* a matcher has been here, so a copy of it may still be */
};

typedef struct hr_node {
    uint8_t kind, flags;
    uint32_t a, b, c;
    uint32_t edges, edge_count;
    uint32_t shortest; /* a guess at the length of the shortest match, which guides searches */
    uint32_t outline;  /* a hash that leaves out the counts of repeats */
    uint32_t mark;     /* the stamp of the last walk that came by */
} hr_node;

/* A node's edges are in order, and do not overlap. */
typedef struct hr_edge {
    uint32_t first : 24;
    uint32_t more : 8; /* the last symbol is `first + more` */
    hr_expr to;
} hr_edge;

/* Every array may move when an expression is made, so code holds indices and copies, not pointers. */
struct hr_grammar {
    hr_node *nodes;
    hr_expr *slots; /* open addressing, over all nodes but leaves and rules */
    hr_expr *members;
    hr_edge *edges;
    size_t node_count, node_capacity, slot_count, member_count, member_capacity, edge_count, edge_capacity;

    /* Two stacks, on which a function works above what its callers hold. */
    uint64_t *stack;
    hr_edge *pending;
    size_t stack_count, stack_capacity, pending_count, pending_capacity;

    size_t built_count;            /* the nodes that building made, which are never freed */
    size_t free_count, collect_at; /* the second is in bytes */
    hr_expr first_free;

    size_t bytes, work_left, depth;
    uint32_t stamp;
    hr_error failure; /* of the building, or of the present call of a matcher */
    bool is_finished;

    struct hr_category_run *categories; /* Unicode's, once a pattern has asked */
    size_t category_count;
    const hr_tokenizer *tokenizer;
    const struct hr_token_index *index;
    struct hr_masks *masks;
};

static inline bool hr_grammar_failed(const hr_grammar *grammar)
{
    return grammar->failure.status != HR_OK;
}

/* Keeps the first failure. After one, results mean nothing, and must not be remembered. */
#define hr_grammar_fail(grammar, status, ...) \
    (hr_grammar_failed(grammar) ? (void)0 : hr_error_set(&(grammar)->failure, (status), __VA_ARGS__))

/* Like hr_grow, within HR_GRAMMAR_MAX_BYTES. It is false after any failure. */
bool hr_grammar_grow(hr_grammar *grammar, void *pointer, size_t *capacity, size_t needed, size_t item_size);
#define HR_GRAMMAR_GROW(grammar, array, capacity, needed) \
    ((needed) <= (capacity) || hr_grammar_grow((grammar), &(array), &(capacity), (needed), sizeof *(array)))
/* Counts a level of recursion. If that succeeds, the caller lowers `depth` when it is done. */
bool hr_grammar_descend(hr_grammar *grammar);
/* Whether builders may still be called. */
bool hr_grammar_is_open(hr_grammar *grammar);
/* Starts a call of a matcher, and adds to the allowance of work. Of the nodes that earlier calls made, only those that
 * are held, and their parts, are sure to be left. */
hr_status hr_grammar_begin_call(hr_grammar *grammar, hr_error *error);
/* Frees nodes, if enough were made since the second function was last called. */
void hr_grammar_collect(hr_grammar *grammar);
void hr_grammar_plan_collection(hr_grammar *grammar);

static inline bool hr_node_is(const hr_grammar *grammar, hr_expr expr, unsigned flags)
{
    return (grammar->nodes[expr].flags & flags) != 0;
}

static inline uint32_t hr_edge_last(hr_edge edge)
{
    return (uint32_t)edge.first + edge.more;
}

/* The flags that follow from a node's parts. */
uint8_t hr_node_flags(const hr_grammar *grammar, const hr_node *node);

/* Files every node anew. */
void hr_node_fill_slots(hr_grammar *grammar);
/* A node that is equal to no other. */
hr_expr hr_node_add(hr_grammar *grammar, hr_node node);
/* The node that is equal to this one, which is added if there is none. A union's members are past `member_count`. */
hr_expr hr_node_intern(hr_grammar *grammar, hr_node node);
/* These simplify, and give the node that exists if there is one. */
hr_expr hr_node_range(hr_grammar *grammar, uint32_t first, uint32_t last);
hr_expr hr_node_concat(hr_grammar *grammar, hr_expr a, hr_expr b);
hr_expr hr_node_repeat(hr_grammar *grammar, hr_expr item, uint32_t min, uint32_t max);
hr_expr hr_node_shortest(hr_grammar *grammar, hr_expr expr);
/* HR_NODE_BOTH or HR_NODE_EXCEPT. The result may match nothing, until it has been through hr_node_settle. */
hr_expr hr_node_intersect(hr_grammar *grammar, hr_node_kind kind, hr_expr a, hr_expr b);

/* unions.c. To make a union, note `stack_count`, push the alternatives, and pop them as one. */
void hr_node_push(hr_grammar *grammar, uint64_t value);
hr_expr hr_node_pop_union(hr_grammar *grammar, size_t base);
hr_expr hr_node_either(hr_grammar *grammar, hr_expr a, hr_expr b);

/* Gives `expr` its edges, with those of an intersection not yet pruned. */
bool hr_node_expand(hr_grammar *grammar, hr_expr expr);
/* Gives `expr` its final edges. */
bool hr_node_prune(hr_grammar *grammar, hr_expr expr);
static inline bool hr_node_ready(hr_grammar *grammar, hr_expr expr)
{
    return hr_node_is(grammar, expr, HR_PRUNED) || hr_node_prune(grammar, expr);
}
hr_expr hr_node_step(hr_grammar *grammar, hr_expr expr, uint32_t symbol);
hr_expr hr_node_follow(hr_grammar *grammar, hr_expr expr, const char *bytes, size_t length);

/* A regular expression itself, or HR_NOTHING if it matches no text. */
hr_expr hr_node_settle(hr_grammar *grammar, hr_expr expr);

#endif
