/* The methods of lists, dicts and cyclers. Those that would change a list or a dict are forbidden. */
#include "text/jinja/builtins.h"

static jinja_value list_count(jinja_run *run, const jinja_call *call)
{
    int64_t count = 0;
    for (size_t i = 0; i < call->self.count; i++)
        count += hr_jinja_equal(run, hr_jinja_item(call->self, i), call->argument[0]);
    return hr_jinja_integer(count);
}

static jinja_value list_index(jinja_run *run, const jinja_call *call)
{
    const jinja_value window = hr_jinja_slice(run, call->self, call->argument[1], call->argument[2], hr_jinja_none());
    const int64_t skipped =
        call->self.count - hr_jinja_slice(run, call->self, call->argument[1], hr_jinja_none(), hr_jinja_none()).count;
    for (uint32_t i = 0; i < window.count; i++)
        if (hr_jinja_equal(run, hr_jinja_item(window, i), call->argument[0]))
            return hr_jinja_integer(skipped + i);
    hr_jinja_fail(run, "the value given to 'index' is not in the list");
}

/* Nothing can change the original, so it serves as its own copy. */
static jinja_value method_copy(jinja_run *run, const jinja_call *call)
{
    (void)run;
    return call->self;
}

static jinja_value dict_get(jinja_run *run, const jinja_call *call)
{
    const jinja_value found = hr_jinja_dict_get(run, call->self.dict, call->argument[0]);
    return found.kind != JINJA_ABSENT               ? found
           : call->argument[1].kind != JINJA_ABSENT ? call->argument[1]
                                                    : hr_jinja_none();
}

static jinja_value dict_view(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_dict_view(run, call->self.dict, (uint8_t)call->variant);
}

static jinja_value dict_fromkeys(jinja_run *run, const jinja_call *call)
{
    const jinja_value keys = hr_jinja_list(run, call->argument[0]), dict = hr_jinja_dict(run, keys.count);
    for (size_t i = 0; i < keys.count; i++)
        hr_jinja_dict_set(run, dict.dict, keys.items[i],
                          call->argument[1].kind == JINJA_ABSENT ? hr_jinja_none() : call->argument[1]);
    return dict;
}

/* The variant says whether it goes back to the start instead. */
static jinja_value cycler_next(jinja_run *run, const jinja_call *call)
{
    (void)run;
    const uint32_t index = *call->self.cursor;
    *call->self.cursor = call->variant ? 0 : (index + 1) % call->self.count;
    return call->variant ? hr_jinja_none() : call->self.items[index];
}

const jinja_builtin *hr_jinja_methods(jinja_kind kind)
{
    static const jinja_builtin list[] = {
        {"append", .variant = JINJA_MUTATES},
        {"clear", .variant = JINJA_MUTATES},
        {"extend", .variant = JINJA_MUTATES},
        {"insert", .variant = JINJA_MUTATES},
        {"pop", .variant = JINJA_MUTATES},
        {"remove", .variant = JINJA_MUTATES},
        {"reverse", .variant = JINJA_MUTATES},
        {"sort", .variant = JINJA_MUTATES},
        {"copy", "", method_copy},
        {"count", "value", list_count},
        {"index", "value start? stop?", list_index},
        {0},
    };
    static const jinja_builtin tuple[] = {
        {"count", "value", list_count}, {"index", "value start? stop?", list_index}, {0}};
    static const jinja_builtin dict[] = {
        {"clear", .variant = JINJA_MUTATES},
        {"pop", .variant = JINJA_MUTATES},
        {"popitem", .variant = JINJA_MUTATES},
        {"setdefault", .variant = JINJA_MUTATES},
        {"update", .variant = JINJA_MUTATES},
        {"copy", "", method_copy},
        {"fromkeys", "iterable value?", dict_fromkeys},
        {"get", "key default?", dict_get},
        {"items", "", dict_view, JINJA_ITEMS},
        {"keys", "", dict_view, JINJA_KEYS},
        {"values", "", dict_view, JINJA_VALUES},
        {0},
    };
    static const jinja_builtin function[] = {{"fromkeys", "iterable value?", dict_fromkeys}, {0}};
    static const jinja_builtin cycler[] = {{"next", "", cycler_next}, {"reset", "", cycler_next, true}, {0}};
    static const jinja_builtin *const tables[] = {
        [JINJA_LIST] = list,         [JINJA_TUPLE] = tuple,   [JINJA_RANGE] = tuple, [JINJA_DICT] = dict,
        [JINJA_FUNCTION] = function, [JINJA_CYCLER] = cycler, [JINJA_JOINER] = NULL};
    return kind == JINJA_STRING ? hr_jinja_string_methods()
           : kind == JINJA_LOOP ? hr_jinja_loop_methods()
                                : tables[kind];
}
