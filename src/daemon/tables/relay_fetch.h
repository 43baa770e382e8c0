/* Filling a broadcast table from the destinations before this one, and relaying it meanwhile.
 *
 * The sender offers the table to every destination as usual, so order, versions and each one's
 * result are as for any send. Only the bytes take the route. Each destination picks its own relay,
 * and moves further up the route if that one fails, stalls or is slow. */
#ifndef BG_DAEMON_TABLES_RELAY_FETCH_H
#define BG_DAEMON_TABLES_RELAY_FETCH_H

#include "daemon/tables/relay.h"

typedef struct bg_relay_fetch bg_relay_fetch;

/* `path` is that of the last part; or NULL if the table must be taken from its sender, into other
 * memory. The fetch is gone after this. */
typedef void bg_relay_fetch_done(void *owner, const char *path);

/* Pins `table` for as long as it needs it, and borrows `route` and `sender` until its end. `done`
 * is never called inside this call. Returns NULL if the route has relays, but this node reaches
 * none. */
bg_relay_fetch *bg_relay_fetch_start(bg_relays *relays, const bg_route *route, const char *sender,
                                     bg_stored_table *table, bg_relay_fetch_done *done,
                                     void *owner);
/* How many bytes of the table are there. */
uint64_t bg_relay_fetch_bytes_filled(const bg_relay_fetch *fetch);
/* Before `done`, which will then not be called. Accepts NULL. */
void bg_relay_fetch_cancel(bg_relay_fetch *fetch);

/* For offers of kind BG_TRANSFER_PART, as in bg_offer_handler. Their owner is the bg_relays. */
barge_status bg_admit_part(void *relays, const bg_offer *offer, bg_device **device,
                           barge_error *err);
void bg_deliver_part(void *relays, bg_offer *offer, bg_stored_table *bytes);

void bg_relay_fetches_peer_down(bg_relays *relays, const char *peer);

#endif
