/* The command line: one table of options drives parsing, help, the manual page and completion. */
#ifndef BG_CLI_OPTIONS_H
#define BG_CLI_OPTIONS_H

#include "cli/cli.h"

#define CLI_BARGE_EXTENSION ".barge"
#define CLI_STANDARD "-" /* in place of a file: standard input or output */
#define CLI_DELIMITED_FORMATS "csv tsv"
#define CLI_TEXT_FORMATS CLI_DELIMITED_FORMATS " jsonl json"

typedef enum cli_option_kind {
    CLI_SWITCH,
    CLI_TEXT,
    CLI_PEERS,
    CLI_COUNT,
    CLI_SIZE,
    CLI_TIME,
    CLI_DEVICE,
    CLI_CHOICE, /* one of the words of `value_name` */
    CLI_PAIR, /* NAME=VALUE */
    CLI_DELIMITER,
} cli_option_kind;

typedef struct cli_option {
    const char *name;
    cli_option_kind kind;
    size_t offset; /* of its field in cli_call */
    const char *value_name; /* NULL for a switch */
    const char *help;
    char letter; /* of its short form, or 0 */
    /* If set, the option has no field: it is for the converter, and suits only these formats. */
    const char *formats;
} cli_option;

extern const cli_option cli_options[];
extern const size_t cli_num_options;

/* Whether `word` is in `list`, whose words are separated by spaces, commas or bars. */
bool cli_has_word(const char *list, const char *word);
bool cli_takes(const cli_command *command, const cli_option *option);

/* The two steps of cli_accept, in which any failure is a wrong call. After the first,
 * `call->command` is NULL only in a call for help. The second sets `file`, `stem`, `format` and
 * `compression`, and checks the format's options. Without a `file` the format is Barge's own. */
barge_status cli_parse(int argc, char **argv, cli_call *call, barge_error *err);
barge_status cli_choose_format(cli_call *call, barge_error *err);

/* Fills `inputs`, but for their formats, from the operands of a send. */
barge_status cli_find_inputs(cli_call *call, barge_error *err);
/* The name of the folder in which the user pointed to it. The caller frees that. */
char *cli_folder_name(const cli_input *input);

/* These print to standard output. A call without a command gets the list of commands. */
void cli_print_help(const cli_call *call);
void cli_print_manual(const cli_command *const *commands);
void cli_print_completion(const cli_command *const *commands);

#endif
