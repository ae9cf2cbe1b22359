/* From a host's name to listening sockets. */
#include "server/http/listen.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { PORT_TRIES = 16 };

typedef union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} address;

typedef struct addresses {
    address items[HR_MAX_LISTENERS];
    size_t count;
} addresses;

static hr_status resolve(const char *name, addresses *found, hr_error *error)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *list = NULL;
    const int failure = getaddrinfo(name, NULL, &hints, &list);
    if (failure != 0)
        return hr_fail(error, HR_ERROR_IO, "cannot listen on '%s': %s; give --host an address alone, such as 127.0.0.1",
                       name, gai_strerror(failure));
    for (const struct addrinfo *item = list; item != NULL && found->count < HR_MAX_LISTENERS; item = item->ai_next) {
        address *next = &found->items[found->count];
        bool is_new = item->ai_addrlen <= sizeof *next;
        for (size_t i = 0; is_new && i < found->count; i++)
            is_new = memcmp(&found->items[i].any, item->ai_addr, item->ai_addrlen) != 0;
        if (is_new)
            memcpy(next, item->ai_addr, item->ai_addrlen);
        found->count += is_new;
    }
    freeaddrinfo(list);
    return HR_OK;
}

/* Some clients try only ::1 for localhost, so that goes with the two hosts that people reach by this name. */
static hr_status find_addresses(const char *host, addresses *found, hr_error *error)
{
    char name[NI_MAXHOST];
    const size_t length = strlen(host), bracket = length > 2 && host[0] == '[' && host[length - 1] == ']';
    snprintf(name, sizeof name, "%.*s", (int)(length - 2 * bracket), host + bracket);
    const bool is_localhost = strcasecmp(name, "localhost") == 0;
    HR_TRY(resolve(is_localhost ? "127.0.0.1" : name, found, error));
    if (is_localhost || strcmp(name, "0.0.0.0") == 0)
        found->items[found->count++].v6 =
            (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    return HR_OK;
}

static bool is_loopback(const address *at)
{
    if (at->any.sa_family == AF_INET)
        return ntohl(at->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&at->v6.sin6_addr);
}

static void write_url(const address *at, uint16_t port, hr_listeners *listeners)
{
    char text[INET6_ADDRSTRLEN] = "127.0.0.1"; /* in place of "every address", which is not one to connect to */
    const bool is_v6 = at->any.sa_family == AF_INET6 && !IN6_IS_ADDR_UNSPECIFIED(&at->v6.sin6_addr);
    if (is_v6)
        inet_ntop(AF_INET6, &at->v6.sin6_addr, text, sizeof text);
    else if (at->any.sa_family == AF_INET && at->v4.sin_addr.s_addr != htonl(INADDR_ANY))
        inet_ntop(AF_INET, &at->v4.sin_addr, text, sizeof text);
    snprintf(listeners->url, sizeof listeners->url, "http://%s%s%s:%d", is_v6 ? "[" : "", text, is_v6 ? "]" : "", port);
}

bool hr_descriptor_prepare(int descriptor)
{
    return fcntl(descriptor, F_SETFL, O_NONBLOCK) == 0 && fcntl(descriptor, F_SETFD, FD_CLOEXEC) == 0;
}

/* Gives 0 or an errno. A `*port` of 0 becomes the one that the system picked. */
static int add_listener(address at, uint16_t *port, hr_listeners *listeners)
{
    const int on = 1, off = 0;
    const bool is_v6 = at.any.sa_family == AF_INET6;
    socklen_t size = is_v6 ? sizeof at.v6 : sizeof at.v4;
    in_port_t *place = is_v6 ? &at.v6.sin6_port : &at.v4.sin_port;
    *place = htons(*port);
    const int listener = socket(at.any.sa_family, SOCK_STREAM, 0);
    if (listener < 0)
        return errno;
    (void)setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (is_v6) /* so that :: takes IPv4 too */
        (void)setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    if (!hr_descriptor_prepare(listener) || bind(listener, &at.any, size) != 0 || listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, &at.any, &size) != 0) {
        const int failure = errno;
        close(listener);
        return failure;
    }
    *port = ntohs(*place);
    if (listeners->count == 0)
        write_url(&at, *port, listeners);
    listeners->sockets[listeners->count++] = listener;
    listeners->is_exposed = listeners->is_exposed || !is_loopback(&at);
    return 0;
}

/* An address that the machine lacks is passed over. One that another program has is not, or clients would be split
 * between the two. */
static int add_listeners(const addresses *found, uint16_t port, hr_listeners *listeners)
{
    for (size_t i = 0; i < found->count; i++) {
        const int failure = add_listener(found->items[i], &port, listeners);
        if (failure != 0 && failure != EADDRNOTAVAIL && failure != EAFNOSUPPORT) {
            hr_listeners_close(listeners);
            return failure;
        }
    }
    return listeners->count > 0 ? 0 : EADDRNOTAVAIL;
}

hr_status hr_listen(const char *host, uint16_t port, hr_listeners *listeners, hr_error *error)
{
    addresses found = {0};
    HR_TRY(find_addresses(host, &found, error));
    int failure = add_listeners(&found, port, listeners);
    /* The port that was free at the first address may be taken at the next. */
    for (int tries = 1; failure == EADDRINUSE && port == 0 && tries < PORT_TRIES; tries++)
        failure = add_listeners(&found, port, listeners);
    if (failure == 0)
        return HR_OK;
    return hr_fail(error, HR_ERROR_IO, "cannot listen on %s, port %d: %s; choose another with %s", host, port,
                   strerror(failure), failure == EADDRNOTAVAIL ? "--host" : "--port");
}

void hr_listeners_close(hr_listeners *listeners)
{
    while (listeners->count > 0)
        close(listeners->sockets[--listeners->count]);
}
