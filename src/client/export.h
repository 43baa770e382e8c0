/* Having the daemon pack a table from this process's own device memory. Any thread. */
#ifndef BG_CLIENT_EXPORT_H
#define BG_CLIENT_EXPORT_H

#include "client/caller.h"
#include "table/source.h"

/* The caller has filled `request` up to `peer`, and `validates_fully`. On success `*lease` holds
 * the packed table. BARGE_UNSUPPORTED means that the client should pack: the memory is out of the
 * daemon's reach, or `packer` prefers that. */
barge_status bg_pack_in_daemon(bg_caller *caller, const bg_source *source, barge_packer packer,
                               bg_pack_request request, uint64_t *lease, barge_error *err);

#endif
