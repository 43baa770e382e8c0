/* A client's attempt at a map. It hangs on the request that opened it, so it is aborted when that
 * is cancelled or the client dies. */
#ifndef BG_DAEMON_SHUFFLE_WRITER_H
#define BG_DAEMON_SHUFFLE_WRITER_H

#include "daemon/session/session.h"
#include "daemon/shuffle/shuffler.h"

barge_status bg_handle_shuffle_write(bg_shuffle_node *node, bg_request *request);
barge_status bg_handle_shuffle_prepare(bg_shuffler *shuffler, bg_request *request,
                                       barge_error *err);
barge_status bg_handle_shuffle_put(bg_request *request, barge_error *err);
barge_status bg_handle_shuffle_commit(bg_request *request, barge_error *err);

#endif
