/* Writing the pieces of the JSON that commands print and send. */
#ifndef HR_APP_CLI_JSON_OUT_H
#define HR_APP_CLI_JSON_OUT_H

#include "base/json.h"

/* Starts the next item of the open array or object, with a comma unless it is the first. */
void hr_cli_json_item(hr_bytes *out);
/* Starts a member of the open object. `key` needs no escapes. */
void hr_cli_json_key(hr_bytes *out, const char *key);
/* These write a whole member. A NULL text or a number that is not finite is null. */
void hr_cli_json_text(hr_bytes *out, const char *key, const char *text);
void hr_cli_json_count(hr_bytes *out, const char *key, uint64_t count);
void hr_cli_json_number(hr_bytes *out, const char *key, double number);
void hr_cli_json_tokens(hr_bytes *out, const char *key, const int32_t *tokens, size_t count);
/* Writes a parsed value again. */
void hr_cli_json_value(hr_bytes *out, const hr_json *value);
/* Writes the members of `object`, which may be NULL, into the open object, but for those named `except`. */
void hr_cli_json_members(hr_bytes *out, const hr_json *object, const char *except);

#endif
