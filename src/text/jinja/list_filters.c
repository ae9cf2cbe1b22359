/* The filters that take a sequence or a dict. Those that Jinja makes lazy do their work at once. */
#include "text/jinja/builtins.h"

enum { REJECT = 1, BY_ATTRIBUTE = 2 }; /* the variants of select */

static jinja_value finish(jinja_run *run, jinja_kind kind, jinja_items list)
{
    return hr_jinja_sequence(run, kind, list.items, list.count);
}

/* The keys that an `attribute` argument names, such as 'function.name' or 'items.0'. */
static jinja_value path_of(jinja_run *run, jinja_value attribute)
{
    jinja_items keys = {0};
    if (attribute.kind == JINJA_STRING) {
        const jinja_value parts = hr_jinja_split(run, attribute, hr_jinja_word("."), -1, JINJA_LEFT);
        for (size_t i = 0; i < parts.count; i++) {
            int64_t index;
            const bool numeric = parts.items[i].count &&
                                 hr_jinja_in_class(parts.items[i].text[0] & 0x7F, JINJA_DECIMAL) &&
                                 hr_jinja_parse_integer(run, parts.items[i], 10, &index);
            hr_jinja_push(run, &keys, numeric ? hr_jinja_integer(index) : parts.items[i]);
        }
    } else if (hr_jinja_given(attribute)) {
        hr_jinja_push(run, &keys, attribute);
    }
    return finish(run, JINJA_LIST, keys);
}

static jinja_value follow(jinja_run *run, jinja_value item, jinja_value path, jinja_value fallback)
{
    hr_jinja_spend(run, 1 + path.count);
    for (size_t i = 0; i < path.count; i++) {
        item = hr_jinja_get_item(run, item, path.items[i]);
        if (item.kind == JINJA_UNDEFINED && hr_jinja_given(fallback))
            item = fallback;
    }
    return item;
}

/* The attribute of each item, in lower case if it is a string and `lower` is set. */
static jinja_value pluck(jinja_run *run, jinja_value list, jinja_value attribute, jinja_value fallback, bool lower)
{
    const jinja_value path = path_of(run, attribute);
    jinja_value *keys = hr_jinja_alloc(run, list.count, sizeof *keys);
    for (size_t i = 0; i < list.count; i++) {
        keys[i] = follow(run, list.items[i], path, fallback);
        if (lower && keys[i].kind == JINJA_STRING)
            keys[i] = hr_jinja_change_case(run, keys[i], JINJA_LOWER);
    }
    return hr_jinja_sequence(run, JINJA_LIST, keys, list.count);
}

static jinja_value sorted_by(jinja_run *run, jinja_value list, jinja_value keys, bool reverse)
{
    const uint32_t *order = hr_jinja_sort(run, keys.items, list.count, reverse);
    jinja_value *items = hr_jinja_alloc(run, list.count, sizeof *items);
    for (size_t i = 0; i < list.count; i++)
        items[i] = list.items[order[i]];
    return hr_jinja_sequence(run, JINJA_LIST, items, list.count);
}

static jinja_value filter_length(jinja_run *run, const jinja_call *call)
{
    const int64_t length =
        call->self.kind == JINJA_LOOP ? hr_jinja_loop_length(run, call->self.loop) : hr_jinja_length(call->self);
    if (length < 0)
        hr_jinja_fail(run, "%s has no length%s", hr_jinja_type(call->self.kind),
                      call->self.kind == JINJA_GENERATOR ? "; apply 'list' first" : "");
    return hr_jinja_integer(length);
}

static jinja_value filter_list(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_list(run, call->self);
}

/* The variant is the index: 0 for first, -1 for last. */
static jinja_value filter_end(jinja_run *run, const jinja_call *call)
{
    jinja_value value = call->self;
    if (value.kind == JINJA_GENERATOR && call->variant != 0)
        hr_jinja_fail(run, "a generator has no last item; apply 'list' first");
    if (value.kind == JINJA_GENERATOR && *value.cursor < value.count)
        return value.items[(*value.cursor)++];
    value.markup &= call->variant != 0; /* Jinja takes the first by iterating, which gives plain strings */
    return hr_jinja_get_item(run, value.kind == JINJA_STRING ? value : hr_jinja_list(run, value),
                             hr_jinja_integer(call->variant));
}

static jinja_value filter_reverse(jinja_run *run, const jinja_call *call)
{
    const jinja_value value = call->self;
    const jinja_value reversed = hr_jinja_slice(run, value.kind == JINJA_STRING ? value : hr_jinja_list(run, value),
                                                hr_jinja_none(), hr_jinja_none(), hr_jinja_integer(-1));
    return value.kind == JINJA_STRING || value.kind == JINJA_GENERATOR
               ? reversed
               : hr_jinja_sequence(run, JINJA_GENERATOR, reversed.items, reversed.count);
}

static jinja_value filter_join(jinja_run *run, const jinja_call *call)
{
    const jinja_value separator =
        call->argument[0].kind == JINJA_ABSENT ? hr_jinja_word("") : hr_jinja_str(run, call->argument[0]);
    const jinja_value list = hr_jinja_list(run, call->self);
    return hr_jinja_join(run, separator,
                         hr_jinja_given(call->argument[1]) ? pluck(run, list, call->argument[1], hr_jinja_none(), false)
                                                           : list);
}

static jinja_value items_of(jinja_run *run, jinja_value value)
{
    if (value.kind != JINJA_DICT)
        hr_jinja_wrong_type(run, "what is split into keys and values", "a dict", value);
    return hr_jinja_dict_view(run, value.dict, JINJA_ITEMS);
}

static jinja_value filter_items(jinja_run *run, const jinja_call *call)
{
    const jinja_value pairs =
        call->self.kind == JINJA_UNDEFINED ? hr_jinja_list(run, call->self) : items_of(run, call->self);
    return hr_jinja_sequence(run, JINJA_GENERATOR, pairs.items, pairs.count);
}

static jinja_value filter_dictsort(jinja_run *run, const jinja_call *call)
{
    const jinja_value pairs = items_of(run, call->self), by = call->argument[1];
    if (hr_jinja_given(by) && !hr_jinja_spells(by, "key") && !hr_jinja_spells(by, "value"))
        hr_jinja_fail(run, "'dictsort' sorts by 'key' or by 'value'");
    const jinja_value keys = pluck(run, pairs, hr_jinja_integer(hr_jinja_spells(by, "value")), hr_jinja_none(),
                                   !hr_jinja_truth(call->argument[0]));
    return sorted_by(run, pairs, keys, hr_jinja_truth(call->argument[2]));
}

/* An item's key is a list, with one value for each of the attributes that commas divide. */
static jinja_value filter_sort(jinja_run *run, const jinja_call *call)
{
    const jinja_value list = hr_jinja_list(run, call->self), attribute = call->argument[2];
    const jinja_value attributes = attribute.kind == JINJA_STRING
                                       ? hr_jinja_split(run, attribute, hr_jinja_word(","), -1, JINJA_LEFT)
                                       : hr_jinja_sequence(run, JINJA_LIST, &attribute, 1);
    jinja_value *keys = hr_jinja_alloc(run, list.count, sizeof *keys),
                *fields = hr_jinja_alloc(run, list.count, attributes.count * sizeof *fields);
    for (size_t field = 0; field < attributes.count; field++) {
        const jinja_value column =
            pluck(run, list, attributes.items[field], hr_jinja_none(), !hr_jinja_truth(call->argument[1]));
        for (size_t i = 0; i < list.count; i++)
            fields[i * attributes.count + field] = column.items[i];
    }
    for (size_t i = 0; i < list.count; i++)
        keys[i] = hr_jinja_sequence(run, JINJA_LIST, fields + i * attributes.count, attributes.count);
    return sorted_by(run, list, hr_jinja_sequence(run, JINJA_LIST, keys, list.count),
                     hr_jinja_truth(call->argument[0]));
}

static jinja_value filter_unique(jinja_run *run, const jinja_call *call)
{
    const jinja_value list = hr_jinja_list(run, call->self), seen = hr_jinja_dict(run, list.count);
    const jinja_value keys = pluck(run, list, call->argument[1], hr_jinja_none(), !hr_jinja_truth(call->argument[0]));
    jinja_items kept = {0};
    for (size_t i = 0; i < list.count; i++) {
        hr_jinja_dict_set(run, seen.dict, keys.items[i], hr_jinja_none());
        if (seen.dict->count > kept.count)
            hr_jinja_push(run, &kept, list.items[i]);
    }
    return finish(run, JINJA_GENERATOR, kept);
}

/* The variant is the order that wins: -1 for min, 1 for max. */
static jinja_value filter_extreme(jinja_run *run, const jinja_call *call)
{
    const jinja_value list = hr_jinja_list(run, call->self);
    const jinja_value keys = pluck(run, list, call->argument[1], hr_jinja_none(), !hr_jinja_truth(call->argument[0]));
    size_t best = 0;
    for (size_t i = 1; i < list.count; i++)
        if (hr_jinja_order(run, keys.items[i], keys.items[best]) == call->variant)
            best = i;
    return hr_jinja_get_item(run, list, hr_jinja_integer((int64_t)best));
}

static jinja_value filter_sum(jinja_run *run, const jinja_call *call)
{
    const jinja_value terms = pluck(run, hr_jinja_list(run, call->self), call->argument[0], hr_jinja_none(), false);
    jinja_value sum = call->argument[1].kind == JINJA_ABSENT ? hr_jinja_integer(0) : call->argument[1];
    if (sum.kind == JINJA_STRING)
        hr_jinja_fail(run, "'sum' cannot add strings; use 'join'");
    for (size_t i = 0; i < terms.count; i++)
        sum = hr_jinja_operate(run, JINJA_ADD, sum, terms.items[i]);
    return sum;
}

static jinja_value filter_groupby(jinja_run *run, const jinja_call *call)
{
    jinja_value list = hr_jinja_list(run, call->self);
    jinja_value keys = pluck(run, list, call->argument[0], call->argument[1], !hr_jinja_truth(call->argument[2]));
    list = sorted_by(run, list, keys, false);
    keys = sorted_by(run, keys, keys, false);
    const jinja_value names = pluck(run, list, call->argument[0], call->argument[1], false);
    jinja_items groups = {0};
    for (size_t start = 0, end = 1; start < list.count; start = end++) {
        while (end < list.count && hr_jinja_equal(run, keys.items[start], keys.items[end]))
            end++;
        jinja_value group =
            hr_jinja_pair(run, names.items[start], hr_jinja_sequence(run, JINJA_LIST, list.items + start, end - start));
        group.detail = JINJA_GROUP;
        hr_jinja_push(run, &groups, group);
    }
    return finish(run, JINJA_LIST, groups);
}

/* `batch` makes groups of a given size, and `slice`, the true variant, a given number of groups. */
static jinja_value filter_divide(jinja_run *run, const jinja_call *call)
{
    const jinja_value list = hr_jinja_list(run, call->self);
    const int64_t asked = hr_jinja_need_integer(run, call->argument[0], 0, "the number to divide by");
    if (asked <= 0)
        hr_jinja_fail(run, "the number to divide by must be positive");
    const size_t number = (size_t)asked, count = call->variant ? number : (list.count + number - 1) / number;
    const size_t filled = call->variant ? list.count / number + 1 : number;
    jinja_items groups = {0};
    for (size_t i = 0, next = 0; i < count; i++) {
        const size_t size = call->variant ? list.count / number + (i < list.count % number) : number;
        jinja_items group = {0};
        while (group.count < size && next < list.count)
            hr_jinja_push(run, &group, list.items[next++]);
        while (group.count < filled && hr_jinja_given(call->argument[1]))
            hr_jinja_push(run, &group, call->argument[1]);
        hr_jinja_push(run, &groups, finish(run, JINJA_LIST, group));
    }
    return finish(run, JINJA_GENERATOR, groups);
}

/* Takes the first of the positional arguments. */
static jinja_value shift(jinja_run *run, jinja_arguments *arguments, const char *what)
{
    if (arguments->positional.count == 0)
        hr_jinja_fail(run, "the name of %s is missing", what);
    arguments->positional.count--;
    return *arguments->positional.items++;
}

static jinja_value filter_map(jinja_run *run, const jinja_call *call)
{
    jinja_items results = {0};
    if (!hr_jinja_truth(call->self))
        return finish(run, JINJA_GENERATOR, results);
    jinja_arguments arguments = call->all;
    const jinja_value list = hr_jinja_list(run, call->self),
                      attribute = hr_jinja_dict_get(run, arguments.keywords, hr_jinja_word("attribute"));
    if (arguments.positional.count == 0 && attribute.kind != JINJA_ABSENT) {
        const jinja_value fallback = hr_jinja_dict_get(run, arguments.keywords, hr_jinja_word("default"));
        if (arguments.keywords->count > 1U + (fallback.kind != JINJA_ABSENT))
            hr_jinja_fail(run, "beside 'attribute', 'map' takes only 'default'");
        return hr_jinja_sequence(run, JINJA_GENERATOR, pluck(run, list, attribute, fallback, false).items, list.count);
    }
    const jinja_value name = shift(run, &arguments, "a filter");
    const jinja_builtin *filter = hr_jinja_need_builtin(run, hr_jinja_find_filter(name), "filter", name);
    hr_jinja_enter(run); /* the filter may be `map` again */
    for (size_t i = 0; i < list.count; i++)
        hr_jinja_push(run, &results, hr_jinja_call_builtin(run, filter, list.items[i], arguments));
    hr_jinja_leave(run);
    return finish(run, JINJA_GENERATOR, results);
}

static jinja_value filter_select(jinja_run *run, const jinja_call *call)
{
    jinja_items kept = {0};
    if (!hr_jinja_truth(call->self))
        return finish(run, JINJA_GENERATOR, kept);
    jinja_arguments arguments = call->all;
    const jinja_value list = hr_jinja_list(run, call->self);
    const jinja_value path =
        path_of(run, call->variant & BY_ATTRIBUTE ? shift(run, &arguments, "an attribute") : hr_jinja_none());
    const jinja_builtin *test = NULL;
    if (arguments.positional.count) {
        const jinja_value name = shift(run, &arguments, "a test");
        test = hr_jinja_need_builtin(run, hr_jinja_lookup(hr_jinja_tests(), name), "test", name);
    }
    for (size_t i = 0; i < list.count; i++) {
        const jinja_value value = follow(run, list.items[i], path, hr_jinja_none());
        if (hr_jinja_truth(test ? hr_jinja_call_builtin(run, test, value, arguments) : value) ==
            !(call->variant & REJECT))
            hr_jinja_push(run, &kept, list.items[i]);
    }
    return finish(run, JINJA_GENERATOR, kept);
}

const jinja_builtin *hr_jinja_list_filters(void)
{
    static const jinja_builtin filters[] = {
        {"batch", "linecount fill_with?", filter_divide},
        {"count", "", filter_length},
        {"dictsort", "case_sensitive? by? reverse?", filter_dictsort},
        {"first", "", filter_end, 0},
        {"groupby", "attribute default? case_sensitive?", filter_groupby},
        {"items", "", filter_items},
        {"join", "d? attribute?", filter_join},
        {"last", "", filter_end, -1},
        {"length", "", filter_length},
        {"list", "", filter_list},
        {"map", "*", filter_map},
        {"max", "case_sensitive? attribute?", filter_extreme, 1},
        {"min", "case_sensitive? attribute?", filter_extreme, -1},
        {"reject", "*", filter_select, REJECT},
        {"rejectattr", "*", filter_select, REJECT | BY_ATTRIBUTE},
        {"reverse", "", filter_reverse},
        {"select", "*", filter_select},
        {"selectattr", "*", filter_select, BY_ATTRIBUTE},
        {"slice", "slices fill_with?", filter_divide, true},
        {"sort", "reverse? case_sensitive? attribute?", filter_sort},
        {"sum", "attribute? start?", filter_sum},
        {"unique", "case_sensitive? attribute?", filter_unique},
        {0},
    };
    return filters;
}
