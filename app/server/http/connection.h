/* One client's socket, and the time that it is given. */
#ifndef HR_APP_SERVER_HTTP_CONNECTION_H
#define HR_APP_SERVER_HTTP_CONNECTION_H

#include "server/http/loop.h"

typedef struct hr_connection hr_connection;

/* Takes a socket over, on failure too. The connection closes itself. */
void hr_connection_open(hr_loop *loop, int socket);
/* For the owner of a job that has news. */
void hr_connection_notify(hr_connection *connection);
/* Closes those that are between requests. */
void hr_connections_close_idle(hr_loop *loop);
void hr_connections_close(hr_loop *loop);

#endif
