/* The arguments of a call as an object, even if a limit cut them short. */
#ifndef HR_APP_SERVER_API_PARTIAL_H
#define HR_APP_SERVER_API_PARTIAL_H

#include "base/json.h"

/* Parses an object, or the start of one, which keeps the values that are whole: `{"a": [1, "b` gives {"a": [1]}, and no
 * text gives {}. Errors start with `name`. */
hr_status hr_partial_parse(hr_arena *arena, const char *text, size_t length, const char *name, const hr_json **object,
                           hr_error *error);

#endif
