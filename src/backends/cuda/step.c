/* Running a step on a CUDA device.
 *
 * A decode step is one graph, which ends by making each chosen token the next input. When the engine expects to go on,
 * that next step is queued before this one's tokens are read, so the device never waits for the host. If the engine
 * then asks for something else, the extra step has only written a slot past the end of each text, and a spare
 * page of its state.
 *
 * A part of a plan waits for the CPU between its turns, so it has no graph and never runs ahead. */
#include "backends/cuda/program.h"

enum {
    LONG_SPANS = 256, /* from here on the fold of the spans leaves no room for a product to start beside it */
    SHORT_SPANS = 4,  /* up to here one block folds a head's spans sooner than a second kernel can start */
};

static hr_cuda_attention place_attention(const hr_program *program, const hr_step_shape *shape, hr_cuda_attention a)
{
    const hr_cuda *cuda = program->device->state;
    const hr_step_image image = hr_cuda_image_at(program->image, (size_t)shape->tokens);
    a.places = image.places;
    a.pages = image.pages;
    a.work = image.work;
    a.alone_count = shape->alone_count;
    a.block_count = shape->block_count;
    a.partials = program->partials;
    const int spans = shape->spans[a.group];
    a.most_spans = spans;
    const size_t floats =
        (size_t)a.alone_count * (size_t)a.heads * (size_t)spans * (hr_cuda_padded_head((size_t)a.head_size) + 2);
    if (spans > SHORT_SPANS && a.alone_count * a.kv_heads < cuda->queue.processors && floats <= program->partial_floats)
        a.spans = spans;
    return a;
}

static bool is_deep(const hr_step_shape *shape)
{
    bool deep = false;
    for (size_t group = 0; group < HR_COUNT(shape->spans); group++)
        deep |= shape->spans[group] >= LONG_SPANS;
    return deep;
}

static void copy_logits(const hr_program *program, float *logits, size_t first, size_t rows)
{
    hr_cuda *cuda = program->device->state;
    const size_t vocabulary = program->plan->vocabulary;
    hr_cuda_note(cuda, cudaMemcpyAsync(logits + first * vocabulary, program->logits, rows * vocabulary * sizeof(float),
                                       cudaMemcpyDeviceToHost, cuda->queue.stream));
}

/* With `logits` NULL, those of the last rows stay on the device. */
static void queue_head(const hr_program *program, const hr_step_shape *shape, const hr_cuda_product *whole,
                       float *logits)
{
    hr_cuda_queue *queue = &((hr_cuda *)program->device->state)->queue;
    const hr_step_image image = hr_cuda_image_at(program->image, (size_t)shape->tokens);
    const hr_plan *plan = program->plan;
    const float cap = plan->ops[plan->op_count - 1].head.soft_cap;
    const size_t width = (size_t)whole->x.width;
    const size_t outputs = (size_t)shape->outputs;
    const size_t at_once = shape->writes_logits ? HR_HEAD_ROWS : outputs;
    for (size_t first = 0; first < outputs; first += at_once) {
        const size_t rows = hr_min(at_once, outputs - first);
        hr_cuda_product part = *whole;
        part.tokens = (int)rows;
        part.terms[0].out.values = shape->writes_logits ? program->logits : NULL;
        if (part.x.rounded != NULL)
            part.x.rounded += first * hr_round_up(width, HR_ROUNDED_UNIT);
        else
            part.x.values += first * width;
        if (part.squares != NULL)
            part.squares += first * hr_cuda_squares_width(width);
        hr_cuda_queue_product(queue, &part);
        hr_cuda_queue_choice(queue, &(hr_cuda_choice){part.best, program->chosen + first, .strict = true}, part.tokens);
        if (shape->writes_logits && cap > 0)
            hr_cuda_queue_soft_cap(queue, program->logits, rows * plan->vocabulary, cap);
        if (shape->draws)
            hr_cuda_queue_draws(queue,
                                &(hr_cuda_draws){image.draws + first, image.places, image.outputs + first,
                                                 program->logits, program->maxima, program->lists,
                                                 program->chosen + first, (int)plan->vocabulary},
                                part.tokens, shape->adjusts);
        if (logits != NULL)
            copy_logits(program, logits, first, rows);
    }
    hr_cuda_queue_advance(queue, image.places, plan->state_count != 0 ? image.pages : NULL, program->chosen,
                          program->results, shape->outputs, shape->is_decode);
}

static void queue_experts(hr_cuda_queue *queue, const hr_cuda_routing *routing, int tokens, hr_cuda_product *product)
{
    product->tokens = tokens * routing->used;
    product->jobs = routing->jobs;
    product->job_count = routing->job_count;
    product->job_tokens = routing->job_tokens;
    hr_cuda_queue_product(queue, product);
}

static void queue_crossing(const hr_program *program, const hr_command *command, int tokens)
{
    hr_cuda *cuda = program->device->state;
    float *own = command->crossing.rows.values;
    float *shared = program->options.crossing + command->crossing.column * (size_t)tokens;
    const size_t bytes = (size_t)tokens * (size_t)command->crossing.rows.width * sizeof(float);
    hr_cuda_note(cuda, command->kind == HR_COMMAND_SEND
                           ? cudaMemcpyAsync(shared, own, bytes, cudaMemcpyDeviceToHost, cuda->queue.stream)
                           : cudaMemcpyAsync(own, shared, bytes, cudaMemcpyHostToDevice, cuda->queue.stream));
}

/* `routing` is the last one, which the experts' products follow. */
static void queue_command(const hr_program *program, const hr_step_shape *shape, hr_command command, int tokens,
                          hr_cuda_routing *routing, float *logits)
{
    hr_cuda_queue *queue = &((hr_cuda *)program->device->state)->queue;
    const hr_step_image image = hr_cuda_image_at(program->image, (size_t)shape->tokens);
    switch (command.kind) {
    case HR_COMMAND_EMBED:
        command.embed.places = image.places;
        hr_cuda_queue_embed(queue, &command.embed, tokens);
        break;
    case HR_COMMAND_NORM:
        hr_cuda_queue_norm(queue, &command.norm, tokens * command.pieces);
        break;
    case HR_COMMAND_NORM_MIDDLE:
        hr_cuda_queue_norm_middle(queue, &command.middle, tokens);
        break;
    case HR_COMMAND_PRODUCT:
        command.product.tokens = tokens;
        command.product.start = is_deep(shape) ? HR_START_LATE : command.product.start;
        hr_cuda_queue_product(queue, &command.product);
        break;
    case HR_COMMAND_ROUND:
        hr_cuda_queue_round(queue, command.rows, tokens);
        break;
    case HR_COMMAND_STORE:
        command.attention = place_attention(program, shape, command.attention);
        if (!command.attention.fused || shape->has_runs)
            hr_cuda_queue_store(queue, &command.attention, tokens);
        break;
    case HR_COMMAND_ATTENTION:
        command.attention = place_attention(program, shape, command.attention);
        hr_cuda_queue_attention(queue, &command.attention, tokens);
        break;
    case HR_COMMAND_ROUTING:
        *routing = command.routing;
        hr_cuda_size_jobs(queue, routing, tokens, program->options.precision == HR_EXACT);
        hr_cuda_queue_routing(queue, routing, tokens);
        break;
    case HR_COMMAND_EXPERTS:
        queue_experts(queue, routing, tokens, &command.product);
        break;
    case HR_COMMAND_MIXING:
        hr_cuda_queue_mixing(queue, &command.mixing, tokens);
        break;
    case HR_COMMAND_DELTA:
        command.delta.places = image.places;
        command.delta.pages = image.pages;
        command.delta.work = image.work;
        hr_cuda_queue_delta(queue, &command.delta, shape->alone_count + shape->block_count);
        break;
    case HR_COMMAND_OUTPUT:
        hr_cuda_note(program->device->state,
                     cudaMemcpyAsync(logits, command.rows.values,
                                     (size_t)tokens * (size_t)command.rows.width * sizeof(float),
                                     cudaMemcpyDeviceToHost, queue->stream));
        break;
    case HR_COMMAND_SELECT:
        if (tokens != 0 && tokens != shape->tokens && command.rows.width != 0)
            hr_cuda_queue_select(queue, command.rows, image.outputs, tokens);
        break;
    case HR_COMMAND_HEAD:
        queue_head(program, shape, &command.product, logits);
        break;
    case HR_COMMAND_SEND:
    case HR_COMMAND_RECEIVE:
        queue_crossing(program, &command, tokens);
        break;
    case HR_COMMAND_PAUSE:
        break;
    }
}

/* Queues up to the next pause or the end, and gives where to go on. */
static hr_step_cursor queue_commands(const hr_program *program, const hr_step_shape *shape, hr_step_cursor from,
                                     float *logits)
{
    hr_cuda_queue *queue = &((hr_cuda *)program->device->state)->queue;
    const hr_cuda_place *places = hr_cuda_image_at(program->image, (size_t)shape->tokens).places;
    int tokens = from.tokens;
    hr_cuda_routing routing = {0};
    queue->scratch = program->scratch;
    hr_cuda_expect_tokens(queue, shape->tokens);
    for (size_t i = 0; from.command == 0 && i < program->plan->rotation_count; i++)
        if (program->rotations[i].pairs != 0)
            hr_cuda_queue_turns(queue, program->rotations[i], places, tokens);
    for (size_t i = from.command; i < program->command_count && tokens != 0; i++) {
        if (program->commands[i].kind == HR_COMMAND_PAUSE)
            return (hr_step_cursor){i + 1, tokens};
        if (program->commands[i].kind == HR_COMMAND_SELECT)
            tokens = shape->outputs;
        queue_command(program, shape, program->commands[i], tokens, &routing, logits);
    }
    return (hr_step_cursor){program->command_count, tokens};
}

/* Finds the graph of a shape, or records it in place of the one that has gone unused the longest. */
static cudaGraphExec_t find_graph(hr_program *program, const hr_step_shape *shape)
{
    hr_cuda *cuda = program->device->state;
    hr_step_graph *oldest = program->graphs;
    for (hr_step_graph *g = program->graphs; g < program->graphs + HR_GRAPHS; g++) {
        if (g->graph != NULL && memcmp(&g->shape, shape, sizeof *shape) == 0) {
            g->last_use = program->steps;
            return g->graph;
        }
        if (g->last_use < oldest->last_use)
            oldest = g;
    }
    if (oldest->graph != NULL)
        cudaGraphExecDestroy(oldest->graph);
    *oldest = (hr_step_graph){*shape, NULL, program->steps};
    cudaGraph_t graph = NULL;
    hr_cuda_note(cuda, cudaStreamBeginCapture(cuda->queue.stream, cudaStreamCaptureModeThreadLocal));
    queue_commands(program, shape, (hr_step_cursor){0, shape->tokens}, NULL);
    hr_cuda_note(cuda, cudaStreamEndCapture(cuda->queue.stream, &graph));
    if (cuda->queue.failure == cudaSuccess)
        hr_cuda_note(cuda, cudaGraphInstantiate(&oldest->graph, graph, 0));
    if (graph != NULL)
        cudaGraphDestroy(graph);
    return oldest->graph;
}

/* Queues a step whose image is on the device, or will be by then. */
static void queue_step(hr_program *program, const hr_step_shape *shape, float *logits)
{
    hr_cuda *cuda = program->device->state;
    program->steps++;
    if (shape->is_decode && (logits == NULL || shape->outputs <= HR_HEAD_ROWS)) {
        cudaGraphExec_t graph = find_graph(program, shape);
        if (cuda->queue.failure == cudaSuccess)
            hr_cuda_note(cuda, cudaGraphLaunch(graph, cuda->queue.stream));
        if (logits != NULL)
            copy_logits(program, logits, 0, (size_t)shape->outputs);
    } else {
        queue_commands(program, shape, (hr_step_cursor){0, shape->tokens}, logits);
    }
    hr_cuda_note(cuda, cudaEventRecord(program->ended[program->steps % 2], cuda->queue.stream));
}

/* Whether the next step will be this one a position on, with the same pages. */
static bool can_run_ahead(const hr_program *program, const hr_step *step, const hr_step_shape *shape)
{
    if (!step->continues || !shape->is_decode || step->logits != NULL || shape->adjusts)
        return false;
    for (const hr_run *run = step->runs; run < step->runs + step->run_count; run++) {
        const size_t next = run->position + 1;
        if (next % HR_PAGE_TOKENS == 0 || next >= program->options.context)
            return false;
        if (program->plan->state_count != 0 && (!run->state_is_spare || run->position == 0))
            return false;
        for (size_t group = 0; group < program->plan->group_count; group++) {
            const size_t start = hr_window_start(program->plan->windows[group], next);
            if (start != 0 && start % HR_PAGE_TOKENS == 0)
                return false;
        }
    }
    return true;
}

/* Does on the host what the end of a decode step does to its image on the device. */
static void expect_next(hr_program *program, const hr_step *step, const hr_step_shape *shape, size_t bytes)
{
    const hr_step_image next =
        hr_cuda_image_at(memcpy(program->expected_image, program->host_image, bytes), step->token_count);
    for (size_t i = 0; i < step->token_count; i++) {
        next.places[i].token = step->best[i];
        next.places[i].position++;
        if (program->plan->state_count != 0) {
            uint8_t **state = next.pages + next.places[i].tables[HR_STATE_GROUP], *from = state[0];
            state[0] = state[1];
            state[1] = from;
        }
    }
    program->expected_bytes = bytes;
    program->expected_shape = *shape;
}

static void send_image(const hr_program *program, size_t bytes)
{
    hr_cuda *cuda = program->device->state;
    hr_cuda_note(
        cuda, cudaMemcpyAsync(program->image, program->host_image, bytes, cudaMemcpyHostToDevice, cuda->queue.stream));
}

static void read_choices(const hr_program *program, const hr_step *step, const hr_step_shape *shape)
{
    for (size_t i = 0; !program->plan->embeds && i < step->output_count; i++)
        step->best[i] = program->results[(shape->is_decode ? step->runs[i].position % 2 : 0) * step->output_count + i];
}

static hr_status take_turn(hr_program *program, const hr_step *step, hr_error *error)
{
    hr_cuda *cuda = program->device->state;
    if (!step->resumes) {
        size_t bytes = 0;
        HR_TRY(hr_cuda_write_image(program, step, &program->paused_shape, &bytes, error));
        send_image(program, bytes);
        program->paused = (hr_step_cursor){0, program->paused_shape.tokens};
    }
    program->paused = queue_commands(program, &program->paused_shape, program->paused, step->logits);
    hr_cuda_note(cuda, cudaStreamSynchronize(cuda->queue.stream));
    HR_TRY(hr_cuda_status(cuda, "running a step", error));
    if (program->paused.command == program->command_count)
        read_choices(program, step, &program->paused_shape);
    return HR_OK;
}

hr_status hr_cuda_program_step(hr_program *program, const hr_step *step, hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(program->device);
    if (program->plan->is_part)
        return take_turn(program, step, error);
    hr_step_shape shape;
    size_t bytes = 0;
    HR_TRY(hr_cuda_write_image(program, step, &shape, &bytes, error));
    const bool is_queued = bytes == program->expected_bytes &&
                           memcmp(&shape, &program->expected_shape, sizeof shape) == 0 &&
                           memcmp(program->host_image, program->expected_image, bytes) == 0;
    program->expected_bytes = 0;
    if (!is_queued) {
        send_image(program, bytes);
        queue_step(program, &shape, step->logits);
    }
    cudaEvent_t ended = program->ended[program->steps % 2];
    const bool ahead = can_run_ahead(program, step, &shape);
    if (ahead)
        queue_step(program, &shape, NULL);
    hr_cuda_note(cuda, cudaEventSynchronize(ended));
    HR_TRY(hr_cuda_status(cuda, "running a step", error));

    read_choices(program, step, &shape);
    if (ahead)
        expect_next(program, step, &shape, bytes);
    return HR_OK;
}
