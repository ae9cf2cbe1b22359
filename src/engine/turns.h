/* Whose turn it is: how many tokens each admitted sequence gets in a step. */
#ifndef HR_ENGINE_TURNS_H
#define HR_ENGINE_TURNS_H

#include "engine/sequence.h"

/* Sets `planned` in each running sequence. It takes no page. */
void hr_turns_plan(hr_model *model);
/* Learns the device's pace from a step that read a prompt. */
void hr_turns_time(hr_model *model, size_t tokens, double seconds);

#endif
