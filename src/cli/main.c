#include "base/checked.h"
#include "cli/options.h"
#include "cli/output.h"

#include <locale.h>
#include <stdio.h>

#define QUICK 10.0
#define PATIENT BARGE_DEFAULT_TIMEOUT

const cli_command cli_commands[] = {
    {"send", "FILE", "to name keep device json timeout",
     "Send a file as a table, and wait for delivery.", cli_send, PATIENT,
     .is_for_python = cli_send_is_for_python},
    {"recv", "NAME", "output json timeout", "Move the oldest table of a name into a file.",
     cli_recv, PATIENT, .is_for_python = cli_recv_is_for_python},
    {"ls", "[NAME]", "json timeout", "List the tables on this node.", cli_ls, QUICK},
    {"show", "NAME", "version json timeout", "Describe the newest table of a name.", cli_show,
     QUICK},
    {"rm", "NAME", "version json timeout", "Remove the tables of a name.", cli_rm, QUICK},
    {"status", "", "json timeout", "Report on the daemon and its peers.", cli_status, QUICK},
    {"top", "", "count interval json timeout", "Watch memory, traffic and tables; q quits.",
     cli_top, QUICK},
    {"bench", "PEER", "size count device json timeout", "Measure the speed of delivery to a peer.",
     cli_bench, PATIENT},
    {"doctor", "", "config json timeout", "Check this node, and say how to mend what is wrong.",
     cli_doctor, QUICK, .runs_alone = true},
    {"drain", "", "resume json timeout", "Refuse new tables, and wait for those under way.",
     cli_drain, PATIENT},
    {"keygen", "[FILE]", "output force", "Write a new cluster key to a file, or print one.",
     cli_keygen, .runs_alone = true},
};

const size_t cli_num_commands = BG_COUNT_OF(cli_commands);

barge_status cli_connect(const cli_call *call, barge_client **client, barge_error *err)
{
    /* A timeout of 0 means not waiting for a table. The daemon's answer still takes a moment. */
    barge_connect_options options = BARGE_CONNECT_OPTIONS;
    options.timeout = call->timeout > 1 ? call->timeout : 1;
    return barge_connect(call->socket, &options, client, err);
}

static bool answer_query(const char *argument)
{
    if (strcmp(argument, "--version") == 0)
        puts("barge " BARGE_VERSION);
    else if (strcmp(argument, "help") == 0)
        cli_print_help(NULL);
    else if (strcmp(argument, "--help=man") == 0)
        cli_print_manual();
    else if (strcmp(argument, "--help=bash") == 0)
        cli_print_completion();
    else
        return false;
    return true;
}

static barge_status run(const cli_call *call, barge_error *err)
{
    barge_client *client = NULL;
    if (!call->command->runs_alone)
        BG_TRY(cli_connect(call, &client, err));
    barge_status status = call->command->run(client, call, err);
    barge_close(client);
    return status;
}

static int fail(int exit_status, const cli_call *call, const barge_error *err)
{
    fflush(stdout);
    fputs("barge: ", stderr);
    cli_print_message(stderr, err->message);
    if (exit_status == CLI_WRONG_CALL)
        fprintf(stderr, "\nTry `barge %s%s--help`.", call->command ? call->command->name : "",
                call->command ? " " : "");
    fputs("\n", stderr);
    return exit_status;
}

static int dispatch(int argc, char **argv, cli_call *call, barge_error *err)
{
    if (argc == 2 && answer_query(argv[1]))
        return CLI_DONE;
    if (cli_parse(argc, argv, call, err) != BARGE_OK)
        return CLI_WRONG_CALL;
    if (call->help) {
        cli_print_help(call->command);
        return CLI_DONE;
    }
    if (call->command && call->command->is_for_python && call->command->is_for_python(call)) {
        cli_run_python(call, err);
        return CLI_FAILED;
    }
    if (cli_check_call(call, err) != BARGE_OK)
        return CLI_WRONG_CALL;
    return run(call, err) == BARGE_OK ? CLI_DONE : CLI_FAILED;
}

int main(int argc, char **argv)
{
    static cli_call call;
    barge_error err = {0};
    setlocale(LC_CTYPE, "C.UTF-8"); /* names are UTF-8, and columns are aligned by their width */
    int exit_status = dispatch(argc, argv, &call, &err);
    if (exit_status == CLI_DONE && cli_flush(&err) != BARGE_OK)
        exit_status = CLI_FAILED;
    return exit_status == CLI_DONE ? CLI_DONE : fail(exit_status, &call, &err);
}
