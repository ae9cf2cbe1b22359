/* What the fake back end does as a graphics card would: it draws tokens, and starts on the step that it expects. */
#ifndef HR_TESTS_ENGINE_FAKE_CARD_H
#define HR_TESTS_ENGINE_FAKE_CARD_H

#include "engine/fake_model.h"

/* The token that follows `position`, by the rule of plan/draw.h with no shortcut. It changes the logits. */
int32_t fake_draw(const hr_step *step, size_t row, size_t position, float logits[FAKE_VOCABULARY]);

/* Whether the next step can be queued before it is asked for. */
bool fake_can_run_ahead(const fake_model *fake, const hr_step *step);
/* A hash, never 0, of all that a card reads of a step: as it is, or else as it will be a position on. */
uint64_t fake_step_image(const fake_model *fake, const hr_step *step, bool is_ahead);

#endif
