/* A word starts as a linked list of characters. A heap holds the neighbours that can join, best first and then
 * leftmost first, so n characters take n log n steps. A pair that an earlier join has spoiled is skipped when it
 * comes up. */
#include "text/tokenizer/bpe.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/utf8.h"

enum { NO_SYMBOL = -1 };

typedef struct hr_bpe_symbol {
    int32_t id;             /* HR_NO_TOKEN for a character that has none, until it joins or the word ends */
    uint32_t start, length; /* in the word; the length is 0 once it has joined its left neighbour */
    int32_t previous, next;
} symbol;

typedef struct hr_bpe_pair {
    uint64_t order;  /* the rank, above the place of the left symbol */
    uint32_t length; /* of both symbols, which tells whether either has changed since */
    int32_t result;
} pair;

typedef struct job {
    const hr_bpe *bpe;
    const hr_vocabulary *vocabulary;
    hr_bpe_work *work;
    hr_span word;
} job;

void hr_bpe_use_bytes(hr_bpe *bpe, hr_vocabulary *vocabulary)
{
    bpe->byte_fallback = true;
    for (unsigned byte = 0; byte < 256; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        bpe->bytes[byte] = hr_vocabulary_find(vocabulary, hr_span_of(spelling));
        if (bpe->bytes[byte] != HR_NO_TOKEN)
            vocabulary->tokens[bpe->bytes[byte]].kind = HR_TOKEN_BYTE;
    }
}

int hr_bpe_spelled_byte(hr_span spelling)
{
    if (spelling.length != 6 || !hr_span_starts(spelling, hr_span_of("<0x")) || spelling.text[5] != '>')
        return -1;
    const char digits[] = {spelling.text[3], spelling.text[4], '\0'};
    return strspn(digits, "0123456789ABCDEFabcdef") == 2 ? (int)strtol(digits, NULL, 16) : -1;
}

void hr_bpe_work_free(hr_bpe_work *work)
{
    free(work->symbols);
    free(work->heap);
}

hr_status hr_tokens_append(hr_tokens *tokens, int32_t id, hr_error *error)
{
    if (!HR_GROW(tokens->ids, tokens->capacity, tokens->count + 1))
        return hr_fail_memory(error);
    tokens->ids[tokens->count++] = id;
    return HR_OK;
}

static bool heap_push(hr_bpe_work *work, pair item)
{
    if (work->heap_count == work->heap_capacity && !HR_GROW(work->heap, work->heap_capacity, work->heap_count + 1))
        return false;
    size_t at = work->heap_count++;
    for (; at > 0 && work->heap[(at - 1) / 2].order > item.order; at = (at - 1) / 2)
        work->heap[at] = work->heap[(at - 1) / 2];
    work->heap[at] = item;
    return true;
}

static pair heap_pop(hr_bpe_work *work)
{
    pair *heap = work->heap;
    const size_t count = --work->heap_count;
    const pair best = heap[0], last = heap[count];
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * child + 1) {
        child += child + 1 < count && heap[child + 1].order < heap[child].order;
        if (heap[child].order >= last.order)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return best;
}

/* A number that falls as the score rises. Adding zero makes -0 equal to 0. */
static uint32_t score_rank(float score)
{
    const uint32_t bits = hr_float_bits(score + 0.0F);
    return (bits >> 31) != 0 ? bits : INT32_MAX - bits;
}

static bool is_text(const hr_vocabulary *vocabulary, int32_t id)
{
    return id != HR_NO_TOKEN &&
           (vocabulary->tokens[id].kind == HR_TOKEN_NORMAL || vocabulary->tokens[id].kind == HR_TOKEN_ADDED);
}

/* Puts a symbol and its right neighbour on the heap, if they can join. False when memory runs out. */
static bool offer_pair(const job *j, int32_t place)
{
    if (place == NO_SYMBOL || j->work->symbols[place].next == NO_SYMBOL)
        return true;
    const symbol *left = &j->work->symbols[place], *right = &j->work->symbols[left->next];
    const uint32_t length = left->length + right->length;
    const hr_merge *merge = NULL;
    int32_t result = HR_NO_TOKEN;
    if (j->bpe->scores != NULL) {
        result = hr_vocabulary_find(j->vocabulary, hr_span_part(j->word, left->start, left->start + length));
    } else if (left->id != HR_NO_TOKEN && right->id != HR_NO_TOKEN) {
        merge = hr_vocabulary_find_merge(j->vocabulary, hr_vocabulary_spelling(j->vocabulary, left->id),
                                         hr_vocabulary_spelling(j->vocabulary, right->id));
        result = merge == NULL ? HR_NO_TOKEN : (int32_t)merge->result;
    }
    if (!is_text(j->vocabulary, result))
        return true;
    const uint64_t rank =
        merge != NULL ? (uint64_t)(merge - j->vocabulary->merges) : score_rank(j->bpe->scores[result]);
    return heap_push(j->work, (pair){rank << 32 | (uint32_t)place, length, result});
}

static bool join_pairs(const job *j)
{
    symbol *symbols = j->work->symbols;
    j->work->heap_count = 0;
    for (size_t i = 0; i < j->work->symbol_count; i++)
        if (!offer_pair(j, (int32_t)i))
            return false;
    while (j->work->heap_count > 0) {
        const pair best = heap_pop(j->work);
        const int32_t place = (int32_t)(uint32_t)best.order;
        symbol *left = &symbols[place];
        if (left->length == 0 || left->next == NO_SYMBOL || left->length + symbols[left->next].length != best.length)
            continue;
        symbols[left->next].length = 0;
        *left = (symbol){best.result, left->start, best.length, left->previous, symbols[left->next].next};
        if (left->next != NO_SYMBOL)
            symbols[left->next].previous = place;
        j->work->last_rank = (uint32_t)(best.order >> 32);
        if (!offer_pair(j, left->previous) || !offer_pair(j, place))
            return false;
    }
    return true;
}

static bool has_byte_tokens(const hr_bpe *bpe, hr_span character)
{
    for (size_t i = 0; bpe->byte_fallback && i < character.length; i++)
        if (bpe->bytes[(uint8_t)character.text[i]] == HR_NO_TOKEN)
            return false;
    return bpe->byte_fallback;
}

static void add_symbol(hr_bpe_work *work, int32_t id, size_t start, size_t length)
{
    const int32_t place = (int32_t)work->symbol_count++;
    work->symbols[place] = (symbol){id, (uint32_t)start, (uint32_t)length, place - 1, NO_SYMBOL};
    if (place > 0)
        work->symbols[place - 1].next = place;
}

/* Scores join text, so a character with no token of its own may still become part of one. Merges join tokens, so
 * there it turns into bytes or goes missing first. */
static void add_characters(const job *j)
{
    j->work->symbol_count = 0;
    for (size_t at = 0, length = 0; at < j->word.length; at += length) {
        int32_t code = 0;
        length = hr_utf8_decode(j->word.text + at, j->word.length - at, &code);
        const hr_span character = hr_span_part(j->word, at, at + length);
        int32_t id = hr_vocabulary_find(j->vocabulary, character);
        const bool as_bytes = !is_text(j->vocabulary, id) && has_byte_tokens(j->bpe, character);
        if (as_bytes)
            id = HR_NO_TOKEN;
        if (as_bytes && j->bpe->scores == NULL) {
            for (size_t i = 0; i < length; i++)
                add_symbol(j->work, j->bpe->bytes[(uint8_t)character.text[i]], at + i, 1);
        } else if (id != HR_NO_TOKEN || j->bpe->scores != NULL || j->bpe->unknown != HR_NO_TOKEN) {
            add_symbol(j->work, id, at, length);
        }
    }
}

static hr_status write_symbols(const job *j, hr_tokens *out, hr_error *error)
{
    bool after_unknown = false;
    for (size_t i = 0; i < j->work->symbol_count; i++) {
        const symbol *s = &j->work->symbols[i];
        if (s->length == 0)
            continue;
        const hr_span text = hr_span_part(j->word, s->start, s->start + s->length);
        const bool is_unknown = s->id == HR_NO_TOKEN && !has_byte_tokens(j->bpe, text);
        if (s->id != HR_NO_TOKEN) {
            HR_TRY(hr_tokens_append(out, s->id, error));
        } else if (!is_unknown) {
            for (size_t byte = 0; byte < text.length; byte++)
                HR_TRY(hr_tokens_append(out, j->bpe->bytes[(uint8_t)text.text[byte]], error));
        } else if (j->bpe->unknown != HR_NO_TOKEN && !(after_unknown && j->bpe->fuse_unknown)) {
            HR_TRY(hr_tokens_append(out, j->bpe->unknown, error));
        }
        after_unknown = is_unknown;
    }
    return HR_OK;
}

hr_status hr_bpe_encode(const hr_bpe *bpe, const hr_vocabulary *vocabulary, hr_bpe_work *work, hr_span word,
                        hr_tokens *out, hr_error *error)
{
    if (bpe->whole_words) {
        const int32_t id = hr_vocabulary_find(vocabulary, word);
        if (id != HR_NO_TOKEN && vocabulary->tokens[id].kind == HR_TOKEN_NORMAL)
            return hr_tokens_append(out, id, error);
    }
    if (word.length > INT32_MAX)
        return hr_fail(error, HR_ERROR_LIMIT, "the text has a word of %zu bytes, and the limit is 2 GiB", word.length);
    if (!HR_GROW(work->symbols, work->symbol_capacity, word.length))
        return hr_fail_memory(error);
    const job j = {bpe, vocabulary, work, word};
    add_characters(&j);
    if (!join_pairs(&j))
        return hr_fail_memory(error);
    return write_symbols(&j, out, error);
}
