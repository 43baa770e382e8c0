/* Which format the file of a send or recv has, and which options suit it. Any thread. */
#ifndef BG_CLI_FORMATS_H
#define BG_CLI_FORMATS_H

#include "cli/cli.h"

#define CLI_BARGE_EXTENSION ".barge"

/* Sets the call's `file`, `stem`, `format` and `compression`, and checks the options of the
 * format. Without a `file` the format is Barge's own. Any failure is a wrong call. */
barge_status cli_choose_format(cli_call *call, barge_error *err);

#endif
