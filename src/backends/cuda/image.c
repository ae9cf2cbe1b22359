/* Describing a step to the device in one buffer: its tokens' places, its attention's work and its page tables. */
#include "backends/cuda/program.h"

enum { SMALL_STEP = 128, SPAN_UNIT = 16, MOST_PAGES = 8 << 20 };

hr_step_image hr_cuda_image_at(uint8_t *memory, size_t tokens)
{
    hr_step_image image = {.places = (hr_cuda_place *)memory};
    image.work = (int32_t *)(image.places + tokens);
    image.outputs = image.work + tokens;
    image.draws = (hr_draw *)(image.outputs + tokens);
    image.pages = (uint8_t **)(image.draws + tokens);
    return image;
}

size_t hr_cuda_image_bytes(size_t tokens, size_t pages)
{
    return tokens * (sizeof(hr_cuda_place) + 2 * sizeof(int32_t) + sizeof(hr_draw)) + pages * sizeof(uint8_t *);
}

size_t hr_cuda_largest_image(const hr_plan *plan, const hr_program_options *options)
{
    const size_t run_pages = hr_size_mul(plan->group_count, hr_ceil_div(options->context, HR_PAGE_TOKENS)) + 2;
    return hr_cuda_image_bytes(options->batch, hr_min(hr_size_mul(options->batch, run_pages), MOST_PAGES));
}

/* Rounded up, so that a growing context needs a new graph only now and then. */
static int spans_for(size_t pages)
{
    size_t spans = 2;
    while (spans < pages && spans < SPAN_UNIT)
        spans *= 2;
    return (int)(spans >= pages ? spans : hr_round_up(pages, SPAN_UNIT));
}

/* Whether each token of a run attends as if it were alone. A short run, such as a draft, would otherwise leave one warp
 * to walk the whole context. */
static bool attends_apart(const hr_program *program, const hr_step *step, const hr_run *run)
{
    return run->count == 1 || (run->count <= HR_SHORT_RUN && step->token_count <= SMALL_STEP && !program->looks_ahead);
}

static void list_work(const hr_program *program, const hr_step *step, int32_t *work, hr_step_shape *shape)
{
    for (size_t r = 0, token = 0; r < step->run_count; token += step->runs[r++].count)
        for (size_t i = 0; attends_apart(program, step, &step->runs[r]) && i < step->runs[r].count; i++)
            work[shape->alone_count++] = (int32_t)(token + i);
    for (size_t r = 0, token = 0; r < step->run_count; token += step->runs[r++].count)
        for (size_t i = 0; !attends_apart(program, step, &step->runs[r]) && i < step->runs[r].count; i += HR_RUN_TOKENS)
            work[shape->alone_count + shape->block_count++] = (int32_t)(token + i);
}

/* The adjustments differ in every step, so they go straight to the device. */
static hr_status write_draws(hr_program *program, const hr_step *step, hr_draw *draws, hr_error *error)
{
    hr_cuda *cuda = program->device->state;
    const size_t bytes = step->adjustment_count * sizeof(hr_adjustment);
    if (bytes > program->adjustments.bytes)
        HR_TRY(hr_cuda_reserve(cuda, &program->adjustments, hr_max(2 * bytes, 1 << 20), "penalties", error));
    if (bytes != 0)
        hr_cuda_note(cuda, cudaMemcpyAsync(program->adjustments.data, step->adjustments, bytes, cudaMemcpyHostToDevice,
                                           cuda->queue.stream));
    for (size_t i = 0; i < step->output_count; i++) {
        draws[i] = step->draws[i];
        if (draws[i].adjustment_count != 0)
            draws[i].adjustments =
                (hr_adjustment *)program->adjustments.data + (draws[i].adjustments - step->adjustments);
    }
    return HR_OK;
}

hr_status hr_cuda_write_image(hr_program *program, const hr_step *step, hr_step_shape *shape, size_t *bytes,
                              hr_error *error)
{
    const hr_plan *plan = program->plan;
    const hr_step_image image = hr_cuda_image_at(program->host_image, step->token_count);
    *shape = (hr_step_shape){(int)step->token_count, (int)step->output_count,
                             .writes_logits = step->logits != NULL || step->draws != NULL, .draws = step->draws != NULL,
                             .adjusts = step->adjustment_count != 0};
    memset(program->host_image, 0, hr_cuda_image_bytes(step->token_count, 0));
    list_work(program, step, image.work, shape);
    shape->has_runs = step->run_count != step->token_count;
    shape->is_decode = !shape->has_runs && shape->outputs == shape->tokens && !plan->embeds;
    for (size_t i = 0; i < step->output_count; i++)
        image.outputs[i] = step->outputs[i];
    if (step->draws != NULL)
        HR_TRY(write_draws(program, step, image.draws, error));

    size_t token = 0;
    size_t pages = 0;
    for (const hr_run *run = step->runs; run < step->runs + step->run_count; run++) {
        hr_cuda_place place = {.alone = run->count == 1};
        for (size_t group = 0; group < plan->group_count; group++) {
            const size_t first = hr_window_start(plan->windows[group], run->position) / HR_PAGE_TOKENS;
            const size_t end = hr_ceil_div(run->position + run->count, HR_PAGE_TOKENS);
            if (hr_cuda_image_bytes(step->token_count, pages + end - first + 2) > program->image_bytes)
                return hr_fail(error, HR_ERROR_LIMIT, "a step sees too many KV pages; use a smaller batch");
            place.tables[group] = (int32_t)pages - (int32_t)first;
            for (size_t n = first; n < end; n++)
                image.pages[pages++] = program->pages[group].pages[run->pages[group][n]];
            if (attends_apart(program, step, run) && spans_for(end - first) > shape->spans[group])
                shape->spans[group] = spans_for(end - first);
        }
        if (plan->state_count != 0) {
            uint8_t *const *states = program->pages[HR_STATE_GROUP].pages;
            place.tables[HR_STATE_GROUP] = (int32_t)pages;
            image.pages[pages++] = run->position != 0 ? states[run->state_from] : NULL;
            image.pages[pages++] = states[run->state_to];
        }
        for (size_t i = 0; i < run->count; i++, token++) {
            place.type = run->second_type != 0 && run->position + i >= run->second_type;
            place.token = step->tokens[token];
            place.position = (int32_t)(run->position + i);
            place.ahead = (int32_t)(run->count - i);
            image.places[token] = place;
        }
    }
    *bytes = hr_cuda_image_bytes(step->token_count, pages);
    return HR_OK;
}
