/* The user's messages, from a terminal or a pipe. */
#ifndef HR_APP_CLI_LINES_H
#define HR_APP_CLI_LINES_H

#include "base/bytes.h"

#define HR_CLI_PROMPT "> "

typedef struct hr_cli_editor hr_cli_editor;

typedef struct hr_cli_lines {
    bool terminal;
    hr_cli_editor *editor; /* NULL where lines are read plainly */
    hr_bytes buffer;       /* what was read of standard input, from `taken` on not yet used */
    size_t taken;
    bool started, ended;
} hr_cli_lines;

void hr_cli_lines_open(hr_cli_lines *lines);
void hr_cli_lines_close(hr_cli_lines *lines);
/* Reads one message into the empty `message`, without its last newline: a line, or at a terminal all the lines of
 * a paste. Ctrl-C gives an empty one. At the end of the input `message->data` stays NULL. After
 * HR_ERROR_FORMAT, for text that is not UTF-8, the next message can still be read. */
hr_status hr_cli_lines_read(hr_cli_lines *lines, hr_bytes *message, hr_error *error);

/* Whether the text has the form of a command of the chat: a slash, and letters. */
bool hr_cli_is_command(const char *text, size_t length);
/* Whether more input follows faster than anyone types, as the lines of a paste do. */
bool hr_cli_input_follows(void);

/* The line editor behind a terminal's lines. Opening gives NULL if this machine lacks libedit or a UTF-8 locale. */
hr_cli_editor *hr_cli_editor_open(void);
void hr_cli_editor_close(hr_cli_editor *editor);
/* Appends one message as it was entered. It appends nothing after Ctrl-C, or at the end of the input. */
void hr_cli_editor_read(hr_cli_editor *editor, hr_bytes *message);

#endif
