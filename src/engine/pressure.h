/* Who gets the KV cache when it runs short.
 *
 * The sequences that are admitted to steps are always the oldest of those that run. The others wait, and whatever
 * pages they hold are a cache, like those of sequences at rest. */
#ifndef HR_ENGINE_PRESSURE_H
#define HR_ENGINE_PRESSURE_H

#include "engine/sequence.h"

/* Admits waiting sequences in the order of their starts, while they fit beside the others. The oldest always does. */
void hr_pressure_admit(hr_model *model);
/* Gets the pages for a sequence's planned run, at the cost of younger sequences if it must; so the oldest goes first.
 * On return the sequence may be paused instead, with no run planned. Only the oldest fails for want of memory. */
hr_status hr_pressure_prepare(hr_sequence *sequence, hr_error *error);

#endif
