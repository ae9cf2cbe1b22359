/* Plays a script of sequences through a plan, as the engine would, and judges the logits.
 *
 * The first playing packs the sequences into large steps and is compared with the reference. The second cuts them
 * at random, asks for some outputs only and moves pages about, and must give the same bits. Pages are dealt in a
 * shuffled order, and start full of NaN. */
#include "engine/check/check.h"

#include <math.h>

#include "backends/reference/arithmetic.h"

enum { BATCH = 540, NAN_PAGE = 0, NOT_ASKED = -2 };

/* The tokens of all sequences, one after another. */
typedef struct text {
    const hr_check_script *script;
    int32_t *tokens;
    size_t count, firsts[HR_CHECK_SEQUENCES];
    size_t context;
} text;

typedef struct outcome {
    float *logits; /* [tokens, vocabulary]; poison where they were not asked for */
    int32_t *best; /* [tokens], or NOT_ASKED */
} outcome;

typedef struct player {
    const text *text;
    const hr_backend *backend;
    hr_program *program;
    bool ragged;
    size_t done[HR_CHECK_SEQUENCES];
    int32_t *pages[HR_CHECK_SEQUENCES][HR_MAX_KV_GROUPS];
    size_t page_counts[HR_MAX_KV_GROUPS];
    outcome outcome;
} player;

static text write_text(hr_check *c, const hr_check_script *script)
{
    text t = {.script = script};
    for (size_t s = 0; s < HR_CHECK_SEQUENCES; s++) {
        t.firsts[s] = t.count;
        t.count += script->lengths[s];
        t.context = hr_max(t.context, script->start + script->lengths[s]);
    }
    t.context = hr_max(t.context, HR_PAGE_TOKENS);
    t.tokens = hr_check_alloc(c, t.count, sizeof *t.tokens);
    for (size_t i = 0; i < t.count; i++)
        t.tokens[i] = 1 + (int32_t)hr_check_below(c, c->plan.vocabulary - 1);
    /* Late in the first sequence, and early in the second, where a window leaves it behind. */
    if (script->nan_tokens) {
        t.tokens[script->lengths[0] * 7 / 8] = HR_CHECK_NAN_TOKEN;
        t.tokens[t.firsts[1] + script->lengths[1] / 8] = HR_CHECK_NAN_TOKEN;
    }
    return t;
}

static void fill_nan_pages(hr_check *c, player *p)
{
    static const int32_t table[] = {NAN_PAGE};
    int32_t tokens[HR_PAGE_TOKENS];
    for (size_t i = 0; i < HR_PAGE_TOKENS; i++)
        tokens[i] = HR_CHECK_NAN_TOKEN;
    hr_run run = {.count = HR_PAGE_TOKENS};
    for (size_t group = 0; group < c->plan.group_count; group++) {
        run.pages[group] = table;
        p->page_counts[group] = 1;
        hr_check_ok(c, p->backend->program_reserve(p->program, group, 1, &c->error));
    }
    const hr_step step = {.tokens = tokens, .token_count = HR_PAGE_TOKENS, .runs = &run, .run_count = 1};
    hr_check_ok(c, p->backend->program_step(p->program, &step, &c->error));
}

static int32_t copy_to_new_page(hr_check *c, player *p, size_t group, int32_t from)
{
    const int32_t page = (int32_t)p->page_counts[group]++;
    hr_check_ok(c, p->backend->program_reserve(p->program, group, p->page_counts[group], &c->error));
    hr_check_ok(c, p->backend->program_copy_page(p->program, group, page, from, &c->error));
    return page;
}

/* Entries that a sequence never writes name the page of NaN. */
static void deal_pages(hr_check *c, player *p, size_t group)
{
    const hr_check_script *script = p->text->script;
    const size_t entries = hr_ceil_div(p->text->context, HR_PAGE_TOKENS);
    int32_t **dealt = hr_check_alloc(c, entries * HR_CHECK_SEQUENCES, sizeof *dealt);
    size_t count = 0;
    for (size_t s = 0; s < HR_CHECK_SEQUENCES; s++) {
        int32_t *table = p->pages[s][group] = hr_check_alloc(c, entries, sizeof *table);
        for (size_t n = 0; n < entries; n++) {
            table[n] = NAN_PAGE;
            if (n < script->start / HR_PAGE_TOKENS || n * HR_PAGE_TOKENS >= script->start + script->lengths[s])
                continue;
            dealt[count++] = &table[n];
            int32_t *other = dealt[hr_check_below(c, count)];
            table[n] = *other;
            *other = copy_to_new_page(c, p, group, NAN_PAGE);
        }
    }
}

/* Forgets the pages that are out of sight, and at times moves the open one, as sharing a prefix does. */
static void stir_pages(hr_check *c, player *p, size_t sequence, size_t position)
{
    for (size_t group = 0; group < c->plan.group_count; group++) {
        int32_t *table = p->pages[sequence][group];
        for (size_t n = 0; n < hr_window_start(c->plan.windows[group], position) / HR_PAGE_TOKENS; n++)
            table[n] = NAN_PAGE;
        if (hr_check_below(c, 8) == 0)
            table[position / HR_PAGE_TOKENS] = copy_to_new_page(c, p, group, table[position / HR_PAGE_TOKENS]);
    }
}

/* Gives the number of tokens, and for each of them its place in the text. */
static size_t choose_runs(hr_check *c, player *p, hr_run *runs, size_t *run_count, size_t *places)
{
    static const size_t cuts[] = {0, 0, 1, 1, 1, 2, 3, 5, 17, 70};
    const hr_check_script *script = p->text->script;
    const size_t turn = p->ragged ? hr_check_below(c, HR_CHECK_SEQUENCES) : 0;
    size_t count = 0;
    for (size_t i = 0; i < HR_CHECK_SEQUENCES; i++) {
        const size_t s = (turn + i) % HR_CHECK_SEQUENCES;
        const size_t most = p->ragged ? HR_CHECK_PICK(c, cuts) : BATCH;
        hr_run run = {.count = hr_min(hr_min(most, BATCH - count), script->lengths[s] - p->done[s]),
                      .position = script->start + p->done[s]};
        if (run.count == 0)
            continue;
        if (p->ragged)
            stir_pages(c, p, s, run.position);
        for (size_t group = 0; group < c->plan.group_count; group++)
            run.pages[group] = p->pages[s][group];
        for (size_t t = 0; t < run.count; t++)
            places[count++] = p->text->firsts[s] + p->done[s]++;
        runs[(*run_count)++] = run;
    }
    return count;
}

/* Gives the number of tokens played. */
static size_t play_step(hr_check *c, player *p)
{
    hr_run runs[HR_CHECK_SEQUENCES];
    size_t places[BATCH];
    int32_t tokens[BATCH], outputs[BATCH];
    hr_step step = {.tokens = tokens, .runs = runs, .outputs = outputs};
    const size_t count = step.token_count = choose_runs(c, p, runs, &step.run_count, places);
    if (count == 0)
        return 0;
    const size_t wanted_quarters = p->ragged ? hr_check_below(c, 6) : 4;
    for (size_t t = 0; t < count; t++) {
        tokens[t] = p->text->tokens[places[t]];
        p->outcome.best[places[t]] = NOT_ASKED;
        if (hr_check_below(c, 4) < wanted_quarters)
            outputs[step.output_count++] = (int32_t)t;
    }
    const size_t vocabulary = c->plan.vocabulary, asked = step.output_count;
    if (!p->ragged || hr_check_below(c, 4) != 0)
        step.logits = hr_check_alloc(c, asked * vocabulary + 1, sizeof(float));
    step.best = hr_check_alloc(c, asked + 1, sizeof(int32_t));
    hr_check_ok(c, p->backend->program_step(p->program, &step, &c->error));

    if (!hr_check_is_poison(&step.best[asked]) ||
        (step.logits && !hr_check_is_poison(&step.logits[asked * vocabulary])))
        hr_check_fail(c, "a step wrote past its %zu outputs", asked);
    for (size_t i = 0; i < asked; i++) {
        const size_t place = places[outputs[i]];
        p->outcome.best[place] = step.best[i];
        if (step.logits)
            memcpy(p->outcome.logits + place * vocabulary, step.logits + i * vocabulary, vocabulary * sizeof(float));
    }
    return count;
}

static outcome play(hr_check *c, hr_side side, const text *t, hr_precision precision, bool ragged)
{
    const hr_program_options options = {.batch = BATCH, .context = t->context, .precision = precision};
    player p = {.text = t, .backend = c->devices[side]->backend, .ragged = ragged};
    p.program = hr_check_program(c, side, &options);
    p.outcome.logits = hr_check_alloc(c, t->count * c->plan.vocabulary, sizeof(float));
    p.outcome.best = hr_check_alloc(c, t->count, sizeof(int32_t));
    if (c->plan.group_count > 0)
        fill_nan_pages(c, &p);
    for (size_t group = 0; group < c->plan.group_count; group++)
        deal_pages(c, &p, group);
    for (size_t played = 0; played < t->count;)
        played += play_step(c, &p);
    return p.outcome;
}

static void compare_logits(hr_check *c, const text *t, const outcome *found, const outcome *wanted, double tolerance)
{
    const size_t vocabulary = c->plan.vocabulary, count = t->count * vocabulary;
    const double usual = hr_check_rms(wanted->logits, count);
    for (size_t row = 0; row < t->count; row++) {
        const double unit = fmax(usual, hr_check_rms(wanted->logits + row * vocabulary, vocabulary));
        for (size_t i = 0, at = row * vocabulary; i < vocabulary; i++, at++)
            hr_check_near(c, row, i, found->logits[at], wanted->logits[at], HR_CHECK_SPREAD * tolerance, unit);
    }
    if (count >= HR_CHECK_POOL)
        hr_check_pooled(c, found->logits, wanted->logits, count, tolerance);
}

/* The choice is that of the device's own logits before the cap. */
static void compare_best(hr_check *c, const text *t, const outcome *found, hr_precision precision)
{
    hr_head_op *head = &c->plan.ops[c->plan.op_count - 1].head;
    const float cap = head->soft_cap;
    head->soft_cap = 0;
    const float *logits = cap > 0 ? play(c, HR_TESTED, t, precision, false).logits : found->logits;
    head->soft_cap = cap;
    for (size_t row = 0; row < t->count; row++) {
        const int32_t best = hr_reference_best_logit(logits + row * c->plan.vocabulary, c->plan.vocabulary);
        if (found->best[row] != best)
            hr_check_fail(c, "token %zu chose %d, and its logits give %d", row, (int)found->best[row], (int)best);
    }
}

static void compare_bits(hr_check *c, const text *t, const outcome *again, const outcome *found)
{
    const size_t vocabulary = c->plan.vocabulary;
    for (size_t row = 0; row < t->count; row++) {
        if (!hr_check_is_poison(&again->logits[row * vocabulary]))
            hr_check_same_bits(c, row, again->logits + row * vocabulary, found->logits + row * vocabulary, vocabulary);
        if (again->best[row] != NOT_ASKED && again->best[row] != found->best[row])
            hr_check_fail(c, "token %zu chose %d, and %d before", row, (int)again->best[row], (int)found->best[row]);
    }
}

void hr_check_plan(hr_check *c, const hr_check_script *script)
{
    static const hr_precision precisions[] = {HR_EXACT, HR_FAST};
    hr_check_ok(c, hr_plan_finish(&c->plan, &c->error));
    const text t = write_text(c, script);
    c->plan.context = t.context;
    /* Rounding K and V to f16 is well inside the tolerance of `fast`, so one reference serves both. */
    const outcome wanted = play(c, HR_REFERENCE, &t, HR_EXACT, false);
    for (size_t i = 0; i < HR_COUNT(precisions); i++) {
        const hr_precision precision = precisions[i];
        hr_check_stage(c, "%s, in large steps", hr_check_precision_name(precision));
        const outcome found = play(c, HR_TESTED, &t, precision, false);
        if (precision == HR_EXACT || !script->exact_only)
            compare_logits(c, &t, &found, &wanted, (double)script->products * hr_check_tolerance(precision));
        compare_best(c, &t, &found, precision);
        hr_check_stage(c, "%s, in ragged steps", hr_check_precision_name(precision));
        const outcome again = play(c, HR_TESTED, &t, precision, true);
        compare_bits(c, &t, &again, &found);
    }
}
