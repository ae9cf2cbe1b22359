/* The sockets that the server listens on. */
#ifndef HR_APP_SERVER_HTTP_LISTEN_H
#define HR_APP_SERVER_HTTP_LISTEN_H

#include "base/error.h"

enum { HR_MAX_LISTENERS = 8 };

typedef struct hr_listeners {
    int sockets[HR_MAX_LISTENERS]; /* on one port; none blocks */
    size_t count;
    bool is_exposed; /* one is beyond loopback */
    char url[80];    /* of the first, for a client on this machine */
} hr_listeners;

/* Listens on every address of `host`. With `port` 0 the system picks one. */
hr_status hr_listen(const char *host, uint16_t port, hr_listeners *listeners, hr_error *error);
void hr_listeners_close(hr_listeners *listeners);

/* Makes a new socket or pipe non-blocking, and closed on exec. macOS has no flags for that as it opens them. */
bool hr_descriptor_prepare(int descriptor);

#endif
