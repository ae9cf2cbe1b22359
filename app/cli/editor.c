/* Line editing, recall and pasting, through libedit. It is loaded here, so the program starts without it. */
#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/lines.h"

#include <dlfcn.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>

enum { RECALLED_LINES = 1000 };

/* A terminal that is asked to mark pastes sends these around each. */
#define PASTE_START "\033[200~"
#define PASTE_END "\033[201~"
#define MARK_PASTES "\033[?2004h"
#define MARK_NO_PASTES "\033[?2004l"

/* clang-format off */
#define FUNCTIONS(EACH) \
    EACH(el_init) EACH(el_end) EACH(el_set) EACH(el_source) EACH(el_gets) EACH(el_wgetc) EACH(el_line) \
    EACH(el_insertstr) EACH(el_push) EACH(history_init) EACH(history_end) EACH(history)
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
    static const char *const names[] = {"libedit.so.2", "libedit.so.0"};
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
    return setlocale(LC_CTYPE, "C.UTF-8") || (setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0);
}

static const char *prompt(EditLine *line)
{
    (void)line;
    return HR_CLI_PROMPT;
}

static bool is_line_end(wint_t key)
{
    return key == '\r' || key == '\n';
}

/* The terminal swaps CR and LF while libedit reads, so a pair of them comes in either order. */
static bool ends_pair(wint_t before, wint_t key)
{
    return is_line_end(before) && is_line_end(key) && before != key;
}

static bool ends_with(const hr_bytes *text, const char *end)
{
    return text->length >= strlen(end) && strcmp(text->data + text->length - strlen(end), end) == 0;
}

/* Inserts a marked paste as it is: none of its characters acts as a key. */
static unsigned char insert_paste(EditLine *line, int last_key)
{
    hr_bytes text = {0};
    wint_t before = (wint_t)last_key;
    wchar_t key = 0;
    while (!text.failed && !ends_with(&text, PASTE_END) && libedit.el_wgetc(line, &key) > 0) {
        const bool paired = ends_pair(before, (wint_t)key);
        if (!paired && key != 0)
            hr_utf8_append(&text, is_line_end((wint_t)key) ? '\n' : key);
        before = paired ? 0 : (wint_t)key;
    }
    const bool whole = ends_with(&text, PASTE_END);
    if (whole) {
        hr_bytes_truncate(&text, text.length - strlen(PASTE_END));
        libedit.el_insertstr(line, text.data);
    }
    hr_bytes_free(&text);
    return whole ? CC_REFRESH : CC_ERROR;
}

static unsigned char insert_newline(EditLine *line, int key)
{
    (void)key;
    return libedit.el_insertstr(line, "\n") == 0 ? CC_REFRESH : CC_ERROR;
}

/* A key that no keyboard sends in passing (Ctrl-X, then "$"), bound to libedit's own way to end a line. */
#define SEND_KEY "\030$"

/* Enter sends the message, unless it is a line end inside a paste that the terminal did not mark. */
static unsigned char enter(EditLine *line, int key)
{
    const LineInfo *typed = libedit.el_line(line);
    if (hr_cli_is_command(typed->buffer, (size_t)(typed->lastchar - typed->buffer)) || !hr_cli_input_follows()) {
        libedit.el_push(line, SEND_KEY);
        return CC_NORM;
    }
    wchar_t next = 0;
    if (libedit.el_wgetc(line, &next) <= 0)
        return CC_EOF;
    if (ends_pair((wint_t)key, (wint_t)next))
        return enter(line, 0);
    char again[5] = {0};
    hr_utf8_encode(next, again);
    libedit.el_push(line, again);
    return insert_newline(line, key);
}

static void bind_keys(EditLine *line)
{
    static const char *const bindings[][2] = {
        {PASTE_START, "hr-paste"}, {"\n", "hr-enter"},       {"\r", "hr-enter"},  {"\033\n", "hr-newline"},
        {"\033\r", "hr-newline"},  {SEND_KEY, "ed-newline"}, {"\t", "ed-insert"},
    };
    libedit.el_set(line, EL_ADDFN, "hr-paste", "Insert a paste", insert_paste);
    libedit.el_set(line, EL_ADDFN, "hr-enter", "Send the message", enter);
    libedit.el_set(line, EL_ADDFN, "hr-newline", "Start a new line", insert_newline);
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
