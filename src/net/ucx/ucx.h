/* The UCX context, its settings, and the slabs that are registered with it. Any thread. */
#ifndef BG_NET_UCX_UCX_H
#define BG_NET_UCX_UCX_H

#include "device/share.h"
#include "net/ucx/devices.h"
#include "wire/peer.h"

#include <ucp/api/ucp.h>

typedef struct bg_ucx bg_ucx;

/* It borrows its strings. */
typedef struct bg_ucx_options {
    struct sockaddr_storage listen; /* UCX's TCP ports are on its interface, by default */
    const char *transports; /* as UCX_TLS, or "" */
    const char *devices; /* as UCX_NET_DEVICES, or "" */
    uint16_t port_low, port_high; /* zeros: any port */
} bg_ucx_options;

/* It opens no port yet, and it blocks. The caller closes `*ucx`. */
barge_status bg_ucx_open(const bg_ucx_options *options, bg_ucx **ucx, barge_error *err);
/* After its last worker is destroyed. Accepts NULL. */
void bg_ucx_close(bg_ucx *ucx);

/* For ucx.c, which ends `*context` with ucp_cleanup. It blocks. */
barge_status bg_ucx_start_context(const bg_ucx_options *options, const bg_ucx_devices *devices,
                                  ucp_context_h *context, barge_error *err);
/* The settings that must be equal at both ends of a connection. "" for NULL. */
const char *bg_ucx_terms(const bg_ucx *ucx);

/* Why a channel has no RDMA, in static text, or "" if this daemon was not meant to have any. */
const char *bg_ucx_why_no_rdma(const bg_ucx *ucx);
/* Whether it gives shared memory to nearby peers alone. */
bool bg_ucx_has_nearby(const bg_ucx *ucx);

/* The context for one channel's worker and registrations. Both calls are on the loop's thread. */
bg_ucx *bg_ucx_borrow(bg_ucx *ucx, bool is_nearby);
void bg_ucx_return(bg_ucx *borrowed);

/* For one thread, which destroys it. It blocks. */
barge_status bg_ucx_make_worker(bg_ucx *ucx, ucp_worker_h *worker, barge_error *err);

/* Whether UCX could move this device slab without staging. Both accept NULL for `ucx`. A slab that
 * has failed to register can go neither way. */
bool bg_ucx_can_cuda_ipc(bg_ucx *ucx, const bg_mapping *slab);
bool bg_ucx_can_rdma(bg_ucx *ucx, const bg_mapping *slab);
/* Whether bg_ucx_can_rdma is false only because the slab is not registered yet. Accepts NULL. */
bool bg_ucx_must_try_rdma(bg_ucx *ucx, const bg_mapping *slab);

/* Registers a slab the first time, which blocks. NULL if it cannot be registered. The handle lasts
 * until bg_ucx_forget. */
ucp_mem_h bg_ucx_register(bg_ucx *ucx, const bg_mapping *slab);
/* Whether any thread is doing that now, which can hold up every worker. Accepts NULL. */
bool bg_ucx_is_registering(bg_ucx *ucx);
/* It blocks. This and the next accept NULL for `ucx`. */
void bg_ucx_forget(bg_ucx *ucx, const bg_mapping *slab);
/* Whether there is anything to forget. */
bool bg_ucx_knows(bg_ucx *ucx, const bg_mapping *slab);

/* Registering a host slab for RDMA pins all of its pages, and would fill its holes. So UCX
 * registers the chunks of a slab with holes one by one. These calls are on the loop's thread. */

/* Whether a chunk may register the whole of this host slab. If so, it ends its use when it is done.
 */
bool bg_ucx_begin_use(bg_ucx *ucx, const bg_mapping *slab);
void bg_ucx_end_use(bg_ucx *ucx, const bg_mapping *slab);
/* No use of the slab will begin. Returns whether all have ended. This and the next accept NULL. */
bool bg_ucx_forbid_use(bg_ucx *ucx, const bg_mapping *slab);
/* Undoes that, for the next slab at the same address. */
void bg_ucx_allow_use(bg_ucx *ucx, const bg_mapping *slab);

/* The first time that UCX meets a key of a peer's GPU, it opens the slab to learn whether it can.
 * It keeps the answer for the life of the process, and the slab for that of the endpoint. So it is
 * first shown a probe slab: a small one for each GPU, which holds no table and is never freed.
 *
 * The sender gets that slab's key, which belongs to `ucx` and lasts as long. It blocks. */
barge_status bg_ucx_probe_key(bg_ucx *ucx, bg_device *device, bg_peer_key *key, barge_error *err);
/* At the receiver, on the endpoint's thread; it blocks, and only borrows `key`. It succeeds if UCX
 * will copy from that GPU to `device` by cuda_ipc. */
barge_status bg_ucx_probe_open(ucp_ep_h endpoint, bg_device *device, const bg_peer_key *key,
                               barge_error *err);

/* UCX takes SIGHUP as it loads, and at exit puts back the default action over any later handler.
 * This makes it let go. On the main thread, before the process sets a handler of its own. */
void bg_ucx_release_signal(int number);

#endif
