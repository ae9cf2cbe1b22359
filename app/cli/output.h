/* Results to stdout and notes to stderr. What a model or a file says is never allowed to drive the terminal. */
#ifndef HR_APP_CLI_OUTPUT_H
#define HR_APP_CLI_OUTPUT_H

#include "base/bytes.h"

/* Writes to stdout and flushes it. A file or a pipe gets the bytes as they are; a terminal gets a symbol for each
 * control character but the tab and the newline. It fails as hr_cli_flush does. */
hr_status hr_cli_write(const char *text, size_t length, hr_error *error);
/* Writes `result` in that way, and frees it. */
hr_status hr_cli_write_result(hr_bytes *result, hr_error *error);
/* Gives HR_ERROR_CANCELLED if the reader has closed the pipe, which ends a command quietly. */
hr_status hr_cli_flush(hr_error *error);

/* One line on stderr. */
void hr_cli_note(const char *format, ...) HR_PRINTF(1);
/* The same, but faint on a terminal, so that it stands apart from a reply. */
void hr_cli_aside(const char *format, ...) HR_PRINTF(1);
/* Part of such a line, of any length. */
void hr_cli_write_aside(const char *text, size_t length);

/* Whether the descriptor is a terminal that understands escape sequences. */
bool hr_cli_is_screen(int descriptor);

#endif
