/* A peer's slabs that this daemon has open for cuda_ipc. Opening one proves that UCX can: where it
 * cannot, it silently copies through the host. The driver counts the opens of a handle, so while a
 * slab is open here, UCX's own open and close of it map and unmap nothing. Loop's thread. */
#ifndef BG_NET_UCX_IMPORTS_H
#define BG_NET_UCX_IMPORTS_H

#include "net/ucx/carrier.h"

/* How opening the peer's slab on `device` went, which lasts until the loop next runs. NULL while
 * that is under way, at whose end the carrier's `wake` is called. The channel must be ready. */
const barge_error *bg_import_open(bg_carrier *carrier, uint64_t id, bg_device *device);
bool bg_imports_are_opening(const bg_carrier *carrier);
void bg_imports_heard(bg_carrier *carrier, const bg_peer_message *message);
/* Closes the peer's slabs, if the link has ended and so have its channels. */
void bg_imports_close_if_over(bg_carrier *carrier);

#endif
