/* A bounded buffer of lines, and the thread that empties it. */
#include "server/http/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BUFFER_BYTES = 128 << 10, LINE_BYTES = 1024, CLOSING_SECONDS = 2 };

struct hr_log {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed, ended;
    size_t length, dropped;
    bool is_closing, has_ended;
    char waiting[BUFFER_BYTES];
    char writing[BUFFER_BYTES + LINE_BYTES]; /* the thread's own */
};

/* Not through stdio, whose lock a blocked thread would keep from the program's exit. */
static void write_all(const char *text, size_t length)
{
    while (length > 0) {
        const ssize_t written = write(STDERR_FILENO, text, length);
        if (written > 0) {
            text += written;
            length -= (size_t)written;
        } else if (written < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (written == 0 || errno != EINTR) {
            return;
        }
    }
}

static void *write_lines(void *user)
{
    hr_log *log = user;
    for (bool is_last = false; !is_last;) {
        pthread_mutex_lock(&log->lock);
        while (log->length == 0 && !log->is_closing)
            pthread_cond_wait(&log->changed, &log->lock);
        size_t length = log->length;
        memcpy(log->writing, log->waiting, length);
        if (log->dropped > 0)
            length += (size_t)snprintf(log->writing + length, LINE_BYTES,
                                       "%zu lines were dropped, because stderr was not being read.\n", log->dropped);
        log->length = log->dropped = 0;
        is_last = log->is_closing;
        pthread_mutex_unlock(&log->lock);
        write_all(log->writing, length);
    }
    pthread_mutex_lock(&log->lock);
    log->has_ended = true;
    pthread_cond_signal(&log->ended);
    pthread_mutex_unlock(&log->lock);
    return NULL;
}

hr_status hr_log_open(hr_log **log, hr_error *error)
{
    hr_log *made = calloc(1, sizeof *made);
    if (made == NULL)
        return hr_fail_memory(error);
    made->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    made->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    made->ended = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    const int failure = pthread_create(&made->thread, NULL, write_lines, made);
    if (failure != 0) {
        free(made);
        return hr_fail(error, HR_ERROR_MEMORY, "cannot start a thread: %s", strerror(failure));
    }
    *log = made;
    return HR_OK;
}

void hr_log_line(hr_log *log, const char *format, ...)
{
    char line[LINE_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    size_t length = strlen(line);
    line[length++] = '\n';

    pthread_mutex_lock(&log->lock);
    if (length <= BUFFER_BYTES - log->length) {
        memcpy(log->waiting + log->length, line, length);
        log->length += length;
    } else {
        log->dropped++;
    }
    pthread_mutex_unlock(&log->lock);
    pthread_cond_signal(&log->changed);
}

void hr_log_close(hr_log *log)
{
    if (log == NULL)
        return;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += CLOSING_SECONDS;
    pthread_mutex_lock(&log->lock);
    log->is_closing = true;
    pthread_cond_signal(&log->changed);
    for (int late = 0; !log->has_ended && late == 0;)
        late = pthread_cond_timedwait(&log->ended, &log->lock, &deadline);
    const bool has_ended = log->has_ended;
    pthread_mutex_unlock(&log->lock);
    if (has_ended && pthread_join(log->thread, NULL) == 0)
        free(log);
    else /* it keeps its buffers until the program ends */
        pthread_detach(log->thread);
}
