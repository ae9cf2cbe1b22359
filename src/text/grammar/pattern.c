/* ECMA-262 patterns as expressions. Anchors may stand anywhere, so each part of a pattern is four expressions: its
 * matches that hold anywhere, those that need the text's start before them, its end after them, or both. */
#include "base/utf8.h"
#include "text/grammar/pattern_reader.h"

enum { AT_START = 1, AT_END = 2, PLACES = 4, MAX_GROUP_DEPTH = 100 };

typedef struct part {
    hr_expr at[PLACES];
} part;

typedef struct parser {
    hr_pattern_reader reader;
    hr_spelling spelling;
    size_t depth;
} parser;

static const part empty = {{HR_EPSILON}};

static hr_expr only_empty(const hr_grammar *grammar, hr_expr expr)
{
    return hr_node_is(grammar, expr, HR_NULLABLE) ? HR_EPSILON : HR_NOTHING;
}

static part either(hr_grammar *grammar, part a, part b)
{
    for (size_t i = 0; i < PLACES; i++)
        a.at[i] = hr_node_either(grammar, a.at[i], b.at[i]);
    return a;
}

/* What comes before a start, or after an end, has to be empty. */
static part join(hr_grammar *grammar, part a, part b)
{
    part joined = {{HR_NOTHING}};
    for (size_t i = 0; i < PLACES; i++)
        for (size_t j = 0; j < PLACES; j++) {
            const hr_expr left = j & AT_START ? only_empty(grammar, a.at[i]) : a.at[i];
            const hr_expr right = i & AT_END ? only_empty(grammar, b.at[j]) : b.at[j];
            joined.at[i | j] = hr_node_either(grammar, joined.at[i | j], hr_node_concat(grammar, left, right));
        }
    return joined;
}

static part repeat(hr_grammar *grammar, part item, uint32_t min, uint32_t max)
{
    if (item.at[AT_START] == HR_NOTHING && item.at[AT_END] == HR_NOTHING && item.at[AT_START | AT_END] == HR_NOTHING)
        return (part){{hr_node_repeat(grammar, item.at[0], min, max)}};
    /* Of the turns that may be left out, only the first and the last have a use for an anchor. */
    const uint32_t spare = max == HR_UNBOUNDED ? max : max - min;
    const part optional = either(grammar, item, empty);
    part rest = spare == 0 ? empty : optional;
    if (spare >= 2) {
        const part middle = {{hr_node_repeat(grammar, item.at[0], 0, spare == HR_UNBOUNDED ? spare : spare - 2)}};
        rest = join(grammar, optional, join(grammar, middle, optional));
    }
    for (uint32_t i = 0; i < min && hr_grammar_spend(grammar, PLACES * PLACES); i++)
        rest = join(grammar, item, rest);
    return rest;
}

/* A count past any text that can be generated is cut to the largest that we hold. */
static bool take_count(hr_pattern_reader *reader, uint32_t *count)
{
    const size_t start = reader->at;
    size_t value = 0;
    for (; reader->at < reader->length && reader->text[reader->at] >= '0' && reader->text[reader->at] <= '9';
         reader->at++)
        value = hr_min(value * 10 + (size_t)(reader->text[reader->at] - '0'), HR_UNBOUNDED - 1);
    if (reader->at > start)
        *count = (uint32_t)value;
    return reader->at > start;
}

/* A brace that starts no quantifier is a character. */
static bool take_quantifier(hr_pattern_reader *reader, uint32_t *min, uint32_t *max)
{
    const size_t start = reader->at;
    *min = hr_pattern_take(reader, "+");
    *max = reader->at == start && hr_pattern_take(reader, "?") ? 1 : HR_UNBOUNDED;
    if (reader->at > start || hr_pattern_take(reader, "*"))
        return true;
    if (hr_pattern_take(reader, "{") && take_count(reader, min)) {
        if (hr_pattern_take(reader, ","))
            take_count(reader, max);
        else
            *max = *min;
        if (hr_pattern_take(reader, "}"))
            return true;
    }
    reader->at = start;
    return false;
}

static hr_status read_choice(parser *p, part *out);

static hr_status read_group(parser *p, part *out)
{
    hr_pattern_reader *reader = &p->reader;
    if (hr_pattern_take(reader, "?=") || hr_pattern_take(reader, "?!"))
        return hr_pattern_refuse(reader, "a look-ahead");
    if (hr_pattern_take(reader, "?<=") || hr_pattern_take(reader, "?<!"))
        return hr_pattern_refuse(reader, "a look-behind");
    if (hr_pattern_take(reader, "?<") || hr_pattern_take(reader, "?P<")) {
        const char *end = memchr(reader->text + reader->at, '>', reader->length - reader->at);
        if (end == NULL)
            return hr_pattern_fault(reader, "a group's name that is not closed");
        reader->at = (size_t)(end - reader->text) + 1;
    } else if (!hr_pattern_take(reader, "?:") && hr_pattern_take(reader, "?")) {
        return hr_pattern_refuse(reader, "flags or a special group, as in (?i)");
    }
    if (p->depth == MAX_GROUP_DEPTH)
        return hr_fail(reader->error, HR_ERROR_LIMIT, "the pattern's groups nest more than %d deep", MAX_GROUP_DEPTH);
    p->depth++;
    HR_TRY(read_choice(p, out));
    p->depth--;
    return hr_pattern_take(reader, ")") ? HR_OK : hr_pattern_fault(reader, "a ( that is not closed");
}

/* The escapes are those of Python, Rust and Go. */
static size_t take_anchor(hr_pattern_reader *reader)
{
    if (hr_pattern_take(reader, "^") || hr_pattern_take(reader, "\\A"))
        return AT_START;
    return hr_pattern_take(reader, "$") || hr_pattern_take(reader, "\\Z") || hr_pattern_take(reader, "\\z") ? AT_END
                                                                                                            : 0;
}

static hr_status read_term(parser *p, part *out)
{
    hr_pattern_reader *reader = &p->reader;
    *out = (part){{HR_NOTHING}};
    uint32_t min = 0, max = 0;
    if (take_quantifier(reader, &min, &max))
        return hr_pattern_fault(reader, "a quantifier with nothing to repeat");
    if (hr_pattern_take(reader, "{,")) /* a count to Python, and text to JavaScript */
        return hr_pattern_fault(reader, "a count with no least number, where ECMA-262 needs {0,");
    const size_t place = take_anchor(reader);
    if (place != 0) {
        out->at[place] = HR_EPSILON;
        if (place == AT_END && reader->reading == HR_READ_WIDE)
            out->at[place] = hr_expr_optional(reader->grammar, hr_expr_spelled(reader->grammar, "\n", 1, p->spelling));
        return HR_OK;
    }
    if (hr_pattern_take(reader, "(")) {
        HR_TRY(read_group(p, out));
    } else {
        HR_TRY(hr_pattern_read_set(reader));
        out->at[0] = hr_expr_chars(reader->grammar, reader->set.ranges, reader->set.count, p->spelling);
    }
    if (!take_quantifier(reader, &min, &max))
        return HR_OK;
    hr_pattern_take(reader, "?"); /* a lazy one finds a match in the same texts */
    if (max < min)
        return hr_pattern_fault(reader, "counts that run backwards");
    *out = repeat(reader->grammar, *out, min, max);
    return HR_OK;
}

static void push_part(hr_grammar *grammar, part item)
{
    for (size_t i = 0; i < PLACES; i++)
        hr_node_push(grammar, item.at[i]);
}

/* The terms wait on the grammar's stack, to be joined from the right. */
static hr_status read_sequence(parser *p, part *out)
{
    hr_pattern_reader *reader = &p->reader;
    hr_grammar *grammar = reader->grammar;
    const size_t base = grammar->stack_count;
    while (reader->at < reader->length && reader->text[reader->at] != '|' && reader->text[reader->at] != ')') {
        part term;
        HR_TRY(read_term(p, &term));
        push_part(grammar, term);
        HR_TRY(hr_grammar_status(grammar, reader->error));
    }
    for (*out = empty; grammar->stack_count > base;) {
        part term;
        for (size_t i = PLACES; i-- > 0;)
            term.at[i] = (hr_expr)grammar->stack[--grammar->stack_count];
        *out = join(grammar, term, *out);
    }
    return HR_OK;
}

static hr_status read_choice(parser *p, part *out)
{
    hr_grammar *grammar = p->reader.grammar;
    const size_t base = grammar->stack_count;
    do {
        HR_TRY(read_sequence(p, out));
        push_part(grammar, *out);
        HR_TRY(hr_grammar_status(grammar, p->reader.error));
    } while (hr_pattern_take(&p->reader, "|"));
    const size_t end = grammar->stack_count;
    for (size_t i = 0; i < PLACES; i++) {
        for (size_t at = base + i; at < end; at += PLACES)
            hr_node_push(grammar, grammar->stack[at]);
        out->at[i] = hr_node_pop_union(grammar, end);
    }
    grammar->stack_count = base;
    return HR_OK;
}

/* Once a match needs no end, the first one found is enough, and the others need not be followed. */
static hr_expr search_for(hr_grammar *grammar, part whole, hr_spelling spelling)
{
    const hr_expr any = hr_expr_any_text(grammar, spelling);
    const hr_expr open = hr_node_either(grammar, hr_node_concat(grammar, any, whole.at[0]), whole.at[AT_START]);
    const hr_expr closed =
        hr_node_either(grammar, hr_node_concat(grammar, any, whole.at[AT_END]), whole.at[AT_START | AT_END]);
    return hr_node_either(grammar, hr_node_concat(grammar, hr_node_shortest(grammar, open), any), closed);
}

hr_status hr_expr_pattern(hr_grammar *grammar, const char *pattern, size_t length, hr_spelling spelling,
                          hr_reading reading, hr_expr *expr, hr_error *error)
{
    *expr = HR_NOTHING;
    if (!hr_grammar_is_open(grammar) || !hr_grammar_spend(grammar, length))
        return hr_grammar_status(grammar, error);
    if (hr_utf8_valid_length(pattern, length) != length)
        return hr_fail(error, HR_ERROR_FORMAT, "the pattern is not UTF-8");
    parser p = {{.grammar = grammar, .text = pattern, .length = length, .reading = reading, .error = error}, spelling};
    const size_t base = grammar->stack_count;
    part whole = {{HR_NOTHING}};
    const hr_status status = read_choice(&p, &whole);
    grammar->stack_count = base;
    hr_char_set_free(grammar, &p.reader.set);
    HR_TRY(status);
    if (p.reader.at < length)
        return hr_pattern_fault(&p.reader, "a ) that closes nothing");
    *expr = search_for(grammar, whole, spelling);
    return hr_grammar_status(grammar, error);
}
