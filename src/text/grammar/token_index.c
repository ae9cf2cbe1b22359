/* Building the index of a vocabulary. */
#include "text/grammar/token_index.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "base/utf8.h"
#include "text/tokenizer/pipeline.h"

/* Where each class starts. Patterns tell apart single marks, hexadecimal letters, and, outside ASCII, the few blocks
 * that hold the spaces of \s and the line ends that a dot leaves out. */
static const int32_t class_starts[] = {
    0,    '\t', '\n',  '\v',   '\r',   0x0e,   ' ',    '!',    '"',    '#',    '$',    '%',    '&',     '\'',    '(',
    ')',  '*',  '+',   ',',    '-',    '.',    '/',    '0',    ':',    ';',    '<',    '=',    '>',     '?',     '@',
    'A',  'G',  '[',   '\\',   ']',    '^',    '_',    '`',    'a',    'g',    '{',    '|',    '}',     '~',     0x7f,
    0x80, 0xa1, 0x800, 0x1680, 0x16c0, 0x2000, 0x2080, 0x3000, 0x3001, 0xe000, 0xfec0, 0xff00, 0x10000, 0x110000};
_Static_assert(HR_COUNT(class_starts) == HR_CLASS_COUNT + 1, "each class has a start and an end");

typedef struct entry {
    uint64_t key; /* the first bytes, which settle most comparisons */
    hr_classes classes;
    const uint8_t *bytes;
    uint32_t length;
    int32_t token : 23;
    uint32_t chars : 8;
} entry;

/* A node whose children are still to be made, from the entries that start with its `depth` bytes. */
typedef struct task {
    uint32_t node, first, end, depth;
} task;

typedef struct builder {
    hr_trie_node *nodes;
    task *tasks;
    size_t count, capacity, task_count, task_capacity;
} builder;

hr_code_range hr_class_range(size_t index)
{
    return (hr_code_range){class_starts[index], class_starts[index + 1] - 1};
}

static size_t class_of(int32_t code)
{
    if (code < 0)
        return HR_BROKEN_CLASS;
    size_t index = 0;
    for (size_t step = 32; step > 0; step /= 2)
        index += index + step < HR_CLASS_COUNT && class_starts[index + step] <= code ? step : 0;
    return index;
}

void hr_token_append_bytes(const hr_tokenizer *tokenizer, int32_t token, bool at_start, hr_bytes *out)
{
    if (!hr_tokenizer_is_end(tokenizer, token))
        hr_decoder_push(&(hr_decoder){.at_start = at_start, .gives_bytes = true}, tokenizer, token, out);
}

static void describe(entry *e)
{
    size_t chars = 0;
    for (size_t at = 0; at < e->length; chars++) {
        int32_t code = 0;
        at += hr_utf8_decode((const char *)e->bytes + at, e->length - at, &code);
        e->classes |= 1ULL << (code == ' ' && chars == 0 ? HR_LEADING_CLASS : class_of(code));
    }
    e->chars = hr_min(chars, UINT8_MAX);
    for (size_t at = 0; at < sizeof e->key; at++)
        e->key = e->key << 8 | (at < e->length ? e->bytes[at] : 0);
}

static int compare(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    const int order = memcmp(a->bytes, b->bytes, hr_min(a->length, b->length));
    return order != 0 ? order : (a->length > b->length) - (a->length < b->length);
}

/* Fills `entries` in the order of their bytes, which `text` holds, and gives their count. */
static size_t list_entries(const hr_tokenizer *tokenizer, bool at_start, hr_bytes *text, entry *entries)
{
    size_t count = 0;
    for (int32_t token = 0; (size_t)token < hr_tokenizer_count(tokenizer); token++) {
        const size_t before = text->length;
        hr_token_append_bytes(tokenizer, token, at_start, text);
        if (text->length > before)
            entries[count++] = (entry){.length = (uint32_t)(text->length - before), .token = token};
    }
    for (size_t i = 0, at = 0; i < count; at += entries[i++].length) {
        entries[i].bytes = (const uint8_t *)text->data + at;
        describe(&entries[i]);
    }
    qsort(entries, count, sizeof *entries, compare);
    return count;
}

static bool add_children(builder *b, const entry *entries, task parent)
{
    b->nodes[parent.node].children = (uint32_t)b->count;
    for (uint32_t first = parent.first, end = 0; first < parent.end; first = end) {
        if (b->count == UINT32_MAX || !HR_GROW(b->nodes, b->capacity, b->count + 1) ||
            !HR_GROW(b->tasks, b->task_capacity, b->task_count + 1))
            return false;
        const uint32_t depth = parent.depth + 1;
        const bool ends = entries[first].length == depth;
        hr_trie_node node = {.byte = entries[first].bytes[parent.depth], .token = ends ? entries[first].token : -1};
        for (end = first; end < parent.end && entries[end].bytes[parent.depth] == node.byte; end++) {
            if (end > first && entries[end].length == depth)
                break;
            node.classes |= entries[end].classes;
            node.longest = (uint8_t)hr_max(node.longest, entries[end].chars);
        }
        if (first + ends < end)
            b->tasks[b->task_count++] = (task){(uint32_t)b->count, first + ends, end, depth};
        b->nodes[b->count++] = node;
        b->nodes[parent.node].child_count++;
    }
    return true;
}

static hr_trie_node *build_trie(const entry *entries, size_t count)
{
    builder b = {.count = 1};
    bool is_sound = HR_GROW(b.nodes, b.capacity, count + 1);
    if (is_sound) {
        b.nodes[0] = (hr_trie_node){.token = -1};
        is_sound = add_children(&b, entries, (task){.end = (uint32_t)count});
    }
    while (is_sound && b.task_count > 0)
        is_sound = add_children(&b, entries, b.tasks[--b.task_count]);
    free(b.tasks);
    if (!is_sound)
        free(b.nodes);
    return is_sound ? b.nodes : NULL;
}

void hr_tokens_outside(const hr_spelled_tokens *tokens, size_t words, hr_classes classes, uint64_t *out)
{
    memset(out, 0, words * sizeof *out);
    for (size_t index = 0; index <= HR_BROKEN_CLASS; index++)
        for (size_t i = 0; i < words && (classes >> index & 1) == 0; i++)
            out[i] |= tokens->holding[index * words + i];
}

static bool build_sets(const hr_token_index *index, const entry *entries, size_t count, hr_spelled_tokens *tokens)
{
    const size_t words = index->words;
    tokens->holding = calloc((HR_BROKEN_CLASS + 1 + HR_SLICE_LENGTH + 1 + 1) * words, sizeof *tokens->holding);
    if (tokens->holding == NULL)
        return false;
    tokens->up_to = tokens->holding + (HR_BROKEN_CLASS + 1) * words;
    tokens->not_plain = tokens->up_to + (HR_SLICE_LENGTH + 1) * words;
    for (const entry *e = entries; e < entries + count; e++) {
        for (hr_classes left = e->classes; left != 0; left &= left - 1)
            hr_mask_set(tokens->holding + (size_t)__builtin_ctzll(left) * words, (size_t)e->token);
        if (e->chars <= HR_SLICE_LENGTH)
            hr_mask_set(tokens->up_to + e->chars * words, (size_t)e->token);
    }
    for (size_t i = 0; i < HR_SLICE_LENGTH * words; i++)
        tokens->up_to[words + i] |= tokens->up_to[i];
    hr_tokens_outside(tokens, words, index->plain, tokens->not_plain);
    return true;
}

static bool spell_tokens(const hr_tokenizer *tokenizer, const hr_token_index *index, bool at_start,
                         hr_spelled_tokens *tokens)
{
    entry *entries = calloc(hr_tokenizer_count(tokenizer) + 1, sizeof *entries);
    if (entries == NULL)
        return false;
    hr_bytes text = {0};
    const size_t count = list_entries(tokenizer, at_start, &text, entries);
    if (!text.failed && build_sets(index, entries, count, tokens)) {
        tokens->trie = build_trie(entries, count);
        size_t kept = 0;
        for (size_t i = 0; i < count; i++)
            if ((entries[i].classes & ~index->plain) != 0 || entries[i].chars > HR_SLICE_LENGTH)
                entries[kept++] = entries[i];
        tokens->beyond_plain = build_trie(entries, kept);
    }
    hr_bytes_free(&text);
    free(entries);
    return tokens->trie != NULL && tokens->beyond_plain != NULL;
}

static bool fill_index(const hr_tokenizer *tokenizer, hr_token_index *index)
{
    index->words = hr_max(hr_ceil_div(hr_tokenizer_count(tokenizer), 64), 1);
    for (size_t i = HR_SPACE_CLASS; i <= HR_LEADING_CLASS; i++)
        index->plain |= (hr_classes)(i != class_of('"') && i != class_of('\\')) << i;
    for (int32_t token = 0; (size_t)token < hr_tokenizer_count(tokenizer); token++) {
        if (!hr_tokenizer_is_end(tokenizer, token))
            continue;
        if (!HR_GROW(index->ends.ids, index->ends.capacity, index->ends.count + 1))
            return false;
        index->ends.ids[index->ends.count++] = token;
    }
    const hr_decoding *rules = &tokenizer->decoding;
    const bool opens_apart = rules->opening != HR_OPENING_KEPT || rules->spaced || rules->word_pieces;
    return spell_tokens(tokenizer, index, false, &index->inner) &&
           (!opens_apart || spell_tokens(tokenizer, index, true, &index->opening));
}

hr_status hr_token_index_of(const hr_tokenizer *tokenizer, const hr_token_index **index, hr_error *error)
{
    hr_tokenizer *owner = (hr_tokenizer *)tokenizer; /* these two fields alone change after loading */
    pthread_mutex_lock(&owner->index_lock);
    if (owner->index == NULL) {
        hr_token_index *made = calloc(1, sizeof *made);
        if (made != NULL && fill_index(tokenizer, made))
            owner->index = made;
        else
            hr_token_index_destroy(made);
    }
    *index = owner->index;
    pthread_mutex_unlock(&owner->index_lock);
    return *index == NULL ? hr_fail_memory(error) : HR_OK;
}

static void free_tokens(hr_spelled_tokens *tokens)
{
    free(tokens->trie);
    free(tokens->beyond_plain);
    free(tokens->holding);
}

void hr_token_index_destroy(hr_token_index *index)
{
    if (index == NULL)
        return;
    free_tokens(&index->inner);
    free_tokens(&index->opening);
    free(index->ends.ids);
    free(index);
}
