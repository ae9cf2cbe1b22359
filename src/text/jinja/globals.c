/* The functions that every template can call. */
#include <sys/time.h>
#include <time.h>

#include "base/utf8.h"
#include "text/jinja/builtins.h"

static jinja_value global_range(jinja_run *run, const jinja_call *call)
{
    int64_t bounds[3] = {0, 0, 1};
    const size_t given = call->all.positional.count;
    if (call->all.keywords->count)
        hr_jinja_fail(run, "'range' takes no keywords");
    for (size_t i = 0; i < given; i++) {
        if (!hr_jinja_is_integer(call->argument[i]))
            hr_jinja_wrong_type(run, "each argument of 'range'", "an integer", call->argument[i]);
        bounds[given == 1 ? 1 : i] = call->argument[i].integer;
    }
    const int64_t start = bounds[0], stop = bounds[1], step = bounds[2];
    if (step == 0)
        hr_jinja_fail(run, "the step of a range cannot be zero");
    uint64_t count = 0;
    if (step > 0 && start < stop)
        count = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    if (step < 0 && start > stop)
        count = ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1;
    if (count > JINJA_MAX_RANGE)
        hr_jinja_stop(run, HR_ERROR_LIMIT, "a range passed the limit of %d items", JINJA_MAX_RANGE);
    return JINJA_VALUE(JINJA_RANGE, .integer = start, .step = step, .count = (uint32_t)count);
}

/* The variant is the kind to make: a dict or a namespace. */
static jinja_value global_dict(jinja_run *run, const jinja_call *call)
{
    if (call->all.positional.count > 1)
        hr_jinja_fail(run, "a %s takes at most one positional argument", hr_jinja_type(call->variant));
    jinja_value made = hr_jinja_dict(run, call->all.keywords->count);
    if (call->all.positional.count)
        hr_jinja_dict_update(run, made.dict, call->all.positional.items[0]);
    hr_jinja_dict_update(run, made.dict, JINJA_VALUE(JINJA_DICT, .dict = (jinja_dict *)call->all.keywords));
    made.kind = call->variant;
    for (size_t i = 0; made.kind == JINJA_NAMESPACE && i < made.dict->count; i++)
        hr_jinja_check_namespace_key(run, made.dict->entries[i].key);
    return made;
}

void hr_jinja_check_namespace_key(jinja_run *run, jinja_value key)
{
    if (key.kind == JINJA_STRING && key.count && key.text[0] == '_')
        hr_jinja_fail(run, "a namespace cannot hold '%.*s', which starts with an underscore", JINJA_SHOW(key));
}

static jinja_value global_cycler(jinja_run *run, const jinja_call *call)
{
    if (call->all.positional.count == 0)
        hr_jinja_fail(run, "a cycler needs at least one item");
    return hr_jinja_sequence(run, JINJA_CYCLER, call->all.positional.items, call->all.positional.count);
}

static jinja_value global_joiner(jinja_run *run, const jinja_call *call)
{
    const jinja_value results = hr_jinja_pair(
        run, hr_jinja_word(""), call->argument[0].kind == JINJA_ABSENT ? hr_jinja_word(", ") : call->argument[0]);
    return hr_jinja_sequence(run, JINJA_JOINER, results.items, 2);
}

static jinja_value global_raise_exception(jinja_run *run, const jinja_call *call)
{
    const jinja_value message = hr_jinja_str(run, call->argument[0]);
    hr_jinja_fail(run, "the template refused the request: %.*s", JINJA_SHOW(message));
}

/* Writes one directive, such as "%-d". Python's now() has no time zone, and adds %f. */
static void write_time(jinja_run *run, jinja_value directive, const struct tm *local, int64_t microseconds)
{
    const bool literal = hr_jinja_is_literal(run, directive);
    char format[8] = {0}, text[256];
    hr_jinja_spend(run, 10);
    if (hr_jinja_spells(directive, "%f")) {
        hr_jinja_write(run, hr_jinja_percent(run, hr_jinja_word("%06d"),
                                             JINJA_VALUE(JINJA_INTEGER, .literal = literal, .integer = microseconds)));
    } else if (!hr_jinja_spells(directive, "%z") && !hr_jinja_spells(directive, "%Z")) {
        memcpy(format, directive.text, directive.count);
        hr_jinja_write_bytes(run, text, hr_utf8_valid_length(text, strftime(text, sizeof text, format, local)),
                             literal);
    }
}

static jinja_value global_strftime_now(jinja_run *run, const jinja_call *call)
{
    const jinja_value format = hr_jinja_need_string(run, call->argument[0], "the format of a time");
    struct timeval now;
    struct tm local;
    hr_jinja_spend(run, 100);
    if (gettimeofday(&now, NULL) != 0 || !localtime_r(&now.tv_sec, &local))
        hr_jinja_fail(run, "the time of day is not known");
    const size_t begin = hr_jinja_begin(run);
    for (size_t end = 0; end < format.count;) {
        const size_t start = end;
        if (hr_jinja_next(format, &end) != '%' || end == format.count) {
            hr_jinja_write_part(run, format, start, end);
            continue;
        }
        const int32_t flag = hr_jinja_next(format, &end);
        if (flag > 0 && flag < 0x80 && strchr("-_0^#EO", flag) && end < format.count)
            hr_jinja_next(format, &end);
        write_time(run, hr_jinja_part(run, format, start, end), &local, now.tv_usec);
    }
    return hr_jinja_take(run, begin);
}

const jinja_builtin *hr_jinja_globals(void)
{
    static const jinja_builtin globals[] = {
        {"cycler", "*", global_cycler},
        {"dict", "*", global_dict, JINJA_DICT},
        {"joiner", "sep?", global_joiner},
        {"namespace", "*", global_dict, JINJA_NAMESPACE},
        {"raise_exception", "message", global_raise_exception},
        {"range", "start stop? step?", global_range},
        {"strftime_now", "format", global_strftime_now},
        {"lipsum"},
        {0},
    };
    return globals;
}
