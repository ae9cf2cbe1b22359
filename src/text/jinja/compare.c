/* Equality, order, membership and sorting, by Python's rules. Origin plays no part in them. */
#include "text/jinja/text.h"

static bool equal_items(jinja_run *run, jinja_value left, jinja_value right)
{
    if (left.count != right.count)
        return false;
    for (size_t i = 0; i < left.count; i++)
        if (!hr_jinja_equal(run, hr_jinja_item(left, i), hr_jinja_item(right, i)))
            return false;
    return true;
}

static bool equal_dicts(jinja_run *run, const jinja_dict *left, const jinja_dict *right)
{
    if (left->count != right->count)
        return false;
    for (size_t i = 0; i < left->count && left != right; i++) {
        const jinja_entry *entry = &left->entries[i];
        if (!hr_jinja_equal(run, entry->value, hr_jinja_dict_find(run, right, entry->key, entry->hash)))
            return false;
    }
    return true;
}

/* Keys and items compare as sets. */
static bool equal_views(jinja_run *run, jinja_value left, jinja_value right)
{
    if (left.detail == JINJA_VALUES || right.detail == JINJA_VALUES || left.count != right.count)
        return false;
    for (size_t i = 0; i < left.count; i++)
        if (!hr_jinja_contains(run, right, left.items[i]))
            return false;
    return true;
}

static int order_numbers(jinja_value left, jinja_value right)
{
    if (hr_jinja_is_integer(left) && hr_jinja_is_integer(right))
        return (left.integer > right.integer) - (left.integer < right.integer);
    const double a = hr_jinja_number(left), b = hr_jinja_number(right);
    if (a != b)
        return a < b ? -1 : a > b ? 1 : JINJA_UNORDERED;
    if (left.kind == right.kind)
        return 0;
    /* The integer may have been rounded to the real number. A long double would hold it, but not on Apple's Arm. */
    const int64_t integer = left.kind == JINJA_REAL ? right.integer : left.integer;
    const int order = a >= 0x1p63 ? -1 : (integer > (int64_t)a) - (integer < (int64_t)a);
    return left.kind == JINJA_REAL ? -order : order;
}

static int order_strings(jinja_run *run, jinja_value left, jinja_value right)
{
    const size_t shared = left.count < right.count ? left.count : right.count;
    hr_jinja_spend_bytes(run, shared);
    const int order = memcmp(left.text, right.text, shared);
    return order ? (order > 0) - (order < 0) : (left.count > right.count) - (left.count < right.count);
}

static bool equal_of_one_kind(jinja_run *run, jinja_value left, jinja_value right)
{
    switch (left.kind) {
    case JINJA_ABSENT:
    case JINJA_UNDEFINED:
    case JINJA_NONE:
        return true;
    case JINJA_STRING:
        return left.count == right.count && order_strings(run, left, right) == 0;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
        return equal_items(run, left, right);
    case JINJA_VIEW:
        return equal_views(run, left, right);
    case JINJA_DICT:
        return equal_dicts(run, left.dict, right.dict);
    default:
        return left.text == right.text && left.store == right.store;
    }
}

bool hr_jinja_equal(jinja_run *run, jinja_value left, jinja_value right)
{
    hr_jinja_enter(run);
    const bool equal = hr_jinja_is_number(left) && hr_jinja_is_number(right)
                           ? order_numbers(left, right) == 0
                           : left.kind == right.kind && equal_of_one_kind(run, left, right);
    hr_jinja_leave(run);
    return equal;
}

int hr_jinja_order(jinja_run *run, jinja_value left, jinja_value right)
{
    if (hr_jinja_is_number(left) && hr_jinja_is_number(right))
        return order_numbers(left, right);
    if (left.kind == JINJA_STRING && right.kind == JINJA_STRING)
        return order_strings(run, left, right);
    hr_jinja_need_defined(run, left);
    hr_jinja_need_defined(run, right);
    if (left.kind != right.kind || !hr_jinja_is_array(left))
        hr_jinja_fail(run, "cannot compare %s with %s", hr_jinja_type(left.kind), hr_jinja_type(right.kind));
    hr_jinja_enter(run);
    size_t i = 0;
    while (i < left.count && i < right.count && hr_jinja_equal(run, left.items[i], right.items[i]))
        i++;
    const int order = i < left.count && i < right.count ? hr_jinja_order(run, left.items[i], right.items[i])
                                                        : (left.count > right.count) - (left.count < right.count);
    hr_jinja_leave(run);
    return order;
}

bool hr_jinja_contains(jinja_run *run, jinja_value container, jinja_value item)
{
    if (container.kind == JINJA_STRING)
        return hr_jinja_find(run, container, hr_jinja_need_string(run, item, "what is sought in a string"), 0) !=
               JINJA_NOT_FOUND;
    if (container.kind == JINJA_DICT)
        return hr_jinja_dict_get(run, container.dict, item).kind != JINJA_ABSENT;
    const jinja_value list = hr_jinja_list(run, container);
    for (uint32_t i = 0; i < list.count; i++) {
        if (!hr_jinja_equal(run, list.items[i], item))
            continue;
        if (container.kind == JINJA_GENERATOR)
            *container.cursor -= list.count - i - 1;
        return true;
    }
    return false;
}

const uint32_t *hr_jinja_sort(jinja_run *run, const jinja_value *keys, size_t count, bool reverse)
{
    uint32_t *from = hr_jinja_alloc(run, count, sizeof *from), *to = hr_jinja_alloc(run, count, sizeof *to);
    for (size_t i = 0; i < count; i++)
        from[i] = (uint32_t)i;
    for (size_t width = 1; width < count; width *= 2) {
        hr_jinja_spend(run, count);
        for (size_t start = 0; start < count; start += 2 * width) {
            const size_t middle = start + width < count ? start + width : count;
            const size_t end = middle + width < count ? middle + width : count;
            for (size_t a = start, b = middle, out = start; out < end; out++) {
                const bool second =
                    a == middle || (b < end && hr_jinja_order(run, keys[from[b]], keys[from[a]]) == (reverse ? 1 : -1));
                to[out] = from[second ? b++ : a++];
            }
        }
        uint32_t *merged = to;
        to = from;
        from = merged;
    }
    return from;
}
