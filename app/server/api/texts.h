/* OpenAI's field of one or many texts: a string, strings, an array of tokens, or arrays of tokens. */
#ifndef HR_APP_SERVER_API_TEXTS_H
#define HR_APP_SERVER_API_TEXTS_H

#include "server/job.h"

typedef struct hr_api_texts {
    const char *name;
    const hr_json *items; /* all strings, or all arrays */
    size_t count;         /* at least 1 */
    bool are_tokens;
    bool is_list; /* the field is an array of texts, not one text */
} hr_api_texts;

/* Reads the body's field `name`, which must be there, and hold no more than `most` texts. */
bool hr_api_texts_read(hr_job *job, const char *name, size_t most, hr_api_texts *texts);
/* Reads the ids of one text into the job's arena. */
bool hr_api_texts_tokens(hr_job *job, const hr_api_texts *texts, size_t index, const int32_t **tokens);

#endif
