/* One sent table on its way to all its destinations, and the ticket that tells of it. */
#ifndef BG_DAEMON_TABLES_SEND_H
#define BG_DAEMON_TABLES_SEND_H

#include "daemon/session/session.h"
#include "daemon/tables/relay.h"

typedef struct bg_send bg_send;

/* What all sends share. Zeros and `relays` make one, and it outlives the loop. */
typedef struct bg_sends {
    bg_relays *relays;
    bg_map backlogs;
    bg_list durable; /* those that may yet be offered, by their serial numbers */
    uint64_t last_serial;
    bg_list waiting_here; /* for a place in a name of this node */
} bg_sends;

/* Fails those that wait for this node. The net ends the others. */
void bg_sends_stop(bg_sends *sends);

/* Copies the request's arguments, and checks nothing. The daemon counts it as under way from here
 * on. The caller hands it to exactly one call that launches, fails or discards it, and it then
 * frees itself.
 */
bg_send *bg_send_create(bg_sends *sends, const bg_request *request);

/* These last as long as it does. The peer is its first other node, or NULL. */
const char *bg_send_name(const bg_send *send);
const char *bg_send_peer(const bg_send *send);

/* Its outcome will be told to the requester, unless the client lets go of the ticket first. */
void bg_send_issue_ticket(bg_send *send, bg_requester to);

/* Starts to deliver a sealed table, and takes over the caller's pin. */
void bg_send_launch(bg_send *send, bg_stored_table *table);
/* Tells its ticket that it could not be launched. */
void bg_send_fail(bg_send *send, const barge_error *why);
/* It has no ticket, and its client knows that it was not sent. */
void bg_send_discard(bg_send *send);

/* Of the ticket that the request names, to all its peers together. */
bg_progress bg_send_progress(const bg_request *request);

/* Launches a send to one peer while its client is still packing the table. Unless it is committed,
 * it ends unheard of: when it fails, when the lease is cancelled, or when the client stalls. */
void bg_send_launch_early(bg_send *send, bg_stored_table *table, bg_requester lease);
/* NULL if there is none, or it has ended. */
bg_send *bg_send_find_early(const bg_session *session, uint64_t lease);
/* So many bytes at the start of its table are final. */
void bg_send_advance(bg_send *send, uint64_t packed);
/* They all are, and it goes on as any other send. */
void bg_send_commit(bg_send *send);

barge_status bg_handle_ticket_retry(bg_request *request, barge_error *err);
barge_status bg_handle_ticket_cancel(bg_request *request);

#endif
