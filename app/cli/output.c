/* Writing to the standard streams. */
#include "cli/output.h"

#include "base/utf8.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DELETE = 0x7f, LAST_CONTROL = 0x9f, CONTROL_PICTURES = 0x2400, REPLACEMENT = 0xfffd };

/* Every escape sequence starts with a control character, so replacing those disarms a sequence of any kind, however
 * it is split between writes. A carriage return is dropped: it nearly always comes before a newline. */
static void write_harmless(FILE *out, const char *text, size_t length)
{
    size_t written = 0;
    for (size_t at = 0; at < length;) {
        int32_t code = 0;
        const size_t start = at;
        at += hr_utf8_decode(text + at, length - at, &code);
        if (code == '\n' || code == '\t' || (code >= ' ' && code < DELETE) || code > LAST_CONTROL)
            continue;
        fwrite(text + written, 1, start - written, out);
        written = at;
        char symbol[4];
        if (code != '\r')
            fwrite(symbol, 1, hr_utf8_encode(code >= 0 && code < ' ' ? CONTROL_PICTURES + code : REPLACEMENT, symbol),
                   out);
    }
    fwrite(text + written, 1, length - written, out);
}

hr_status hr_cli_write(const char *text, size_t length, hr_error *error)
{
    if (length == 0)
        return HR_OK;
    if (isatty(STDOUT_FILENO))
        write_harmless(stdout, text, length);
    else
        fwrite(text, 1, length, stdout);
    return hr_cli_flush(error);
}

hr_status hr_cli_write_result(hr_bytes *result, hr_error *error)
{
    const hr_status status = result->failed ? hr_fail_memory(error) : hr_cli_write(result->data, result->length, error);
    hr_bytes_free(result);
    return status;
}

hr_status hr_cli_flush(hr_error *error)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return HR_OK;
    if (errno == EPIPE)
        return hr_fail(error, HR_ERROR_CANCELLED, "the output was closed");
    return hr_fail(error, HR_ERROR_IO, "cannot write to standard output: %s", strerror(errno));
}

void hr_cli_write_aside(const char *text, size_t length)
{
    const char *no_colour = getenv("NO_COLOR");
    const bool faint = hr_cli_is_screen(STDERR_FILENO) && !(no_colour && *no_colour);
    fputs(faint ? "\033[2m" : "", stderr);
    write_harmless(stderr, text, length);
    fputs(faint ? "\033[0m" : "", stderr);
}

static void write_note(bool is_aside, const char *format, va_list values)
{
    char line[2 * sizeof(hr_error)];
    vsnprintf(line, sizeof line, format, values);
    if (is_aside)
        hr_cli_write_aside(line, strlen(line));
    else
        write_harmless(stderr, line, strlen(line));
    fputc('\n', stderr);
}

void hr_cli_note(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    write_note(false, format, values);
    va_end(values);
}

void hr_cli_aside(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    write_note(true, format, values);
    va_end(values);
}

bool hr_cli_is_screen(int descriptor)
{
    const char *terminal = getenv("TERM");
    return isatty(descriptor) && terminal && *terminal && strcmp(terminal, "dumb") != 0;
}
