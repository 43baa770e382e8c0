#include "cli/options.h"

#include "base/checked.h"
#include "base/memory.h"
#include "base/spelling.h"
#include "base/units.h"

#define FIELD(name, kind) #name, CLI_##kind, offsetof(cli_call, name)

const cli_option cli_options[] = {
    {FIELD(to, PEERS), "PEER", "Deliver to this peer; may be repeated. Default: this node."},
    {FIELD(name, TEXT), "NAME", "The table's name. Default: the file's, less its extension."},
    {FIELD(keep, COUNT), "N", "Keep only the newest N versions of the name."},
    {FIELD(output, TEXT), "FILE", "The file to write.", 'o'},
    {FIELD(version, COUNT), "N", "Only this version."},
    {FIELD(size, SIZE), "SIZE", "The size of each table. Default: 256M."},
    {FIELD(count, COUNT), "N", "Stop after N rounds.", 'n'},
    {FIELD(interval, TIME), "TIME", "The time between rounds. Default: 1s."},
    {FIELD(device, DEVICE), "DEVICE", "Where the table goes: cpu or cuda:N."},
    {FIELD(config, TEXT), "FILE", "Check this settings file too."},
    {FIELD(force, SWITCH), "", "Replace the file if it exists."},
    {FIELD(resume, SWITCH), "", "End a drain, and accept tables again."},
    {FIELD(json, SWITCH), "", "Report in JSON."},
    {FIELD(timeout, TIME), "TIME", "The longest wait: 30, 500ms, 5m or inf."},
    {FIELD(socket, TEXT), "PATH", "The daemon's socket. Default: $BARGE_SOCKET."},
    {FIELD(help, SWITCH), "", "Print this help.", 'h'},
};

const size_t cli_num_options = BG_COUNT_OF(cli_options);

static bool has_word(const char *list, const char *word)
{
    for (size_t size; *list; list += size + (list[size] == ' ')) {
        size = strcspn(list, " ");
        if (size == strlen(word) && strncmp(list, word, size) == 0)
            return true;
    }
    return false;
}

bool cli_takes(const cli_command *command, const cli_option *option)
{
    return has_word("socket help", option->name) ||
           has_word(command ? command->options : "json timeout", option->name);
}

/* `*value` is what the argument itself holds, as in --name=VALUE or -oVALUE, or else NULL. */
static const cli_option *find_option(const cli_command *command, const char *argument,
                                     const char **value)
{
    size_t size = strcspn(argument, "=");
    for (const cli_option *each = cli_options; each < cli_options + cli_num_options; each++) {
        if (!cli_takes(command, each))
            continue;
        if (argument[1] == '-' && size == strlen(each->name) + 2 &&
            strncmp(argument + 2, each->name, size - 2) == 0) {
            *value = argument[size] ? argument + size + 1 : NULL;
            return each;
        }
        if (argument[1] == each->letter) {
            *value = argument[2] ? argument + 2 : NULL;
            return each;
        }
    }
    return NULL;
}

/* A bare number is seconds, as in the libraries. */
static barge_status parse_seconds(const char *text, double *seconds, barge_error *err)
{
    char *end;
    double bare = strtod(text, &end);
    bg_time span = 0;
    bool is_bare = end != text && !*end && bare >= 0;
    if (!is_bare)
        BG_TRY(bg_time_parse(text, &span, err));
    *seconds = is_bare ? bare : (double)span / BG_SECOND;
    return BARGE_OK;
}

static barge_status set_option(cli_call *call, const cli_option *option, const char *value,
                               barge_error *err)
{
    void *field = (char *)call + option->offset;
    if (option->kind == CLI_SWITCH ? value != NULL : !value || !*value)
        return bg_fail(err, BARGE_INVALID_INPUT, "it %s value",
                       option->kind == CLI_SWITCH ? "takes no" : "needs a");
    switch (option->kind) {
    case CLI_SWITCH:
        *(bool *)field = true;
        break;
    case CLI_TEXT:
        *(const char **)field = value;
        break;
    case CLI_PEERS:
        if (call->num_to == CLI_MAX_DESTINATIONS)
            return bg_fail(err, BARGE_INVALID_INPUT, "at most %d peers", CLI_MAX_DESTINATIONS);
        call->to[call->num_to++] = value;
        break;
    case CLI_COUNT:
    case CLI_SIZE:
        BG_TRY((option->kind == CLI_SIZE ? bg_size_parse : bg_count_parse)(value, field, err));
        /* Version 0 would mean every version, which nobody who names one wants. */
        if (*(uint64_t *)field == 0 && field != &call->keep)
            return bg_fail(err, BARGE_INVALID_INPUT, "it must be at least 1");
        break;
    case CLI_TIME:
        return parse_seconds(value, field, err);
    case CLI_DEVICE:
        return barge_device_parse(value, field, err);
    }
    return BARGE_OK;
}

static bool is_option(const char *argument)
{
    return argument[0] == '-' && argument[1];
}

/* Takes the subcommand out of `argv`. Options that suit most commands may come before it. */
static barge_status take_command(int argc, char **argv, cli_call *call, barge_error *err)
{
    int at = 1;
    for (; at < argc && is_option(argv[at]); at++) {
        const char *value;
        const cli_option *option = find_option(NULL, argv[at], &value);
        at += option && option->kind != CLI_SWITCH && !value;
    }
    if (at >= argc)
        return BARGE_OK;
    bg_nearest nearest = {argv[at]};
    for (size_t i = 0; i < cli_num_commands; i++) {
        bg_nearest_offer(&nearest, cli_commands[i].name);
        if (strcmp(argv[at], cli_commands[i].name) == 0)
            call->command = &cli_commands[i];
    }
    if (!call->command)
        return bg_fail(err, BARGE_INVALID_INPUT, "unknown command %s; did you mean %s?",
                       bg_quote(argv[at]).text, nearest.name);
    memmove(argv + at, argv + at + 1, (size_t)(argc - at) * sizeof *argv);
    call->timeout = call->command->timeout;
    return BARGE_OK;
}

static barge_status take_operand(cli_call *call, const char *argument, barge_error *err)
{
    bool has_room = call->command && *call->command->operand && !call->operand;
    if (has_room)
        call->operand = argument;
    else if (!call->unknown_option) /* or else it may be that option's value */
        return bg_fail(err, BARGE_INVALID_INPUT, "unexpected argument %s", bg_quote(argument).text);
    return BARGE_OK;
}

barge_status cli_parse(int argc, char **argv, cli_call *call, barge_error *err)
{
    *call = (cli_call){.arguments = argv + 1, .interval = 1};
    BG_TRY(take_command(argc, argv, call, err));
    bool options_ended = false;
    for (char **at = call->arguments; *at; at++) {
        const char *value;
        const cli_option *option;
        if (options_ended || !is_option(*at)) {
            BG_TRY(take_operand(call, *at, err));
        } else if (strcmp(*at, "--") == 0) {
            options_ended = true;
        } else if (!(option = find_option(call->command, *at, &value))) {
            call->unknown_option = call->unknown_option ? call->unknown_option : *at;
        } else {
            if (!value && option->kind != CLI_SWITCH && at[1])
                value = *++at;
            if (set_option(call, option, value, err) != BARGE_OK)
                return bg_explain(err, BARGE_INVALID_INPUT, "--%s", option->name);
        }
    }
    return BARGE_OK;
}

barge_status cli_check_call(const cli_call *call, barge_error *err)
{
    if (call->unknown_option) {
        bg_nearest nearest = {call->unknown_option};
        for (size_t i = 0; i < cli_num_options; i++)
            if (cli_takes(call->command, &cli_options[i]))
                bg_nearest_offer(&nearest, cli_options[i].name);
        bg_short_text quoted = bg_quote(call->unknown_option);
        if (nearest.distance > 2)
            return bg_fail(err, BARGE_INVALID_INPUT, "unknown option %s", quoted.text);
        return bg_fail(err, BARGE_INVALID_INPUT, "unknown option %s; did you mean --%s?",
                       quoted.text, nearest.name);
    }
    if (!call->command)
        return bg_fail(err, BARGE_INVALID_INPUT, "a command is missing");
    const char *operand = call->command->operand;
    if (*operand && *operand != '[' && !call->operand)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s needs a %s", call->command->name, operand);
    return BARGE_OK;
}
