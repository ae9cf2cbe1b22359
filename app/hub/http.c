/* Requests, redirects and their errors. We follow redirects ourselves, so where the token goes does not depend on
 * libcurl's version. */
#include "http.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* libcurl's checking macros would take the place of our function pointers. */
#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#undef curl_easy_setopt
#undef curl_easy_getinfo

#include "base/bytes.h"
#include "base/numbers.h"
#include "dynamic.h"

enum { MAX_REDIRECTS = 10, CONNECT_SECONDS = 20, STALL_SECONDS = 60, BUFFER_BYTES = 256 << 10 };

struct hr_http {
    HR_DYNAMIC_MEMBER(curl_easy_init);
    HR_DYNAMIC_MEMBER(curl_easy_setopt);
    HR_DYNAMIC_MEMBER(curl_easy_perform);
    HR_DYNAMIC_MEMBER(curl_easy_getinfo);
    HR_DYNAMIC_MEMBER(curl_easy_strerror);
    HR_DYNAMIC_MEMBER(curl_easy_cleanup);
    CURL *handle;
    const char *endpoint;
    struct curl_slist authorization; /* `data` is NULL with no token */
    char message[CURL_ERROR_SIZE];
};

/* One request and its reply, with no redirect followed. */
typedef struct exchange {
    hr_http *http;
    hr_http_request *request;
    uint64_t received;
    bool gated;
    hr_status status; /* the receiver's */
    hr_error *error;
} exchange;

static bool starts_with(const char *text, const char *prefix)
{
    return !strncasecmp(text, prefix, strlen(prefix));
}

static bool is_web_address(const char *url)
{
    for (const char *at = url; *at; at++) {
        if ((unsigned char)*at <= ' ' || (unsigned char)*at > '~')
            return false;
    }
    return starts_with(url, "https://") || starts_with(url, "http://");
}

/* The length of a web address's scheme, host and port. */
static int origin_length(const char *url)
{
    const char *host = strstr(url, "://") + strlen("://");
    return (int)(host - url) + (int)strcspn(host, "/?#");
}

typedef struct site_name {
    char text[256];
} site_name;

/* A web address's scheme, host and port, for a message: with no password, and no signed query. */
static site_name site_of(const char *url)
{
    const char *start = strstr(url, "://") + strlen("://"), *end = url + origin_length(url);
    const char *user = hr_find_last_byte(start, '@', (size_t)(end - start));
    const char *host = user ? user + 1 : start;
    site_name site;
    snprintf(site.text, sizeof site.text, "%.*s%.*s", (int)(start - url), url, (int)(end - host), host);
    return site;
}

static bool is_at_endpoint(const hr_http *http, const char *url)
{
    const int length = origin_length(url);
    return length == origin_length(http->endpoint) && !strncasecmp(url, http->endpoint, (size_t)length);
}

static long response_code(const hr_http *http)
{
    long code = 0;
    http->curl_easy_getinfo(http->handle, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static size_t on_body(char *data, size_t unit, size_t count, void *context)
{
    exchange *reply = context;
    const size_t size = unit * count;
    const long code = response_code(reply->http);
    if (code == 200 || code == 206) {
        const uint64_t start = code == 206 ? reply->request->offset : 0;
        reply->status =
            reply->request->receive(reply->request->context, start + reply->received, data, size, reply->error);
    }
    reply->received += size;
    /* The body of an error or a redirect is read only so that the connection can be used again. */
    const bool endless = code != 200 && code != 206 && reply->received > BUFFER_BYTES;
    return reply->status == HR_OK && !endless ? size : 0;
}

/* Finds the target in `Link: <first>; rel="first", <target>; rel="next"`. */
static void read_next_page(const char *line, hr_bytes *next_page)
{
    const char *relation = strstr(line, "rel=\"next\"");
    const char *end = relation ? hr_find_last_byte(line, '>', (size_t)(relation - line)) : NULL;
    const char *start = end ? hr_find_last_byte(line, '<', (size_t)(end - line)) : NULL;
    if (start && !next_page->length)
        hr_bytes_append(next_page, start + 1, (size_t)(end - start - 1));
}

static size_t on_header(char *data, size_t unit, size_t count, void *context)
{
    exchange *reply = context;
    hr_bytes line = {0};
    hr_bytes_append(&line, data, unit * count);
    if (line.failed) {
        reply->status = hr_fail_memory(reply->error);
        return 0;
    }
    if (starts_with(line.data, "x-error-code:") && strstr(line.data, "GatedRepo"))
        reply->gated = true;
    if (starts_with(line.data, "link:") && reply->request->next_page)
        read_next_page(line.data, reply->request->next_page);
    hr_bytes_free(&line);
    return unit * count;
}

static hr_status load_curl(hr_http *http, hr_error *error)
{
    const hr_dynamic_symbol symbols[] = {
        HR_DYNAMIC_SYMBOL(http, curl_easy_init),     HR_DYNAMIC_SYMBOL(http, curl_easy_setopt),
        HR_DYNAMIC_SYMBOL(http, curl_easy_perform),  HR_DYNAMIC_SYMBOL(http, curl_easy_getinfo),
        HR_DYNAMIC_SYMBOL(http, curl_easy_strerror), HR_DYNAMIC_SYMBOL(http, curl_easy_cleanup),
    };
#if defined(__APPLE__) /* by its whole path, since a bare name is also looked for in the current folder */
    static const char *const files[] = {"/usr/lib/libcurl.4.dylib", NULL};
#else
    static const char *const files[] = {"libcurl.so.4", "libcurl-gnutls.so.4", NULL};
#endif
    HR_TRY(hr_dynamic_load(files, "libcurl4", symbols, HR_COUNT(symbols), error));
    http->handle = http->curl_easy_init();
    return http->handle ? HR_OK : hr_fail(error, HR_ERROR_IO, "libcurl failed to start: check that memory is free");
}

/* libcurl copies a text. If that failed unseen, it would trust the system's certificates in place of the user's. */
static bool set_text(hr_http *http, CURLoption option, const char *text)
{
    return !text || http->curl_easy_setopt(http->handle, option, text) != CURLE_OUT_OF_MEMORY;
}

static hr_status set_options(hr_http *http, hr_error *error)
{
    const char *timeout = hr_hub_variable("HF_HUB_DOWNLOAD_TIMEOUT");
    const long stall = timeout ? strtol(timeout, NULL, 10) : 0;
    const char *bundle = hr_hub_variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE");
    if (!set_text(http, CURLOPT_CAINFO, bundle) || !set_text(http, CURLOPT_CAPATH, hr_hub_variable("SSL_CERT_DIR")) ||
        !set_text(http, CURLOPT_USERAGENT, "headrace/" HR_VERSION))
        return hr_fail_memory(error);
    http->curl_easy_setopt(http->handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    http->curl_easy_setopt(http->handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    http->curl_easy_setopt(http->handle, CURLOPT_LOW_SPEED_TIME, stall > 0 ? stall : (long)STALL_SECONDS);
    http->curl_easy_setopt(http->handle, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    http->curl_easy_setopt(http->handle, CURLOPT_ERRORBUFFER, http->message);
    http->curl_easy_setopt(http->handle, CURLOPT_WRITEFUNCTION, on_body);
    http->curl_easy_setopt(http->handle, CURLOPT_HEADERFUNCTION, on_header);
    return HR_OK;
}

hr_status hr_http_open(hr_arena *arena, const hr_hub_settings *settings, hr_http **http, hr_error *error)
{
    if (!is_web_address(settings->endpoint))
        return hr_fail(error, HR_ERROR_FORMAT, "HF_ENDPOINT must start with https:// or http://, and hold no space");
    const char *token = NULL;
    HR_TRY(hr_hub_token(arena, settings, &token, error));
    char *header = token ? hr_arena_printf(arena, "Authorization: Bearer %s", token) : NULL;
    *http = hr_arena_alloc(arena, 1, sizeof **http);
    if (!*http || (token && !header))
        return hr_fail_memory(error);
    (*http)->endpoint = settings->endpoint;
    (*http)->authorization.data = header;
    HR_TRY(load_curl(*http, error));
    return set_options(*http, error);
}

void hr_http_close(hr_http *http)
{
    if (http && http->handle)
        http->curl_easy_cleanup(http->handle);
}

static hr_status fail_transfer(const exchange *reply, const char *url, CURLcode result)
{
    const hr_http *http = reply->http;
    const char *cause = http->message[0] ? http->message : http->curl_easy_strerror(result);
    if (result == CURLE_OUT_OF_MEMORY)
        return hr_fail_memory(reply->error);
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        return hr_fail(reply->error, HR_ERROR_IO,
                       "cannot trust %s (%s): install ca-certificates, or set CURL_CA_BUNDLE to your own",
                       site_of(url).text, cause);
    reply->request->worth_retrying = true;
    return hr_fail(reply->error, HR_ERROR_IO, "%s %s (%s): check the network, and run this again",
                   response_code(http) ? "lost the connection to" : "cannot reach", site_of(url).text, cause);
}

static hr_status fail_response(const exchange *reply, const char *url, long code)
{
    const bool token = reply->http->authorization.data;
    const char *advice = "check HF_ENDPOINT";
    if (reply->gated)
        advice = "the model is gated; accept the terms on its page, and set HF_TOKEN to a token of that account";
    else if (code == 401 && !token) /* The hub does not tell strangers which private names exist. */
        advice = "there is no such model, or it is private; check the name, or set HF_TOKEN";
    else if (code == 401)
        advice = "the token was refused; check the name, and set HF_TOKEN to a valid token";
    else if (code == 403)
        advice = "access is denied; check the name, and set HF_TOKEN to a token that may read it";
    else if (code == 404)
        advice = "it was not found; check the name";
    else if (code == 408 || code == 429 || code >= 500) {
        advice = "the hub is busy or down; try again later";
        reply->request->worth_retrying = true;
    }
    return hr_fail(reply->error, HR_ERROR_IO, "%s answered %ld: %s", site_of(url).text, code, advice);
}

/* `*location` is where a redirect leads, until the next request, or NULL. */
static hr_status get_once(hr_http *http, hr_http_request *request, const char *url, const char **location,
                          hr_error *error)
{
    if (!is_web_address(url) || (starts_with(http->endpoint, "https:") && !starts_with(url, "https:")))
        return hr_fail(error, HR_ERROR_FORMAT, "the hub pointed to an address that is not https: check HF_ENDPOINT");
    exchange reply = {.http = http, .request = request, .error = error};
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", request->offset);
    const bool authorize = http->authorization.data && is_at_endpoint(http, url);
    if (request->next_page)
        hr_bytes_truncate(request->next_page, 0);
    http->message[0] = 0;
    if (http->curl_easy_setopt(http->handle, CURLOPT_URL, url) != CURLE_OK ||
        http->curl_easy_setopt(http->handle, CURLOPT_RANGE, request->offset ? range : NULL) != CURLE_OK)
        return hr_fail_memory(error);
    http->curl_easy_setopt(http->handle, CURLOPT_HTTPHEADER, authorize ? &http->authorization : NULL);
    http->curl_easy_setopt(http->handle, CURLOPT_WRITEDATA, &reply);
    http->curl_easy_setopt(http->handle, CURLOPT_HEADERDATA, &reply);

    const CURLcode result = http->curl_easy_perform(http->handle);
    HR_TRY(reply.status);
    const long code = response_code(http);
    if (result != CURLE_OK && code < 400)
        return fail_transfer(&reply, url, result);
    *location = NULL;
    if (code / 100 == 3)
        http->curl_easy_getinfo(http->handle, CURLINFO_REDIRECT_URL, location);
    return code == 200 || code == 206 || *location ? HR_OK : fail_response(&reply, url, code);
}

hr_status hr_http_get(hr_http *http, hr_http_request *request, hr_error *error)
{
    request->worth_retrying = false;
    hr_bytes url = {0};
    hr_status status = HR_OK;
    const char *location = request->url;
    for (int redirects = 0; location && status == HR_OK; redirects++) {
        hr_bytes_truncate(&url, 0);
        hr_bytes_append_text(&url, location);
        if (redirects > MAX_REDIRECTS)
            status = hr_fail(error, HR_ERROR_IO, "the hub redirects without end: check HF_ENDPOINT");
        else
            status = url.failed ? hr_fail_memory(error) : get_once(http, request, url.data, &location, error);
    }
    hr_bytes_free(&url);
    return status;
}

void hr_http_append_path(hr_bytes *url, const char *path)
{
    for (; *path; path++) {
        const unsigned char byte = (unsigned char)*path;
        if (byte < 0x80 && (isalnum(byte) || strchr("/-._~", byte)))
            hr_bytes_append_byte(url, *path);
        else
            hr_bytes_printf(url, "%%%02X", byte);
    }
}
