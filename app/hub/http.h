/* GET requests to the hub, over libcurl. */
#ifndef HR_APP_HUB_HTTP_H
#define HR_APP_HUB_HTTP_H

#include "base/bytes.h"
#include "settings.h"

typedef struct hr_http hr_http;

/* Takes a piece of the body, which belongs at `offset`. Failing stops the request. */
typedef hr_status hr_http_receiver(void *context, uint64_t offset, const char *data, size_t size, hr_error *error);

typedef struct hr_http_request {
    const char *url;
    uint64_t offset; /* where to resume; a server may start from 0 all the same */
    hr_http_receiver *receive;
    void *context;
    hr_bytes *next_page; /* if not NULL, is set to the URL of the next page, or emptied */
    bool worth_retrying; /* set on a failure that may pass: a dropped connection, a busy server */
} hr_http_request;

/* Close `*http` on failure too. */
hr_status hr_http_open(hr_arena *arena, const hr_hub_settings *settings, hr_http **http, hr_error *error);
void hr_http_close(hr_http *http);
/* Follows redirects. The token goes only to the endpoint's own scheme, host and port. */
hr_status hr_http_get(hr_http *http, hr_http_request *request, hr_error *error);

/* Appends `path` to a URL, with everything escaped but its slashes. */
void hr_http_append_path(hr_bytes *url, const char *path);

#endif
