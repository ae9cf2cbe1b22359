/* Line editing, recall and pasting, through libedit. It is loaded here, so the program starts without it. */
#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/interrupt.h"
#include "cli/lines.h"

#include <dlfcn.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

enum { RECALLED_LINES = 1000 };

/* A terminal that is asked to mark pastes sends these around each. */
#define PASTE_START "\033[200~"
#define PASTE_END "\033[201~"
#define MARK_PASTES "\033[?2004h"
#define MARK_NO_PASTES "\033[?2004l"
/* Keys that nobody types (Ctrl-X, then "$"), bound to libedit's own way to end a line. */
#define SEND_KEY "\030$"

/* clang-format off */
#define FUNCTIONS(EACH) \
    EACH(el_init) EACH(el_end) EACH(el_set) EACH(el_source) EACH(el_gets) EACH(el_wgetc) EACH(el_line) \
    EACH(el_insertstr) EACH(el_push) EACH(el_wset) EACH(history_init) EACH(history_end) EACH(history)
/* clang-format on */

/* libedit gives its callbacks no state but through a call of its own, so these cannot be in the editor. */
#define DECLARE(name) __typeof__(name) *(name);
static struct {
    FUNCTIONS(DECLARE)
} libedit;

struct hr_cli_editor {
    EditLine *line;
    History *recall;
};

static bool load_libedit(void)
{
#if defined(__APPLE__)
    static const char *const names[] = {"/usr/lib/libedit.3.dylib"};
#else
    static const char *const names[] = {"libedit.so.2", "libedit.so.0"};
#endif
    void *library = NULL;
    for (size_t i = 0; i < HR_COUNT(names) && !library; i++)
        library = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
    bool found = library != NULL;
#define LOAD(name) found = found && (*(void **)&libedit.name = dlsym(library, #name)) != NULL;
    FUNCTIONS(LOAD)
    return found;
}

/* libedit converts text by the locale, and ours is UTF-8 whatever the environment says. */
static bool use_utf8(void)
{
    return setlocale(LC_CTYPE, "C.UTF-8") || setlocale(LC_CTYPE, "en_US.UTF-8") ||
           (setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0);
}

static const char *prompt(EditLine *line)
{
    (void)line;
    return HR_CLI_PROMPT;
}

static bool ends_with(const hr_bytes *text, const char *end)
{
    return text->length >= strlen(end) && strcmp(text->data + text->length - strlen(end), end) == 0;
}

/* Text that is gathered whole and inserted once, since libedit draws the whole message again after each key. */
typedef struct paste {
    hr_bytes text;
    wchar_t line_end; /* the last key, if it was one and still lacks the other of its pair */
} paste;

/* The terminal swaps CR and LF while libedit reads, so the two of a pair come in either order. */
static void add_key(paste *pasted, wchar_t key)
{
    const bool ends_line = key == '\r' || key == '\n';
    const bool ends_pair = ends_line && pasted->line_end && pasted->line_end != key;
    if (!ends_pair && key != 0)
        hr_utf8_append(&pasted->text, ends_line ? '\n' : key);
    pasted->line_end = ends_line && !ends_pair ? key : 0;
}

/* Inserts a marked paste as it is: none of its characters acts as a key. */
static unsigned char insert_paste(EditLine *line, int last_key)
{
    (void)last_key;
    paste pasted = {0};
    wchar_t key = 0;
    while (!pasted.text.failed && !ends_with(&pasted.text, PASTE_END) && libedit.el_wgetc(line, &key) > 0)
        add_key(&pasted, key);
    const bool whole = ends_with(&pasted.text, PASTE_END);
    if (whole) {
        hr_bytes_truncate(&pasted.text, pasted.text.length - strlen(PASTE_END));
        libedit.el_insertstr(line, pasted.text.data);
    }
    hr_bytes_free(&pasted.text);
    return whole ? CC_REFRESH : CC_ERROR;
}

static unsigned char insert_newline(EditLine *line, int key)
{
    (void)key;
    return libedit.el_insertstr(line, "\n") == 0 ? CC_REFRESH : CC_ERROR;
}

static unsigned char interrupt(EditLine *line, int key)
{
    (void)line, (void)key;
    hr_cli_note_signal(SIGINT);
    return CC_EOF;
}

/* libedit sees a signal only while it waits for a key, and would lose one that came as it drew. So while a line is
 * edited, Ctrl-C is a key. libedit puts the terminal back when the line ends. */
static void make_ctrl_c_a_key(void)
{
    struct termios settings;
    if (tcgetattr(STDIN_FILENO, &settings) != 0 || settings.c_cc[VINTR] != '\003')
        return;
    settings.c_cc[VINTR] = _POSIX_VDISABLE;
    tcsetattr(STDIN_FILENO, TCSANOW, &settings);
}

/* Gathers the keys that follow a line end at once. A command or a control key shows that they were typed ahead and
 * not pasted, and so ends the gathering. Gives the offset at which that starts, or the length. */
static size_t gather_lines(EditLine *line, paste *pasted)
{
    const hr_bytes *text = &pasted->text;
    size_t line_start = text->length;
    wchar_t key = 0;
    while (hr_cli_input_follows() && libedit.el_wgetc(line, &key) > 0) {
        const size_t key_start = text->length;
        add_key(pasted, key);
        if (text->failed || (key < ' ' && key != '\t' && key != '\r' && key != '\n'))
            return key_start;
        if (pasted->line_end && hr_cli_is_command(text->data + line_start, text->length - line_start))
            return line_start;
        if (pasted->line_end)
            line_start = text->length;
    }
    return text->length;
}

/* Enter sends the message, with the lines of a paste that the terminal did not mark. If the last of them has no line
 * end, the message stays open. */
static unsigned char enter(EditLine *line, int key)
{
    const LineInfo *typed = libedit.el_line(line);
    const bool is_command = hr_cli_is_command(typed->buffer, (size_t)(typed->lastchar - typed->buffer));
    paste pasted = {0};
    add_key(&pasted, key);
    const size_t length = is_command ? pasted.text.length : gather_lines(line, &pasted);
    if (pasted.text.failed || !pasted.text.data) {
        hr_bytes_free(&pasted.text);
        return CC_ERROR;
    }
    const bool send = pasted.text.data[length - 1] == '\n';
    if (send)
        libedit.el_push(line, SEND_KEY);
    if (length < pasted.text.length)
        libedit.el_push(line, pasted.text.data + length);
    hr_bytes_truncate(&pasted.text, length - send);
    libedit.el_insertstr(line, pasted.text.data);
    hr_bytes_free(&pasted.text);
    return CC_REFRESH;
}

static void bind_keys(EditLine *line)
{
    static const char *const bindings[][2] = {
        {PASTE_START, "hr-paste"}, {"\n", "hr-enter"},       {"\r", "hr-enter"},  {"\033\n", "hr-newline"},
        {"\033\r", "hr-newline"},  {SEND_KEY, "ed-newline"}, {"\t", "ed-insert"}, {"\003", "hr-interrupt"},
    };
    /* The narrow form of this call leaks its copies of the names. */
    libedit.el_wset(line, EL_ADDFN, L"hr-paste", L"Insert a paste", insert_paste);
    libedit.el_wset(line, EL_ADDFN, L"hr-enter", L"Send the message", enter);
    libedit.el_wset(line, EL_ADDFN, L"hr-newline", L"Start a new line", insert_newline);
    libedit.el_wset(line, EL_ADDFN, L"hr-interrupt", L"Drop the message", interrupt);
    for (size_t i = 0; i < HR_COUNT(bindings); i++)
        libedit.el_set(line, EL_BIND, bindings[i][0], bindings[i][1], NULL);
}

hr_cli_editor *hr_cli_editor_open(void)
{
    hr_cli_editor *editor = load_libedit() && use_utf8() ? calloc(1, sizeof *editor) : NULL;
    if (!editor)
        return NULL;
    editor->line = libedit.el_init("headrace", stdin, stderr, stderr);
    editor->recall = libedit.history_init();
    if (!editor->line || !editor->recall) {
        hr_cli_editor_close(editor);
        return NULL;
    }
    HistEvent event;
    libedit.history(editor->recall, &event, H_SETSIZE, RECALLED_LINES);
    libedit.history(editor->recall, &event, H_SETUNIQUE, 1);
    libedit.el_set(editor->line, EL_HIST, libedit.history, editor->recall);
    libedit.el_set(editor->line, EL_EDITOR, "emacs");
    libedit.el_set(editor->line, EL_PROMPT, prompt);
    libedit.el_set(editor->line, EL_SIGNAL, 1);
    libedit.el_source(editor->line, NULL);
    bind_keys(editor->line);
    return editor;
}

void hr_cli_editor_close(hr_cli_editor *editor)
{
    if (editor && editor->line)
        libedit.el_end(editor->line);
    if (editor && editor->recall)
        libedit.history_end(editor->recall);
    free(editor);
}

void hr_cli_editor_read(hr_cli_editor *editor, hr_bytes *message)
{
    int count = 0;
    /* The terminal is set up before the prompt shows, so that it does not echo what a quick hand types. */
    libedit.el_set(editor->line, EL_PREP_TERM, 1);
    make_ctrl_c_a_key();
    fputs(MARK_PASTES, stderr);
    const char *text = libedit.el_gets(editor->line, &count);
    fputs(MARK_NO_PASTES, stderr);
    if (!text || count <= 0)
        return;
    hr_bytes_append_text(message, text);
    if (ends_with(message, "\n"))
        hr_bytes_truncate(message, message->length - 1);
    HistEvent event;
    if (message->length > 0)
        libedit.history(editor->recall, &event, H_ENTER, message->data);
}
