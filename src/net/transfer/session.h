/* Puts the modules below together, for the daemon, for each peer and for each link, and hands each
 * message to the module that it is meant for. Only for net.c, on the loop's thread. */
#ifndef BG_NET_TRANSFER_SESSION_H
#define BG_NET_TRANSFER_SESSION_H

#include "net/transfer/inbox.h"
#include "net/transfer/outbox.h"

struct bg_net {
    bg_self self;
    bg_peers peers;
    bg_carriers carriers;
    bg_net_receiver receiver;
    /* Two pools, or two daemons could each fill theirs with buffers that wait for the other. */
    bg_staging outbound, inbound;
    void (*peer_changed)(void *owner, const char *peer, uint64_t incarnation, bool is_up);
    bg_peer_listener *listener;
    bg_directory *directory;
    void (*stopped)(void *owner);
};

/* What is kept of a peer from one link to the next. Every bg_peer is the start of one. */
typedef struct bg_peer_state {
    bg_peer peer;
    bg_ucx_history history;
    bg_outbox outbox;
    bg_intake intake;
    bg_list inboxes; /* one for each recent incarnation; the newest last */
} bg_peer_state;

/* What is kept of one link. It is that link's `owner`, and is freed with it. */
typedef struct bg_peer_session {
    bg_carrier carrier;
    bg_sending sending;
    bg_receiving receiving;
} bg_peer_session;

static inline bg_peer_state *bg_peer_state_of(const bg_peer *peer)
{
    return BG_CONTAINER(peer, bg_peer_state, peer);
}

/* NULL if the peer has no link. */
static inline bg_peer_session *bg_peer_session_of(const bg_peer *peer)
{
    return peer->link ? peer->link->owner : NULL;
}

/* Once UCX is open: gives the net's parts the callbacks through which they reach each other. */
void bg_peer_sessions_connect(bg_net *net);

#endif
