/* A table that there is no memory to serve goes to its client through the socket, a piece at a
 * time. Otherwise a daemon whose memory and disk are both full could never be emptied. */
#ifndef BG_DAEMON_TABLES_READOUT_H
#define BG_DAEMON_TABLES_READOUT_H

#include "daemon/session/session.h"

barge_status bg_handle_read(bg_request *request, barge_error *err);

#endif
