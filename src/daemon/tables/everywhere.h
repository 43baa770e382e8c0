/* The requests to list and to drop, on this node or on it and all its peers. */
#ifndef BG_DAEMON_TABLES_EVERYWHERE_H
#define BG_DAEMON_TABLES_EVERYWHERE_H

#include "daemon/session/session.h"
#include "daemon/tables/remote_get.h"

barge_status bg_handle_list_or_drop(bg_remote_gets *gets, bg_request *request, barge_error *err);

#endif
