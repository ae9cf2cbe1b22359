#include "text/grammar/random_grammar.h"

#include "support/testing.h"

const char *const letter_texts[LETTER_COUNT] = {"a", "b", "é"};

static unsigned add(random_grammar *made, tree item)
{
    assert_true(made->count < MAX_TREES);
    made->trees[made->count] = item;
    return made->count++;
}

static unsigned draw(random_grammar *made, uint64_t *seed, unsigned depth, bool is_regular)
{
    tree item = {.kind = depth == 0 ? SET : random_bits(seed) % (is_regular ? RULE : RULE + 2)};
    if (item.kind == SET || item.kind >= RULE) {
        const unsigned bits = random_bits(seed) % 2 ? 1U << random_bits(seed) % LETTER_COUNT : random_bits(seed) % 8;
        const unsigned set = add(made, (tree){SET, bits});
        if (item.kind == SET)
            return set;
        return add(made, (tree){SEQUENCE, set, add(made, (tree){RULE, random_bits(seed) % RULE_COUNT})});
    }
    is_regular |= item.kind >= BOTH;
    item.left = draw(made, seed, depth - 1, is_regular);
    item.right = draw(made, seed, depth - 1, is_regular);
    item.min = random_bits(seed) % 2 ? 0 : random_bits(seed) % 3;
    item.max = random_bits(seed) % 2 ? HR_UNBOUNDED : item.min + random_bits(seed) % 3;
    return add(made, item);
}

static hr_expr build(const random_grammar *made, unsigned index)
{
    hr_grammar *g = made->grammar;
    const tree item = made->trees[index];
    if (item.kind == RULE)
        return made->rules[item.left];
    if (item.kind == SET) {
        hr_expr set = HR_NOTHING;
        for (size_t i = 0; i < LETTER_COUNT; i++)
            set = item.left >> i & 1 ? HR_CHOICE(g, set, hr_expr_text(g, letter_texts[i])) : set;
        return set;
    }
    const hr_expr left = build(made, item.left), right = build(made, item.right);
    const hr_code_range letters[] = {{'a', 'b'}, {0xe9, 0xe9}};
    switch (item.kind) {
    case SEQUENCE:
        return HR_SEQUENCE(g, left, right);
    case CHOICE:
        return HR_CHOICE(g, left, right);
    case REPEAT:
        return hr_expr_repeat(g, left, item.min, item.max);
    case BOTH:
        return hr_expr_both(g, left, right);
    case EXCEPT:
        return hr_expr_except(g, left, right);
    default:
        return hr_expr_both(g, hr_expr_through(g, left),
                            hr_expr_repeat(g, hr_expr_chars(g, letters, 2, HR_SPELL_PLAIN), 0, HR_UNBOUNDED));
    }
}

void random_grammar_make(random_grammar *made, uint64_t seed)
{
    *made = (random_grammar){0};
    hr_error error;
    assert_ok(hr_grammar_create(&made->grammar, &error));
    for (size_t i = 0; i < RULE_COUNT; i++) {
        made->rules[i] = hr_expr_rule(made->grammar);
        made->bodies[i] = draw(made, &seed, 3, false);
    }
    made->root = draw(made, &seed, 4, false);
    made->start = build(made, made->root);
    for (size_t i = 0; i < RULE_COUNT; i++)
        hr_expr_define(made->grammar, made->rules[i], build(made, made->bodies[i]));
}

typedef struct reading {
    const random_grammar *made;
    const uint8_t *letters;
    size_t count;
    uint32_t known[MAX_TREES], ends[MAX_TREES][MAX_LETTERS + 1];
} reading;

/* Both `starts` and the result have a bit for each place in the text. */
static uint32_t ends_from(reading *r, unsigned index, uint32_t starts);

static uint32_t find_ends(reading *r, tree item, size_t at)
{
    const uint32_t start = 1U << at;
    uint32_t ends = 0, reached = start;
    switch (item.kind) {
    case SET:
        return at < r->count && item.left >> r->letters[at] & 1 ? start << 1 : 0;
    case SEQUENCE:
        return ends_from(r, item.right, ends_from(r, item.left, start));
    case CHOICE:
        return ends_from(r, item.left, start) | ends_from(r, item.right, start);
    case BOTH:
        return ends_from(r, item.left, start) & ends_from(r, item.right, start);
    case EXCEPT:
        return ends_from(r, item.left, start) & ~ends_from(r, item.right, start);
    case THROUGH:
        ends = ends_from(r, item.left, ~(start - 1));
        return ends & -ends;
    case RULE:
        return ends_from(r, r->made->bodies[item.left], start);
    default:
        for (size_t turns = 0; turns <= item.max && turns <= item.min + r->count; turns++) {
            ends |= turns >= item.min ? reached : 0;
            reached = ends_from(r, item.left, reached);
        }
        return ends;
    }
}

static uint32_t ends_from(reading *r, unsigned index, uint32_t starts)
{
    uint32_t ends = 0;
    for (size_t at = 0; at <= r->count; at++) {
        if ((starts >> at & 1) == 0)
            continue;
        if ((r->known[index] >> at & 1) == 0)
            r->ends[index][at] = find_ends(r, r->made->trees[index], at);
        r->known[index] |= 1U << at;
        ends |= r->ends[index][at];
    }
    return ends;
}

bool random_grammar_matches(const random_grammar *made, const uint8_t *letters, size_t count)
{
    assert_true(count <= MAX_LETTERS);
    reading r = {made, letters, count};
    return ends_from(&r, made->root, 1) >> count & 1;
}
