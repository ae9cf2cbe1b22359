/* Matrix products on all threads.
 *
 * The input is first laid out as [chunk, token], rounded as each weight type wants it. A task then owns some strips
 * and some tokens for the whole of K, so how the work is cut never changes a sum. */
#include "backends/cpu/product.h"

enum {
    PASS_TOKENS = 512, /* tokens laid out at a time, which bounds the scratch memory */
    TASK_TOKENS = 264, /* with TASK_STRIPS: a task's sums and one chunk of its input fit in the second cache */
    TASK_STRIPS = 4,
    TOKEN_UNIT = 12,       /* whole tiles on every tier */
    STREAMING_TOKENS = 16, /* up to here memory sets the pace, so a task reads its strips one after another */
    TASK_BYTES = 32 << 10, /* of weights, at least, if there are that many: the worth of taking a task */
    TASKS_FOR_THREAD = 8,  /* enough that the threads end together */
    MAX_INPUTS = 2 * HR_MAX_TERMS,
};

/* One thread's own memory. */
typedef struct tile {
    _Alignas(128) float sums[TASK_STRIPS * TASK_TOKENS * HR_STRIP_ROWS];
    hr_best best[PASS_TOKENS];
} tile;

/* The input in one form. */
typedef struct input {
    hr_type type; /* the weight type that it is rounded for, or HR_F32 */
    size_t chunk_bytes;
    uint8_t *data;
} input;

typedef struct pass {
    const hr_cpu *cpu;
    const hr_terms *terms;
    size_t first_token, tokens;
    size_t columns, chunks;
    input inputs[MAX_INPUTS];
    size_t input_count;
    size_t task_strips, task_tokens, token_blocks;
    size_t ends[HR_MAX_TERMS]; /* the first task after each term's */
} pass;

static hr_type form_for(const hr_packed *weight, hr_precision precision)
{
    return precision == HR_FAST && hr_is_block_type(weight->type) ? weight->type : HR_F32;
}

static const input *find_input(const pass *p, const hr_packed *weight)
{
    for (size_t i = 0; i < p->input_count; i++)
        if (p->inputs[i].type == form_for(weight, p->terms->precision))
            return &p->inputs[i];
    return NULL;
}

/* Rounded chunks are followed by as many spare ones. */
static size_t input_bytes(const pass *p, const input *in)
{
    return hr_round_up(p->tokens * p->chunks * in->chunk_bytes * (in->type == HR_F32 ? 1 : 2), 64);
}

static pass start_pass(const hr_cpu *cpu, const hr_terms *terms, size_t first_token)
{
    pass p = {.cpu = cpu, .terms = terms, .first_token = first_token, .columns = terms->terms[0].weight->columns};
    p.tokens = hr_min(PASS_TOKENS, terms->tokens - first_token);
    p.chunks = hr_ceil_div(p.columns, HR_CHUNK);
    for (size_t i = 0; i < 2 * terms->count; i++) {
        const hr_packed *weight = i % 2 == 0 ? terms->terms[i / 2].weight : terms->terms[i / 2].factor;
        if (weight == NULL || find_input(&p, weight) != NULL)
            continue;
        const hr_type type = form_for(weight, terms->precision);
        p.inputs[p.input_count++] = (input){type, type == HR_F32 ? HR_CHUNK * sizeof(float) : sizeof(hr_rounded)};
    }
    return p;
}

hr_status hr_cpu_reserve_terms(hr_cpu *cpu, const hr_terms *terms, hr_error *error)
{
    const pass p = start_pass(cpu, terms, 0);
    size_t bytes = 0;
    for (size_t i = 0; i < p.input_count; i++)
        bytes += input_bytes(&p, &p.inputs[i]);
    HR_TRY(hr_scratch_reserve(&cpu->inputs, bytes, error));
    return hr_scratch_reserve(&cpu->tiles, cpu->threads * sizeof(tile), error);
}

static void lay_out_token(const void *job, size_t token)
{
    const pass *p = job;
    const float *x = p->terms->x + (p->first_token + token) * p->columns;
    for (const input *in = p->inputs; in < p->inputs + p->input_count; in++) {
        for (size_t chunk = 0; chunk < p->chunks; chunk++) {
            const size_t count = hr_min(HR_CHUNK, p->columns - chunk * HR_CHUNK);
            void *to = in->data + (chunk * p->tokens + token) * in->chunk_bytes;
            if (in->type == HR_F32)
                memcpy(to, x + chunk * HR_CHUNK, count * sizeof *x);
            else
                p->cpu->kernels->round(in->type, x + chunk * HR_CHUNK, count, to,
                                       (hr_rounded *)to + p->chunks * p->tokens);
        }
    }
}

/* Gives the number of tasks. */
static size_t cut_tasks(pass *p)
{
    const hr_terms *terms = p->terms;
    p->task_tokens = hr_round_up(hr_ceil_div(p->tokens, hr_ceil_div(p->tokens, TASK_TOKENS)), TOKEN_UNIT);
    p->token_blocks = hr_ceil_div(p->tokens, p->task_tokens);
    size_t strips = 0;
    size_t most = TASK_STRIPS;
    for (size_t i = 0; i < terms->count; i++) {
        strips += terms->terms[i].weight->strips;
        if (terms->terms[i].factor != NULL)
            most = TASK_STRIPS / 2;
    }
    if (p->tokens <= STREAMING_TOKENS)
        most = hr_min(most, hr_ceil_div(TASK_BYTES, terms->terms[0].weight->strip_bytes));
    p->task_strips = hr_max(1, hr_min(most, strips * p->token_blocks / (TASKS_FOR_THREAD * p->cpu->threads)));
    size_t tasks = 0;
    for (size_t i = 0; i < terms->count; i++) {
        tasks += hr_ceil_div(terms->terms[i].weight->strips, p->task_strips) * p->token_blocks;
        p->ends[i] = tasks;
    }
    return tasks;
}

/* The part of the output that a task owns. */
typedef struct patch {
    size_t strip, strips;
    size_t token, tokens;
} patch;

static void sum_patch(const pass *p, const hr_packed *weight, patch at, float *sums)
{
    const hr_cpu_kernels *kernels = p->cpu->kernels;
    const input *in = find_input(p, weight);
    const bool rounded = in->type != HR_F32;
    const size_t strip_sums = at.tokens * HR_STRIP_ROWS;
    memset(sums, 0, at.strips * strip_sums * sizeof *sums);
    if (p->tokens == 1) {
        for (size_t s = 0; s < at.strips; s++)
            kernels->multiply_one(weight, at.strip + s, in->data, rounded, sums + s * strip_sums);
        return;
    }
    const bool streaming = p->tokens <= STREAMING_TOKENS;
    for (size_t i = 0; i < at.strips * p->chunks; i++) {
        const size_t s = streaming ? i / p->chunks : i % at.strips;
        const size_t chunk = streaming ? i % p->chunks : i / at.strips;
        const uint8_t *inputs = in->data + (chunk * p->tokens + at.token) * in->chunk_bytes;
        kernels->multiply_many(weight, at.strip + s, chunk, inputs, at.tokens, rounded, sums + s * strip_sums);
    }
}

static void product_task(void *argument, size_t index, size_t thread)
{
    const pass *p = argument;
    size_t which = 0;
    while (index >= p->ends[which])
        which++;
    index -= which == 0 ? 0 : p->ends[which - 1];
    const hr_term *term = &p->terms->terms[which];
    const hr_packed *weight = term->weight;
    patch at = {.strip = index / p->token_blocks * p->task_strips, .token = index % p->token_blocks * p->task_tokens};
    at.strips = hr_min(p->task_strips, weight->strips - at.strip);
    at.tokens = hr_min(p->task_tokens, p->tokens - at.token);

    tile *own = (tile *)p->cpu->tiles.memory + thread;
    const size_t row = at.strip * HR_STRIP_ROWS;
    hr_epilogue epilogue = {
        .sums = own->sums,
        .tokens = at.tokens,
        .rows = hr_min(at.strips * HR_STRIP_ROWS, weight->rows - row),
        .alpha = term->alpha,
        .bias = term->bias != NULL ? term->bias + row : NULL,
        .activation = term->activation,
        .accumulate = term->accumulate,
        .stride = weight->rows,
    };
    sum_patch(p, weight, at, own->sums);
    if (term->factor != NULL) {
        float *factors = own->sums + at.strips * at.tokens * HR_STRIP_ROWS;
        sum_patch(p, term->factor, at, factors);
        epilogue.factors = factors;
    }
    if (p->terms->report_best != NULL && which == 0)
        p->cpu->kernels->find_best(&epilogue, row, p->terms->skip, own->best + at.token);
    if (term->out != NULL) {
        epilogue.out = term->out + (p->first_token + at.token) * weight->rows + row;
        p->cpu->kernels->finish(&epilogue);
    }
}

static void report_best(const pass *p)
{
    const tile *tiles = p->cpu->tiles.memory;
    for (size_t token = 0; token < p->tokens; token++) {
        hr_best best = tiles[0].best[token];
        for (size_t thread = 1; thread < p->cpu->threads; thread++) {
            const hr_best *other = &tiles[thread].best[token];
            hr_best_offer(&best, other->value, other->index);
            best.saw_nan |= other->saw_nan;
        }
        p->terms->report_best(p->terms->user, p->first_token + token, best);
    }
}

void hr_cpu_multiply(const hr_cpu *cpu, const hr_terms *terms)
{
    for (size_t first = 0; first < terms->tokens; first += PASS_TOKENS) {
        pass p = start_pass(cpu, terms, first);
        const size_t tasks = cut_tasks(&p);
        uint8_t *memory = cpu->inputs.memory;
        for (size_t i = 0; i < p.input_count; i++) {
            p.inputs[i].data = memory;
            memory += input_bytes(&p, &p.inputs[i]);
        }
        hr_cpu_for_rows(cpu, p.tokens, p.columns, lay_out_token, &p);
        tile *tiles = cpu->tiles.memory;
        for (size_t thread = 0; terms->report_best != NULL && thread < cpu->threads; thread++)
            for (size_t token = 0; token < p.tokens; token++)
                tiles[thread].best[token] = (hr_best){.index = HR_NO_INDEX};
        hr_pool_run(cpu->pool, product_task, &p, tasks);
        if (terms->report_best != NULL)
            report_best(&p);
    }
}
