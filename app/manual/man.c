/* The man page, in roff. */
#include "manual/manual.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char opening[] =
    ".nh\n"
    ".ad l\n"
    ".SH NAME\n"
    "headrace \\- run open language models\n"
    ".SH SYNOPSIS\n"
    "\\fBheadrace\\fR \\fICOMMAND\\fR [\\fIoptions\\fR]\n"
    ".br\n"
    "\\fBheadrace\\fR \\fB\\-\\-help\\fR | \\fB\\-\\-version\\fR\n"
    ".SH DESCRIPTION\n"
    "headrace runs a language model on a CPU or a GPU, and gives the same bits every time.\n"
    ".PP\n"
    "A \\fIMODEL\\fR is a GGUF file, a Hugging Face folder, or a hub name such as\n"
    "\\fIowner/repo\\fR or \\fIowner/repo:Q4_K_M\\fR, which is downloaded on first use.\n"
    ".PP\n"
    "An option takes its value as \\fB\\-\\-seed 1\\fR or \\fB\\-\\-seed=1\\fR, and \\fB\\-\\-\\fR ends the options.\n"
    "Results go to standard output, and progress and errors to standard error.\n"
    ".SH COMMANDS\n";

static const char closing[] =
    ".SH EXIT STATUS\n"
    "0 for success, 1 for a failure, and 2 for a wrong call.\n"
    ".SH SEE ALSO\n"
    "The full manual is in \\fIshare/doc/headrace/docs\\fR, under the prefix of the installation.\n"
    "Its page \\fIcommands.md\\fR has the JSON fields and the environment variables.\n";

/* Spelled so that what a reader copies from the page works in a shell. */
static void print_text(const char *text, size_t length)
{
    static const char special[] = "-'`^~\\";
    static const char *const spellings[] = {"\\-", "\\(aq", "\\(ga", "\\(ha", "\\(ti", "\\e"};
    if (text[0] == '.')
        fputs("\\&", stdout);
    for (size_t i = 0; i < length; i++) {
        const char *found = strchr(special, text[i]);
        if (found)
            fputs(spellings[found - special], stdout);
        else
            putchar(text[i]);
    }
}

static void print_between(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_text(text, strlen(text));
    fputs(after, stdout);
}

static void print_usage(const hr_cli_command *command)
{
    printf(".PP\n\\fBheadrace %s\\fR ", command->name);
    for (size_t i = 0; i < 2 && command->operands[i]; i++)
        print_between("\\fI", command->operands[i], "\\fR ");
    for (const char *line = command->usage; *line; line += strspn(line, "\n ")) {
        const size_t length = strcspn(line, "\n");
        print_text(line, length);
        line += length;
        fputs(*line ? "\n.br\n" : "\n", stdout);
    }
}

static void print_option(const hr_cli_option *option)
{
    print_between(".TP\n\\fB", option->names, "\\fR");
    if (option->value)
        print_between(" \\fI", option->value, "\\fR");
    print_between("\n", option->help, "\n");
}

static void print_command(const hr_cli_command *command)
{
    printf(".SS %s\n", command->name);
    print_between("", command->summary, ".\n");
    print_usage(command);
    for (const hr_cli_group *group = command->groups; group->options; group++) {
        if (group->title)
            print_between(".PP\n", group->title, ":\n");
        for (const hr_cli_option *option = group->options; option->names; option++)
            print_option(option);
    }
    if (command->example) {
        printf(".PP\nExample:\n.IP\nheadrace %s", command->name);
        print_between(" ", command->example, "\n");
    }
}

void hr_manual_print_man(void)
{
    const char *fixed = getenv("SOURCE_DATE_EPOCH"); /* how a reproducible build sets the date */
    const time_t now = fixed ? (time_t)strtoll(fixed, NULL, 10) : time(NULL);
    struct tm day = {0};
    char date[32] = "";
    if (gmtime_r(&now, &day))
        strftime(date, sizeof date, "%Y-%m-%d", &day);
    printf(".TH HEADRACE 1 %s \"headrace %s\" \"User Commands\"\n%s", date, hr_version(), opening);
    for (const hr_cli_command *command = hr_cli_commands; command->name; command++)
        print_command(command);
    fputs(closing, stdout);
}
