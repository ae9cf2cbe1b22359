/* `for` loops, and the variable `loop`. */
#include "text/jinja/interpreter.h"

typedef struct jinja_loop {
    const jinja_node *node;
    jinja_scope *scope;
    jinja_value source; /* a list or a range */
    /* A condition is tested as late as it can be, as in Jinja, since it may read what the body assigns. */
    uint32_t *kept; /* the indices in `source` that passed it; NULL if there is no condition */
    uint32_t tested, known;
    uint32_t index, depth;
    jinja_value last_seen; /* by loop.changed */
} jinja_loop;

/* Whether the loop has an item at `index`. */
static bool reaches(jinja_run *run, jinja_loop *loop, uint32_t index)
{
    while (loop->known <= index && loop->tested < loop->source.count) {
        const uint32_t candidate = loop->tested++;
        const jinja_mark mark = hr_jinja_mark(run);
        jinja_scope *scope = hr_jinja_scope(run, loop->scope);
        hr_jinja_assign(run, scope, loop->node->a, hr_jinja_item(loop->source, candidate));
        if (hr_jinja_truth(hr_jinja_evaluate(run, scope, loop->node->c)))
            loop->kept[loop->known++] = candidate;
        hr_jinja_rewind(run, mark);
    }
    return index < loop->known;
}

static jinja_value item_at(const jinja_loop *loop, uint32_t index)
{
    return hr_jinja_item(loop->source, loop->kept ? loop->kept[index] : index);
}

jinja_flow hr_jinja_run_loop(jinja_run *run, jinja_scope *scope, const jinja_node *node, jinja_value items,
                             uint32_t depth)
{
    jinja_loop *loop = hr_jinja_alloc(run, 1, sizeof *loop);
    *loop = (jinja_loop){node, scope, items.kind == JINJA_RANGE ? items : hr_jinja_list(run, items), .depth = depth};
    if (node->c)
        loop->kept = hr_jinja_alloc(run, loop->source.count, sizeof *loop->kept);
    else
        loop->tested = loop->known = loop->source.count;
    /* Jinja runs `else` unless a pass reached the end of the body. */
    bool completed = false;
    for (; reaches(run, loop, loop->index); loop->index++) {
        const jinja_mark mark = hr_jinja_mark(run);
        jinja_scope *inner = hr_jinja_scope(run, scope);
        inner->loop = loop;
        hr_jinja_assign(run, inner, node->a, item_at(loop, loop->index));
        const jinja_flow flow = hr_jinja_execute(run, inner, node->d->b);
        hr_jinja_rewind(run, mark);
        completed |= flow == JINJA_GO_ON;
        if (flow == JINJA_BREAK)
            break;
    }
    return completed ? JINJA_GO_ON : hr_jinja_execute(run, scope, node->d->next);
}

jinja_value hr_jinja_recurse(jinja_run *run, const jinja_loop *loop, jinja_value items)
{
    if (!(loop->node->flags & JINJA_RECURSIVE))
        hr_jinja_fail(run, "only a loop marked 'recursive' can be called");
    const size_t start = hr_jinja_begin(run);
    hr_jinja_run_loop(run, loop->scope, loop->node, items, loop->depth + 1);
    return hr_jinja_take(run, start);
}

int64_t hr_jinja_loop_length(jinja_run *run, jinja_loop *loop)
{
    reaches(run, loop, UINT32_MAX);
    return loop->known;
}

jinja_value hr_jinja_loop_attribute(jinja_run *run, jinja_loop *loop, jinja_value name)
{
    const uint32_t index = loop->index;
    if (hr_jinja_spells(name, "index0") || hr_jinja_spells(name, "index"))
        return hr_jinja_integer(index + hr_jinja_spells(name, "index"));
    if (hr_jinja_spells(name, "first"))
        return hr_jinja_bool(index == 0);
    if (hr_jinja_spells(name, "last"))
        return hr_jinja_bool(!reaches(run, loop, index + 1));
    if (hr_jinja_spells(name, "previtem") && index > 0)
        return item_at(loop, index - 1);
    if (hr_jinja_spells(name, "nextitem") && reaches(run, loop, index + 1))
        return item_at(loop, index + 1);
    if (hr_jinja_spells(name, "length"))
        return hr_jinja_integer(hr_jinja_loop_length(run, loop));
    if (hr_jinja_spells(name, "revindex0") || hr_jinja_spells(name, "revindex"))
        return hr_jinja_integer(hr_jinja_loop_length(run, loop) - index - hr_jinja_spells(name, "revindex0"));
    if (hr_jinja_spells(name, "depth0") || hr_jinja_spells(name, "depth"))
        return hr_jinja_integer(loop->depth + hr_jinja_spells(name, "depth"));
    return JINJA_VALUE(JINJA_ABSENT);
}

static jinja_value loop_cycle(jinja_run *run, const jinja_call *call)
{
    if (call->all.positional.count == 0)
        hr_jinja_fail(run, "'cycle' needs at least one item");
    return call->all.positional.items[call->self.loop->index % call->all.positional.count];
}

static jinja_value loop_changed(jinja_run *run, const jinja_call *call)
{
    if (hr_jinja_equal(run, call->self.loop->last_seen, call->all.positional))
        return hr_jinja_bool(false);
    call->self.loop->last_seen = call->all.positional;
    run->pins++;
    return hr_jinja_bool(true);
}

const jinja_builtin *hr_jinja_loop_methods(void)
{
    static const jinja_builtin methods[] = {{"changed", "*", loop_changed}, {"cycle", "*", loop_cycle}, {0}};
    return methods;
}
