/* The tests of the language, which follow `is`. */
#include "text/jinja/builtins.h"

#define ONE(kind) (1 << JINJA_##kind)

/* The variant has a bit for each kind that passes. */
static jinja_value test_kind(jinja_run *run, const jinja_call *call)
{
    (void)run;
    return hr_jinja_bool(call->variant & 1 << call->self.kind);
}

static jinja_value test_bool(jinja_run *run, const jinja_call *call)
{
    (void)run;
    return hr_jinja_bool(call->self.kind == JINJA_BOOL && call->self.integer == call->variant);
}

static jinja_value test_escaped(jinja_run *run, const jinja_call *call)
{
    (void)run;
    return hr_jinja_bool(call->self.markup);
}

static jinja_value test_operator(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_operate(run, call->variant, call->self, call->argument[0]);
}

/* The variant is the remainder that passes. */
static jinja_value test_remainder(jinja_run *run, const jinja_call *call)
{
    const jinja_value divisor = call->argument[0].kind == JINJA_ABSENT ? hr_jinja_integer(2) : call->argument[0];
    return hr_jinja_bool(
        hr_jinja_equal(run, hr_jinja_operate(run, JINJA_MODULO, call->self, divisor), hr_jinja_integer(call->variant)));
}

static jinja_value test_case(jinja_run *run, const jinja_call *call)
{
    return hr_jinja_bool(hr_jinja_has_case(run, hr_jinja_str(run, call->self), call->variant));
}

static jinja_value test_sameas(jinja_run *run, const jinja_call *call)
{
    const jinja_value a = call->self, b = call->argument[0];
    const bool shared = a.kind == JINJA_NONE || a.kind == JINJA_STRING || hr_jinja_is_number(a) || a.items == b.items;
    return hr_jinja_bool(a.kind == b.kind && a.kind != JINJA_UNDEFINED && shared && hr_jinja_equal(run, a, b));
}

/* The variant says whether a filter is sought, or a test. */
static jinja_value test_name(jinja_run *run, const jinja_call *call)
{
    hr_jinja_spend(run, 4);
    return hr_jinja_bool(call->variant ? hr_jinja_find_filter(call->self)
                                       : hr_jinja_lookup(hr_jinja_tests(), call->self));
}

const jinja_builtin *hr_jinja_tests(void)
{
    enum { SEQUENCES = ONE(UNDEFINED) | ONE(STRING) | ONE(LIST) | ONE(TUPLE) | ONE(RANGE) | ONE(DICT) };
    static const jinja_builtin tests[] = {
        {"boolean", "", test_kind, ONE(BOOL)},
        {"callable", "", test_kind, ONE(UNDEFINED) | ONE(LOOP) | ONE(MACRO) | ONE(FUNCTION) | ONE(JOINER)},
        {"defined", "", test_kind, ~ONE(UNDEFINED)},
        {"float", "", test_kind, ONE(REAL)},
        {"integer", "", test_kind, ONE(INTEGER)},
        {"iterable", "", test_kind, SEQUENCES | ONE(VIEW) | ONE(GENERATOR) | ONE(LOOP)},
        {"mapping", "", test_kind, ONE(DICT)},
        {"none", "", test_kind, ONE(NONE)},
        {"number", "", test_kind, ONE(BOOL) | ONE(INTEGER) | ONE(REAL)},
        {"sequence", "", test_kind, SEQUENCES},
        {"string", "", test_kind, ONE(STRING)},
        {"undefined", "", test_kind, ONE(UNDEFINED)},
        {"true", "", test_bool, true},
        {"false", "", test_bool, false},
        {"escaped", "", test_escaped},
        {"even", "", test_remainder, 0},
        {"odd", "", test_remainder, 1},
        {"divisibleby", "num", test_remainder, 0},
        {"lower", "", test_case, JINJA_LOWER},
        {"upper", "", test_case, JINJA_UPPER},
        {"sameas", "other", test_sameas},
        {"filter", "", test_name, true},
        {"test", "", test_name, false},
        {"in", "seq", test_operator, JINJA_IN},
        {"==", "other", test_operator, JINJA_EQUAL},
        {"eq", "other", test_operator, JINJA_EQUAL},
        {"equalto", "other", test_operator, JINJA_EQUAL},
        {"!=", "other", test_operator, JINJA_NOT_EQUAL},
        {"ne", "other", test_operator, JINJA_NOT_EQUAL},
        {"<", "other", test_operator, JINJA_LESS},
        {"lt", "other", test_operator, JINJA_LESS},
        {"lessthan", "other", test_operator, JINJA_LESS},
        {"<=", "other", test_operator, JINJA_LESS_EQUAL},
        {"le", "other", test_operator, JINJA_LESS_EQUAL},
        {">", "other", test_operator, JINJA_GREATER},
        {"gt", "other", test_operator, JINJA_GREATER},
        {"greaterthan", "other", test_operator, JINJA_GREATER},
        {">=", "other", test_operator, JINJA_GREATER_EQUAL},
        {"ge", "other", test_operator, JINJA_GREATER_EQUAL},
        {0},
    };
    return tests;
}
