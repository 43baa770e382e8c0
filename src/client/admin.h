/* What the `barge` command asks of a daemon, and the public interface does not offer. */
#ifndef BG_CLIENT_ADMIN_H
#define BG_CLIENT_ADMIN_H

#include "client/connection.h"
#include "wire/request.h"

/* Peers drop every table that this connection sends them from now on. BARGE_UNSUPPORTED if the
 * daemon is too old for that. */
barge_status bg_begin_trials(barge_client *client, barge_error *err);

/* How far the ticket's table has gone to its peers; or with no ticket, how far the next table has
 * come to the name. It waits only a moment for the daemon. Any thread. */
barge_status bg_ask_progress(barge_client *client, const barge_ticket *ticket, const char *name,
                             bg_progress *progress, barge_error *err);

#endif
