/* Which producers of streams are alive. A client makes a name present until it cancels that request
 * or goes, and a client of any node may ask for it. */
#ifndef BG_DAEMON_TABLES_PRESENCE_H
#define BG_DAEMON_TABLES_PRESENCE_H

#include "daemon/session/session.h"
#include "daemon/tables/remote_get.h"

barge_status bg_handle_be_present(bg_request *request, barge_error *err);
barge_status bg_handle_find_present(bg_remote_gets *gets, bg_request *request, barge_error *err);

#endif
