/* The command line: one table of options drives parsing, help, the manual page and completion. */
#ifndef BG_CLI_OPTIONS_H
#define BG_CLI_OPTIONS_H

#include "cli/cli.h"

typedef enum cli_option_kind {
    CLI_SWITCH,
    CLI_TEXT,
    CLI_PEERS,
    CLI_COUNT,
    CLI_SIZE,
    CLI_TIME,
    CLI_DEVICE,
} cli_option_kind;

typedef struct cli_option {
    const char *name;
    cli_option_kind kind;
    size_t offset; /* of its field in cli_call */
    const char *value_name; /* "" for a switch */
    const char *help;
    char letter; /* of its short form, or 0 */
} cli_option;

extern const cli_option cli_options[];
extern const size_t cli_num_options;

bool cli_takes(const cli_command *command, const cli_option *option);

/* Fills `call`, which borrows `argv` and reorders it. `call->command` is NULL if none is named. */
barge_status cli_parse(int argc, char **argv, cli_call *call, barge_error *err);
/* Refuses a missing operand or an unknown option, for a call that is not for barge.files. */
barge_status cli_check_call(const cli_call *call, barge_error *err);

/* These print to standard output. A NULL `command` gets the list of commands. */
void cli_print_help(const cli_command *command);
void cli_print_manual(void);
void cli_print_completion(void);

#endif
