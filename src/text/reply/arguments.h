/* Reading the arguments of a call, in any notation, and writing them as JSON as they come. */
#ifndef HR_TEXT_REPLY_ARGUMENTS_H
#define HR_TEXT_REPLY_ARGUMENTS_H

#include "text/reply/syntax.h"
#include "text/schema/schema.h"

#define HR_TAG_OPEN HR_SPACE "<parameter="
#define HR_TAG_CLOSE "</parameter>"
/* A value may be XML itself, so the tag ends it only at the start of a line, or with the call's markup after it. */
#define HR_VALUE_END \
    HR_EITHER "\n" HR_TAG_CLOSE HR_OR HR_TAG_CLOSE HR_TAG_OPEN HR_OR HR_TAG_CLOSE HR_SPACE "</function>" HR_DONE

typedef struct hr_arguments {
    const hr_syntax *syntax;
    const hr_schema_properties *parameters;
    bool is_done;
    size_t depth; /* of brackets */
    bool in_string, is_escaped;
    hr_bytes word; /* a key, or a value of which the type is not yet known */

    /* With tags. */
    enum { HR_TAG_BETWEEN, HR_TAG_KEY, HR_TAG_UNSURE, HR_TAG_STRING, HR_TAG_JSON } tag;
    unsigned types; /* that the value may have */
    bool has_members;
} hr_arguments;

/* Starts after a call's head. `arguments` is zeros, or has read an earlier call; free its `word` at last. */
void hr_arguments_begin(hr_arguments *arguments, const hr_syntax *syntax, const hr_schema_properties *parameters,
                        hr_bytes *json);
/* Takes some of the text of `input`, which is not empty, and gives how much. With 0, either the arguments are done or
 * it waits for more. */
size_t hr_arguments_read(hr_arguments *arguments, hr_match *input, hr_bytes *json);
/* Writes what is held of arguments that were cut short. */
void hr_arguments_cut(hr_arguments *arguments, hr_bytes *json);

#endif
