/* One sent table on its way to all its destinations, and the ticket that tells of it. */
#ifndef BG_DAEMON_CONSIGNMENT_H
#define BG_DAEMON_CONSIGNMENT_H

#include "daemon/session.h"

typedef struct bg_consignment bg_consignment;

/* Copies its arguments, and checks nothing. The daemon counts it as under way from here on. The
 * caller hands it to exactly one of the last three calls below, after which it frees itself. */
bg_consignment *bg_consignment_create(const bg_session *session, const bg_send_request *request,
                                      bg_text_list destinations);

/* These last as long as it does. The peer is its first other node, or NULL. */
const char *bg_consignment_name(const bg_consignment *consignment);
const char *bg_consignment_peer(const bg_consignment *consignment);

/* Its outcome will be told to `session` as ticket `id`, unless the client lets go of that first. */
void bg_consignment_issue_ticket(bg_consignment *consignment, bg_session *session, uint64_t id);

/* Starts to deliver a sealed item, and takes over the caller's pin. */
void bg_consignment_launch(bg_consignment *consignment, bg_item *item);
/* Tells its ticket that it could not be launched. */
void bg_consignment_fail(bg_consignment *consignment, const barge_error *why);
/* It has no ticket, and its client knows that it was not sent. */
void bg_consignment_discard(bg_consignment *consignment);

/* A table's transfer is labelled with its name and the number of versions to keep. */
void bg_put_table_label(bg_writer *out, const char *name, uint64_t keep);
barge_status bg_get_table_label(bg_bytes label, const char **name, uint64_t *keep,
                                barge_error *err);

#endif
