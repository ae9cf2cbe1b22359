/* The server's life: it listens, loads the model, takes clients, and stops. */
#include "server/server.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/thread.h"
#include "server/http/connection.h"
#include "server/http/listen.h"

enum {
    SPARE_CONNECTIONS = 32, /* beyond the limit: to be told so, or to ask for health and metrics */
    OTHER_DESCRIPTORS = 96, /* for listeners, the model's files and a GPU's driver */
    TURN_LENGTH = 256,      /* clients or news that one event takes, before the others get their turn */
};

typedef struct server {
    hr_loop loop;
    hr_listeners listeners;
    struct event *arrivals[HR_MAX_LISTENERS], *signals[2], *wakening;
    int wake_pipe[2]; /* a byte in it wakes the loop */

    pthread_t loader;
    bool is_loading;
    atomic_bool has_loaded;
    hr_loaded loaded; /* these three are the loader's until then */
    hr_status status;
    hr_error *error;
} server;

static void wake(void *user)
{
    const server *s = user;
    const ssize_t written = write(s->wake_pipe[1], "", 1);
    (void)written; /* a full pipe wakes it too */
}

/* Clients */

static bool is_full(const hr_loop *loop)
{
    return loop->metrics.connections >= loop->options.max_connections + SPARE_CONNECTIONS;
}

/* Further clients wait in the kernel's queue. */
static void pause_accepting(server *s)
{
    for (size_t i = 0; i < s->listeners.count; i++)
        event_del(s->arrivals[i]);
    event_add(s->loop.vacancy, &(struct timeval){.tv_sec = 1});
}

static void on_arrival(evutil_socket_t listener, short what, void *user)
{
    (void)what;
    server *s = user;
    for (size_t i = 0; i < TURN_LENGTH && !is_full(&s->loop); i++) {
        const int socket = accept(listener, NULL, NULL);
        if (socket < 0) {
            if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
                pause_accepting(s);
            return;
        }
        if (hr_descriptor_prepare(socket))
            hr_connection_open(&s->loop, socket);
        else
            close(socket);
    }
    if (is_full(&s->loop))
        pause_accepting(s);
}

static void on_vacancy(evutil_socket_t socket, short what, void *user)
{
    (void)socket, (void)what;
    server *s = user;
    if (s->loop.is_stopping && s->loop.metrics.connections == 0)
        event_base_loopbreak(s->loop.base);
    for (size_t i = 0; i < s->listeners.count; i++)
        event_add(s->arrivals[i], NULL);
}

/* Raises the limit on open files as far as the connections need, or lowers those to fit. */
static void fit_descriptors(hr_loop *loop)
{
    const size_t others = SPARE_CONNECTIONS + OTHER_DESCRIPTORS, wanted = loop->options.max_connections + others;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
        return;
    const struct rlimit raised = {hr_min(wanted, limit.rlim_max), limit.rlim_max};
    const size_t files = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
    if (files >= wanted)
        return;
    loop->options.max_connections = hr_max(files, others + 1) - others;
    hr_log_line(loop->log, "Taking at most %zu connections, because 'ulimit -n' allows only %zu open files.",
                loop->options.max_connections, files);
}

/* The model */

static void *run_loader(void *user)
{
    server *s = user;
    s->status = s->loop.options.load(s->loop.options.user, &s->loaded, s->error);
    s->has_loaded = true;
    wake(s);
    return NULL;
}

static hr_status start_loading(server *s, hr_error *error)
{
    const int failure = hr_thread_start(&s->loader, run_loader, s);
    s->is_loading = failure == 0;
    return failure == 0 ? HR_OK : hr_fail(error, HR_ERROR_MEMORY, "cannot start a thread: %s", strerror(failure));
}

static void finish_loading(server *s)
{
    pthread_join(s->loader, NULL);
    s->is_loading = false;
    s->loaded.work.wake = wake;
    s->loaded.work.user = s;
    if (s->status == HR_OK)
        s->status = hr_worker_start(s->loaded.model, &s->loaded.work, &s->loop.worker, s->error);
    if (s->status != HR_OK) {
        event_base_loopbreak(s->loop.base);
        return;
    }
    s->loop.service = &s->loaded.service;
    hr_log_line(s->loop.log, "Ready at %s", s->listeners.url);
}

static void on_wake(evutil_socket_t descriptor, short what, void *user)
{
    (void)what;
    server *s = user;
    char wakes[4096];
    if (read(descriptor, wakes, sizeof wakes) <= 0)
        return;
    if (s->is_loading && s->has_loaded)
        finish_loading(s);
    if (s->loop.worker == NULL)
        return;
    for (size_t i = 0; i < TURN_LENGTH; i++) {
        const hr_job *job = hr_worker_news(s->loop.worker);
        if (job == NULL)
            return;
        hr_connection_notify(job->owner);
    }
    wake(s);
}

/* Stopping */

static void on_signal(evutil_socket_t number, short what, void *user)
{
    (void)what;
    server *s = user;
    if (s->loop.is_stopping)
        _exit(128 + number);
    if (s->is_loading) /* that cannot be interrupted, and no work is in hand */
        _exit(0);
    s->loop.is_stopping = true;
    for (size_t i = 0; i < s->listeners.count; i++)
        on_arrival(s->listeners.sockets[i], EV_READ, s); /* their clients are connected already */
    pause_accepting(s);
    hr_listeners_close(&s->listeners);
    hr_connections_close_idle(&s->loop);
    event_active(s->loop.vacancy, 0, 0);
    hr_log_line(s->loop.log, "Stopping once the work in hand is done; a second signal stops at once.");
}

/* Starting */

static bool watch(server *s, struct event **event, int descriptor, short what, event_callback_fn callback)
{
    *event = event_new(s->loop.base, descriptor, (short)(what | EV_PERSIST), callback, s);
    return *event != NULL && event_add(*event, NULL) == 0;
}

static hr_status make_events(server *s, hr_error *error)
{
    int *ends = s->wake_pipe;
    s->loop.base =
        pipe(ends) == 0 && hr_descriptor_prepare(ends[0]) && hr_descriptor_prepare(ends[1]) ? event_base_new() : NULL;
    s->loop.vacancy = s->loop.base != NULL ? evtimer_new(s->loop.base, on_vacancy, s) : NULL;
    bool is_made = s->loop.vacancy != NULL && watch(s, &s->wakening, ends[0], EV_READ, on_wake) &&
                   watch(s, &s->signals[0], SIGTERM, EV_SIGNAL, on_signal) &&
                   watch(s, &s->signals[1], SIGINT, EV_SIGNAL, on_signal);
    for (size_t i = 0; i < s->listeners.count; i++)
        is_made = is_made && watch(s, &s->arrivals[i], s->listeners.sockets[i], EV_READ, on_arrival);
    return is_made ? HR_OK : hr_fail(error, HR_ERROR_IO, "cannot start the event loop: %s", strerror(errno));
}

/* A program that was started with no stderr would otherwise log to whichever socket took its number. */
static void fill_standard_descriptors(void)
{
    int descriptor = 0;
    do
        descriptor = open("/dev/null", O_RDWR);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0)
        close(descriptor);
}

static hr_status run(server *s, hr_error *error)
{
    hr_loop *loop = &s->loop;
    const hr_server_options *options = &loop->options;
    fill_standard_descriptors();
    HR_TRY(hr_listen(options->host, options->port, &s->listeners, error));
    loop->guard = (hr_guard){options->keys, options->hosts, options->origins, options->host, s->listeners.is_exposed};
    HR_TRY(make_events(s, error));
    HR_TRY(hr_log_open(&loop->log, error));
    fit_descriptors(loop);
    if (s->listeners.is_exposed && options->keys.count == 0)
        hr_log_line(loop->log, "Warning: anyone who can reach this machine can use the server; set --api-key.");
    hr_log_line(loop->log, "Listening at %s, and loading the model.", s->listeners.url);
    HR_TRY(start_loading(s, error));
    const int failure = event_base_dispatch(loop->base) < 0 ? errno : 0;
    if (s->is_loading)
        pthread_join(s->loader, NULL);
    return failure == 0 ? s->status : hr_fail(error, HR_ERROR_IO, "the event loop failed: %s", strerror(failure));
}

static void free_events(struct event **events, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (events[i] != NULL)
            event_free(events[i]);
}

hr_status hr_serve(const hr_server_options *options, hr_error *error)
{
    server s = {.loop = {.options = *options}, .wake_pipe = {-1, -1}, .error = error};
    TAILQ_INIT(&s.loop.connections);
    const hr_status status = run(&s, error);

    hr_connections_close(&s.loop);
    free_events(s.signals, HR_COUNT(s.signals)); /* so that a signal still ends a long last step */
    hr_worker_stop(s.loop.worker);
    hr_log_close(s.loop.log);
    free_events(s.arrivals, HR_COUNT(s.arrivals));
    free_events((struct event *[]){s.wakening, s.loop.vacancy}, 2);
    if (s.loop.base != NULL)
        event_base_free(s.loop.base);
    for (size_t i = 0; i < 2 && s.wake_pipe[i] >= 0; i++)
        close(s.wake_pipe[i]);
    hr_listeners_close(&s.listeners);
    hr_metrics_free(&s.loop.metrics);
    return status;
}
