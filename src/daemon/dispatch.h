/* Which part of the daemon serves which request, and which kind of transfer. */
#ifndef BG_DAEMON_DISPATCH_H
#define BG_DAEMON_DISPATCH_H

#include "daemon/parts.h"

/* The `dispatch` of the daemon's sessions. */
barge_status bg_dispatch_request(bg_sessions *sessions, bg_request *request, barge_error *err);

/* The events of the daemon's net. They borrow the daemon. */
bg_net_events bg_dispatch_net_events(bg_daemon *daemon);

#endif
