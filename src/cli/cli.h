/* The `barge` command: a call, and the subcommands that run it. One thread at a time uses a call.
 *
 * Files other than .barge need pyarrow. For those, `barge` becomes `python -m barge.files`, whose
 * extension links this same send and recv and gives them a converter. */
#ifndef BG_CLI_CLI_H
#define BG_CLI_CLI_H

#include "base/bytes.h"

#include <barge/barge.h>

typedef enum cli_exit_status { CLI_DONE = 0, CLI_FAILED = 1, CLI_WRONG_CALL = 2 } cli_exit_status;

#define CLI_MAX_DESTINATIONS 1024
/* A delivery is waited for this much longer than its deadline, so that the user sees the delivery's
 * own failure, which names the cause. */
#define CLI_GRACE_SECONDS 5.0
#define CLI_SHORT_TIMEOUT 10.0 /* the default of commands that only ask the daemon something */

/* An option that only the converter acts on. A switch has the value "". */
typedef struct cli_format_option {
    const struct cli_option *option;
    const char *value;
} cli_format_option;

/* One file of a send. */
typedef struct cli_input {
    char *path;
    size_t root_size; /* of the start of `path` that the user typed */
    uint64_t size; /* 0 if it is unknown */
    const char *format, *compression; /* the first is NULL for a .barge file */
} cli_input;

typedef struct cli_piece {
    barge_table *table;
    double share; /* of its input, up to its own end */
    bool is_last;
} cli_piece;

typedef struct cli_totals {
    uint64_t rows;
    uint32_t columns;
} cli_totals;

/* Reads and writes the call's file where that is no .barge file. Its errors give only the cause. */
typedef struct cli_converter {
    /* As cli_read_piece. Each input is read to its last piece before the next. */
    barge_status (*read)(void *context, const cli_input *input, uint64_t whole_limit,
                         cli_piece *piece, barge_error *err);
    /* Borrows a host table and the file's descriptor. */
    barge_status (*write)(void *context, barge_table *table, int fd, barge_error *err);
    /* Takes over `batches`. */
    barge_status (*write_batches)(void *context, struct ArrowArrayStream *batches, int fd,
                                  cli_totals *totals, barge_error *err);
    bool (*interrupted)(void *unused); /* as in barge_connect_options */
    void *context;
} cli_converter;

/* One call. The program sets the first two members, and cli_accept the rest. Strings are borrowed
 * from the program's arguments, and are NULL where absent. */
typedef struct cli_call {
    const struct cli_command *const *commands; /* all that the program has; a NULL ends them */
    const cli_converter *converter; /* NULL outside Python */

    const struct cli_command *command;
    char **arguments; /* all but the subcommand; a NULL ends them */
    const char *operand; /* the first of `operands` */
    const char **operands;
    size_t num_operands;
    const char *socket, *name, *output, *config, *prefix;
    const char *to[CLI_MAX_DESTINATIONS];
    size_t num_to;
    uint64_t keep, version, max_depth, producers, count, size;
    double timeout, interval, ttl, deadline;
    barge_device device;
    bool json, force, resume, dry_run, durable, everywhere, shuffles, help;

    /* The file of send or recv. `format` is NULL for a .barge file. */
    const char *file, *format, *compression;
    char *stem;
    cli_input *inputs; /* of a send, whose `file` is the first of them that has a format */
    size_t num_inputs, input_capacity;
    bool is_stream, has_many;
    cli_format_option *format_options;
    size_t num_format_options;
} cli_call;

typedef struct cli_command {
    const char *name;
    const char *operand; /* "NAME", "[NAME]" if it is optional, "FILE..." for several, or NULL */
    const char *options; /* their names, between spaces */
    const char *summary;
    /* Borrows `client`, which is NULL if the command runs alone or the call is a dry run. */
    barge_status (*run)(barge_client *client, const cli_call *call, barge_error *err);
    double timeout; /* its default */
    bool runs_alone; /* it needs no daemon */
    bool has_file; /* it reads or writes a table's file */
} cli_command;

extern const cli_command cli_send, cli_recv, cli_ls, cli_show, cli_rm, cli_status, cli_top,
    cli_bench, cli_doctor, cli_drain, cli_keygen;

/* Parses and checks the arguments, which it reorders. Returns false, with the exit status, if it
 * has printed help or refused the call. Either way the caller frees `call` with cli_call_free. */
bool cli_accept(int argc, char **argv, cli_call *call, cli_exit_status *ending);
void cli_call_free(cli_call *call);
/* Connects if the command needs the daemon, and runs it. A call with a format needs a converter. */
barge_status cli_execute(const cli_call *call, barge_error *err);
/* Replaces this process with `python -m barge.files`, so it returns only on failure. */
barge_status cli_run_python(const cli_call *call, barge_error *err);
/* Prints the error of a failure, and returns the exit status. */
cli_exit_status cli_conclude(barge_status status, const barge_error *err);

/* The shuffles that the call names, as barge_list_shuffles gives them. Unless the call is for
 * shuffles alone, a daemon that is too old leaves `*list` as it was. The caller frees it. */
barge_status cli_list_shuffles(barge_client *client, const cli_call *call, barge_report **list,
                               barge_error *err);
/* `show` and `rm`, for a call that names no table. */
barge_status cli_show_shuffle(barge_client *client, const cli_call *call, barge_error *err);
barge_status cli_remove_shuffles(barge_client *client, const cli_call *call, barge_error *err);

/* Ends the JSON object, or the line, of a send's result. */
void cli_end_sent_result(const cli_call *call, barge_ticket *ticket);

/* The caller closes `*client`. */
barge_status cli_connect(const cli_call *call, barge_client **client, barge_error *err);

/* Runs `arguments`, which a NULL ends, and appends what it prints on both streams, then a NUL.
 * Returns its wait status, which is 0 on success, or -1 if it could not be started. */
int cli_run_child(const char *const *arguments, bg_writer *output);

#endif
