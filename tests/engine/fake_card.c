/* The fake back end's draws, and its guess at the next step. */
#include "engine/fake_card.h"

int32_t fake_draw(const hr_step *step, size_t row, size_t position, float logits[FAKE_VOCABULARY])
{
    hr_error error;
    const hr_draw *draw = &step->draws[row];
    for (size_t i = 0; i < draw->adjustment_count; i++) {
        const hr_adjustment *adjustment = &draw->adjustments[i];
        assert_in_range(adjustment - step->adjustments, 0, step->adjustment_count - 1);
        logits[adjustment->token] = hr_adjust(draw, *adjustment, logits[adjustment->token]);
    }
    hr_row scores;
    assert_ok(hr_row_init(&scores, FAKE_VOCABULARY, &error));
    int32_t winner = hr_row_scan(&scores, logits) ? (int32_t)hr_row_best(&scores) : HR_ALL_FORBIDDEN;
    if (winner != HR_ALL_FORBIDDEN && draw->temperature > 0) {
        const hr_cut cut = hr_row_cut(&scores, draw);
        double lead = -INFINITY;
        for (size_t token = 0; token < FAKE_VOCABULARY; token++) {
            const float gap = scores.top - logits[token];
            if (!hr_cut_keeps(cut, gap, token))
                continue;
            const uint64_t bits = hr_block_bits(draw, position + 1, token / HR_ROW_BLOCK);
            const double value = hr_race_value(draw, bits, token % HR_ROW_BLOCK, gap);
            winner = value > lead ? (int32_t)token : winner;
            lead = fmax(lead, value);
        }
    }
    hr_row_free(&scores);
    return winner;
}

static size_t first_page(const fake_model *fake, size_t group, size_t position)
{
    return hr_window_start(fake->windows[group], position) / HR_PAGE_TOKENS;
}

bool fake_can_run_ahead(const fake_model *fake, const hr_step *step)
{
    bool can = step->continues && step->token_count == step->run_count && step->output_count == step->run_count &&
               step->logits == NULL && step->adjustment_count == 0;
    for (const hr_run *run = step->runs; run < step->runs + step->run_count; run++) {
        can &= (run->position + 1) % HR_PAGE_TOKENS != 0 && (!fake->has_state || run->state_is_spare);
        for (size_t g = 0; g < fake->group_count; g++)
            can &= first_page(fake, g, run->position) == first_page(fake, g, run->position + 1);
    }
    return can;
}

static void add(uint64_t *image, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        *image = hr_mix64(*image + ((const uint8_t *)data)[i] + 1);
}

uint64_t fake_step_image(const fake_model *fake, const hr_step *step, bool is_ahead)
{
    uint64_t image = step->logits != NULL;
    add(&image, is_ahead ? step->best : step->tokens, step->token_count * sizeof *step->tokens);
    add(&image, step->outputs, step->output_count * sizeof *step->outputs);
    add(&image, step->draws, step->draws != NULL ? step->output_count * sizeof *step->draws : 0);
    for (const hr_run *run = step->runs; run < step->runs + step->run_count; run++) {
        const size_t position = run->position + is_ahead;
        add(&image, &position, sizeof position);
        for (size_t g = 0; g < fake->group_count; g++)
            for (size_t n = first_page(fake, g, position); n <= position / HR_PAGE_TOKENS; n++)
                add(&image, &run->pages[g][n], sizeof run->pages[g][n]);
        add(&image, is_ahead ? &run->state_to : &run->state_from, sizeof run->state_to);
        add(&image, is_ahead ? &run->state_from : &run->state_to, sizeof run->state_to);
    }
    return image | 1;
}
