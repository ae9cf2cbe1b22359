/* Finding stop strings, each with the Knuth-Morris-Pratt automaton, so that time is linear in the text. */
#include "engine/stops.h"

#include "base/numbers.h"
#include "base/utf8.h"

static size_t extend(const hr_stop *stop, size_t matched, char byte)
{
    while (matched > 0 && stop->text[matched] != byte)
        matched = stop->fallback[matched];
    return matched + (stop->text[matched] == byte);
}

static hr_status compile(hr_stop *stop, hr_arena *arena, const char *text, size_t index, hr_error *error)
{
    if (text == NULL || text[0] == '\0')
        return hr_fail(error, HR_ERROR_ARGUMENT, "stop string %zu is empty, so no reply could start; leave it out",
                       index + 1);
    stop->length = strlen(text);
    /* A whole string of UTF-8 matches only between characters, so a cut never splits one. */
    if (hr_utf8_valid_length(text, stop->length) != stop->length)
        return hr_fail(error, HR_ERROR_ARGUMENT, "stop string %zu is not UTF-8; convert it", index + 1);
    stop->text = hr_arena_string(arena, text, stop->length);
    stop->fallback = hr_arena_alloc(arena, stop->length, sizeof *stop->fallback);
    if (stop->text == NULL || stop->fallback == NULL)
        return hr_fail_memory(error);
    for (size_t matched = 2; matched < stop->length; matched++)
        stop->fallback[matched] = extend(stop, stop->fallback[matched - 1], text[matched - 1]);
    return HR_OK;
}

hr_status hr_stops_init(hr_stops *stops, hr_arena *arena, const char *const *strings, size_t count, hr_error *error)
{
    *stops = (hr_stops){0};
    if (count == 0)
        return HR_OK;
    if (strings == NULL)
        return hr_fail(error, HR_ERROR_ARGUMENT, "stop_count is %zu, but stops is NULL", count);
    stops->items = hr_arena_alloc(arena, count, sizeof *stops->items);
    if (stops->items == NULL)
        return hr_fail_memory(error);
    for (; stops->count < count; stops->count++)
        HR_TRY(compile(&stops->items[stops->count], arena, strings[stops->count], stops->count, error));
    return HR_OK;
}

bool hr_stops_scan(hr_stops *stops, const char *text, size_t seen, size_t length, size_t *safe)
{
    for (size_t at = seen; at < length; at++) {
        size_t found = 0;
        for (size_t i = 0; i < stops->count; i++) {
            hr_stop *stop = &stops->items[i];
            stop->matched = extend(stop, stop->matched, text[at]);
            if (stop->matched == stop->length && stop->length > found) {
                found = stop->length;
                stops->found = i;
            }
        }
        if (found > 0) {
            *safe = at + 1 - found;
            return true;
        }
    }
    *safe = length;
    for (size_t i = 0; i < stops->count; i++)
        *safe = hr_min(*safe, length - stops->items[i].matched);
    return false;
}

void hr_stops_restart(hr_stops *stops)
{
    for (size_t i = 0; i < stops->count; i++)
        stops->items[i].matched = 0;
}

bool hr_stops_contain(hr_stops *stops, const char *text, size_t length)
{
    for (size_t i = 0; i < stops->count; i++) {
        if (stops->items[i].length == length && memcmp(stops->items[i].text, text, length) == 0) {
            stops->found = i;
            return true;
        }
    }
    return false;
}
