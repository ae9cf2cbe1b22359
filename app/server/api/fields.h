/* Typed readers of a request's fields.
 *
 * `name` is the field's whole path, such as "stream_options.include_usage", and the member that is read is the part
 * after its last dot. `object` may be NULL. A field that is absent or null leaves `*value` as it was. Any other that
 * does not fit is refused by name, and the reader gives false. */
#ifndef HR_APP_SERVER_API_FIELDS_H
#define HR_APP_SERVER_API_FIELDS_H

#include "server/job.h"

/* A path made on the spot: hr_field_path("input[%zu].role", i).text lasts to the end of its statement. */
typedef struct hr_field_name {
    char text[sizeof((hr_fault *)0)->param];
} hr_field_name;
hr_field_name hr_field_path(const char *format, ...) HR_PRINTF(1);

bool hr_field(hr_job *job, const hr_json *object, const char *name, hr_json_kind kind, const hr_json **value);
/* Likewise, but the field must be there. */
bool hr_field_need(hr_job *job, const hr_json *object, const char *name, hr_json_kind kind, const hr_json **value);
bool hr_field_bool(hr_job *job, const hr_json *object, const char *name, bool *value);
/* A string with no NUL in it. */
bool hr_field_text(hr_job *job, const hr_json *object, const char *name, const char **value);
/* A whole number, which may be written as 5.0. One that has more than 64 bits counts as the nearest that fits. */
bool hr_field_integer(hr_job *job, const hr_json *object, const char *name, int64_t least, int64_t most,
                      int64_t *value);
bool hr_field_count(hr_job *job, const hr_json *object, const char *name, size_t least, size_t most, size_t *value);
bool hr_field_number(hr_job *job, const hr_json *object, const char *name, float least, float most, float *value);
/* One of `words`, which are listed as "low|medium|high". */
bool hr_field_word(hr_job *job, const hr_json *object, const char *name, const char *words, const char **value);

/* Refuses `value`, which is NULL if it is missing, for not being `wanted`, such as "a string or an array". */
bool hr_field_refuse(hr_job *job, const hr_json *value, const char *name, const char *wanted);
/* Checks a value that is at hand, such as an item of an array. */
bool hr_field_check(hr_job *job, const hr_json *value, const char *name, hr_json_kind kind);
/* Reads an array of token ids, each below `vocabulary`, into the job's arena. */
bool hr_field_tokens(hr_job *job, const hr_json *array, const char *name, size_t vocabulary, const int32_t **tokens);

/* A field that we cannot honour. */
typedef struct hr_unsupported {
    const char *name;
    const char *neutral; /* the values that ask for nothing, as JSON: "0|false|[\"text\"]"; or NULL */
    const char *remedy;  /* the cause, or what to send in its place */
} hr_unsupported;
/* Refuses the first of these that `object` sets to a value that is not neutral. */
bool hr_fields_unsupported(hr_job *job, const hr_json *object, const hr_unsupported *fields, size_t count);

#endif
