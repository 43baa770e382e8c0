/* This daemon's slabs that peers open for cuda_ipc, and the end of any slab's use by UCX. Freeing
 * cudaMalloc memory that another process has open is undefined, and gives none of it back, so such
 * a slab is forgotten only once each peer has closed it or lost its link. */
#include "net/ucx/carrier.h"

typedef struct forgetting {
    bg_carriers *all;
    const bg_mapping *slab;
    size_t num_peers; /* that have yet to close it */
    bg_job job;
    void (*done)(void *arg);
    void *arg;
} forgetting;

typedef struct exported {
    bg_link link;
    uint64_t id;
    const bg_mapping *slab;
    bool is_shared; /* the peer has asked for its handle */
    forgetting *retiring;
} exported;

/* An answer to OPEN. It copies what it needs, since the slab may retire meanwhile. */
typedef struct share_answer {
    bg_job job;
    bg_peer_link *link;
    bg_ucx *ucx;
    uint64_t id;
    bg_mapping slab;
    bg_share share;
    bg_peer_key probe;
    barge_error error;
} share_answer;

/* Finds it by `slab`, or by `id` if that is NULL. */
static exported *find(const bg_carrier *carrier, const bg_mapping *slab, uint64_t id)
{
    BG_LIST_EACH (entry, &carrier->exports, exported, link)
        if (slab ? entry->slab == slab : entry->id == id)
            return entry;
    return NULL;
}

uint64_t bg_export_id(bg_carrier *carrier, const bg_mapping *slab)
{
    exported *entry = find(carrier, slab, 0);
    if (!entry) {
        entry = BG_NEW(exported);
        *entry = (exported){.id = ++carrier->last_export, .slab = slab};
        bg_list_append(&carrier->exports, &entry->link);
    }
    return entry->id;
}

static void unregister(bg_job *job)
{
    forgetting *request = BG_CONTAINER(job, forgetting, job);
    bg_ucx_forget(request->all->ucx, request->slab);
}

static void forgotten(bg_job *job)
{
    forgetting *request = BG_CONTAINER(job, forgetting, job);
    bg_self_release(request->all->self);
    request->done(request->arg);
    free(request);
}

/* Unmapping waits for any registration that UCX is making, so it is kept off the loop. */
static void unregister_if_closed(forgetting *request)
{
    if (!request->num_peers)
        bg_job_start(request->all->self->loop, &request->job, unregister, forgotten);
}

static void drop(exported *entry)
{
    if (entry->retiring) {
        entry->retiring->num_peers--;
        unregister_if_closed(entry->retiring);
    }
    bg_list_remove(&entry->link);
    free(entry);
}

static void retire(bg_carrier *carrier, forgetting *request)
{
    exported *entry = find(carrier, request->slab, 0);
    if (entry && entry->is_shared) {
        entry->retiring = request;
        request->num_peers++;
        bg_peer_link_signal(carrier->link, BG_PEER_RETIRE, entry->id);
    } else if (entry) {
        drop(entry);
    }
}

bool bg_exports_forget(bg_carriers *all, const bg_mapping *slab, void (*done)(void *arg), void *arg)
{
    forgetting *request = BG_NEW(forgetting);
    *request = (forgetting){.all = all, .slab = slab, .done = done, .arg = arg};
    BG_LIST_EACH (carrier, &all->linked, bg_carrier, in_linked)
        retire(carrier, request);
    if (!request->num_peers && !bg_ucx_knows(all->ucx, slab)) {
        free(request);
        return false;
    }
    all->self->num_references++;
    unregister_if_closed(request);
    return true;
}

static void make_share(bg_job *job)
{
    share_answer *answer = BG_CONTAINER(job, share_answer, job);
    bg_device *device = answer->slab.device;
    const uint8_t *base;
    if (bg_share_export(device, answer->slab.base, &base, &answer->share, &answer->error) ==
        BARGE_OK)
        bg_ucx_probe_key(answer->ucx, device, &answer->probe, &answer->error);
}

static void send_share(bg_job *job)
{
    share_answer *answer = BG_CONTAINER(job, share_answer, job);
    bg_peer_message message = {
        .type = BG_PEER_SHARE, .subject = answer->id, .share.problem = answer->error.message};
    if (answer->error.status == BARGE_OK)
        message.share = (bg_peer_share){
            .size = answer->share.size,
            .handle = bg_bytes_at(answer->share.handle, sizeof answer->share.handle),
            .probe = answer->probe};
    bg_peer_link_send(answer->link, &message);
    bg_peer_link_release(answer->link);
    free(answer);
}

static void share(bg_carrier *carrier, exported *entry)
{
    share_answer *answer = BG_NEW(share_answer);
    *answer = (share_answer){.link = carrier->link,
                             .ucx = bg_ucx_channel_context(carrier->channel.handle),
                             .id = entry->id,
                             .slab = *entry->slab};
    entry->is_shared = true;
    carrier->link->num_references++;
    bg_job_start(carrier->link->self->loop, &answer->job, make_share, send_share);
}

void bg_exports_heard(bg_carrier *carrier, const bg_peer_message *message)
{
    exported *entry = find(carrier, NULL, message->subject);
    if (message->type == BG_PEER_RETIRED) {
        if (entry && entry->retiring)
            drop(entry);
    } else if (!carrier->channel.has_peer_address) {
        bg_peer_link_break(carrier->link, "it asked for a slab without a UCX channel");
    } else if (!entry) {
        /* It retired while the request was on its way. */
        bg_peer_link_signal(carrier->link, BG_PEER_RETIRE, message->subject);
    } else if (!entry->retiring) {
        share(carrier, entry);
    }
}

void bg_exports_link_down(bg_carrier *carrier)
{
    BG_LIST_EACH (entry, &carrier->exports, exported, link)
        drop(entry);
}
