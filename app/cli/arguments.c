/* Matching the words of a call against the tables of commands and options. */
#include "cli/arguments.h"

#include "base/numbers.h"
#include "cli/peers.h"

enum { LONGEST_NAME = 31 };

/* The known name that is closest to a mistyped one. */
typedef struct suggestion {
    const char *name;
    size_t length, distance;
} suggestion;

/* The fewest letters to add, drop, replace or swap with a neighbour. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    if (a_length > LONGEST_NAME || b_length > LONGEST_NAME)
        return SIZE_MAX;
    size_t cost[LONGEST_NAME + 1][LONGEST_NAME + 1]; /* between the first i of a and the first j of b */
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            size_t least = i + j;
            if (i > 0 && j > 0)
                least = hr_min(cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]), hr_min(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                least = hr_min(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = least;
        }
    }
    return cost[a_length][b_length];
}

/* Tells whether `known` is what was typed, and keeps it in `best` if it is the likeliest slip so far. */
static bool compare(const char *known, size_t length, const char *typed, suggestion *best)
{
    const size_t typed_length = strlen(typed);
    const size_t distance = edit_distance(known, length, typed, typed_length);
    const bool abbreviated = typed_length >= 4 && strncmp(known, typed, typed_length) == 0;
    const bool close = distance <= 2 && 2 * distance <= length && length > 2;
    if ((abbreviated || close) && (!best->name || distance < best->distance))
        *best = (suggestion){known, length, distance};
    return distance == 0;
}

static hr_status fail_unknown(const char *what, const char *typed, const suggestion *best, hr_error *error)
{
    if (!best->name)
        return hr_fail(error, HR_ERROR_ARGUMENT, "unknown %s '%s'", what, typed);
    return hr_fail(error, HR_ERROR_ARGUMENT, "unknown %s '%s'; did you mean '%.*s'?", what, typed, (int)best->length,
                   best->name);
}

hr_status hr_cli_find_command(const char *name, const hr_cli_command **command, hr_error *error)
{
    suggestion best = {0};
    for (const hr_cli_command *row = hr_cli_commands; row->name; row++) {
        if (compare(row->name, strlen(row->name), name, &best)) {
            *command = row;
            return HR_OK;
        }
    }
    if (name[0] == '-')
        return hr_fail(error, HR_ERROR_ARGUMENT, "a command must come before '%s'", name);
    return fail_unknown("command", name, &best, error);
}

static bool has_name(const hr_cli_option *option, const char *typed, suggestion *best)
{
    for (const char *name = option->names; *name; name += strspn(name, ", ")) {
        const size_t length = strcspn(name, ",");
        if (compare(name, length, typed, best))
            return true;
        name += length;
    }
    return false;
}

static hr_status find_option(const hr_cli_command *command, const char *name, const hr_cli_option **option,
                             hr_error *error)
{
    suggestion best = {0};
    for (const hr_cli_group *group = command->groups; group->options; group++) {
        for (const hr_cli_option *row = group->options; row->names; row++) {
            if (has_name(row, name, &best)) {
                *option = row;
                return HR_OK;
            }
        }
    }
    const char *remedy = strcmp(command->name, "serve") == 0 ? hr_cli_peer_remedy(name) : NULL;
    if (remedy != NULL)
        return hr_fail(error, HR_ERROR_ARGUMENT, "unknown option '%s'; %s", name, remedy);
    return fail_unknown("option", name, &best, error);
}

/* Parses the option at `*at`, and moves `*at` on to its value if that is the next word. */
static hr_status parse_option(const hr_cli_command *command, int count, char **words, int *at,
                              hr_cli_arguments *arguments, hr_error *error)
{
    const char *word = words[*at];
    const size_t length = strcspn(word, "=");
    const char *name = hr_arena_string(arguments->arena, word, length);
    if (!name)
        return hr_fail_memory(error);
    const hr_cli_option *option = NULL;
    HR_TRY(find_option(command, name, &option, error));

    if (word[length] == '=') {
        if (option->kind == HR_CLI_FLAG)
            return hr_fail(error, HR_ERROR_ARGUMENT, "%s takes no value", name);
        return hr_cli_set_option(option, name, word + length + 1, arguments, error);
    }
    if (option->kind == HR_CLI_FLAG)
        return hr_cli_set_option(option, name, "", arguments, error);
    if (++*at == count)
        return hr_fail(error, HR_ERROR_ARGUMENT, "%s needs a value: %s %s", name, name, option->value);
    return hr_cli_set_option(option, name, words[*at], arguments, error);
}

/* Gives each operand to the first place that no option, such as -m, has filled. */
static hr_status place_operands(const hr_cli_command *command, const hr_cli_texts *operands,
                                hr_cli_arguments *arguments, hr_error *error)
{
    const char **places[] = {&arguments->model, &arguments->output};
    size_t used = 0;
    for (size_t i = 0; i < HR_COUNT(places) && command->operands[i]; i++) {
        if (!*places[i] && used < operands->count)
            *places[i] = operands->items[used++];
        const bool missing = !*places[i] || !**places[i];
        if (missing && !arguments->ops)
            return hr_fail(error, HR_ERROR_ARGUMENT, "%s is missing. For example: headrace %s %s", command->operands[i],
                           command->name, command->example);
    }
    if (arguments->texts.count > 0 && used < operands->count) /* the results would not be in the order given */
        return hr_fail(error, HR_ERROR_ARGUMENT, "'%s' has no -p before it: give -p for every text, or for none",
                       operands->items[used]);
    while (command->takes_texts && used < operands->count)
        arguments->texts.items[arguments->texts.count++] = operands->items[used++];
    if (used == operands->count)
        return HR_OK;
    const bool takes_prompt = strstr(command->usage, "-p TEXT") != NULL;
    return hr_fail(error, HR_ERROR_ARGUMENT, "unexpected argument '%s'%s", operands->items[used],
                   takes_prompt ? "; a prompt goes after -p, in quotes" : "");
}

hr_status hr_cli_parse(const hr_cli_command *command, int count, char **words, hr_cli_arguments *arguments,
                       hr_error *error)
{
    /* No list can be longer than the call. */
    const size_t room = (size_t)count + 1;
    hr_cli_texts operands = {0};
    hr_cli_texts *lists[] = {&operands,         &arguments->stops, &arguments->texts,
                             &arguments->loras, &arguments->hosts, &arguments->origins};
    for (size_t i = 0; i < HR_COUNT(lists); i++) {
        lists[i]->items = hr_arena_alloc(arguments->arena, room, sizeof(char *));
        if (!lists[i]->items)
            return hr_fail_memory(error);
    }
    arguments->biases.items = hr_arena_alloc(arguments->arena, room, sizeof(hr_logit_bias));
    if (!arguments->biases.items)
        return hr_fail_memory(error);

    bool options_ended = false;
    for (int at = 0; at < count && !arguments->help; at++) {
        const char *word = words[at];
        if (options_ended || word[0] != '-' || word[1] == '\0')
            operands.items[operands.count++] = word;
        else if (strcmp(word, "--") == 0)
            options_ended = true;
        else
            HR_TRY(parse_option(command, count, words, &at, arguments, error));
    }
    return arguments->help ? HR_OK : place_operands(command, &operands, arguments, error);
}
