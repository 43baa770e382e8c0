/* Trying peers with made-up data. */
#ifndef BG_CLI_TRIAL_H
#define BG_CLI_TRIAL_H

#include "cli/cli.h"

#define CLI_TRIAL_SIZE (256 << 10)

/* One column of `size` bytes on `device`. The caller frees `*data`. */
barge_status cli_make_data(uint64_t size, barge_device device, barge_data **data, barge_error *err);

typedef struct cli_trial {
    barge_ticket *ticket; /* only while it is under way */
    barge_error error;
    char path[32]; /* "" unless it was delivered */
} cli_trial;

/* Sends each peer a table that is large enough to need UCX, which may fail while the link is up.
 * It gives one for each row of `peers`; that of a peer which is down is all zeros. The caller frees
 * them. Afterwards `client` is unfit for sending, since peers drop its tables. */
cli_trial *cli_try_peers(barge_client *client, const barge_report *peers, double timeout);

#endif
