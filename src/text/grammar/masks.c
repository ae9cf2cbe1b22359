/* The mask of a state: a slice of the vocabulary that it takes whole, and a walk of the trie for the other tokens.
 * A mask that took a long walk is kept, so the inside of a string costs one copy. */
#include "text/grammar/masks.h"

#include <stdlib.h>

#include "text/grammar/nodes.h"
#include "text/grammar/slices.h"

enum {
    MAX_KEPT = 64,
    MAX_KEPT_BYTES = 4 << 20,
    LONG_WALK = 1024, /* nodes of the trie */
};

/* A key is a state, or the classes of a slice, with these. */
#define KEY_OPENING (1ULL << 63)
#define KEY_CLASSES (1ULL << 62)

typedef struct kept_mask {
    uint64_t key, last_use;
    uint64_t *bits;
} kept_mask;

/* A node of the trie whose children are still to be tried, with the state that its bytes lead to. */
typedef struct place {
    uint32_t node;
    hr_expr state;
} place;

struct hr_masks {
    kept_mask kept[MAX_KEPT];
    size_t count;
    uint64_t clock;
    place *places;
    size_t place_capacity;
};

hr_status hr_masks_create(hr_masks **masks, hr_error *error)
{
    *masks = calloc(1, sizeof **masks);
    return *masks == NULL ? hr_fail_memory(error) : HR_OK;
}

void hr_masks_forget(hr_masks *masks)
{
    while (masks != NULL && masks->count > 0)
        free(masks->kept[--masks->count].bits);
}

void hr_masks_destroy(hr_masks *masks)
{
    if (masks == NULL)
        return;
    hr_masks_forget(masks);
    free(masks->places);
    free(masks);
}

static const uint64_t *find_kept(hr_masks *masks, uint64_t key)
{
    for (size_t i = 0; i < masks->count; i++)
        if (masks->kept[i].key == key) {
            masks->kept[i].last_use = ++masks->clock;
            return masks->kept[i].bits;
        }
    return NULL;
}

/* In place of the one that was used longest ago, if there is no room. */
static void keep(hr_masks *masks, uint64_t key, const uint64_t *bits, size_t words)
{
    const size_t size = words * sizeof *bits;
    kept_mask *slot = masks->kept;
    if (masks->count < hr_min(MAX_KEPT, MAX_KEPT_BYTES / size)) {
        slot += masks->count;
        slot->bits = malloc(size);
        masks->count += slot->bits != NULL;
    } else {
        for (size_t i = 1; i < masks->count; i++)
            slot = masks->kept[i].last_use < slot->last_use ? &masks->kept[i] : slot;
    }
    if (slot->bits == NULL)
        return;
    slot->key = key;
    slot->last_use = ++masks->clock;
    memcpy(slot->bits, bits, size);
}

static void write_slice(hr_grammar *grammar, const hr_spelled_tokens *tokens, hr_slice slice, uint64_t *mask)
{
    const hr_token_index *index = grammar->index;
    const size_t words = index->words;
    const uint64_t key = slice.classes | KEY_CLASSES | (tokens == &index->opening ? KEY_OPENING : 0);
    const uint64_t *outside = slice.classes == index->plain ? tokens->not_plain : find_kept(grammar->masks, key);
    if (outside == NULL) {
        hr_tokens_outside(tokens, words, slice.classes, mask);
        keep(grammar->masks, key, mask, words);
        outside = mask;
    }
    const uint64_t *short_enough = tokens->up_to + slice.length * words;
    for (size_t i = 0; i < words; i++)
        mask[i] = short_enough[i] & ~outside[i];
}

/* Tries the children of a place, and gives the new count of places. Both they and the edges are in order. */
static size_t try_children(hr_grammar *grammar, const hr_trie_node *trie, place from, hr_slice slice, size_t count,
                           uint64_t *mask)
{
    const hr_node *state = &grammar->nodes[from.state];
    if (state->edge_count == 0)
        return count;
    const hr_edge *edge = grammar->edges + state->edges, *last_edge = edge + state->edge_count - 1;
    const size_t settled = slice.is_exact ? UINT8_MAX : slice.length;
    place *places = grammar->masks->places;
    const uint32_t first = trie[from.node].children, end = first + trie[from.node].child_count;
    for (uint32_t at = first; at < end; at++) {
        const hr_trie_node *child = &trie[at];
        for (; child->byte > hr_edge_last(*edge); edge++)
            if (edge == last_edge)
                return count;
        if (child->byte < edge->first || ((child->classes & ~slice.classes) == 0 && child->longest <= settled))
            continue;
        if (child->token >= 0)
            hr_mask_set(mask, (size_t)child->token);
        if (child->child_count > 0) {
            __builtin_prefetch(&trie[child->children]);
            places[count++] = (place){at, edge->to};
        }
    }
    return count;
}

/* Adds the tokens that `state` takes, but for those that the slice has settled. Gives the nodes that it tried. */
static size_t walk(hr_grammar *grammar, const hr_trie_node *trie, hr_expr state, hr_slice slice, uint64_t *mask)
{
    hr_masks *masks = grammar->masks;
    size_t count = 0, tried = 0;
    for (place from = {0, state};; from = masks->places[--count]) {
        const size_t children = trie[from.node].child_count;
        if (!hr_node_ready(grammar, from.state) ||
            !HR_GRAMMAR_GROW(grammar, masks->places, masks->place_capacity, count + children))
            return tried;
        tried += children;
        count = try_children(grammar, trie, from, slice, count, mask);
        if (count == 0)
            return tried;
    }
}

/* The tokens that the grammar names, and those that end a text. */
static void add_whole_tokens(const hr_grammar *grammar, hr_expr state, uint64_t *mask)
{
    const hr_node *node = &grammar->nodes[state];
    for (size_t i = node->edge_count; i-- > 0 && grammar->edges[node->edges + i].first >= HR_FIRST_TOKEN_SYMBOL;)
        hr_mask_set(mask, grammar->edges[node->edges + i].first - (size_t)HR_FIRST_TOKEN_SYMBOL);
    for (size_t i = 0; i < grammar->index->ends.count && (node->flags & HR_NULLABLE) != 0; i++)
        hr_mask_set(mask, (size_t)grammar->index->ends.ids[i]);
}

/* Gives whether the mask is worth keeping. */
static bool make_mask(hr_grammar *grammar, const hr_spelled_tokens *tokens, hr_expr state, uint64_t *mask)
{
    const hr_slice slice = hr_slice_find(grammar, state);
    if (slice.classes != 0)
        write_slice(grammar, tokens, slice, mask);
    else
        memset(mask, 0, grammar->index->words * sizeof *mask);
    const bool settles_plain =
        slice.classes == grammar->index->plain && (slice.is_exact || slice.length == HR_SLICE_LENGTH);
    const size_t tried = walk(grammar, settles_plain ? tokens->beyond_plain : tokens->trie, state, slice, mask);
    add_whole_tokens(grammar, state, mask);
    return slice.classes != 0 || tried >= LONG_WALK;
}

hr_status hr_matcher_mask(const hr_matcher *matcher, uint64_t *mask, size_t words, hr_error *error)
{
    hr_grammar *grammar = matcher->grammar;
    HR_TRY(hr_grammar_begin_call(grammar, error));
    const hr_token_index *index = grammar->index;
    if (index == NULL || words < index->words)
        return hr_fail(error, HR_ERROR_ARGUMENT, "a mask needs a tokenizer, and a bit for each of its tokens");
    memset(mask + index->words, 0, (words - index->words) * sizeof *mask);
    const bool opens = matcher->at_start && index->opening.trie != NULL;
    const uint64_t key = matcher->rest | (opens ? KEY_OPENING : 0);
    const uint64_t *kept = find_kept(grammar->masks, key);
    if (kept != NULL)
        memcpy(mask, kept, index->words * sizeof *mask);
    else if (make_mask(grammar, opens ? &index->opening : &index->inner, matcher->rest, mask) &&
             !hr_grammar_failed(grammar))
        keep(grammar->masks, key, mask, index->words);
    return hr_grammar_status(grammar, error);
}
