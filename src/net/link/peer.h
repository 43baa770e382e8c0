/* The table of peers, and how they get into it: peer.c dials them, listener.c accepts them, hello.c
 * greets them, and directory.c finds them. Every call and callback is on the loop's thread. */
#ifndef BG_NET_LINK_PEER_H
#define BG_NET_LINK_PEER_H

#include "base/map.h"
#include "net/link/link.h"

typedef struct bg_peers bg_peers;
typedef struct bg_peer_listener bg_peer_listener;
typedef struct bg_directory bg_directory;

/* A peer that is removed is only unlisted: it may dial in again, and what it has delivered must
 * still be known then. */
typedef struct bg_peer {
    bg_link in_peers;
    bg_peers *peers;
    char *name;
    char address[BG_ADDRESS_TEXT_SIZE];
    bool is_listed;
    enum { BG_DIALS_IN, BG_ANNOUNCED, BG_ADDED } origin;
    uint64_t announced_in; /* the last scan of the directory that had it */

    bg_peer_link *link; /* that is up, or has only just broken */
    bg_peer_link *dialling;
    struct bg_host_lookup *lookup;
    bg_timer redial;
    bg_call tidying;
    unsigned failed_dials, key_attempt;
    char problem[BG_PROBLEM_SIZE]; /* why it has no link */

    /* From its last hello. */
    uint64_t incarnation, serial, features;
    bool is_same_host;
    char version[32];

    /* Kept by those who use its link. */
    size_t num_transfers, num_waiting; /* that are not released; that are not done */
    uint64_t bytes_sent, bytes_received;
    char path[BG_PATH_SIZE];
} bg_peer;

typedef struct bg_peers_events {
    /* The owner allocates each peer, zeroed, so that it can keep its own state beside it. */
    bg_peer *(*make)(bg_peers *peers);
    void (*free)(bg_peer *peer);
    /* The owner takes `peer->link` over, and calls bg_peer_unlinked when that has ended. */
    void (*linked)(bg_peer *peer, const bg_peer_hello *hello);
    /* A connection has shown the key, and would be that lane. The owner takes or abandons it. */
    void (*joined)(bg_peers *peers, bg_peer_link *connection, uint64_t lane);
} bg_peers_events;

/* Its owner fills the first group, and zeroes the rest. */
struct bg_peers {
    bg_self *self;
    const bg_peers_events *events;
    bg_tls tls;
    const char *ucx_terms; /* for the hello */
    bool has_directory; /* a name that is unknown now may still be announced */

    bg_list all;
    bg_map by_name;
    bg_peer **listed; /* those that users see */
    size_t num_listed, listed_capacity;
    bg_list strangers; /* links that were accepted and have not said hello; the oldest first */
    bg_time next_stranger_warning;
};

/* Frees every peer and closes `tls`, once no link is left. */
void bg_peers_close(bg_peers *peers);

barge_status bg_peer_check_name(const char *name, barge_error *err);
bg_peer *bg_peer_find(const bg_peers *peers, const char *name);
/* Makes an unlisted one if there is none. The table owns it. */
bg_peer *bg_peer_get(bg_peers *peers, const char *name);
/* Lists it, and keeps a link to `address` from now on. */
void bg_peer_keep_linked(bg_peer *peer, const bg_address *address);
/* A new connection to the peer at that address, or NULL with errno set. */
bg_peer_link *bg_peer_dial(bg_peer *peer, const struct sockaddr_storage *to,
                           const bg_peer_link_events *events, void *owner);
void bg_peer_stop_dialling(bg_peer *peer);
/* Cuts a long backoff short, because a transfer waits. */
void bg_peer_hurry(bg_peer *peer);
/* Unlists it, and breaks its link. */
void bg_peer_remove(bg_peer *peer);
/* Frees it later, if it was only ever a name that transfers waited for. */
void bg_peer_tidy(bg_peer *peer);

/* Binds `address`, and writes into it the port that it got. `peers` lasts until it is closed. */
barge_status bg_peer_listener_open(bg_peers *peers, struct sockaddr_storage *address,
                                   bg_peer_listener **opened, barge_error *err);
/* Accepts NULL. */
void bg_peer_listener_close(bg_peer_listener *listener);

/* Writes this daemon's card, which blocks, and from then on adds the others' to `peers`. */
barge_status bg_directory_open(bg_peers *peers, const char *folder, const bg_address *own,
                               bg_directory **opened, barge_error *err);
/* Once the daemon is stopping: removes the card, and frees the directory later. Accepts NULL. */
void bg_directory_close(bg_directory *directory);

/* In hello.c: for a link that this daemon dials, whose owner is the bg_peer, and for one that it
 * has accepted, whose owner is the bg_peers. */
extern const bg_peer_link_events bg_hello_as_dialler, bg_hello_as_listener;

/* What became of a link. The first calls the table's owner. */
void bg_peer_linked(bg_peer *peer, bg_peer_link *link, const bg_peer_hello *hello);
void bg_peer_unlinked(bg_peer *peer);
void bg_peer_dial_ended(bg_peer_link *link);

#endif
