/* The first time that UCX meets a key of a peer's GPU, it opens the slab to learn whether it can.
 * It keeps the answer for the life of the process, and the slab for that of the endpoint. So it is
 * first shown a probe slab: a small one for each GPU, which holds no table and is never freed. */
#ifndef BG_NET_UCX_PROBE_SLAB_H
#define BG_NET_UCX_PROBE_SLAB_H

#include "net/ucx/ucx.h"

/* At the sender, on any thread; it blocks. The key belongs to `ucx`, and lasts as long. */
barge_status bg_probe_slab_key(bg_ucx *ucx, bg_device *device, bg_ucx_key *key, barge_error *err);

/* At the receiver, on the endpoint's thread; it blocks, and only borrows `key`. It succeeds if UCX
 * will copy from that GPU to `device` by cuda_ipc. */
barge_status bg_probe_slab_open(ucp_ep_h endpoint, bg_device *device, const bg_ucx_key *key,
                                barge_error *err);

#endif
