/* Writing JSON objects and arrays, a member at a time. */
#ifndef HR_BASE_JSON_OUT_H
#define HR_BASE_JSON_OUT_H

#include "base/json.h"

/* Starts the next item of the open array or object, with a comma unless it is the first. */
void hr_json_put_item(hr_bytes *out);
/* Starts a member of the open object. `key` needs no escapes. */
void hr_json_put_key(hr_bytes *out, const char *key);
/* These write a whole member. A NULL text or a number that is not finite is null. */
void hr_json_put_text(hr_bytes *out, const char *key, const char *text);
void hr_json_put_string(hr_bytes *out, const char *key, const char *text, size_t length);
void hr_json_put_bool(hr_bytes *out, const char *key, bool value);
void hr_json_put_count(hr_bytes *out, const char *key, uint64_t count);
void hr_json_put_number(hr_bytes *out, const char *key, double number);
void hr_json_put_tokens(hr_bytes *out, const char *key, const int32_t *tokens, size_t count);
/* `json` is a value as it is to be written, or the "{" or "[" that opens one. */
void hr_json_put_raw(hr_bytes *out, const char *key, const char *json);
/* Writes a parsed value again. */
void hr_json_put_value(hr_bytes *out, const hr_json *value);
/* Likewise as a member, unless it is NULL. */
void hr_json_put_given(hr_bytes *out, const char *key, const hr_json *value);
/* Writes the members of `object`, which may be NULL, into the open object, but for those named `except`. */
void hr_json_put_members(hr_bytes *out, const hr_json *object, const char *except);

#endif
