/* Stores tokens and merges in a few flat arrays. */
#include "text/tokenizer/vocabulary.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "base/os.h"

static uint64_t load32(const char *bytes)
{
    uint32_t value = 0;
    memcpy(&value, bytes, sizeof value);
    return value;
}

/* Most tokens are a few bytes long. Overlapping loads read those with no loop to mispredict. */
static uint64_t hash_text(uint64_t seed, hr_span span)
{
    const char *text = span.text;
    size_t rest = span.length;
    uint64_t hash = seed * (rest + 1), last = 0;
    for (; rest > 8; rest -= 8, text += 8)
        hash = hr_mix64(hash ^ load32(text) ^ load32(text + 4) << 32);
    if (rest >= 4)
        last = load32(text) | load32(text + rest - 4) << 32;
    else if (rest > 0)
        last = (uint64_t)(uint8_t)text[0] << 16 | (uint64_t)(uint8_t)text[rest / 2] << 8 | (uint8_t)text[rest - 1];
    return hr_mix64(hash ^ last);
}

static size_t home_slot(const hr_vocabulary *vocabulary, uint64_t hash)
{
    return (size_t)(((hash >> 32) * vocabulary->slot_count) >> 32);
}

static uint32_t slot_tag(uint64_t hash)
{
    return (uint32_t)hash << HR_ID_BITS;
}

static int32_t slot_id(uint32_t value)
{
    return (int32_t)(value & HR_MAX_TOKENS) - 1;
}

/* The slot that holds the spelling, or the empty one where it belongs. */
static uint32_t *find_slot(const hr_vocabulary *vocabulary, hr_span spelling, uint64_t hash)
{
    for (size_t at = home_slot(vocabulary, hash);; at = at + 1 == vocabulary->slot_count ? 0 : at + 1) {
        const uint32_t value = vocabulary->slots[at];
        if (value == 0 || ((value ^ slot_tag(hash)) <= HR_MAX_TOKENS &&
                           hr_span_equals(hr_vocabulary_spelling(vocabulary, slot_id(value)), spelling)))
            return &vocabulary->slots[at];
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
    vocabulary->seed = hr_entropy() | 1;
    vocabulary->tokens = calloc(id_limit, sizeof *vocabulary->tokens);
    vocabulary->merges = calloc(merge_limit + 1, sizeof *vocabulary->merges);
    vocabulary->first_merges = calloc(id_limit, sizeof *vocabulary->first_merges);
    vocabulary->slot_count = 2 * id_limit;
    vocabulary->slots = calloc(vocabulary->slot_count, sizeof *vocabulary->slots);
    hr_bytes_append_text(&vocabulary->spellings, "");
    if (vocabulary->tokens == NULL || vocabulary->merges == NULL || vocabulary->first_merges == NULL ||
        vocabulary->slots == NULL)
        return hr_fail_memory(error);
    return hr_bytes_status(&vocabulary->spellings, error);
}

void hr_vocabulary_close(hr_vocabulary *vocabulary)
{
    free(vocabulary->tokens);
    free(vocabulary->merges);
    free(vocabulary->slots);
    free(vocabulary->first_merges);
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
        *find_slot(vocabulary, spelling, hash) = slot_tag(hash) | (uint32_t)(id + 1);
    }
    return HR_OK;
}

int32_t hr_vocabulary_find(const hr_vocabulary *vocabulary, hr_span spelling)
{
    if (spelling.length > HR_MAX_TOKEN_BYTES)
        return HR_NO_TOKEN;
    return slot_id(*find_slot(vocabulary, spelling, hash_text(vocabulary->seed, spelling)));
}

/* False if that is too long for a token. */
static bool join(hr_span left, hr_span right, char storage[HR_MAX_TOKEN_BYTES], hr_span *joined)
{
    *joined = (hr_span){right.length == 0 ? left.text : storage, left.length + right.length};
    if (joined->length > HR_MAX_TOKEN_BYTES)
        return false;
    if (right.length > 0) {
        memcpy(storage, left.text, left.length);
        memcpy(storage + left.length, right.text, right.length);
    }
    return true;
}

static int32_t find_joined(const hr_vocabulary *vocabulary, hr_span left, hr_span right)
{
    char storage[HR_MAX_TOKEN_BYTES];
    hr_span joined;
    return join(left, right, storage, &joined) ? hr_vocabulary_find(vocabulary, joined) : HR_NO_TOKEN;
}

void hr_vocabulary_prefetch(const hr_vocabulary *vocabulary, hr_span left, hr_span right)
{
    char storage[HR_MAX_TOKEN_BYTES];
    hr_span joined;
    if (join(left, right, storage, &joined))
        __builtin_prefetch(&vocabulary->slots[home_slot(vocabulary, hash_text(vocabulary->seed, joined))]);
}

/* A token has at most one merge for each cut, so its list is short. */
bool hr_vocabulary_add_merge(hr_vocabulary *vocabulary, hr_span left, hr_span right)
{
    const int32_t result = find_joined(vocabulary, left, right);
    if (result == HR_NO_TOKEN)
        return false;
    hr_merge *added = &vocabulary->merges[vocabulary->merge_count++];
    *added = (hr_merge){(uint32_t)result, left.length, vocabulary->first_merges[result]};
    vocabulary->first_merges[result] = (uint32_t)vocabulary->merge_count;
    for (hr_merge *merge = added; merge->next != 0; merge = &vocabulary->merges[merge->next - 1]) {
        if (vocabulary->merges[merge->next - 1].cut == left.length) {
            merge->next = vocabulary->merges[merge->next - 1].next;
            break;
        }
    }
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

const hr_merge *hr_vocabulary_find_merge(const hr_vocabulary *vocabulary, hr_span left, hr_span right)
{
    const int32_t result = find_joined(vocabulary, left, right);
    if (result == HR_NO_TOKEN)
        return NULL;
    for (uint32_t link = vocabulary->first_merges[result]; link != 0; link = vocabulary->merges[link - 1].next)
        if (vocabulary->merges[link - 1].cut == left.length)
            return &vocabulary->merges[link - 1];
    return NULL;
}
