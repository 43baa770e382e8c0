/* get and recv. */
#ifndef BG_DAEMON_FETCH_H
#define BG_DAEMON_FETCH_H

#include "daemon/session.h"

/* The client has let go of a lease. If that table awaited an acknowledgement, it goes back. */
void bg_fetch_released(bg_session *session, uint64_t lease);

#endif
