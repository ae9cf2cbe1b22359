/* Where the hub and its cache are, from the variables that huggingface_hub reads. */
#ifndef HR_APP_HUB_SETTINGS_H
#define HR_APP_HUB_SETTINGS_H

#include "base/arena.h"

typedef struct hr_hub_settings {
    const char *cache, *token_path;
    const char *endpoint; /* with no closing slash */
    bool offline;
} hr_hub_settings;

hr_status hr_hub_settings_read(hr_arena *arena, hr_hub_settings *settings, hr_error *error);
/* `*token` is NULL if the user has none. It is safe to put in a header. */
hr_status hr_hub_token(hr_arena *arena, const hr_hub_settings *settings, const char **token, hr_error *error);

/* The first of these variables that is set and not empty, or NULL. */
#define hr_hub_variable(...) hr_hub_first_variable((const char *const[]){__VA_ARGS__, NULL})
const char *hr_hub_first_variable(const char *const *names);

#endif
