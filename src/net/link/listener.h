/* Accepts connections, and bounds what strangers can cost. Only for the loop's thread. */
#ifndef BG_NET_LINK_LISTENER_H
#define BG_NET_LINK_LISTENER_H

#include "net/link/peer.h"

typedef struct bg_peer_listener bg_peer_listener;

/* Binds `address`, and writes into it the port that it got. `peers` lasts until it is closed. */
barge_status bg_peer_listener_open(bg_peers *peers, struct sockaddr_storage *address,
                                   bg_peer_listener **opened, barge_error *err);
/* Accepts NULL. */
void bg_peer_listener_close(bg_peer_listener *listener);

#endif
