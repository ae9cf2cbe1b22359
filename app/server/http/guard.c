/* The checks of Host, Origin and the API key. */
#include "server/http/guard.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"

enum { MAX_NAME = 256 };

static bool matches(const char *pattern, const char *text)
{
    const char *star = strchr(pattern, '*');
    if (star == NULL)
        return strcasecmp(pattern, text) == 0;
    const size_t before = (size_t)(star - pattern), after = strlen(star + 1), length = strlen(text);
    return length >= before + after && strncasecmp(pattern, text, before) == 0 &&
           strcasecmp(star + 1, text + length - after) == 0;
}

static bool any_matches(const char *const *patterns, size_t count, const char *text)
{
    for (size_t i = 0; i < count; i++)
        if (matches(patterns[i], text))
            return true;
    return false;
}

/* Drops the port, which forwarding changes, and an address's brackets or a name's last dot. */
static bool name_of(const char *host, char name[MAX_NAME])
{
    const bool has_brackets = *host == '[';
    const char *start = host + has_brackets;
    size_t length = strcspn(start, has_brackets ? "]" : ":");
    if (length == 0 || length >= MAX_NAME || (has_brackets && start[length] != ']'))
        return false;
    const char *port = start + length + has_brackets;
    if (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")]))
        return false;
    length -= start[length - 1] == '.';
    memcpy(name, start, length);
    name[length] = '\0';
    return true;
}

bool hr_guard_host(const hr_guard *guard, const hr_http_request *request)
{
    /* Nobody can register these. */
    static const char *const reserved[] = {"localhost", "*.localhost", "host.docker.internal",
                                           "host.containers.internal"};
    char name[MAX_NAME];
    struct in6_addr address;
    if (request->host == NULL) /* HTTP/1.0, which no browser speaks */
        return true;
    if (!name_of(request->host, name))
        return false;
    if (inet_pton(AF_INET, name, &address) == 1 || inet_pton(AF_INET6, name, &address) == 1)
        return true;
    /* Only the local network answers for a name with no dot, such as a container's, and it can reach us already. */
    if (guard->is_exposed && (strchr(name, '.') == NULL || matches("*.local", name)))
        return true;
    return strcasecmp(name, guard->listens_as) == 0 || any_matches(reserved, HR_COUNT(reserved), name) ||
           any_matches(guard->hosts.items, guard->hosts.count, name);
}

/* It is https behind a proxy that adds TLS. */
static bool is_own_origin(const char *origin, const char *host)
{
    const size_t scheme = strncmp(origin, "http://", 7) == 0 ? 7 : strncmp(origin, "https://", 8) == 0 ? 8 : 0;
    return scheme > 0 && host != NULL && strcasecmp(origin + scheme, host) == 0;
}

bool hr_guard_origin(const hr_guard *guard, const hr_http_request *request)
{
    return request->origin == NULL || is_own_origin(request->origin, request->host) ||
           any_matches(guard->origins.items, guard->origins.count, request->origin);
}

/* The time follows the length of what was sent, and tells nothing of where it differs from the key. */
static bool is_key(const char *key, const char *sent)
{
    if (sent == NULL)
        return false;
    const size_t key_length = strlen(key), length = strlen(sent);
    volatile size_t difference = key_length ^ length;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)(sent[i] ^ key[i % (key_length + 1)]);
    return difference == 0;
}

bool hr_guard_key(const hr_guard *guard, const hr_http_request *request)
{
    const char *bearer = request->authorization;
    bearer = bearer != NULL && strncasecmp(bearer, "Bearer ", 7) == 0 ? bearer + 7 + strspn(bearer + 7, " ") : NULL;
    size_t found = 0;
    for (size_t i = 0; i < guard->keys.count; i++)
        found += (size_t)is_key(guard->keys.items[i], bearer) + is_key(guard->keys.items[i], request->api_key);
    return guard->keys.count == 0 || found > 0;
}
