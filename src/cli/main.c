#include "cli/options.h"
#include "cli/output.h"

#include <locale.h>
#include <signal.h>

static const cli_command *const commands[] = {&cli_send,   &cli_recv,   &cli_ls,     &cli_show,
                                              &cli_rm,     &cli_status, &cli_top,    &cli_bench,
                                              &cli_doctor, &cli_drain,  &cli_keygen, NULL};

static bool answer_query(const char *argument, const cli_call *call)
{
    if (strcmp(argument, "--version") == 0)
        puts("barge " BARGE_VERSION);
    else if (strcmp(argument, "help") == 0)
        cli_print_help(call);
    else if (strcmp(argument, "--help=man") == 0)
        cli_print_manual(commands);
    else if (strcmp(argument, "--help=bash") == 0)
        cli_print_completion(commands);
    else
        return false;
    return true;
}

int main(int argc, char **argv)
{
    static cli_call call = {.commands = commands};
    barge_error err = {0};
    cli_exit_status ending;
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, no child's exit status could be read */
    setlocale(LC_CTYPE, "C.UTF-8"); /* names are UTF-8, and columns are aligned by their width */
    if (argc == 2 && answer_query(argv[1], &call))
        return cli_conclude(cli_flush(&err), &err);
    if (!cli_accept(argc, argv, &call, &ending))
        return ending;
    return cli_conclude(call.format ? cli_run_python(&call, &err) : cli_execute(&call, &err), &err);
}
