/* What a model's files say about chat: its templates and its special tokens. */
#ifndef HR_TEXT_CHAT_FILES_H
#define HR_TEXT_CHAT_FILES_H

#include "formats/source.h"

/* A model may have a second template for requests with tools. */
enum { HR_CHAT_DEFAULT, HR_CHAT_TOOL_USE, HR_CHAT_VARIANTS };

typedef struct hr_chat_text {
    const char *name; /* where it was found, for errors. NULL if there is no such template */
    const char *text; /* valid UTF-8 */
    size_t length;
} hr_chat_text;

/* Everything that these give lies in `arena`. */
hr_status hr_chat_read_file(const char *path, hr_arena *arena, hr_chat_text *found, hr_error *error);
/* Fills the zeroed `found`. A model with no template is not an error. */
hr_status hr_chat_find_templates(const hr_source *source, hr_arena *arena, hr_chat_text found[HR_CHAT_VARIANTS],
                                 hr_error *error);
/* An object of strings, such as {"bos_token": "<s>"}. The last of a repeated key counts. */
hr_status hr_chat_find_tokens(const hr_source *source, hr_arena *arena, hr_json *tokens, hr_error *error);

const char *hr_chat_gguf_key(size_t variant);
/* Whether a variable's name is that of a special token. */
bool hr_chat_names_token(const hr_json *key);

#endif
