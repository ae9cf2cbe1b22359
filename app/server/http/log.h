/* Lines for stderr, written by a thread of their own, so that a pipe that nobody reads holds up no client. */
#ifndef HR_APP_SERVER_HTTP_LOG_H
#define HR_APP_SERVER_HTTP_LOG_H

#include "base/error.h"

typedef struct hr_log hr_log;

hr_status hr_log_open(hr_log **log, hr_error *error);
/* Never waits. Lines that find no room are dropped, and a later line counts them. */
void hr_log_line(hr_log *log, const char *format, ...) HR_PRINTF(2);
/* Gives stderr a short while to take what is left. It accepts NULL. */
void hr_log_close(hr_log *log);

#endif
