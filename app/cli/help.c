/* The help texts, written from the tables of commands and options. */
#include "cli/arguments.h"

enum { HELP_COLUMN = 30 };

void hr_cli_print_overview(FILE *out)
{
    fputs("headrace runs open language models.\n\nUsage: headrace COMMAND [options]\n\nCommands:\n", out);
    for (const hr_cli_command *command = hr_cli_commands; command->name; command++)
        fprintf(out, "  %-10s%s\n", command->name, command->summary);
    fprintf(out,
            "\nA model is a GGUF file, a Hugging Face folder, or a hub name (owner/repo, owner/repo:Q4_K_M).\n"
            "'headrace COMMAND --help' lists a command's options, and 'headrace --version' gives the version.\n"
            "\nExample:\n  headrace %s %s\n",
            hr_cli_commands[0].name, hr_cli_commands[0].example);
}

static void print_option(const hr_cli_option *option)
{
    int column = printf("  %s %s", option->names, option->value ? option->value : "");
    if (column >= HELP_COLUMN) {
        putchar('\n');
        column = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - column, "", option->help);
}

void hr_cli_print_help(const hr_cli_command *command)
{
    printf("%s.\n\nUsage: headrace %s", command->summary, command->name);
    for (size_t i = 0; i < 2 && command->operands[i]; i++)
        printf(" %s", command->operands[i]);
    printf(" %s\n", command->usage);
    for (const hr_cli_group *group = command->groups; group->options; group++) {
        if (group->title)
            printf("\n%s:\n", group->title);
        for (const hr_cli_option *option = group->options; option->names; option++)
            print_option(option);
    }
    if (command->example)
        printf("\nExample:\n  headrace %s %s\n", command->name, command->example);
}
