#include "cli/options.h"

#include "base/checked.h"
#include "base/memory.h"
#include "base/units.h"

#define FIELD(field, type) .name = #field, .kind = CLI_##type, .offset = offsetof(cli_call, field)
#define FOR_TEXT(flag, type) .name = (flag), .kind = CLI_##type, .formats = CLI_TEXT_FORMATS
#define FOR_CSV(flag, type) .name = (flag), .kind = CLI_##type, .formats = CLI_DELIMITED_FORMATS

const cli_option cli_options[] = {
    {FIELD(to, PEERS), .value_name = "PEER",
     .help = "Deliver to this peer; may be repeated. Default: this node."},
    {FIELD(name, TEXT), .value_name = "NAME",
     .help = "The table's name. Default: the file's, less its extension."},
    {FIELD(keep, COUNT), .value_name = "N", .help = "Keep only the newest N versions of the name."},
    {FIELD(output, TEXT), .value_name = "FILE", .help = "The file to write; - is standard output.",
     .letter = 'o'},
    {FIELD(version, COUNT), .value_name = "N", .help = "The table's version."},
    {FIELD(ttl, TIME), .value_name = "TIME", .help = "Drop the table this long after it arrives."},
    {.name = "max-depth",
     .kind = CLI_COUNT,
     .offset = offsetof(cli_call, max_depth),
     .value_name = "N",
     .help = "Wait until the name holds fewer than N tables."},
    {.name = "stream",
     .kind = CLI_SWITCH,
     .offset = offsetof(cli_call, is_stream),
     .help = "Send even one small file as a stream."},
    {FIELD(producers, COUNT), .value_name = "N", .help = "How many send a stream. Default: 1."},
    {FIELD(durable, SWITCH), .help = "Succeed once the table is on the receiver's disk."},
    {FIELD(deadline, TIME), .value_name = "TIME",
     .help = "The time for delivery. Default: the timeout."},
    {FIELD(prefix, TEXT), .value_name = "TEXT", .help = "Every name that starts with this."},
    {FIELD(everywhere, SWITCH), .help = "On every peer too."},
    {FIELD(shuffles, SWITCH), .help = "Only shuffles, and no tables."},
    {FIELD(size, SIZE), .value_name = "SIZE", .help = "The size of each table. Default: 256M."},
    {FIELD(count, COUNT), .value_name = "N", .help = "Stop after N rounds.", .letter = 'n'},
    {FIELD(interval, TIME), .value_name = "TIME", .help = "The time between rounds. Default: 1s."},
    {FIELD(device, DEVICE), .value_name = "DEVICE", .help = "Where the table goes: cpu or cuda:N."},
    {FIELD(config, TEXT), .value_name = "FILE", .help = "Check this settings file too."},
    {FIELD(force, SWITCH), .help = "Replace the file if it exists."},
    {FIELD(resume, SWITCH), .help = "End a drain, and accept tables again."},
    {FIELD(json, SWITCH), .help = "Report in JSON."},
    {FIELD(timeout, TIME), .value_name = "TIME", .help = "The longest wait: 30, 500ms, 5m or inf."},
    {FIELD(socket, TEXT), .value_name = "PATH",
     .help = "The daemon's socket. Default: $BARGE_SOCKET."},
    {FIELD(help, SWITCH), .help = "Print this help.", .letter = 'h'},
    {FIELD(format, TEXT), .value_name = "NAME",
     .help = "As in parquet, arrow, csv, jsonl or npy. Default: by the extension."},
    {.name = "dry-run",
     .kind = CLI_SWITCH,
     .offset = offsetof(cli_call, dry_run),
     .help = "Show the schema and the first rows, and send nothing."},
    {FOR_TEXT("encoding", TEXT), .value_name = "NAME", .help = "As in cp1252 or shift_jis."},
    {FOR_TEXT("type", PAIR), .value_name = "COLUMN=TYPE",
     .help = "As in zip=string; may be repeated."},
    {FOR_TEXT("decimal", CHOICE), .value_name = "point|comma",
     .help = "The mark before a fraction."},
    {FOR_TEXT("dates", CHOICE), .value_name = "dmy|mdy|ymd",
     .help = "The order of day, month and year."},
    {FOR_CSV("delimiter", DELIMITER), .value_name = "CHAR", .help = "What separates the fields."},
    {FOR_CSV("quote", CHOICE), .value_name = "double|single|backslash|none",
     .help = "How fields are quoted."},
    {FOR_CSV("skip", COUNT), .value_name = "N", .help = "The number of lines above the header."},
    {FOR_CSV("header-rows", COUNT), .value_name = "N",
     .help = "0 for none. The first row gives the names."},
    {FOR_CSV("footer", COUNT), .value_name = "N",
     .help = "The number of rows to leave out at the end."},
    {FOR_CSV("null", TEXT), .value_name = "TEXT", .help = "Read this as null; may be repeated."},
    {FOR_CSV("text", SWITCH), .help = "Read every column without a --type as text."},
    {FOR_CSV("trim", SWITCH), .help = "Remove the spaces around text."},
    {FOR_CSV("pad", SWITCH), .help = "Fill short rows with nulls."},
    {FOR_CSV("keep-blank-rows", SWITCH), .help = "Read blank rows as rows of nulls."},
};

const size_t cli_num_options = BG_COUNT_OF(cli_options);

bool cli_has_word(const char *list, const char *word)
{
    for (size_t size; *list; list += size + strspn(list + size, " ,|")) {
        size = strcspn(list, " ,|");
        if (size == strlen(word) && strncmp(list, word, size) == 0)
            return true;
    }
    return false;
}

bool cli_takes(const cli_command *command, const cli_option *option)
{
    return cli_has_word("socket help", option->name) ||
           cli_has_word(command ? command->options : "json timeout", option->name);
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
    /* A format's option may be empty, as in --null=. */
    if (option->kind == CLI_SWITCH ? value != NULL : !value || !(*value || option->formats))
        return bg_fail(err, BARGE_INVALID_INPUT, "it %s value",
                       option->kind == CLI_SWITCH ? "takes no" : "needs a");
    if (option->formats) {
        call->format_options[call->num_format_options++] =
            (cli_format_option){.option = option, .value = value ? value : ""};
        return BARGE_OK;
    }
    switch (option->kind) {
    case CLI_SWITCH:
        *(bool *)field = true;
        break;
    case CLI_PEERS:
        if (call->num_to == CLI_MAX_DESTINATIONS)
            return bg_fail(err, BARGE_INVALID_INPUT, "at most %d peers", CLI_MAX_DESTINATIONS);
        call->to[call->num_to++] = value;
        break;
    case CLI_COUNT:
    case CLI_SIZE:
        BG_TRY((option->kind == CLI_SIZE ? bg_size_parse : bg_count_parse)(value, field, err));
        /* 0 stands for an absent option, so `rm --version 0` would remove every version. */
        if (*(uint64_t *)field == 0 && field != &call->keep)
            return bg_fail(err, BARGE_INVALID_INPUT, "it must be at least 1");
        break;
    case CLI_TIME:
        BG_TRY(parse_seconds(value, field, err));
        if (*(double *)field == 0 && (field == &call->ttl || field == &call->deadline))
            return bg_fail(err, BARGE_INVALID_INPUT, "it must be above zero");
        break;
    case CLI_DEVICE:
        return barge_device_parse(value, field, err);
    default:
        *(const char **)field = value;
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
    bg_nearest nearest = {.typed = argv[at]};
    for (const cli_command *const *each = call->commands; *each; each++) {
        bg_nearest_offer(&nearest, (*each)->name);
        if (strcmp(argv[at], (*each)->name) == 0)
            call->command = *each;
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
    if (!call->command || !call->command->operand ||
        (call->operand && !strstr(call->command->operand, "...")))
        return bg_fail(err, BARGE_INVALID_INPUT, "unexpected argument %s", bg_quote(argument).text);
    call->operands[call->num_operands++] = argument;
    call->operand = *call->operands;
    return BARGE_OK;
}

static barge_status refuse_option(const cli_command *command, const char *typed, barge_error *err)
{
    bg_nearest nearest = {.typed = typed};
    for (size_t i = 0; i < cli_num_options; i++)
        if (cli_takes(command, &cli_options[i]))
            bg_nearest_offer(&nearest, cli_options[i].name);
    if (nearest.distance > 2)
        return bg_fail(err, BARGE_INVALID_INPUT, "unknown option %s", bg_quote(typed).text);
    return bg_fail(err, BARGE_INVALID_INPUT, "unknown option %s; did you mean --%s?",
                   bg_quote(typed).text, nearest.name);
}

barge_status cli_parse(int argc, char **argv, cli_call *call, barge_error *err)
{
    call->arguments = argv + 1;
    call->interval = 1;
    call->format_options = bg_alloc(argc, sizeof *call->format_options);
    call->operands = bg_alloc(argc, sizeof *call->operands);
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
            return refuse_option(call->command, *at, err);
        } else {
            if (!value && option->kind != CLI_SWITCH && at[1])
                value = *++at;
            if (set_option(call, option, value, err) != BARGE_OK)
                return bg_explain(err, BARGE_INVALID_INPUT, "--%s", option->name);
        }
    }
    if (call->help)
        return BARGE_OK;
    if (!call->command)
        return bg_fail(err, BARGE_INVALID_INPUT, "a command is missing");
    const char *operand = call->command->operand;
    if (call->shuffles && call->version)
        return bg_fail(err, BARGE_INVALID_INPUT, "a shuffle has no --version");
    if (call->shuffles && call->prefix && !*call->prefix)
        return bg_fail(err, BARGE_INVALID_INPUT, "the prefix is empty");
    if (call->operand && call->prefix)
        return bg_fail(err, BARGE_INVALID_INPUT, "give a NAME or --prefix, not both");
    if (operand && *operand != '[' && !call->operand && !call->prefix)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s needs a %.*s", call->command->name,
                       (int)strcspn(operand, "."), operand);
    return BARGE_OK;
}
