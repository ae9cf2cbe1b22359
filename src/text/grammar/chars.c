/* Expressions for characters, as UTF-8 and as JSON escapes them. */
#include "text/grammar/chars.h"

#include <stdlib.h>

#include "base/utf8.h"

enum { HIGH_SURROGATE = 0xd800, LOW_SURROGATE = 0xdc00, PAST_SURROGATES = 0xe000, FIRST_ASTRAL = 0x10000 };

static hr_code_range clip(hr_code_range range, int32_t first, int32_t last)
{
    return (hr_code_range){range.first > first ? range.first : first, range.last < last ? range.last : last};
}

/* Takes from the front of `range` the longest part in which each digit, of `bits` bits, has bounds of its own. The
 * digit after the first `low_digits` takes all the bits that are left. */
static hr_code_range take_box(hr_code_range *range, int bits, int low_digits)
{
    int32_t size = 1;
    int digits = 0;
    for (;
         digits < low_digits && range->first % (size << bits) == 0 && range->first + (size << bits) - 1 <= range->last;
         digits++)
        size <<= bits;
    hr_code_range box = {range->first, (range->last + 1) / size * size - 1};
    if (digits < low_digits)
        box = clip(box, 0, range->first | ((size << bits) - 1));
    range->first = box.last + 1;
    return box;
}

size_t hr_utf8_boxes(hr_code_range range, hr_utf8_box boxes[HR_MAX_UTF8_BOXES])
{
    static const struct {
        int32_t first, last, length;
    } parts[] = {{0, 0x7f, 1},
                 {0x80, 0x7ff, 2},
                 {0x800, HIGH_SURROGATE - 1, 3},
                 {PAST_SURROGATES, 0xffff, 3},
                 {FIRST_ASTRAL, HR_LAST_CODE, 4}};
    size_t count = 0;
    for (size_t i = 0; i < HR_COUNT(parts); i++)
        for (hr_code_range left = clip(range, parts[i].first, parts[i].last); left.first <= left.last; count++) {
            const hr_code_range box = take_box(&left, 6, parts[i].length - 1);
            hr_utf8_encode(box.first, (char *)boxes[count].first);
            boxes[count].length = (uint8_t)hr_utf8_encode(box.last, (char *)boxes[count].last);
        }
    return count;
}

static void push_utf8(hr_grammar *grammar, hr_code_range range)
{
    hr_utf8_box boxes[HR_MAX_UTF8_BOXES];
    const size_t count = hr_utf8_boxes(range, boxes);
    for (size_t i = 0; i < count; i++) {
        hr_expr rest = HR_EPSILON;
        for (size_t at = boxes[i].length; at-- > 0;)
            rest = hr_node_concat(grammar, hr_node_range(grammar, boxes[i].first[at], boxes[i].last[at]), rest);
        hr_node_push(grammar, rest);
    }
}

static hr_expr hex_digit(hr_grammar *grammar, uint32_t first, uint32_t last)
{
    const size_t base = grammar->stack_count;
    const uint32_t letter = (uint32_t)hr_max(first, 10) - 10;
    hr_node_push(grammar, hr_node_range(grammar, '0' + first, '0' + (uint32_t)hr_min(last, 9)));
    hr_node_push(grammar, hr_node_range(grammar, 'a' + letter, 'a' + last - 10));
    hr_node_push(grammar, hr_node_range(grammar, 'A' + letter, 'A' + last - 10));
    return hr_node_pop_union(grammar, base);
}

/* \uXXXX, for a range of UTF-16 units. */
static hr_expr escaped_units(hr_grammar *grammar, hr_code_range range)
{
    const size_t base = grammar->stack_count;
    while (range.first <= range.last) {
        const hr_code_range box = take_box(&range, 4, 3);
        hr_expr rest = HR_EPSILON;
        for (int shift = 0; shift < 16; shift += 4)
            rest = hr_node_concat(grammar, hex_digit(grammar, box.first >> shift & 15, box.last >> shift & 15), rest);
        hr_node_push(grammar, rest);
    }
    const hr_expr digits = hr_node_pop_union(grammar, base);
    return digits == HR_NOTHING ? HR_NOTHING : hr_node_concat(grammar, hr_expr_text(grammar, "\\u"), digits);
}

static void push_surrogate_pairs(hr_grammar *grammar, hr_code_range range)
{
    range = (hr_code_range){range.first - FIRST_ASTRAL, range.last - FIRST_ASTRAL};
    while (range.first <= range.last) {
        const hr_code_range box = take_box(&range, 10, 1);
        const hr_code_range high = {HIGH_SURROGATE + (box.first >> 10), HIGH_SURROGATE + (box.last >> 10)};
        const hr_code_range low = {LOW_SURROGATE + (box.first & 0x3ff), LOW_SURROGATE + (box.last & 0x3ff)};
        const hr_expr second = escaped_units(grammar, low);
        hr_node_push(grammar, hr_node_concat(grammar, escaped_units(grammar, high), second));
    }
}

static void push_json(hr_grammar *grammar, hr_code_range range, bool escapes_all)
{
    push_utf8(grammar, clip(range, ' ', '"' - 1));
    push_utf8(grammar, clip(range, '"' + 1, '\\' - 1));
    push_utf8(grammar, clip(range, '\\' + 1, HR_LAST_CODE));
    static const char plain[] = "\"\\\b\f\n\r\t/", escaped[] = "\"\\bfnrt/";
    for (size_t i = 0; plain[i] != '\0'; i++)
        if (range.first <= plain[i] && plain[i] <= range.last && (escapes_all || plain[i] != '/'))
            hr_node_push(grammar, hr_expr_literal(grammar, (const char[]){'\\', escaped[i]}, 2));
    hr_node_push(grammar, escaped_units(grammar, clip(range, 0, escapes_all ? HIGH_SURROGATE - 1 : ' ' - 1)));
    if (escapes_all) {
        hr_node_push(grammar, escaped_units(grammar, clip(range, PAST_SURROGATES, FIRST_ASTRAL - 1)));
        push_surrogate_pairs(grammar, clip(range, FIRST_ASTRAL, HR_LAST_CODE));
    }
}

hr_expr hr_expr_chars(hr_grammar *grammar, const hr_code_range *ranges, size_t count, hr_spelling spelling)
{
    const size_t base = grammar->stack_count;
    for (size_t i = 0; i < count && hr_grammar_is_open(grammar); i++) {
        const hr_code_range range = clip(ranges[i], 0, HR_LAST_CODE);
        if (range.first > range.last)
            continue;
        if (spelling == HR_SPELL_PLAIN)
            push_utf8(grammar, range);
        else
            push_json(grammar, range, spelling == HR_SPELL_JSON);
    }
    return hr_node_pop_union(grammar, base);
}

hr_expr hr_expr_any_char(hr_grammar *grammar, hr_spelling spelling)
{
    return hr_expr_chars(grammar, &(hr_code_range){0, HR_LAST_CODE}, 1, spelling);
}

hr_expr hr_expr_spelled(hr_grammar *grammar, const char *text, size_t length, hr_spelling spelling)
{
    const size_t base = grammar->stack_count;
    for (size_t at = 0; at < length && hr_grammar_is_open(grammar);) {
        int32_t code = 0;
        at += hr_utf8_decode(text + at, length - at, &code);
        hr_node_push(grammar, hr_expr_chars(grammar, &(hr_code_range){code, code}, 1, spelling));
    }
    hr_expr rest = HR_EPSILON;
    while (grammar->stack_count > base)
        rest = hr_node_concat(grammar, (hr_expr)grammar->stack[--grammar->stack_count], rest);
    return hr_grammar_is_open(grammar) ? rest : HR_NOTHING;
}

void hr_char_set_add(hr_grammar *grammar, hr_char_set *set, int32_t first, int32_t last)
{
    if (first <= last && hr_grammar_spend(grammar, 1) &&
        HR_GRAMMAR_GROW(grammar, set->ranges, set->capacity, set->count + 1))
        set->ranges[set->count++] = (hr_code_range){first, last};
}

static int compare(const void *left, const void *right)
{
    return ((const hr_code_range *)left)->first - ((const hr_code_range *)right)->first;
}

void hr_char_set_invert(hr_grammar *grammar, hr_char_set *set, size_t from)
{
    const size_t end = set->count;
    if (end > from)
        qsort(set->ranges + from, end - from, sizeof *set->ranges, compare);
    set->count = from; /* each range gives at most one gap, so the gaps overwrite only what was read */
    int32_t next = 0;
    for (size_t i = from; i < end; i++) {
        const hr_code_range range = set->ranges[i];
        hr_char_set_add(grammar, set, next, range.first - 1);
        next = range.last >= next ? range.last + 1 : next;
    }
    hr_char_set_add(grammar, set, next, HR_LAST_CODE);
}

void hr_char_set_free(hr_grammar *grammar, hr_char_set *set)
{
    grammar->bytes -= set->capacity * sizeof *set->ranges;
    free(set->ranges);
    *set = (hr_char_set){0};
}
