/* Draws the progress of one piece of work. */
#include "progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os.h"
#include "base/utf8.h"

#define TERMINAL_SECONDS 0.1
#define LOG_SECONDS 5.0

hr_size_text hr_hub_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 999.95 && unit + 1 < HR_COUNT(units); unit++)
        value /= 1000;
    hr_size_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit ? 1 : 0, value, units[unit]);
    return size;
}

hr_progress hr_progress_start(const char *verb, const char *name, uint64_t first, uint64_t total)
{
    const double now = hr_seconds();
    return (hr_progress){verb, name, first, total, now, now, isatty(STDERR_FILENO)};
}

bool hr_progress_is_due(const hr_progress *progress)
{
    return hr_seconds() - progress->drawn >= (progress->terminal ? TERMINAL_SECONDS : LOG_SECONDS);
}

void hr_progress_draw(hr_progress *progress, const char *format, ...)
{
    progress->drawn = hr_seconds();
    char line[256];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);

    /* A line that wraps could not be drawn over. */
    size_t length = strlen(line);
    struct winsize window = {0};
    if (progress->terminal && ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col)
        length = hr_min(length, window.ws_col - 1U);
    fprintf(stderr, progress->terminal ? "\r%.*s\033[K" : "%.*s\n", (int)hr_utf8_valid_length(line, length), line);
}

void hr_progress_update(hr_progress *progress, uint64_t done)
{
    if (!hr_progress_is_due(progress) || !progress->total)
        return;
    if (done < progress->first) /* the server started over */
        progress->first = 0;
    const double rate = (double)(done - progress->first) / (hr_seconds() - progress->started);
    hr_progress_draw(progress, "%s %3.0f%%  %s of %s  %s/s  %s", progress->verb,
                     100.0 * (double)done / (double)progress->total, hr_hub_size(done).text,
                     hr_hub_size(progress->total).text, hr_hub_size((uint64_t)rate).text, progress->name);
}

void hr_progress_clear(const hr_progress *progress)
{
    if (progress->terminal)
        fputs("\r\033[K", stderr);
}
