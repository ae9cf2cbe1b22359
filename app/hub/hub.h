/* Models by their hub name, kept in the cache that huggingface_hub uses.
 *
 * A name is `owner/repo`, or `owner/repo:Q4_K_M` to choose among GGUF files. Progress and notes go to stderr.
 * libcurl and libcrypto are loaded when a download starts, so the program needs only their headers to build. */
#ifndef HR_APP_HUB_HUB_H
#define HR_APP_HUB_HUB_H

#include "base/arena.h"

typedef enum hr_hub_need {
    HR_HUB_WHOLE,
    HR_HUB_TEXT, /* the tokenizer and the chat template. A GGUF file holds them, so it is still fetched whole */
    HR_HUB_ADAPTER,
} hr_hub_need;

/* Turns MODEL into a local path, in `arena`. A path that exists stays as it is. A name comes from the cache, with
 * no network, if it is whole there, and is downloaded otherwise. Anything else is an error about the path. */
hr_status hr_hub_resolve(hr_arena *arena, const char *model, hr_hub_need need, const char **path, hr_error *error);

/* Asks the hub for the newest revision of `name`, and downloads what the cache lacks of it. */
hr_status hr_hub_pull(hr_arena *arena, const char *name, const char **path, hr_error *error);

typedef struct hr_hub_model {
    const char *name; /* as MODEL takes it */
    const char *path;
    uint64_t bytes; /* of the weights */
} hr_hub_model;

/* The models that are whole in the cache, sorted by name, in `arena`. */
hr_status hr_hub_list(hr_arena *arena, const hr_hub_model **models, size_t *count, hr_error *error);

#endif
