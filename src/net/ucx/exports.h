/* This daemon's slabs that peers open for cuda_ipc, and the end of any slab's use by UCX. Freeing
 * cudaMalloc memory that another process has open is undefined, and gives none of it back, so such
 * a slab is forgotten only once each peer has closed it or lost its link. Loop's thread. */
#ifndef BG_NET_UCX_EXPORTS_H
#define BG_NET_UCX_EXPORTS_H

#include "net/ucx/carrier.h"

/* The number by which the peer knows `slab` until it is forgotten. */
uint64_t bg_export_id(bg_carrier *carrier, const bg_mapping *slab);
void bg_exports_heard(bg_carrier *carrier, const bg_peer_message *message);
void bg_exports_link_down(bg_carrier *carrier);
/* See bg_net_forget_slab. */
bool bg_exports_forget(bg_carriers *all, const bg_mapping *slab, void (*done)(void *arg),
                       void *arg);

#endif
