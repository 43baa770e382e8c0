/* Transfers from peers: finding them room, checking them, and handing them to their kind. */
#ifndef BG_DAEMON_RECEIVE_H
#define BG_DAEMON_RECEIVE_H

#include "daemon/daemon.h"

/* The `offered` of bg_net_events, whose owner is the daemon. */
void bg_receive_offer(void *daemon, bg_offer *offer);

/* Takes up the offers that were left waiting during a drain. */
void bg_receive_resume(bg_daemon *daemon);

#endif
