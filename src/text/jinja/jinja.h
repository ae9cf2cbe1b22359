/* A Jinja interpreter, set up as transformers sets up Jinja for chat templates. */
#ifndef HR_TEXT_JINJA_JINJA_H
#define HR_TEXT_JINJA_JINJA_H

#include "text/jinja/value.h"

enum { JINJA_MAX_SOURCE = 4 << 20 };

/* A parsed template. It never changes, so threads may share it. A zeroed struct is an empty template. */
typedef struct hr_jinja {
    const char *name;
    const struct jinja_node *body;
    jinja_block *memory;
} hr_jinja;

/* `source` is valid UTF-8 with any line ends. Neither it nor `name` is kept. */
hr_status hr_jinja_parse(const char *source, size_t length, const char *name, hr_jinja *parsed, hr_error *error);
void hr_jinja_free(hr_jinja *parsed);

/* Adds a template's variables to a dict. It may fail through the run. */
typedef void jinja_provider(jinja_run *run, jinja_dict *variables, void *data);

/* On success, sets the empty `text`, and `literal` to the origin of each of its bytes. */
hr_status hr_jinja_render(const hr_jinja *parsed, jinja_provider *provide, void *data, hr_bytes *text,
                          hr_bytes *literal, hr_error *error);

#endif
