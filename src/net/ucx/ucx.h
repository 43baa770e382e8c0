/* The UCX context, its settings, and the slabs that are registered with it. Any thread. */
#ifndef BG_NET_UCX_UCX_H
#define BG_NET_UCX_UCX_H

#include "base/bytes.h"
#include "device/share.h"
#include "net/ucx/ucx_settings.h"

typedef struct bg_ucx bg_ucx;

/* It opens no port yet, and it blocks. The caller closes `*ucx`. */
barge_status bg_ucx_open(const bg_ucx_options *options, bg_ucx **ucx, barge_error *err);
/* After its last worker is destroyed. Accepts NULL. */
void bg_ucx_close(bg_ucx *ucx);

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

/* What a peer's endpoint needs in order to reach a slab. */
typedef struct bg_ucx_key {
    uint64_t address;
    bg_bytes packed;
} bg_ucx_key;

/* Registers a device slab, as above. The key belongs to `ucx`, and lasts until bg_ucx_forget. */
barge_status bg_ucx_key_of(bg_ucx *ucx, const bg_mapping *slab, bg_ucx_key *key, barge_error *err);

/* UCX takes SIGHUP as it loads, and at exit puts back the default action over any later handler.
 * This makes it let go. On the main thread, before the process sets a handler of its own. */
void bg_ucx_release_signal(int number);

#endif
