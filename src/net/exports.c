/* This daemon's slabs that peers open for cuda_ipc, and the end of any slab's use by this room.
 * Freeing cudaMalloc memory that another process has open is undefined, and gives none of it back,
 * so such a slab is forgotten only once each peer has closed it or lost its link. */
#include "net/state.h"
#include "net/ucx/probe_slab.h"

typedef struct forgetting {
    bg_net *net;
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
typedef struct answer {
    bg_job job;
    bg_peer_session *session;
    bg_ucx *ucx;
    uint64_t id;
    bg_mapping slab;
    bg_share share;
    bg_ucx_key probe;
    barge_error error;
} answer;

static exported *find_by_slab(const bg_peer_session *session, const bg_mapping *slab)
{
    BG_LIST_EACH (entry, &session->exports, exported, link)
        if (entry->slab == slab)
            return entry;
    return NULL;
}

static exported *find_by_id(const bg_peer_session *session, uint64_t id)
{
    BG_LIST_EACH (entry, &session->exports, exported, link)
        if (entry->id == id)
            return entry;
    return NULL;
}

uint64_t bg_export_id(bg_peer_session *session, const bg_mapping *slab)
{
    exported *entry = find_by_slab(session, slab);
    if (!entry) {
        entry = BG_NEW(exported);
        *entry = (exported){.id = ++session->last_export, .slab = slab};
        bg_list_append(&session->exports, &entry->link);
    }
    return entry->id;
}

static void unregister(bg_job *job)
{
    forgetting *of = BG_CONTAINER(job, forgetting, job);
    bg_ucx_forget(of->net->ucx, of->slab);
}

static void forgotten(bg_job *job)
{
    forgetting *of = BG_CONTAINER(job, forgetting, job);
    bg_net_let_go(of->net);
    of->done(of->arg);
    free(of);
}

/* Unmapping waits for any registration that UCX is making, so it is kept off the loop. */
static void unregister_if_closed(forgetting *of)
{
    if (!of->num_peers)
        bg_job_start(of->net->loop, &of->job, unregister, forgotten);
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

static void retire(bg_peer_session *session, forgetting *of)
{
    exported *entry = find_by_slab(session, of->slab);
    if (entry && entry->is_shared) {
        entry->retiring = of;
        of->num_peers++;
        bg_peer_session_signal(session, BG_PEER_RETIRE, entry->id);
    } else if (entry) {
        drop(entry);
    }
}

bool bg_net_forget_slab(bg_net *net, const bg_mapping *slab, void (*done)(void *arg), void *arg)
{
    forgetting *of = BG_NEW(forgetting);
    *of = (forgetting){net, slab, .done = done, .arg = arg};
    BG_LIST_EACH (peer, &net->peers, bg_peer, link)
        if (peer->session)
            retire(peer->session, of);
    if (!of->num_peers && !bg_ucx_knows(net->ucx, slab)) {
        free(of);
        return false;
    }
    bg_net_hold(net);
    unregister_if_closed(of);
    return true;
}

static void make_share(bg_job *job)
{
    answer *of = BG_CONTAINER(job, answer, job);
    const uint8_t *base;
    if (bg_share_export(of->slab.device, of->slab.base, &base, &of->share, &of->error) == BARGE_OK)
        bg_probe_slab_key(of->ucx, of->slab.device, &of->probe, &of->error);
}

static void send_share(bg_job *job)
{
    answer *of = BG_CONTAINER(job, answer, job);
    bg_peer_share share = {.problem = of->error.message};
    if (of->error.status == BARGE_OK)
        share = (bg_peer_share){"",
                                of->share.size,
                                {of->share.handle, sizeof of->share.handle},
                                of->probe.address,
                                of->probe.packed};
    bg_peer_session_send(of->session, &(bg_peer_message){BG_PEER_SHARE, of->id, .share = share});
    bg_peer_session_release(of->session);
    free(of);
}

static void share(bg_peer_session *session, exported *entry)
{
    answer *made = BG_NEW(answer);
    *made = (answer){.session = session,
                     .ucx = bg_ucx_channel_context(session->carrier.channel),
                     .id = entry->id,
                     .slab = *entry->slab};
    entry->is_shared = true;
    bg_peer_session_retain(session);
    bg_job_start(session->net->loop, &made->job, make_share, send_share);
}

void bg_exports_heard(bg_peer_session *session, const bg_peer_message *message)
{
    exported *entry = find_by_id(session, message->subject);
    if (message->type == BG_PEER_RETIRED) {
        if (entry && entry->retiring)
            drop(entry);
    } else if (!session->carrier.has_peer_address) {
        bg_peer_session_break(session, "it asked for a slab without a UCX channel");
    } else if (!entry) {
        /* It retired while the request was on its way. */
        bg_peer_session_signal(session, BG_PEER_RETIRE, message->subject);
    } else if (!entry->retiring) {
        share(session, entry);
    }
}

void bg_exports_link_down(bg_peer_session *session)
{
    BG_LIST_EACH (entry, &session->exports, exported, link)
        drop(entry);
}
