/* Serving the bytes of a broadcast table, a part at a time, to the destinations further down its
 * route. Its sender does that, and so does each destination while the table is still arriving. */
#ifndef BG_DAEMON_TABLES_RELAY_H
#define BG_DAEMON_TABLES_RELAY_H

#include "daemon/session/service.h"

/* Zeros and a service make the set. It outlives the loop. */
typedef struct bg_relays {
    bg_service *service;
    bg_map by_broadcast;
    bg_list all;
    uint64_t last_serial;
    bg_map fetches; /* see relay_fetch.h */
    bg_list fetch_list;
} bg_relays;

typedef struct bg_relay bg_relay;

/* Never the same twice, on any node. */
bg_relay_id bg_relay_new_id(bg_relays *relays);

/* Keeps a reference to the table, and serves what is not missing. The caller hands the result to
 * bg_relay_close or bg_relay_linger. */
bg_relay *bg_relay_open(bg_relays *relays, bg_relay_id broadcast, bg_stored_table *table);
/* Due when fewer bytes of the table are missing. */
void bg_relay_advance(bg_relay *relay);
/* Whether any part has been asked for. */
bool bg_relay_has_begun(const bg_relay *relay);
/* The end of the furthest part that it has delivered. */
uint64_t bg_relay_bytes_served(const bg_relay *relay);
/* Tells those who wait for parts to look elsewhere. Accepts NULL. */
void bg_relay_close(bg_relay *relay);
/* For a whole table: it closes by itself once its last part is taken, or nobody asks any more. */
void bg_relay_linger(bg_relay *relay);

/* Ends an offer of kind BG_TRANSFER_PART_REQUEST. */
void bg_relay_serve(bg_relays *relays, bg_offer *offer);
/* Stops sending to a peer whose link has broken. It will ask again, here or elsewhere. */
void bg_relays_peer_down(bg_relays *relays, const char *peer);
/* Closes those that linger, so that the loop can end. */
void bg_relays_stop(bg_relays *relays);

#endif
