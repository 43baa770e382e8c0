/* Having the daemon pack a table from this process's own device memory. For this room. */
#ifndef BG_CLIENT_EXPORT_H
#define BG_CLIENT_EXPORT_H

#include "client/caller.h"
#include "table/source.h"

/* On success `*lease` is a reservation that holds the packed table. BARGE_UNSUPPORTED means that
 * the client should pack: the memory is out of the daemon's reach, or `packer` prefers that. */
barge_status bg_pack_in_daemon(bg_caller *caller, const bg_source *source, barge_packer packer,
                               const bg_room_request *room, barge_validation validate,
                               uint64_t *lease, barge_error *err);

#endif
