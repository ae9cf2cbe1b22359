/* `run --schema`: a JSON Schema from a file or the command line, as the form of the reply. */
#ifndef HR_APP_CLI_SCHEMA_H
#define HR_APP_CLI_SCHEMA_H

#include "cli/speaker.h"

typedef struct hr_cli_schema {
    const char *name; /* what errors call it */
    hr_bytes request;
    hr_reply_form *form;
} hr_cli_schema;

/* These do nothing without --schema. The schema starts as zeros; free it after the speaker, on failure too. */

/* Needs no model, so that a missing file or faulty JSON is found before one loads. */
hr_status hr_cli_schema_read(const hr_cli_arguments *arguments, hr_cli_schema *schema, hr_error *error);
/* Holds the speaker's replies to the schema. */
hr_status hr_cli_schema_bind(hr_cli_schema *schema, hr_cli_speaker *speaker, hr_error *error);
/* Says on stderr if the reply ended before its JSON did. */
void hr_cli_schema_report(const hr_cli_schema *schema, const hr_cli_reply *reply);
void hr_cli_schema_free(hr_cli_schema *schema);

#endif
