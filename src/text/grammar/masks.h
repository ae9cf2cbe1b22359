/* What a grammar keeps for making masks. */
#ifndef HR_TEXT_GRAMMAR_MASKS_H
#define HR_TEXT_GRAMMAR_MASKS_H

#include "text/grammar/token_index.h"

typedef struct hr_masks hr_masks;

hr_status hr_masks_create(hr_masks **masks, hr_error *error);
/* These two accept NULL. */
void hr_masks_forget(hr_masks *masks);
void hr_masks_destroy(hr_masks *masks);

#endif
