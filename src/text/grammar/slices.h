/* Finding a slice of the vocabulary that a state takes whole. The choice changes a mask's cost, and never its bits. */
#ifndef HR_TEXT_GRAMMAR_SLICES_H
#define HR_TEXT_GRAMMAR_SLICES_H

#include "text/grammar/token_index.h"

typedef struct hr_slice {
    hr_classes classes; /* 0 for no slice */
    size_t length;      /* every text of these classes is taken, up to so many characters */
    bool is_exact;      /* and no longer one is */
} hr_slice;

hr_slice hr_slice_find(hr_grammar *grammar, hr_expr state);

#endif
