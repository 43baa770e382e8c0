#include "net/ucx/probe_slab.h"

#include "base/list.h"

#include <pthread.h>

typedef struct probe_slab {
    bg_link link;
    bg_mapping mapping;
} probe_slab;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bg_list slabs;

/* With the lock held. */
static barge_status find_or_make(bg_device *device, const bg_mapping **slab, barge_error *err)
{
    BG_LIST_EACH (each, &slabs, probe_slab, link)
        if (each->mapping.device == device) {
            *slab = &each->mapping;
            return BARGE_OK;
        }
    bg_mapping mapping;
    bg_share share;
    BG_TRY(bg_slab_create(device, BG_SLAB_STEP, BG_SHARE_IPC, &mapping, &share, err));
    probe_slab *made = BG_NEW(probe_slab);
    made->mapping = mapping;
    bg_list_append(&slabs, &made->link);
    *slab = &made->mapping;
    return BARGE_OK;
}

barge_status bg_probe_slab_key(bg_ucx *ucx, bg_device *device, bg_ucx_key *key, barge_error *err)
{
    const bg_mapping *slab;
    pthread_mutex_lock(&lock);
    barge_status status = find_or_make(device, &slab, err);
    pthread_mutex_unlock(&lock);
    return status == BARGE_OK ? bg_ucx_key_of(ucx, slab, key, err) : status;
}

barge_status bg_probe_slab_open(ucp_ep_h endpoint, bg_device *device, const bg_ucx_key *key,
                                barge_error *err)
{
    BG_TRY(bg_device_bind_thread(device, err));
    ucp_rkey_h unpacked;
    ucs_status_t status = ucp_ep_rkey_unpack(endpoint, key->packed.data, &unpacked);
    if (status == UCS_OK) {
        /* Of the transports that take GPU memory, only cuda_ipc can give a pointer to it. */
        void *pointer;
        status = ucp_rkey_ptr(unpacked, key->address, &pointer);
        ucp_rkey_destroy(unpacked);
    }
    if (status != UCS_OK)
        return bg_fail(err, BARGE_UNSUPPORTED, "UCX cannot open the peer's GPU memory: %s",
                       ucs_status_string(status));
    return BARGE_OK;
}
