/* Which slots an operation reads and writes. */
#ifndef HR_PLAN_USES_H
#define HR_PLAN_USES_H

#include "plan/plan.h"

enum {
    HR_AS_VALUES = 1, /* a slot is read as it is */
    HR_AS_INPUT = 2,  /* or by a product */
    HR_REPLACED = 4,  /* or written */
    HR_MOST_USES = 6,
};

typedef struct hr_use {
    hr_slot slot;
    int how;
} hr_use;

/* A slot may be there more than once. A select has none, since it only moves rows. */
typedef struct hr_uses {
    size_t count;
    hr_use of[HR_MOST_USES];
} hr_uses;

hr_uses hr_op_uses(const hr_op *op);

#endif
