/* get and recv. A table that is received stays in its name, claimed, until the client confirms that
 * it has it. So a client that times out, is interrupted or dies on the way loses nothing. */
#ifndef BG_DAEMON_TABLES_FETCH_H
#define BG_DAEMON_TABLES_FETCH_H

#include "daemon/session/session.h"
#include "daemon/tables/remote_get.h"

barge_status bg_handle_fetch(bg_remote_gets *gets, bg_request *request, barge_error *err);
/* Each of them is answered as a fetch is, under the request's id and those that follow it. */
barge_status bg_handle_fetch_many(bg_remote_gets *gets, bg_request *request, barge_error *err);
barge_status bg_handle_confirm(bg_request *request);
barge_status bg_handle_ack(bg_request *request, barge_error *err);

/* The table of a fetch whose client was told to read it, borrowed; or NULL. */
bg_stored_table *bg_fetch_readable(const bg_session *session, uint64_t id);

#endif
