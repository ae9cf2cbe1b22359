/* Variables: finding them and assigning to them. */
#include "text/jinja/interpreter.h"

typedef struct jinja_binding {
    struct jinja_binding *next;
    jinja_entry entry;
} jinja_binding;

jinja_scope *hr_jinja_scope(jinja_run *run, jinja_scope *parent)
{
    jinja_scope *scope = hr_jinja_alloc(run, 1, sizeof *scope);
    *scope = (jinja_scope){.parent = parent};
    return scope;
}

static jinja_binding *find_binding(jinja_run *run, const jinja_scope *scope, jinja_value name, uint32_t hash)
{
    size_t passed = 0;
    jinja_binding *binding = scope->bindings;
    for (; binding && !(binding->entry.hash == hash && hr_jinja_equal(run, binding->entry.key, name));
         binding = binding->next)
        passed++;
    hr_jinja_spend(run, passed / 4);
    return binding;
}

void hr_jinja_bind(jinja_run *run, jinja_scope *scope, jinja_value name, uint32_t hash, jinja_value value)
{
    jinja_binding *binding = find_binding(run, scope, name, hash);
    if (!binding) {
        binding = hr_jinja_alloc(run, 1, sizeof *binding);
        binding->next = scope->bindings;
        scope->bindings = binding;
    }
    binding->entry = (jinja_entry){name, value, hash};
}

jinja_value hr_jinja_resolve(jinja_run *run, const jinja_scope *scope, const jinja_node *name)
{
    for (size_t passed = 1; scope; scope = scope->parent, passed++) {
        const jinja_binding *binding = find_binding(run, scope, name->value, name->hash);
        if (binding)
            return binding->entry.value;
        if (scope->loop && hr_jinja_spells(name->value, "loop"))
            return JINJA_VALUE(JINJA_LOOP, .loop = scope->loop);
        hr_jinja_spend(run, passed % 4 == 0);
    }
    const jinja_value value = hr_jinja_dict_find(run, run->variables, name->value, name->hash);
    if (value.kind != JINJA_ABSENT)
        return value;
    return name->builtin ? JINJA_VALUE(JINJA_FUNCTION, .builtin = name->builtin)
                         : hr_jinja_undefined(JINJA_ABSENT, name->value);
}

/* A namespace is the one way for a value to outlive the pass of a loop that made it, so this pins the memory. */
static void assign_attribute(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value)
{
    const jinja_value owner = hr_jinja_resolve(run, scope, target->a);
    if (owner.kind != JINJA_NAMESPACE)
        hr_jinja_wrong_type(run, "what has an attribute assigned", "a namespace", owner);
    hr_jinja_check_namespace_key(run, target->value);
    const jinja_entry *entries = owner.dict->entries;
    hr_jinja_dict_set(run, owner.dict, target->value, value);
    const bool stands_alone =
        value.kind == JINJA_NONE || hr_jinja_is_number(value) || (value.kind == JINJA_STRING && !value.store);
    run->pins += !stands_alone || entries != owner.dict->entries;
}

static void unpack(jinja_run *run, jinja_scope *scope, const jinja_node *targets, jinja_value value)
{
    const jinja_value list = hr_jinja_list(run, value);
    size_t count = 0;
    for (const jinja_node *target = targets; target; target = target->next)
        count++;
    if (count != list.count)
        hr_jinja_fail(run, "cannot unpack %u values into %zu names", list.count, count);
    count = 0;
    for (const jinja_node *target = targets; target; target = target->next)
        hr_jinja_assign(run, scope, target, list.items[count++]);
}

void hr_jinja_assign(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value)
{
    hr_jinja_enter(run);
    run->line = target->line;
    if (target->kind == NODE_NAME)
        hr_jinja_bind(run, scope, target->value, target->hash, value);
    else if (target->kind == NODE_ATTRIBUTE)
        assign_attribute(run, scope, target, value);
    else
        unpack(run, scope, target->a, value);
    hr_jinja_leave(run);
}
