/* Leases, and the socket that they hang on. A holder outlives its session, and ends when every
 * process that had its socket has closed it. */
#ifndef BG_DAEMON_HOLDER_H
#define BG_DAEMON_HOLDER_H

#include "daemon/session.h"

typedef struct bg_holder bg_holder;

/* Takes over `fd`, unless it returns NULL. The holder frees itself. */
bg_holder *bg_holder_open(bg_daemon *daemon, bg_session *session, int fd);
/* Its session is ending. */
void bg_holder_detach(bg_holder *holder);
/* Acts on the releases that the client has sent so far. */
void bg_holder_catch_up(bg_holder *holder);
/* When the daemon stops, after the sessions have ended. */
void bg_holders_close(bg_daemon *daemon);

/* Leases a pinned item for the client to fill or commit, takes over the pin, and replies with the
 * grant. */
void bg_reply_reservation(bg_session *session, uint64_t id, bg_item *item);
/* Ends such a lease, and hands its pin to the caller. */
barge_status bg_take_reservation(bg_session *session, uint64_t lease_id, bg_item **item,
                                 barge_error *err);

/* Leases a pinned, sealed item, takes over the pin, and replies with a bg_delivery. Of `delivery`
 * the caller sets `version` and `is_private`, and may set `manifest`, and `is_inline` to allow a
 * small table to be copied instead. */
void bg_reply_table(bg_session *session, uint64_t id, bg_item *item, bg_delivery delivery);

/* Ends a lease that the client has not used, if there is one. */
void bg_holder_cancel(bg_holder *holder, uint64_t lease_id);
bool bg_holder_has_lease(const bg_holder *holder, uint64_t lease_id);

/* Tells the clients that have mapped a slab that it is going. */
void bg_holders_retire(bg_daemon *daemon, bg_slab *slab);

bg_handler bg_handle_map_slab;

#endif
