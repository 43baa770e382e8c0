/* The first half of a send or a put: memory for a client to pack into, or its table packed here. */
#ifndef BG_DAEMON_TABLES_RESERVE_H
#define BG_DAEMON_TABLES_RESERVE_H

#include "daemon/session/session.h"

barge_status bg_handle_reserve(bg_request *request, barge_error *err);
/* BARGE_UNSUPPORTED tells the client that its memory is out of reach, and it then packs itself. */
barge_status bg_handle_pack(bg_request *request, barge_error *err);

#endif
