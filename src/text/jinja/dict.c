/* Dicts: entries in the order of insertion, with a hash table beside them once there are many. */
#include "text/jinja/text.h"

enum { SMALL_DICT = 8 };

static uint32_t mix(uint64_t bits)
{
    return (uint32_t)(((bits ^ bits >> 32) * 0x9E3779B97F4A7C15U) >> 32);
}

uint32_t hr_jinja_hash(jinja_run *run, jinja_value key)
{
    uint64_t hash = 0xCBF29CE484222325U;
    if (key.kind == JINJA_STRING) {
        hr_jinja_spend(run, 1 + key.count / 8);
        for (size_t i = 0; i < key.count; i++)
            hash = (hash ^ (uint8_t)key.text[i]) * 0x100000001B3U;
    } else if (hr_jinja_is_number(key)) {
        const double real =
            hr_jinja_number(key) + 0.0; /* equal numbers hash alike, whatever their kind or sign of zero */
        memcpy(&hash, &real, sizeof hash);
    } else if (key.kind == JINJA_TUPLE) {
        hr_jinja_enter(run);
        for (size_t i = 0; i < key.count; i++)
            hash = hash * 31 + hr_jinja_hash(run, key.items[i]);
        hr_jinja_leave(run);
    } else if (key.kind == JINJA_LIST || key.kind == JINJA_DICT || key.kind == JINJA_VIEW) {
        hr_jinja_fail(run, "a %s cannot be a key", hr_jinja_type(key.kind));
    }
    return mix(hash);
}

static void add_slot(jinja_run *run, jinja_dict *dict, uint32_t index)
{
    const uint32_t mask = 2 * dict->capacity - 1;
    uint32_t slot = dict->entries[index].hash & mask;
    for (; dict->slots[slot]; slot = (slot + 1) & mask)
        hr_jinja_spend(run, 1);
    dict->slots[slot] = index + 1;
}

static void reserve(jinja_run *run, jinja_dict *dict, size_t needed)
{
    size_t capacity = needed <= SMALL_DICT ? needed : SMALL_DICT;
    while (capacity < needed)
        capacity *= 2;
    jinja_entry *entries = hr_jinja_alloc(run, capacity, sizeof *entries);
    if (dict->count)
        memcpy(entries, dict->entries, dict->count * sizeof *entries);
    dict->entries = entries;
    dict->capacity = (uint32_t)capacity;
    if (capacity <= SMALL_DICT)
        return;
    dict->slots = hr_jinja_alloc(run, 2 * capacity, sizeof *dict->slots);
    memset(dict->slots, 0, 2 * capacity * sizeof *dict->slots);
    for (uint32_t i = 0; i < dict->count; i++)
        add_slot(run, dict, i);
}

jinja_value hr_jinja_dict(jinja_run *run, size_t capacity)
{
    jinja_dict *dict = hr_jinja_alloc(run, 1, sizeof *dict);
    *dict = (jinja_dict){0};
    reserve(run, dict, capacity);
    return JINJA_VALUE(JINJA_DICT, .dict = dict);
}

static jinja_entry *find_entry(jinja_run *run, const jinja_dict *dict, jinja_value key, uint32_t hash)
{
    if (!dict->slots) {
        for (jinja_entry *entry = dict->entries; entry < dict->entries + dict->count; entry++)
            if (entry->hash == hash && hr_jinja_equal(run, entry->key, key))
                return entry;
        return NULL;
    }
    const uint32_t mask = 2 * dict->capacity - 1;
    for (uint32_t slot = hash & mask; dict->slots[slot]; slot = (slot + 1) & mask) {
        jinja_entry *entry = &dict->entries[dict->slots[slot] - 1];
        hr_jinja_spend(run, 1);
        if (entry->hash == hash && hr_jinja_equal(run, entry->key, key))
            return entry;
    }
    return NULL;
}

jinja_value hr_jinja_dict_find(jinja_run *run, const jinja_dict *dict, jinja_value key, uint32_t hash)
{
    const jinja_entry *entry = find_entry(run, dict, key, hash);
    return entry ? entry->value : JINJA_VALUE(JINJA_ABSENT);
}

jinja_value hr_jinja_dict_get(jinja_run *run, const jinja_dict *dict, jinja_value key)
{
    return hr_jinja_dict_find(run, dict, key, hr_jinja_hash(run, key));
}

void hr_jinja_dict_set(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value)
{
    const uint32_t hash = hr_jinja_hash(run, key);
    jinja_entry *entry = find_entry(run, dict, key, hash);
    if (entry) {
        entry->value = value;
        return;
    }
    if (dict->count == dict->capacity)
        reserve(run, dict, dict->count < SMALL_DICT ? SMALL_DICT : 2 * (size_t)dict->count);
    dict->entries[dict->count++] = (jinja_entry){key, value, hash};
    if (dict->slots)
        add_slot(run, dict, dict->count - 1);
}

void hr_jinja_dict_update(jinja_run *run, jinja_dict *dict, jinja_value source)
{
    hr_jinja_need_defined(run, source);
    if (source.kind == JINJA_DICT) {
        for (size_t i = 0; i < source.dict->count; i++)
            hr_jinja_dict_set(run, dict, source.dict->entries[i].key, source.dict->entries[i].value);
        return;
    }
    const jinja_value pairs = hr_jinja_list(run, source);
    for (size_t i = 0; i < pairs.count; i++) {
        const jinja_value pair = hr_jinja_list(run, pairs.items[i]);
        if (pair.count != 2)
            hr_jinja_fail(run, "a dict is made of pairs, but item %zu has the length %u", i, pair.count);
        hr_jinja_dict_set(run, dict, pair.items[0], pair.items[1]);
    }
}

jinja_value hr_jinja_dict_view(jinja_run *run, const jinja_dict *dict, uint8_t detail)
{
    jinja_value *items = hr_jinja_alloc(run, dict->count, sizeof *items);
    hr_jinja_spend(run, dict->count);
    for (size_t i = 0; i < dict->count; i++) {
        const jinja_entry *entry = &dict->entries[i];
        items[i] = detail == JINJA_KEYS     ? entry->key
                   : detail == JINJA_VALUES ? entry->value
                                            : hr_jinja_pair(run, entry->key, entry->value);
    }
    return JINJA_VALUE(JINJA_VIEW, .detail = detail, .items = items, .count = dict->count);
}
