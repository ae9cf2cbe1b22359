/* How far a state takes any text of some classes: a walk of the automaton, by one character at a time. */
#include "text/grammar/slices.h"

#include "text/grammar/chars.h"

enum { MAX_LEVEL = 256, MAX_BOXES = 96, SHORT_WORD = 4 };
/* Few tokens are long, so where each character brings many new states it is cheaper to leave those to the trie. */
enum { MAX_WORK = 1 << 15 };
enum { SOME_TAKEN = 1, SOME_REFUSED = 2, SOME_UNSEEN = 4 };

#define LEADING (1ULL << HR_LEADING_CLASS)

typedef struct alphabet {
    hr_utf8_box boxes[MAX_BOXES + HR_MAX_UTF8_BOXES];
    size_t count;
} alphabet;

/* The states that are first reached by some number of characters. They are marked with `stamp`, and those of the
 * levels before with the stamps from `first_stamp` up. */
typedef struct level {
    hr_expr states[MAX_LEVEL];
    size_t count;
    uint32_t first_stamp, stamp;
    bool came_back; /* to a state of an earlier level */
    unsigned found;
} level;

static bool spell_classes(hr_classes classes, alphabet *out)
{
    out->count = 0;
    while (classes != 0 && out->count <= MAX_BOXES) {
        const int first = __builtin_ctzll(classes), end = first + __builtin_ctzll(~(classes >> first));
        const hr_code_range range = {hr_class_range((size_t)first).first, hr_class_range((size_t)end - 1).last};
        out->count += hr_utf8_boxes(range, out->boxes + out->count);
        classes = classes >> end << end;
    }
    return classes == 0;
}

static void arrive(hr_grammar *grammar, level *next, hr_expr state)
{
    uint32_t *mark = &grammar->nodes[state].mark;
    next->found |= SOME_TAKEN;
    if (*mark >= next->first_stamp && *mark <= next->stamp) {
        next->came_back |= *mark != next->stamp;
    } else if (next->count == MAX_LEVEL) {
        next->found |= SOME_UNSEEN;
    } else {
        *mark = next->stamp;
        next->states[next->count++] = state;
    }
}

/* Takes the bytes of a box, from `at` on. */
static void follow_box(hr_grammar *grammar, hr_expr state, const hr_utf8_box *box, size_t at, level *next)
{
    if (!hr_node_ready(grammar, state) || !hr_grammar_spend(grammar, 1 + grammar->nodes[state].edge_count / 8)) {
        next->found |= SOME_UNSEEN;
        return;
    }
    const hr_node node = grammar->nodes[state];
    uint32_t wanted = box->first[at];
    for (size_t i = 0; i < node.edge_count && wanted <= box->last[at]; i++) {
        const hr_edge edge = grammar->edges[node.edges + i];
        if (hr_edge_last(edge) < wanted)
            continue;
        if (edge.first > box->last[at])
            break;
        next->found |= edge.first > wanted ? SOME_REFUSED : 0;
        wanted = hr_edge_last(edge) + 1;
        if (at + 1 == box->length)
            arrive(grammar, next, edge.to);
        else
            follow_box(grammar, edge.to, box, at + 1, next);
    }
    next->found |= wanted <= box->last[at] ? SOME_REFUSED : 0;
}

static void begin_level(level *next, uint32_t first_stamp, uint32_t stamp)
{
    next->count = 0;
    next->first_stamp = first_stamp;
    next->stamp = stamp;
    next->came_back = false;
    next->found = 0;
}

static void follow_alphabet(hr_grammar *grammar, hr_expr state, const alphabet *letters, level *next)
{
    /* Once some are taken and some are not, there is no more to learn. */
    for (size_t i = 0; i < letters->count && next->found <= SOME_REFUSED; i++)
        follow_box(grammar, state, &letters->boxes[i], 0, next);
}

static hr_slice measure(hr_grammar *grammar, hr_expr state, hr_classes classes)
{
    alphabet letters;
    if (classes == 0 || !spell_classes(classes & ~LEADING, &letters))
        return (hr_slice){0};
    const uint32_t first_stamp = grammar->stamp + 1;
    grammar->stamp += HR_SLICE_LENGTH + 1;
    level levels[2];
    begin_level(&levels[0], first_stamp, first_stamp);
    arrive(grammar, &levels[0], state);
    bool came_back = false;
    const size_t work_left = grammar->work_left;
    for (uint32_t length = 0; length < HR_SLICE_LENGTH && levels[length % 2].count > 0; length++) {
        if (length >= SHORT_WORD && work_left - grammar->work_left > MAX_WORK)
            return (hr_slice){classes, length};
        const level *last = &levels[length % 2];
        level *next = &levels[1 - length % 2];
        begin_level(next, first_stamp, first_stamp + length + 1);
        for (size_t i = 0; i < last->count; i++)
            follow_alphabet(grammar, last->states[i], &letters, next);
        if (length == 0 && (classes & LEADING) != 0)
            follow_box(grammar, state, &(hr_utf8_box){{' '}, {' '}, 1}, 0, next);
        if (next->found != SOME_TAKEN)
            return (hr_slice){length == 0 ? 0 : classes, length, next->found == SOME_REFUSED && !came_back};
        came_back |= next->came_back;
    }
    return (hr_slice){classes, HR_SLICE_LENGTH};
}

/* The classes whose characters are all taken; and, unless `to` is HR_NOTHING, all lead there. */
static hr_classes classes_taken(hr_grammar *grammar, hr_expr state, hr_expr to)
{
    hr_classes classes = 0;
    for (size_t index = 0; index < HR_CLASS_COUNT; index++) {
        alphabet letters;
        spell_classes(1ULL << index, &letters);
        level next;
        grammar->stamp++;
        begin_level(&next, grammar->stamp, grammar->stamp);
        follow_alphabet(grammar, state, &letters, &next);
        if (next.found == SOME_TAKEN && (to == HR_NOTHING || (next.count == 1 && next.states[0] == to)))
            classes |= 1ULL << index;
    }
    return classes;
}

/* Most tokens are words, so a slice is worth having only where letters go on. After the plain classes it tries those
 * that act as a rare letter does, one step on, where what is special to the first character has passed. */
hr_slice hr_slice_find(hr_grammar *grammar, hr_expr state)
{
    const hr_expr second = hr_node_step(grammar, state, 'q');
    if (second == HR_NOTHING)
        return (hr_slice){0};
    const hr_slice plain = measure(grammar, state, grammar->index->plain);
    if (plain.is_exact || plain.length == HR_SLICE_LENGTH)
        return plain;
    const hr_expr third = hr_node_step(grammar, second, 'q');
    if (third == HR_NOTHING)
        return plain;
    const hr_classes alike = classes_taken(grammar, second, third) & classes_taken(grammar, state, HR_NOTHING);
    hr_slice narrow = measure(grammar, state, alike | LEADING);
    if (narrow.length < SHORT_WORD)
        narrow = measure(grammar, state, alike);
    return narrow.length > plain.length ? narrow : plain;
}
