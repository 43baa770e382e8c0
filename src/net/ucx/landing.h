/* Over TCP and shared memory, UCX copies each fragment from a buffer of its own to its place. This
 * datatype makes that copy go past the caches. It belongs to a channel's thread. */
#ifndef BG_NET_UCX_LANDING_H
#define BG_NET_UCX_LANDING_H

#include <ucp/api/ucp.h>

/* Its buffer is one bg_chunk. The caller gives it to ucp_dt_destroy. */
ucs_status_t bg_landing_type_create(ucp_datatype_t *type);

#endif
