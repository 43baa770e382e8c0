/* Sending on credit. The reply to a send may allow more small tables for the same peer, for a short
 * while. Those go through a ring in shared memory, and get no reply. Any thread. */
#ifndef BG_CLIENT_CREDIT_H
#define BG_CLIENT_CREDIT_H

#include "client/caller.h"

/* Makes a COMMIT or SEND_INLINE query that has its id, or sends it on credit if it can. `peer` is
 * the table's first other node, or NULL. It leaves nothing to free. */
barge_status bg_send_or_post(bg_caller *caller, bg_query *query, const char *peer,
                             barge_error *err);

#endif
