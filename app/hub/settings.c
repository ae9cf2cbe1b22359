/* Reads the environment as huggingface_hub does, so that both find the same cache and token. */
#include "settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"

enum { MAX_TOKEN_FILE = 1 << 14 };

const char *hr_hub_first_variable(const char *const *names)
{
    for (; *names; names++) {
        const char *value = getenv(*names);
        if (value && *value)
            return value;
    }
    return NULL;
}

static bool is_on(const char *value)
{
    return value &&
           (!strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") || !strcasecmp(value, "true"));
}

/* `given` if there is one, else `name` in `parent`. A leading ~ is the home folder: no shell expands it in a .env
 * file or a service's unit. */
static hr_status choose_path(hr_arena *arena, const char *given, const char *parent, const char *name,
                             const char **path, hr_error *error)
{
    *path = given ? given : hr_arena_printf(arena, "%s/%s", parent, name);
    if (*path && (*path)[0] == '~' && ((*path)[1] == '/' || !(*path)[1])) {
        const char *home = hr_hub_variable("HOME");
        const struct passwd *user = home ? NULL : getpwuid(getuid());
        if (!home && !user)
            return hr_fail(error, HR_ERROR_IO, "there is no home folder for the model cache: set HF_HOME");
        *path = hr_arena_printf(arena, "%s%s", home ? home : user->pw_dir, *path + 1);
    }
    return *path ? HR_OK : hr_fail_memory(error);
}

hr_status hr_hub_settings_read(hr_arena *arena, hr_hub_settings *settings, hr_error *error)
{
    const char *caches = hr_hub_variable("XDG_CACHE_HOME");
    const char *home = NULL;
    HR_TRY(choose_path(arena, hr_hub_variable("HF_HOME"), caches ? caches : "~/.cache", "huggingface", &home, error));
    HR_TRY(choose_path(arena, hr_hub_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home, "hub", &settings->cache,
                       error));
    HR_TRY(choose_path(arena, hr_hub_variable("HF_TOKEN_PATH"), home, "token", &settings->token_path, error));
    settings->offline = is_on(hr_hub_variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));

    const char *endpoint = hr_hub_variable("HF_ENDPOINT");
    if (!endpoint)
        endpoint = "https://huggingface.co";
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/')
        length--;
    settings->endpoint = hr_arena_string(arena, endpoint, length);
    return settings->endpoint ? HR_OK : hr_fail_memory(error);
}

static hr_status clean_token(hr_arena *arena, const char *text, size_t length, const char *origin, const char **token,
                             hr_error *error)
{
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    for (; length && isspace((unsigned char)*text); length--)
        text++;
    for (size_t i = 0; i < length; i++) {
        if ((unsigned char)text[i] <= ' ' || (unsigned char)text[i] > '~')
            return hr_fail(
                error, HR_ERROR_FORMAT,
                "%s holds a space, a line break or another character that no token has: copy the token again", origin);
    }
    *token = length ? hr_arena_string(arena, text, length) : NULL;
    return *token || !length ? HR_OK : hr_fail_memory(error);
}

hr_status hr_hub_token(hr_arena *arena, const hr_hub_settings *settings, const char **token, hr_error *error)
{
    *token = NULL;
    const char *given = hr_hub_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (given)
        return clean_token(arena, given, strlen(given), "HF_TOKEN", token, error);
    if (!hr_is_file(settings->token_path))
        return HR_OK;
    hr_bytes text = {0};
    hr_status status = hr_read_text(settings->token_path, MAX_TOKEN_FILE, &text, error);
    if (status == HR_OK)
        status = clean_token(arena, text.data, text.length, settings->token_path, token, error);
    hr_bytes_free(&text);
    return status;
}
