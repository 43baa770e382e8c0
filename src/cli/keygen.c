/* keygen. */
#include "cli/cli.h"

#include "net/link/key.h"

#include <stdio.h>
#include <unistd.h>

static barge_status run_keygen(barge_client *client __attribute__((unused)), const cli_call *call,
                               barge_error *err)
{
    const char *path = call->output ? call->output : call->operand;
    if (path && !call->force && access(path, F_OK) == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s already exists; --force replaces it", path);
    if (path)
        return bg_key_file_create(
            path, call->force ? BG_KEY_REPLACE_EXISTING : BG_KEY_REFUSE_EXISTING, err);
    char key[BG_KEY_TEXT_SIZE];
    BG_TRY(bg_key_generate(key, err));
    puts(key);
    return BARGE_OK;
}

const cli_command cli_keygen = {.name = "keygen",
                                .operand = "[FILE]",
                                .options = "output force",
                                .summary = "Write a new cluster key to a file, or print one.",
                                .run = run_keygen,
                                .runs_alone = true};
