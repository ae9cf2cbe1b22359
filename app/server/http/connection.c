/* Moves bytes between a socket and its exchanges. Every event ends in advance(), which alone frees a connection in use.
 *
 * This is not evhttp, because that (as of 2.1.12) stops reading while a request is handled, and so misses a client that
 * leaves; buffers a whole body before we could see its headers; limits no connections; and refuses in HTML. */
#include "server/http/connection.h"

#include <errno.h>
#include <math.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os.h"
#include "server/http/exchange.h"

enum {
    READ_BYTES = 64 << 10,
    UNSENT_BYTES = 64 << 10, /* that the kernel may hold. By default it takes megabytes for a client that has stalled */
    COMMENT_SECONDS = 15,    /* well within the minute after which proxies give up a silent stream */
    LINGER_SECONDS = 2,
    CLIENT_LEFT = 499, /* as nginx logs it */
};

struct hr_connection {
    TAILQ_ENTRY(hr_connection) link;
    hr_loop *loop;
    int socket;
    struct event *readable, *writable, *timer;
    hr_bytes input;
    struct evbuffer *output;
    hr_exchange exchange;
    double active;       /* when it last took a byte, or sent one that was awaited */
    double linger_until; /* once its last reply is sent */
    size_t fullest;      /* the output's greatest length since it was last empty */
    size_t unsent;       /* its part of the metrics' unsent_bytes */
    double behind_since; /* when that was last 0 */
    bool has_served;
    bool has_ended;   /* the client sends no more */
    bool has_surplus; /* input was dropped, and more may come */
    bool is_closed;
};

static void destroy(hr_connection *c)
{
    struct event *events[] = {c->readable, c->writable, c->timer};
    for (size_t i = 0; i < 3; i++)
        if (events[i] != NULL)
            event_free(events[i]);
    hr_exchange_end(&c->exchange, CLIENT_LEFT);
    if (c->output != NULL)
        evbuffer_free(c->output);
    hr_bytes_free(&c->input);
    close(c->socket);
    TAILQ_REMOVE(&c->loop->connections, c, link);
    c->loop->metrics.connections--;
    c->loop->metrics.unsent_bytes -= c->unsent;
    event_active(c->loop->vacancy, 0, 0);
    free(c);
}

static bool is_reading(const hr_connection *c)
{
    return c->exchange.phase <= HR_AT_BODY;
}

static bool has_output(const hr_connection *c)
{
    return evbuffer_get_length(c->output) > 0;
}

/* Bytes */

/* It reads in every phase, since that is how a client is seen to leave. Requests that are sent ahead wait in the input;
 * past a limit they are dropped, and the client learns of it from the close. */
static void receive(hr_connection *c)
{
    char buffer[READ_BYTES];
    const ssize_t count = recv(c->socket, buffer, sizeof buffer, 0);
    if (count < 0) {
        c->is_closed |= errno != EAGAIN && errno != EINTR;
    } else if (count == 0) {
        c->has_ended = true;
        event_del(c->readable);
    } else if (!is_reading(c) && (c->exchange.is_last || c->input.length >= HR_HTTP_MAX_HEAD)) {
        c->has_surplus = c->exchange.is_last = true;
        c->active = c->linger_until > 0 ? hr_seconds() : c->active;
    } else {
        hr_bytes_append(&c->input, buffer, (size_t)count);
        c->is_closed |= c->input.failed;
    }
}

static void read_input(hr_connection *c)
{
    if (c->input.length == 0)
        return;
    const double began = c->exchange.began;
    const size_t used = hr_exchange_read(&c->exchange, c->input.data, c->input.length);
    if (began > 0 || c->exchange.began > 0)
        c->active = hr_seconds();
    memmove(c->input.data, c->input.data + used, c->input.length - used);
    hr_bytes_truncate(&c->input, c->input.length - used);
    if (c->input.length == 0)
        hr_bytes_free(&c->input);
}

static void send_output(hr_connection *c)
{
    if (!has_output(c))
        return;
    c->fullest = hr_max(c->fullest, evbuffer_get_length(c->output));
    if (evbuffer_write(c->output, c->socket) > 0)
        c->active = hr_seconds();
    else
        c->is_closed |= errno != EAGAIN && errno != EINTR;
}

/* Exchanges */

static void begin_exchange(hr_connection *c)
{
    c->exchange = (hr_exchange){.loop = c->loop, .output = c->output, .owner = c};
}

/* To close a socket with unread bytes resets it, and the client may then lose the reply that says what was wrong. So
 * when more may be on its way, it is read and dropped for a while. */
static void end_exchange(hr_connection *c)
{
    const hr_exchange *exchange = &c->exchange;
    const bool is_unread = c->has_surplus || c->input.length > 0 || exchange->outcome.status >= 400;
    hr_exchange_end(&c->exchange, 0);
    c->has_served = true;
    if (!exchange->is_last && !c->loop->is_stopping) {
        begin_exchange(c);
    } else if (is_unread && shutdown(c->socket, SHUT_WR) == 0) {
        c->exchange.is_last = true;
        c->linger_until = hr_seconds() + c->loop->options.receive_seconds;
    } else {
        c->is_closed = true;
    }
}

/* A request that has come but was not yet read is work in hand. */
static bool is_idle(const hr_connection *c)
{
    char byte = 0;
    return c->exchange.phase == HR_AT_HEAD && c->exchange.began == 0 && recv(c->socket, &byte, 1, MSG_PEEK) <= 0;
}

/* A client that has only stopped sending looks like one that left. It still gets a reply that costs the engine
 * nothing. */
static bool is_abandoned(const hr_connection *c)
{
    const hr_exchange *exchange = &c->exchange;
    if (!c->has_ended)
        return c->loop->is_stopping && is_idle(c);
    return c->linger_until > 0 || is_reading(c) || (exchange->phase == HR_AT_WORK && !exchange->endpoint->is_light);
}

/* Time */

static double deadline_of(const hr_connection *c)
{
    const hr_server_options *options = &c->loop->options;
    const double idle = c->active + options->idle_seconds;
    if (c->linger_until > 0)
        return fmin(c->active + LINGER_SECONDS, c->linger_until);
    if (is_reading(c) && c->exchange.began > 0)
        return fmin(idle, c->exchange.began + options->receive_seconds);
    if (c->exchange.is_surplus && is_reading(c))
        return fmin(idle, c->active + LINGER_SECONDS);
    if (c->exchange.phase != HR_AT_WORK || has_output(c))
        return idle;
    return c->active + fmin(COMMENT_SECONDS, options->idle_seconds);
}

static void expire(hr_connection *c)
{
    hr_exchange *exchange = &c->exchange;
    if (is_reading(c) && exchange->began > 0) {
        hr_exchange_refuse(exchange, 408,
                           "the request came too slowly; see the server's --timeout and --receive-timeout");
    } else if (exchange->phase == HR_AT_WORK && !has_output(c)) {
        hr_exchange_keep_alive(exchange);
    } else {
        hr_exchange_end(exchange, 408);
        c->is_closed = true;
        return;
    }
    c->active = hr_seconds();
}

static bool wait_for_events(hr_connection *c)
{
    const double seconds = fmax(deadline_of(c) - hr_seconds(), 0);
    /* News that did not fit waits for the next turn of the loop, so that the other clients get theirs. */
    if ((has_output(c) || c->exchange.has_news) && event_add(c->writable, NULL) != 0)
        return false;
    const struct timeval wait = {(time_t)seconds, (suseconds_t)(fmod(seconds, 1) * 1e6)};
    return event_add(c->timer, &wait) == 0;
}

/* Slow readers */

/* A body is one allocation, which lasts until its last byte is sent. */
static void count_unsent(hr_connection *c)
{
    if (!has_output(c))
        c->fullest = 0;
    if (c->unsent == 0)
        c->behind_since = hr_seconds();
    c->loop->metrics.unsent_bytes -= c->unsent;
    c->unsent = c->fullest + (c->exchange.job != NULL ? hr_worker_backlog(c->exchange.job) : 0);
    c->loop->metrics.unsent_bytes += c->unsent;
}

/* Bytes are weighed by how long their reader has been behind, which spares a large reply that has only just begun. */
static void drop_laggards(hr_loop *loop)
{
    while (loop->metrics.unsent_bytes > loop->options.max_unsent) {
        const double now = hr_seconds();
        hr_connection *worst = NULL;
        double most = -1;
        for (hr_connection *c = TAILQ_FIRST(&loop->connections); c != NULL; c = TAILQ_NEXT(c, link)) {
            const double weight = (double)c->unsent * (now - c->behind_since);
            if (c->unsent > 0 && weight > most) {
                worst = c;
                most = weight;
            }
        }
        if (worst == NULL)
            return;
        hr_log_line(loop->log, "Dropping a slow reader, because the replies that wait are over --max-unsent.");
        hr_exchange_end(&worst->exchange, 408);
        destroy(worst);
    }
}

/* Events */

static void advance(hr_connection *c)
{
    while (!c->is_closed && c->linger_until == 0) {
        if (is_reading(c))
            read_input(c);
        const bool was_waiting = !has_output(c);
        hr_exchange_write(&c->exchange);
        if (was_waiting && has_output(c)) /* only now is it the client's turn */
            c->active = hr_seconds();
        if (c->exchange.is_broken)
            break;
        send_output(c);
        if (c->exchange.phase != HR_AT_END || has_output(c))
            break;
        end_exchange(c);
    }
    if (c->is_closed || c->exchange.is_broken || is_abandoned(c) || !wait_for_events(c)) {
        destroy(c);
        return;
    }
    count_unsent(c);
    drop_laggards(c->loop);
}

static void on_socket(evutil_socket_t socket, short what, void *user)
{
    (void)socket;
    if (what & EV_READ)
        receive(user);
    advance(user);
}

static void on_timer(evutil_socket_t socket, short what, void *user)
{
    (void)socket, (void)what;
    hr_connection *c = user;
    send_output(c); /* a slow reader may have made room, though too little for an event */
    if (hr_seconds() >= deadline_of(c))
        expire(c);
    advance(c);
}

void hr_connection_notify(hr_connection *connection)
{
    connection->exchange.has_news = true;
    advance(connection);
}

/* All connections */

/* A client expects that a connection that it keeps for later may be closed. */
static bool make_room(hr_loop *loop)
{
    for (hr_connection *c = TAILQ_FIRST(&loop->connections); c != NULL; c = TAILQ_NEXT(c, link)) {
        if (c->has_served && is_idle(c)) {
            destroy(c);
            return true;
        }
    }
    return false;
}

void hr_connection_open(hr_loop *loop, int socket)
{
    const bool is_surplus = loop->metrics.connections >= loop->options.max_connections && !make_room(loop);
    hr_connection *c = malloc(sizeof *c);
    if (c == NULL) {
        close(socket);
        return;
    }
    (void)setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    (void)setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_BYTES}, sizeof(int));
    *c = (hr_connection){.loop = loop,
                         .socket = socket,
                         .readable = event_new(loop->base, socket, EV_READ | EV_PERSIST, on_socket, c),
                         .writable = event_new(loop->base, socket, EV_WRITE, on_socket, c),
                         .timer = evtimer_new(loop->base, on_timer, c),
                         .output = evbuffer_new(),
                         .active = hr_seconds()};
    TAILQ_INSERT_TAIL(&loop->connections, c, link);
    loop->metrics.connections++;
    begin_exchange(c);
    c->exchange.is_surplus = c->exchange.is_last = is_surplus;
    if (c->readable == NULL || c->writable == NULL || c->timer == NULL || c->output == NULL ||
        event_add(c->readable, NULL) != 0 || !wait_for_events(c))
        destroy(c);
}

static void close_some(hr_loop *loop, bool only_idle)
{
    for (hr_connection *c = TAILQ_FIRST(&loop->connections), *next; c != NULL; c = next) {
        next = TAILQ_NEXT(c, link);
        if (!only_idle || is_idle(c))
            destroy(c);
    }
}

void hr_connections_close_idle(hr_loop *loop)
{
    close_some(loop, true);
}

void hr_connections_close(hr_loop *loop)
{
    close_some(loop, false);
}
