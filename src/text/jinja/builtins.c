/* Finding a built-in function by its name, and matching a call's arguments to its parameters. */
#include "text/jinja/builtins.h"

const jinja_builtin *hr_jinja_lookup(const jinja_builtin *table, jinja_value name)
{
    for (; table && table->name && name.kind == JINJA_STRING && name.count; table++)
        if (table->name[0] == name.text[0] && hr_jinja_spells(name, table->name))
            return table;
    return NULL;
}

const jinja_builtin *hr_jinja_find_filter(jinja_value name)
{
    const jinja_builtin *filter = hr_jinja_lookup(hr_jinja_value_filters(), name);
    return filter ? filter : hr_jinja_lookup(hr_jinja_list_filters(), name);
}

const jinja_builtin *hr_jinja_need_builtin(jinja_run *run, const jinja_builtin *builtin, const char *sort,
                                           jinja_value name)
{
    if (builtin && builtin->function)
        return builtin;
    name = hr_jinja_str(run, name);
    hr_jinja_refuse(run, builtin ? "the %s '%.*s' is not supported" : "there is no %s named '%.*s'", sort,
                    JINJA_SHOW(name));
}

static void bind(jinja_run *run, const jinja_builtin *builtin, jinja_call *call)
{
    const jinja_value positional = call->all.positional;
    const jinja_dict *keywords = call->all.keywords;
    size_t count = 0, named = 0;
    for (const char *parameter = builtin->parameters; *parameter; count++) {
        const size_t length = strcspn(parameter, "? ");
        jinja_value *argument = &call->argument[count];
        if (count < positional.count) {
            *argument = positional.items[count];
        } else if (keywords->count) {
            *argument = hr_jinja_dict_get(run, keywords, hr_jinja_string(parameter, length, false));
            named += argument->kind != JINJA_ABSENT;
        }
        if (argument->kind == JINJA_ABSENT && parameter[length] != '?')
            hr_jinja_fail(run, "'%s' needs the argument '%.*s'", builtin->name, (int)length, parameter);
        parameter += length + strspn(parameter + length, "? ");
    }
    if (positional.count > count)
        hr_jinja_fail(run, "'%s' takes at most %zu arguments, not %u", builtin->name, count, positional.count);
    if (named < keywords->count)
        hr_jinja_fail(run, "'%s' was given an unknown or repeated keyword; it takes (%s)", builtin->name,
                      builtin->parameters);
}

jinja_value hr_jinja_call_builtin(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                                  jinja_arguments arguments)
{
    if (!builtin->function)
        hr_jinja_refuse(run, "'%s' is not supported", builtin->name);
    jinja_call call = {.self = self, .all = arguments, .variant = builtin->variant};
    hr_jinja_enter(run);
    hr_jinja_spend(run, 2);
    if (builtin->parameters[0] != '*')
        bind(run, builtin, &call);
    const jinja_value result = builtin->function(run, &call);
    hr_jinja_leave(run);
    return result;
}
