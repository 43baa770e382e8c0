/* Decides whether a connection that has shown the key becomes the link to a peer. */
#ifndef BG_NET_LINK_HELLO_H
#define BG_NET_LINK_HELLO_H

#include "net/link/peer.h"

/* For a link that this daemon dials, and whose owner is the bg_peer. */
extern const bg_peer_link_events bg_hello_as_dialler;
/* For a link that it has accepted, and whose owner is the bg_peers. */
extern const bg_peer_link_events bg_hello_as_listener;

#endif
