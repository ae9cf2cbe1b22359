/* Progress on stderr: one line that is redrawn on a terminal, and a few plain lines in a log. */
#ifndef HR_APP_HUB_PROGRESS_H
#define HR_APP_HUB_PROGRESS_H

#include "base/error.h"

typedef struct hr_progress {
    const char *verb, *name;
    uint64_t first, total;
    double started, drawn; /* in seconds */
    bool terminal;
} hr_progress;

typedef struct hr_size_text {
    char text[24];
} hr_size_text;

/* As in "269.1 MB". */
hr_size_text hr_hub_size(uint64_t bytes);

/* Work that starts with `first` bytes already done. Nothing is shown yet. */
hr_progress hr_progress_start(const char *verb, const char *name, uint64_t first, uint64_t total);
void hr_progress_update(hr_progress *progress, uint64_t done);
/* For work that is not counted in bytes: whether it is time for another line, and drawing it. */
bool hr_progress_is_due(const hr_progress *progress);
void hr_progress_draw(hr_progress *progress, const char *format, ...) HR_PRINTF(2);
/* Leaves the terminal's line empty for whatever is written next. */
void hr_progress_clear(const hr_progress *progress);

#endif
