/* Gated DeltaNet on all threads. A task takes one value head through one run.
 *
 * A page of state holds each layer's heads in turn. In decoding, the traffic of the state is most of the cost, so a
 * state that nothing else needs is not copied: its two pages trade their memory, and it changes where it lies. */
#include "backends/cpu/program.h"

typedef struct layer {
    size_t first_float; /* in a page */
    float *filter;      /* [taps, columns] */
} layer;

typedef struct stream {
    size_t token;      /* the run's first row in the step */
    const float *from; /* NULL at the start of a text */
    float *to;         /* may be `from` */
} stream;

struct hr_delta {
    layer *layers;   /* for each state */
    stream *streams; /* for each run of the step */
};

typedef struct job {
    const hr_program *program;
    const hr_delta_op *op;
    const hr_step *step;
} job;

static bool add_layer(hr_program *program, const hr_delta_op *op)
{
    const hr_state *shape = &program->plan->states[op->state];
    const size_t columns = hr_state_columns(shape);
    const float *filter = hr_cpu_vector(program, op->filter);
    size_t *page_bytes = &program->pages[HR_STATE_GROUP].page_bytes;
    layer *l = &program->delta->layers[op->state];
    *l = (layer){*page_bytes / sizeof(float), hr_arena_alloc(&program->arena, shape->taps * columns, sizeof(float))};
    if (l->filter == NULL)
        return false;
    *page_bytes += shape->value_heads * hr_delta_head_floats(shape) * sizeof(float);
    for (size_t column = 0; column < columns; column++)
        for (size_t tap = 0; tap < shape->taps; tap++)
            l->filter[tap * columns + column] = filter[column * shape->taps + tap];
    return true;
}

hr_status hr_cpu_delta_create(hr_program *program, hr_error *error)
{
    const hr_plan *plan = program->plan;
    if (plan->state_count == 0)
        return HR_OK;
    struct hr_delta *delta = program->delta = hr_arena_alloc(&program->arena, 1, sizeof *delta);
    if (delta == NULL)
        return hr_fail_memory(error);
    delta->layers = hr_arena_alloc(&program->arena, plan->state_count, sizeof *delta->layers);
    delta->streams = hr_arena_alloc(&program->arena, program->options.batch, sizeof *delta->streams);
    if (delta->layers == NULL || delta->streams == NULL)
        return hr_fail_memory(error);
    for (const hr_op *op = plan->ops; op < plan->ops + plan->op_count; op++)
        if (op->kind == HR_OP_DELTA && !add_layer(program, &op->delta))
            return hr_fail_memory(error);
    return HR_OK;
}

static bool is_last_reader(const hr_step *step, const hr_run *run)
{
    if (run->position == 0 || !run->state_is_spare)
        return false;
    for (const hr_run *other = step->runs; other < step->runs + step->run_count; other++)
        if (other != run && other->position != 0 && other->state_from == run->state_from)
            return false;
    return true;
}

void hr_cpu_delta_start(hr_program *program, const hr_step *step)
{
    uint8_t **pages = program->pages[HR_STATE_GROUP].pages;
    size_t token = 0;
    for (size_t i = 0; program->delta != NULL && i < step->run_count; token += step->runs[i++].count) {
        const hr_run *run = &step->runs[i];
        uint8_t *from = run->position != 0 ? pages[run->state_from] : NULL;
        if (is_last_reader(step, run)) {
            pages[run->state_from] = pages[run->state_to];
            pages[run->state_to] = from;
        }
        program->delta->streams[i] = (stream){token, (void *)from, (void *)pages[run->state_to]};
    }
}

/* Neighbouring tasks are the runs of one head, so that a long run is shared evenly. */
static void head_task(void *argument, size_t index, size_t thread)
{
    (void)thread;
    const job *j = argument;
    const hr_program *program = j->program;
    const hr_delta_op *op = j->op;
    const hr_state *shape = &program->plan->states[op->state];
    const size_t run = index % j->step->run_count, head = index / j->step->run_count;
    const size_t key_head = shape->tiled ? head % shape->key_heads : head / (shape->value_heads / shape->key_heads);
    const stream *s = &program->delta->streams[run];
    const layer *l = &program->delta->layers[op->state];
    const size_t floats = hr_delta_head_floats(shape), first = l->first_float + head * floats;
    hr_delta_head h = {
        .shape = shape,
        .tokens = j->step->runs[run].count,
        .alpha = hr_cpu_slot_row(program, op->alpha, s->token) + head,
        .beta = hr_cpu_slot_row(program, op->beta, s->token) + head,
        .gate = hr_cpu_slot_row(program, op->gate, s->token) + head * shape->value_size,
        .norm = hr_cpu_vector(program, op->norm),
        .rate = hr_cpu_vector(program, op->rate)[head],
        .alpha_bias = hr_cpu_vector(program, op->alpha_bias)[head],
        .epsilon = op->epsilon,
        .state = s->to + first,
        .out = hr_cpu_slot_row(program, op->out, s->token) + head * shape->value_size,
    };
    for (size_t part = 0; part < HR_PARTS; part++) {
        const size_t column = part * shape->key_heads * shape->key_size +
                              (part == HR_VALUE ? head : key_head) * hr_delta_part_size(shape, part);
        h.in[part] = hr_cpu_slot_row(program, op->in, s->token) + column;
        h.filter[part] = l->filter + column;
    }
    if (s->from == NULL)
        memset(h.state, 0, floats * sizeof(float));
    else if (s->from != s->to)
        memcpy(h.state, s->from + first, floats * sizeof(float));
    program->cpu->kernels->delta(&h);
}

void hr_cpu_delta(const hr_program *program, const hr_delta_op *op, const hr_step *step)
{
    job j = {program, op, step};
    hr_pool_run(program->cpu->pool, head_task, &j, step->run_count * program->plan->states[op->state].value_heads);
}
