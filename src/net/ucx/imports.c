/* A peer's slabs that this daemon has open for cuda_ipc. Opening one proves that UCX can: where it
 * cannot, it silently copies through the host. The driver counts the opens of a handle, so while a
 * slab is open here, UCX's own open and close of it map and unmap nothing. */
#include "net/ucx/carrier.h"

_Static_assert(BG_PEER_IPC_HANDLE_SIZE == BG_IPC_HANDLE_SIZE, "SHARE carries one handle");

/* A failure may pass, as when a GPU was too full for the probe slab. */
#define RETRY_TIME BG_SECOND

typedef struct imported {
    bg_link link;
    bg_carrier *carrier;
    uint64_t id;
    bg_device *device;
    enum { ASKED, OPENING, SETTLED, CLOSING } state;
    bool is_retired;
    bg_share share;
    bg_peer_key probe;
    bg_mapping mapping;
    barge_error error;
    bg_time retry_at; /* 0 until a body has been told of the failure */
    bg_ucx_task opening;
    bg_job closing;
} imported;

static bool has_slab(const bg_carrier *carrier, uint64_t id)
{
    BG_LIST_EACH (entry, &carrier->imports, imported, link)
        if (entry->id == id)
            return true;
    return false;
}

static void unmap(bg_job *job)
{
    bg_share_close(&BG_CONTAINER(job, imported, closing)->mapping);
}

static void unmapped(bg_job *job)
{
    imported *entry = BG_CONTAINER(job, imported, closing);
    bg_carrier *carrier = entry->carrier;
    bg_list_remove(&entry->link);
    if (!has_slab(carrier, entry->id))
        bg_peer_link_signal(carrier->link, BG_PEER_RETIRED, entry->id);
    free(entry);
    bg_peer_link_release(carrier->link);
}

static void retire(imported *entry)
{
    entry->is_retired = true;
    if (entry->state == OPENING || entry->state == CLOSING)
        return;
    entry->state = CLOSING;
    bg_job_start(entry->carrier->link->self->loop, &entry->closing, unmap, unmapped);
}

static void open_slab(bg_ucx_task *task, ucp_ep_h endpoint)
{
    imported *entry = BG_CONTAINER(task, imported, opening);
    barge_error *err = &entry->error;
    if (bg_share_open(entry->device, &entry->share, false, &entry->mapping, err) != BARGE_OK)
        return;
    err->status = bg_ucx_probe_open(endpoint, entry->device, &entry->probe, err);
    if (err->status != BARGE_OK)
        bg_share_close(&entry->mapping);
}

static void settle(bg_ucx_task *task)
{
    imported *entry = BG_CONTAINER(task, imported, opening);
    free((void *)entry->probe.packed.data);
    entry->probe = (bg_peer_key){0};
    entry->state = SETTLED;
    if (entry->is_retired)
        retire(entry);
    entry->carrier->all->wake(entry->carrier);
}

static void heard_share(imported *entry, const bg_peer_share *share)
{
    bg_lane *channel = entry->carrier->channel.handle;
    if (share->problem[0] || !channel) {
        bg_error_set(&entry->error, BARGE_UNSUPPORTED, "%s",
                     channel ? share->problem : "the UCX channel has closed");
        settle(&entry->opening);
        return;
    }
    entry->share = (bg_share){.sharing = BG_SHARE_IPC, .fd = -1, .size = share->size};
    memcpy(entry->share.handle, share->handle.data, sizeof entry->share.handle);
    entry->probe = (bg_peer_key){.address = share->probe.address,
                                 .packed = bg_duplicate_bytes(share->probe.packed)};
    entry->state = OPENING;
    /* open_slab replaces this error, unless the channel ends before it runs. */
    bg_error_set(&entry->error, BARGE_PEER_UNAVAILABLE, "the UCX connection failed");
    entry->opening = (bg_ucx_task){.work = open_slab, .done = settle};
    bg_ucx_channel_start(channel, &entry->opening);
}

void bg_imports_heard(bg_carrier *carrier, const bg_peer_message *message)
{
    bool is_retiring = message->type == BG_PEER_RETIRE;
    if (is_retiring && !has_slab(carrier, message->subject))
        bg_peer_link_signal(carrier->link, BG_PEER_RETIRED, message->subject);
    BG_LIST_EACH (entry, &carrier->imports, imported, link) {
        if (entry->id == message->subject && is_retiring)
            retire(entry);
        else if (entry->id == message->subject && entry->state == ASKED)
            heard_share(entry, &message->share);
    }
}

static void ask(imported *entry)
{
    entry->state = ASKED;
    entry->retry_at = 0;
    bg_peer_link_signal(entry->carrier->link, BG_PEER_OPEN, entry->id);
}

/* A failure is returned at least once before the open is tried again. Otherwise a body could wait
 * for ever on opens that keep failing. */
static const barge_error *outcome_of(imported *entry)
{
    if (entry->state == SETTLED && entry->error.status != BARGE_OK) {
        if (!entry->retry_at)
            entry->retry_at = bg_after(RETRY_TIME);
        else if (bg_now() >= entry->retry_at)
            ask(entry);
    }
    return entry->state == SETTLED ? &entry->error : NULL;
}

const barge_error *bg_import_open(bg_carrier *carrier, uint64_t id, bg_device *device)
{
    BG_LIST_EACH (entry, &carrier->imports, imported, link)
        if (entry->id == id && entry->device == device)
            return outcome_of(entry);
    imported *made = BG_NEW(imported);
    *made = (imported){.carrier = carrier, .id = id, .device = device};
    bg_list_append(&carrier->imports, &made->link);
    carrier->link->num_references++;
    ask(made);
    return NULL;
}

bool bg_imports_are_opening(const bg_carrier *carrier)
{
    BG_LIST_EACH (entry, &carrier->imports, imported, link)
        if (entry->state <= OPENING)
            return true;
    return false;
}

void bg_imports_close_if_over(bg_carrier *carrier)
{
    /* Until a channel has closed, a copy that it queued may still read them. */
    if (carrier->link->state != BG_LINK_ENDED || carrier->num_channels)
        return;
    BG_LIST_EACH (entry, &carrier->imports, imported, link)
        retire(entry);
}
