/* Bringing a revision's list and its files from the hub. */
#ifndef HR_APP_HUB_DOWNLOAD_H
#define HR_APP_HUB_DOWNLOAD_H

#include "cache.h"
#include "http.h"

typedef struct hr_hub_remote {
    hr_http *http;
    const char *endpoint;
    const hr_hub_repo *repo;
} hr_hub_remote;

/* Fills an empty listing with the newest revision of the main branch. */
hr_status hr_hub_fetch_listing(const hr_hub_remote *remote, hr_arena *arena, hr_hub_listing *listing, hr_error *error);
/* Puts `file` into the snapshot of `commit`, downloading what the cache lacks of it. */
hr_status hr_hub_fetch_file(const hr_hub_remote *remote, const char *commit, const hr_hub_file *file, hr_error *error);

#endif
