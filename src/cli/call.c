/* The course of one call, which `barge` and `python -m barge.files` share. */
#include "cli/options.h"
#include "cli/output.h"

#include "base/text.h"

#include <stdlib.h>

cli_exit_status cli_conclude(barge_status status, const barge_error *err)
{
    if (status == BARGE_OK)
        return CLI_DONE;
    fflush(stdout);
    fputs("barge: ", stderr);
    cli_print_line(stderr, err->message);
    return CLI_FAILED;
}

bool cli_accept(int argc, char **argv, cli_call *call, cli_exit_status *ending)
{
    barge_error err;
    barge_status status = cli_parse(argc, argv, call, &err);
    if (status == BARGE_OK && call->help) {
        cli_print_help(call);
        *ending = cli_conclude(cli_flush(&err), &err);
        return false;
    }
    if (status == BARGE_OK && call->command->has_file)
        status = cli_choose_format(call, &err);
    if (status == BARGE_OK)
        return true;
    cli_conclude(status, &err);
    fprintf(stderr, "Try `barge %s%s--help`.\n", call->command ? call->command->name : "",
            call->command ? " " : "");
    *ending = CLI_WRONG_CALL;
    return false;
}

barge_status cli_connect(const cli_call *call, barge_client **client, barge_error *err)
{
    /* A timeout of 0 means not waiting for a table. The daemon's answer still takes a moment. */
    barge_connect_options options = BARGE_CONNECT_OPTIONS;
    options.timeout = call->timeout > 1 ? call->timeout : 1;
    options.interrupted = call->converter ? call->converter->interrupted : NULL;
    return barge_connect(call->socket, &options, client, err);
}

barge_status cli_execute(const cli_call *call, barge_error *err)
{
    barge_client *client = NULL;
    if (!call->command->runs_alone && !call->dry_run)
        BG_TRY(cli_connect(call, &client, err));
    barge_status status = call->command->run(client, call, err);
    barge_close(client);
    return status == BARGE_OK ? cli_flush(err) : status;
}

void cli_end_sent_result(const cli_call *call, barge_ticket *ticket)
{
    if (call->json) {
        cli_json_text(',', "path", barge_ticket_path(ticket));
        puts("}");
        return;
    }
    for (size_t i = 0; i < call->num_to; i++)
        printf("%s%s", i ? ", " : " to ", bg_quote(call->to[i]).text);
    printf(", path %s\n", barge_ticket_path(ticket));
}

void cli_call_free(cli_call *call)
{
    free(call->format_options);
    free(call->stem);
    free((void *)call->operands);
    for (size_t i = 0; i < call->num_inputs; i++)
        free(call->inputs[i].path);
    free(call->inputs);
}
