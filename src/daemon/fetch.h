/* get and recv. */
#ifndef BG_DAEMON_FETCH_H
#define BG_DAEMON_FETCH_H

#include "daemon/session.h"

/* The client has let go of a lease. If that table awaited an acknowledgement, it goes back. */
void bg_fetch_released(bg_session *session, uint64_t lease);

/* The table of a fetch whose client was told to read it, borrowed; or NULL. */
bg_item *bg_fetch_readable(const bg_session *session, uint64_t id);

#endif
