/* What a chat-completions body asks of its replies. */
#ifndef HR_TEXT_REPLY_DEMANDS_H
#define HR_TEXT_REPLY_DEMANDS_H

#include "text/reply/form.h"

typedef struct hr_tool {
    const char *name;
    const hr_json *schema; /* or NULL */
    const char *field;     /* where the schema is, for errors */
    bool is_strict;
    bool is_allowed;
} hr_tool;

/* It points into the request. */
typedef struct hr_demands {
    bool has_tools;
    hr_tool *tools; /* those that may be called */
    size_t tool_count;
    bool owes_call, is_parallel;
    bool owes_json;
    const hr_json *schema; /* of the answer; NULL for any object */
    const char *schema_field;
} hr_demands;

hr_status hr_demands_read(const hr_json *request, hr_arena *arena, hr_demands *demands, hr_error *error);

/* rules.c: fills in the form's grammar, its roots and the types of its parameters. */
hr_status hr_rules_build(hr_reply_form *form, const hr_demands *demands, bool may_reason, hr_error *error);

#endif
