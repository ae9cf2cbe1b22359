/* Calls of macros, functions, filters and tests. */
#include "text/jinja/interpreter.h"

static void add_keyword(jinja_run *run, jinja_dict *keywords, jinja_value name, jinja_value value)
{
    const uint32_t count = keywords->count;
    hr_jinja_dict_set(run, keywords, hr_jinja_need_string(run, name, "a keyword"), value);
    if (keywords->count == count)
        hr_jinja_fail(run, "the keyword '%.*s' is given twice", JINJA_SHOW(name));
}

static void spread(jinja_run *run, const jinja_node *node, jinja_value value, jinja_items *positional,
                   jinja_dict *keywords)
{
    if (node->kind == NODE_SPREAD) {
        const jinja_value list = hr_jinja_list(run, value);
        for (size_t i = 0; i < list.count; i++)
            hr_jinja_push(run, positional, list.items[i]);
        return;
    }
    if (value.kind != JINJA_DICT)
        hr_jinja_wrong_type(run, "what follows '**'", "a dict", value);
    for (size_t i = 0; i < value.dict->count; i++)
        add_keyword(run, keywords, value.dict->entries[i].key, value.dict->entries[i].value);
}

static jinja_arguments evaluate_arguments(jinja_run *run, jinja_scope *scope, const jinja_node *first,
                                          const jinja_node *caller)
{
    jinja_items positional = {0};
    jinja_dict *keywords = hr_jinja_dict(run, 0).dict;
    for (const jinja_node *node = first; node; node = node->next) {
        if (node->kind == NODE_KEYWORD)
            add_keyword(run, keywords, node->value, hr_jinja_evaluate(run, scope, node->a));
        else if (node->kind == NODE_SPREAD || node->kind == NODE_SPREAD_DICT)
            spread(run, node, hr_jinja_evaluate(run, scope, node->a), &positional, keywords);
        else
            hr_jinja_push(run, &positional, hr_jinja_evaluate(run, scope, node));
    }
    if (caller)
        add_keyword(run, keywords, hr_jinja_word("caller"), JINJA_VALUE(JINJA_MACRO, .macro = caller, .scope = scope));
    return (jinja_arguments){hr_jinja_sequence(run, JINJA_TUPLE, positional.items, positional.count), keywords};
}

static void bind_word(jinja_run *run, jinja_scope *scope, const char *word, jinja_value value)
{
    hr_jinja_bind(run, scope, hr_jinja_word(word), hr_jinja_hash(run, hr_jinja_word(word)), value);
}

/* The parameters from `first` on were not given by position, so keywords may name them. */
static bool names_parameter(jinja_run *run, const jinja_node *first, jinja_value keyword)
{
    for (const jinja_node *parameter = first; parameter; parameter = parameter->next)
        if (hr_jinja_equal(run, parameter->value, keyword))
            return true;
    return false;
}

static void bind_other_keywords(jinja_run *run, jinja_scope *scope, const jinja_node *macro, const jinja_node *first,
                                const jinja_dict *keywords)
{
    const jinja_value others = hr_jinja_dict(run, 0);
    if (macro->flags & JINJA_CALLER)
        bind_word(run, scope, "caller", hr_jinja_undefined(JINJA_ABSENT, hr_jinja_word("caller")));
    for (const jinja_entry *entry = keywords->entries; entry < keywords->entries + keywords->count; entry++) {
        if (names_parameter(run, first, entry->key))
            continue;
        if ((macro->flags & JINJA_CALLER) && hr_jinja_spells(entry->key, "caller"))
            bind_word(run, scope, "caller", entry->value);
        else if (macro->flags & JINJA_KWARGS)
            hr_jinja_dict_set(run, others.dict, entry->key, entry->value);
        else
            hr_jinja_fail(run, "the macro '%.*s' takes no keyword '%.*s'", JINJA_SHOW(macro->value),
                          JINJA_SHOW(entry->key));
    }
    if (macro->flags & JINJA_KWARGS)
        bind_word(run, scope, "kwargs", others);
}

static void bind_parameters(jinja_run *run, jinja_scope *scope, const jinja_node *macro,
                            const jinja_arguments *arguments)
{
    const jinja_value positional = arguments->positional;
    const jinja_node *first = macro->a;
    size_t used = 0;
    for (; first && used < positional.count; first = first->next)
        hr_jinja_bind(run, scope, first->value, first->hash, positional.items[used++]);
    if (macro->flags & JINJA_VARARGS)
        bind_word(run, scope, "varargs",
                  hr_jinja_sequence(run, JINJA_TUPLE, positional.items + used, positional.count - used));
    else if (used < positional.count)
        hr_jinja_fail(run, "the macro '%.*s' takes at most %zu arguments", JINJA_SHOW(macro->value), used);
    bind_other_keywords(run, scope, macro, first, arguments->keywords);
    /* A default may use any other parameter, so defaults come last. */
    for (const jinja_node *parameter = first; parameter; parameter = parameter->next) {
        const jinja_value given = hr_jinja_dict_find(run, arguments->keywords, parameter->value, parameter->hash);
        hr_jinja_bind(run, scope, parameter->value, parameter->hash,
                      given.kind == JINJA_ABSENT ? hr_jinja_undefined(JINJA_ABSENT, parameter->value) : given);
    }
    for (const jinja_node *parameter = first; parameter; parameter = parameter->next)
        if (parameter->a &&
            hr_jinja_dict_find(run, arguments->keywords, parameter->value, parameter->hash).kind == JINJA_ABSENT)
            hr_jinja_bind(run, scope, parameter->value, parameter->hash, hr_jinja_evaluate(run, scope, parameter->a));
}

static jinja_value call_macro(jinja_run *run, jinja_value macro, const jinja_arguments *arguments)
{
    const jinja_mark mark = hr_jinja_mark(run);
    const size_t start = hr_jinja_begin(run);
    jinja_scope *scope = hr_jinja_scope(run, macro.scope);
    bind_parameters(run, scope, macro.macro, arguments);
    hr_jinja_execute(run, scope, macro.macro->b);
    hr_jinja_rewind(run, mark);
    return hr_jinja_take(run, start);
}

static jinja_value call_value(jinja_run *run, jinja_value callee, const jinja_arguments *arguments)
{
    if (callee.kind == JINJA_MACRO)
        return call_macro(run, callee, arguments);
    if (callee.kind == JINJA_FUNCTION)
        return hr_jinja_call_builtin(run, callee.builtin, callee.receiver ? *callee.receiver : hr_jinja_none(),
                                     *arguments);
    if (callee.kind == JINJA_LOOP && arguments->positional.count == 1)
        return hr_jinja_recurse(run, callee.loop, arguments->positional.items[0]);
    if (callee.kind == JINJA_JOINER) {
        const jinja_value result = callee.items[*callee.cursor];
        *callee.cursor = 1;
        return result;
    }
    if (callee.kind == JINJA_UNDEFINED &&
        hr_jinja_lookup(hr_jinja_methods(callee.detail), hr_jinja_string(callee.text, callee.count, false)))
        hr_jinja_fail(run, "'%.*s' would change a %s, which a template may not do; build a new one in a namespace",
                      JINJA_SHOW(callee), hr_jinja_type(callee.detail));
    hr_jinja_wrong_type(run, "what is called", "a function or a macro", callee);
}

jinja_value hr_jinja_evaluate_call(jinja_run *run, jinja_scope *scope, const jinja_node *node, const jinja_node *caller)
{
    hr_jinja_enter(run); /* a call counts twice, since it takes about twice the stack of any other node */
    const jinja_value subject = node->a ? hr_jinja_evaluate(run, scope, node->a) : *scope->block;
    const jinja_arguments arguments = evaluate_arguments(run, scope, node->b, caller);
    run->line = node->line;
    const char *sort = node->kind == NODE_FILTER ? "filter" : "test";
    const jinja_builtin *builtin =
        node->kind == NODE_CALL ? NULL : hr_jinja_need_builtin(run, node->builtin, sort, node->value);
    const jinja_value result =
        builtin ? hr_jinja_call_builtin(run, builtin, subject, arguments) : call_value(run, subject, &arguments);
    hr_jinja_leave(run);
    return result;
}
