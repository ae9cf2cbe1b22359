/* Stores tokens and merges in a few flat arrays, with a hash index over each. */
#include "text/tokenizer/vocabulary.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "base/os.h"

enum { ITEM_BITS = 22, ITEM_MASK = (1 << ITEM_BITS) - 1 };

static size_t first_slot(const hr_hash_index *index, uint64_t hash)
{
    return (size_t)(((hash >> 32) * index->size) >> 32);
}

static size_t next_slot(const hr_hash_index *index, size_t slot)
{
    return slot + 1 == index->size ? 0 : slot + 1;
}

static uint32_t slot_value(uint64_t hash, size_t item)
{
    return (uint32_t)hash << ITEM_BITS | (uint32_t)(item + 1);
}

static bool slot_may_hold(uint32_t value, uint64_t hash)
{
    return (value ^ (uint32_t)hash << ITEM_BITS) <= ITEM_MASK;
}

static int32_t slot_item(uint32_t value)
{
    return (int32_t)(value & ITEM_MASK) - 1;
}

static bool open_index(hr_hash_index *index, size_t items)
{
    index->size = 2 * items + 1;
    index->slots = calloc(index->size, sizeof *index->slots);
    return index->slots != NULL;
}

static uint64_t hash_text(uint64_t seed, hr_span span)
{
    uint64_t hash = seed + span.length, word = 0;
    size_t at = 0;
    for (; span.length - at >= sizeof word; at += sizeof word) {
        memcpy(&word, span.text + at, sizeof word);
        hash = hr_mix64(hash ^ word);
    }
    for (word = 0; at < span.length; at++)
        word = word << 8 | (uint8_t)span.text[at];
    return hr_mix64(hash ^ word);
}

static uint64_t hash_pair(uint64_t seed, int32_t left, int32_t right)
{
    return hr_mix64(seed ^ ((uint64_t)(uint32_t)left << 32 | (uint32_t)right));
}

/* These two give the slot that holds the key, or the empty one where it belongs. */

static uint32_t *spelling_slot(const hr_vocabulary *vocabulary, hr_span spelling, uint64_t hash)
{
    const hr_hash_index *index = &vocabulary->by_spelling;
    for (size_t slot = first_slot(index, hash);; slot = next_slot(index, slot)) {
        const uint32_t value = index->slots[slot];
        if (value == 0 || (slot_may_hold(value, hash) &&
                           hr_span_equals(hr_vocabulary_spelling(vocabulary, slot_item(value)), spelling)))
            return &index->slots[slot];
    }
}

static uint32_t *pair_slot(const hr_vocabulary *vocabulary, int32_t left, int32_t right, uint64_t hash)
{
    const hr_hash_index *index = &vocabulary->by_pair;
    for (size_t slot = first_slot(index, hash);; slot = next_slot(index, slot)) {
        const uint32_t value = index->slots[slot];
        if (value == 0)
            return &index->slots[slot];
        const hr_merge *merge = &vocabulary->merges[slot_item(value)];
        if (slot_may_hold(value, hash) && merge->left == left && merge->right == right)
            return &index->slots[slot];
    }
}

hr_status hr_vocabulary_open(hr_vocabulary *vocabulary, size_t id_limit, size_t merge_limit, hr_error *error)
{
    if (id_limit == 0)
        return hr_fail(error, HR_ERROR_FORMAT, "the vocabulary is empty");
    if (id_limit > HR_MAX_TOKENS)
        return hr_fail(error, HR_ERROR_LIMIT, "the vocabulary has %zu ids, and the limit is %d", id_limit,
                       HR_MAX_TOKENS);
    if (merge_limit > HR_MAX_MERGES)
        return hr_fail(error, HR_ERROR_LIMIT, "there are %zu merges, and the limit is %d", merge_limit, HR_MAX_MERGES);
    vocabulary->seed = hr_entropy();
    vocabulary->tokens = calloc(id_limit, sizeof *vocabulary->tokens);
    vocabulary->merges = calloc(merge_limit + 1, sizeof *vocabulary->merges);
    hr_bytes_append_text(&vocabulary->spellings, "");
    if (vocabulary->tokens == NULL || vocabulary->merges == NULL || !open_index(&vocabulary->by_spelling, id_limit) ||
        !open_index(&vocabulary->by_pair, merge_limit))
        return hr_fail_memory(error);
    return hr_bytes_status(&vocabulary->spellings, error);
}

void hr_vocabulary_close(hr_vocabulary *vocabulary)
{
    free(vocabulary->tokens);
    free(vocabulary->merges);
    free(vocabulary->by_spelling.slots);
    free(vocabulary->by_pair.slots);
    hr_bytes_free(&vocabulary->spellings);
}

hr_status hr_vocabulary_set(hr_vocabulary *vocabulary, int32_t id, hr_span spelling, hr_token_kind kind,
                            hr_error *error)
{
    const size_t offset = vocabulary->spellings.length;
    if (spelling.length > HR_MAX_TOKEN_BYTES || offset > UINT32_MAX)
        return hr_fail(error, HR_ERROR_LIMIT, "token %d has %zu bytes, and the limits are %d for one and 4 GiB for all",
                       (int)id, spelling.length, HR_MAX_TOKEN_BYTES);
    if (hr_vocabulary_has(vocabulary, id))
        return hr_fail(error, HR_ERROR_FORMAT, "the id %d is given to both \"%.*s\" and \"%.*s\"", (int)id,
                       HR_SHOWN(hr_vocabulary_spelling(vocabulary, id)), HR_SHOWN(spelling));
    hr_bytes_append(&vocabulary->spellings, spelling.text, spelling.length);
    HR_TRY(hr_bytes_status(&vocabulary->spellings, error));
    vocabulary->tokens[id] = (hr_token){(uint32_t)offset, (uint16_t)spelling.length, (uint8_t)kind};
    vocabulary->count = hr_max(vocabulary->count, (size_t)id + 1);
    if (kind != HR_TOKEN_UNUSED) {
        const uint64_t hash = hash_text(vocabulary->seed, spelling);
        *spelling_slot(vocabulary, spelling, hash) = slot_value(hash, (size_t)id);
    }
    return HR_OK;
}

int32_t hr_vocabulary_find(const hr_vocabulary *vocabulary, hr_span spelling)
{
    if (spelling.length > HR_MAX_TOKEN_BYTES)
        return HR_NO_TOKEN;
    return slot_item(*spelling_slot(vocabulary, spelling, hash_text(vocabulary->seed, spelling)));
}

static int32_t find_joined(const hr_vocabulary *vocabulary, hr_span left, hr_span right)
{
    char joined[HR_MAX_TOKEN_BYTES];
    const size_t length = left.length + right.length;
    if (length > sizeof joined)
        return HR_NO_TOKEN;
    memcpy(joined, left.text, left.length);
    memcpy(joined + left.length, right.text, right.length);
    return hr_vocabulary_find(vocabulary, (hr_span){joined, length});
}

bool hr_vocabulary_add_merge(hr_vocabulary *vocabulary, hr_span left, hr_span right)
{
    const hr_merge merge = {hr_vocabulary_find(vocabulary, left), hr_vocabulary_find(vocabulary, right),
                            find_joined(vocabulary, left, right)};
    if (merge.left == HR_NO_TOKEN || merge.right == HR_NO_TOKEN || merge.result == HR_NO_TOKEN)
        return false;
    const uint64_t hash = hash_pair(vocabulary->seed, merge.left, merge.right);
    *pair_slot(vocabulary, merge.left, merge.right, hash) = slot_value(hash, vocabulary->merge_count);
    vocabulary->merges[vocabulary->merge_count++] = merge;
    return true;
}

bool hr_merge_parts(hr_span line, hr_span *left, hr_span *right)
{
    const char *space = line.length < 2 ? NULL : memchr(line.text + 1, ' ', line.length - 1);
    if (space == NULL)
        return false;
    const size_t at = (size_t)(space - line.text);
    *left = hr_span_part(line, 0, at);
    *right = hr_span_part(line, at + 1, line.length);
    return true;
}

const hr_merge *hr_vocabulary_find_merge(const hr_vocabulary *vocabulary, int32_t left, int32_t right)
{
    const uint32_t value = *pair_slot(vocabulary, left, right, hash_pair(vocabulary->seed, left, right));
    return value == 0 ? NULL : &vocabulary->merges[slot_item(value)];
}
