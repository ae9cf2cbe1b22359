/* Finding stop strings in a text that arrives in parts. */
#ifndef HR_ENGINE_STOPS_H
#define HR_ENGINE_STOPS_H

#include "base/arena.h"

typedef struct hr_stop {
    const char *text;
    size_t length;
    size_t matched;   /* the longest start of the string that the text so far ends with */
    size_t *fallback; /* for each value of `matched`, the next shorter match */
} hr_stop;

typedef struct hr_stops {
    hr_stop *items;
    size_t count;
    size_t found; /* which string ended the text, once one has */
} hr_stops;

/* Checks the strings, and copies them into `arena`. */
hr_status hr_stops_init(hr_stops *stops, hr_arena *arena, const char *const *strings, size_t count, hr_error *error);

/* Reads the new bytes of `text`, those from `seen` on. If a stop string ends there, gives true and sets `*safe` to
 * where it starts. Otherwise `*safe` is the number of leading bytes that no stop string can claim: the caller may
 * take those away, and keeps the rest for the next call.
 *
 * The string that ends first wins, and then the longest, so the result does not depend on how the text is split. */
bool hr_stops_scan(hr_stops *stops, const char *text, size_t seen, size_t length, size_t *safe);
/* Starts a new text, so that no string spans the break. */
void hr_stops_restart(hr_stops *stops);
/* Whether one of the strings is exactly `text`. */
bool hr_stops_contain(hr_stops *stops, const char *text, size_t length);

#endif
