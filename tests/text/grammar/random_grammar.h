/* Seeded random grammars over a, b and é, each with a tree that is read in the plainest way, as their oracle. */
#ifndef HR_TESTS_TEXT_GRAMMAR_RANDOM_GRAMMAR_H
#define HR_TESTS_TEXT_GRAMMAR_RANDOM_GRAMMAR_H

#include "text/grammar/grammar.h"

enum { LETTER_COUNT = 3, RULE_COUNT = 2, MAX_TREES = 256, MAX_LETTERS = 24 };

extern const char *const letter_texts[LETTER_COUNT];

typedef struct tree {
    enum { SET, SEQUENCE, CHOICE, REPEAT, BOTH, EXCEPT, THROUGH, RULE } kind;
    unsigned left, right; /* trees; or, in `left`, a bit for each letter or the number of a rule */
    unsigned min, max;
} tree;

typedef struct random_grammar {
    hr_grammar *grammar; /* not finished, and never left-recursive */
    hr_expr start, rules[RULE_COUNT];
    tree trees[MAX_TREES];
    unsigned count, root, bodies[RULE_COUNT];
} random_grammar;

void random_grammar_make(random_grammar *made, uint64_t seed);
bool random_grammar_matches(const random_grammar *made, const uint8_t *letters, size_t count);

#endif
