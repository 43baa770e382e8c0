#include "net/ucx/carrier.h"

#include <stdio.h>

/* Until both ends have a worker. Each may wait for its turn, and workers are made one at a time. */
#define MAKING_TIME (120 * BG_SECOND)
#define CONNECTING_TIME (15 * BG_SECOND)
#define IDLE_TIME (20 * BG_SECOND)
/* With no more channels than this, one is left for a new neighbour's shared memory. */
#define FEW_NEARBY_CHANNELS 2
#define FEW_CHANNELS 8
/* A channel may move nothing for peer_timeout, but for at least this, because an older peer never
 * says that it is busy. */
#define SHORTEST_STALL (5 * BG_SECOND)
/* One failure may be the peer's death. This many in a row mean that UCX cannot get through. */
#define MAX_FAILED_CHANNELS 2
#define AVOID_TIME (60 * BG_SECOND)

static bool has(const bg_carrier *carrier, bg_carrier_work work)
{
    return carrier->all->has(carrier, work);
}

static void close_channel(bg_carrier *carrier)
{
    if (carrier->channel.handle)
        bg_lane_close(carrier->channel.handle);
    bg_list_remove(&carrier->channel.in_turns);
    free((void *)carrier->channel.early_address.data);
    carrier->channel = (struct bg_carrier_channel){.state = BG_CHANNEL_NONE};
}

void bg_carrier_link_up(bg_carrier *carrier, const bg_peer_hello *hello)
{
    bg_ucx_history *history = carrier->history;
    if (history->incarnation != hello->incarnation)
        history->avoid_until = history->no_lanes_until = history->failed_channels = 0;
    history->incarnation = hello->incarnation;
    for (int kind = 0; kind < BG_NUM_FALLBACKS; kind++)
        bg_fallback_note(carrier, kind, "");
    bg_list_append(&carrier->all->linked, &carrier->in_linked);
    carrier->is_same_namespace = bg_conn_is_local(carrier->link->conn);
    carrier->is_encrypted = !carrier->all->ucx || !hello->ucx_terms[0];
    if (!carrier->is_encrypted && strcmp(bg_ucx_terms(carrier->all->ucx), hello->ucx_terms) == 0)
        return;
    carrier->channel.state = BG_CHANNEL_DECLINED;
    strcpy(carrier->peer->path, "tls");
    char why[BG_PROBLEM_SIZE];
    snprintf(why, sizeof why, "it sets UCX up differently (%.400s)", hello->ucx_terms);
    bg_fallback_note(carrier, BG_FALLBACK_UCX, carrier->is_encrypted ? "" : why);
}

void bg_carrier_link_down(bg_carrier *carrier)
{
    close_channel(carrier);
    bg_lanes_link_down(carrier);
    bg_list_remove(&carrier->in_linked);
}

static void fall_back(bg_carrier *carrier, const char *why)
{
    bg_fallback_note(carrier, BG_FALLBACK_UCX, why);
    close_channel(carrier);
    carrier->channel.state = BG_CHANNEL_DECLINED;
    carrier->channel.retry_at = bg_after(AVOID_TIME);
    carrier->all->wake(carrier);
}

void bg_carrier_decline(bg_carrier *carrier, const char *why)
{
    BG_LINK_SEND(carrier->link, BG_PEER_CHANNEL, .channel.problem = why);
    fall_back(carrier, why);
}

static void avoid_ucx(bg_ucx_history *history, const char *why)
{
    history->avoid_until = bg_after(AVOID_TIME);
    snprintf(history->problem, sizeof history->problem,
             "%.400s; is a NIC down, or a firewall in the way of UCX's ports?", why);
}

static void on_made(void *owner, bg_bytes address)
{
    bg_carrier *carrier = owner;
    carrier->channel.has_own_address = true;
    carrier->channel.used_at = bg_now();
    BG_LINK_SEND(carrier->link, BG_PEER_CHANNEL, .channel.address = address);
}

static const char *why_no_shared_memory(const bg_carrier *carrier)
{
    if (!carrier->peer->is_same_host || !bg_ucx_has_nearby(carrier->all->ucx))
        return "";
    if (!carrier->is_same_namespace)
        return "it is on this host, but in another network namespace";
    if (bg_ucx_channel_context(carrier->channel.handle) == carrier->all->ucx)
        return "other peers on this host have all the channels that get shared memory";
    return "it is on this host, but in another IPC namespace, or it offers no shared memory";
}

static void on_connected(void *owner)
{
    bg_carrier *carrier = owner;
    const bg_ucx_lanes *lanes = &carrier->channel.lanes;
    carrier->channel.state = BG_CHANNEL_READY;
    carrier->channel.lanes = bg_ucx_channel_lanes(carrier->channel.handle);
    carrier->channel.used_at = carrier->channel.turn_began_at = bg_now();
    bool is_slow = !lanes->is_rdma && !lanes->is_shared_memory;
    bg_fallback_note(carrier, BG_FALLBACK_RDMA,
                     is_slow ? bg_ucx_why_no_rdma(carrier->all->ucx) : "");
    bg_fallback_note(carrier, BG_FALLBACK_SHARED_MEMORY,
                     is_slow ? why_no_shared_memory(carrier) : "");
    carrier->all->wake(carrier);
}

static void on_failed(void *owner, const char *why)
{
    bg_carrier *carrier = owner;
    struct bg_carrier_channel *channel = &carrier->channel;
    channel->has_failed = true;
    if (!channel->has_own_address) {
        bg_carrier_decline(carrier, why);
    } else if (channel->state != BG_CHANNEL_RETIRING && !bg_peer_link_is_broken(carrier->link)) {
        if (!channel->has_moved && ++carrier->history->failed_channels >= MAX_FAILED_CHANNELS)
            avoid_ucx(carrier->history, why);
        /* An unused channel also fails when the peer stops in good order. Breaking the link for
         * that would lose the peer's GOODBYE, so it waits until a body needs the channel. */
        if (channel->state == BG_CHANNEL_OPENING || has(carrier, BG_WORK_BODIES))
            bg_peer_link_break(carrier->link, "%s", why);
    }
}

static void on_closed(void *owner)
{
    bg_carrier *carrier = owner;
    carrier->num_channels--;
    carrier->history->num_channels--;
    carrier->all->num_channels--;
    bg_imports_close_if_over(carrier);
    /* A body on a newer link to the same peer may have waited for this; see path.c. */
    BG_LIST_EACH (other, &carrier->all->linked, bg_carrier, in_linked)
        if (other->peer == carrier->peer)
            carrier->all->wake(other);
    bg_peer_link_release(carrier->link);
}

static void connect_to(struct bg_carrier_channel *channel, bg_bytes address)
{
    channel->has_peer_address = true;
    channel->used_at = bg_now();
    bg_ucx_channel_connect(channel->handle, address);
}

void bg_carrier_open(bg_carrier *carrier)
{
    static const bg_lane_events events = {
        .made = on_made, .connected = on_connected, .failed = on_failed, .closed = on_closed};
    struct bg_carrier_channel *channel = &carrier->channel;
    bg_carriers *all = carrier->all;
    carrier->link->num_references++;
    carrier->num_channels++;
    carrier->history->num_channels++;
    all->num_channels++;
    bg_list_remove(&channel->in_turns);
    bg_list_append(&all->holding, &channel->in_turns);
    /* Shared memory wakes its reader through a socket that only one network namespace can reach. */
    bool is_nearby = carrier->peer->is_same_host && carrier->is_same_namespace;
    channel->handle = bg_ucx_channel_open(all->self->loop, all->ucx, is_nearby, &events, carrier);
    channel->state = BG_CHANNEL_OPENING;
    channel->used_at = bg_now();
    if (channel->early_address.data)
        connect_to(channel, channel->early_address);
}

static void ask_for_channel(bg_carrier *carrier)
{
    if (carrier->channel.state != BG_CHANNEL_NONE)
        return;
    if (bg_now() < carrier->history->avoid_until)
        bg_carrier_decline(carrier, carrier->history->problem);
    else
        bg_turns_wait(carrier);
}

bool bg_carrier_prepare(bg_carrier *carrier)
{
    struct bg_carrier_channel *channel = &carrier->channel;
    ask_for_channel(carrier);
    if (channel->state == BG_CHANNEL_READY && channel->has_failed)
        bg_peer_link_break(carrier->link, "the UCX connection failed");
    return !bg_peer_link_is_broken(carrier->link) &&
           (channel->state == BG_CHANNEL_READY || channel->state == BG_CHANNEL_DECLINED);
}

static void heard_address(bg_carrier *carrier, const bg_peer_channel *heard)
{
    struct bg_carrier_channel *channel = &carrier->channel;
    if (channel->has_peer_address || channel->early_address.data) {
        bg_peer_link_break(carrier->link, "it opened a second UCX channel");
    } else if (channel->state == BG_CHANNEL_DECLINED) {
        return;
    } else if (heard->address.size == 0) {
        fall_back(carrier, heard->problem[0] ? heard->problem : "it cannot use UCX");
    } else if (channel->state == BG_CHANNEL_OPENING) {
        connect_to(channel, heard->address);
    } else {
        channel->early_address = bg_duplicate_bytes(heard->address);
        ask_for_channel(carrier);
    }
}

static void answer_idle(bg_carrier *carrier, bool agrees)
{
    bg_peer_link_signal(carrier->link, BG_PEER_CHANNEL_CLOSED, agrees);
    if (agrees)
        close_channel(carrier);
}

static void retire(bg_carrier *carrier)
{
    carrier->channel.state = BG_CHANNEL_RETIRING;
    bg_peer_link_signal(carrier->link, BG_PEER_CHANNEL_IDLE,
                        carrier->channel.yield != BG_YIELD_NO &&
                            carrier->peer->features & BG_PEER_YIELDS_CHANNELS);
}

void bg_carrier_yield(bg_carrier *carrier)
{
    struct bg_carrier_channel *channel = &carrier->channel;
    if (channel->state == BG_CHANNEL_OPENING || has(carrier, BG_WORK_BEGUN))
        return;
    if (channel->yield == BG_YIELD_FOR_PEER && !has(carrier, BG_WORK_CHUNKS)) {
        answer_idle(carrier, true);
        carrier->all->wake(carrier);
    } else if (channel->yield == BG_YIELD_FOR_SELF && channel->state == BG_CHANNEL_READY) {
        retire(carrier);
    }
}

static void heard_idle(bg_carrier *carrier, bool must_yield)
{
    struct bg_carrier_channel *channel = &carrier->channel;
    if (must_yield && channel->has_peer_address) {
        channel->yield = BG_YIELD_FOR_PEER;
        bg_turns_review_soon(carrier->all);
    } else {
        answer_idle(carrier, channel->state >= BG_CHANNEL_READY && !has(carrier, BG_WORK_BODIES));
    }
}

void bg_carrier_heard(bg_carrier *carrier, const bg_peer_message *message)
{
    struct bg_carrier_channel *channel = &carrier->channel;
    if (message->type == BG_PEER_CHANNEL) {
        heard_address(carrier, &message->channel);
    } else if (message->type == BG_PEER_CHANNEL_IDLE) {
        heard_idle(carrier, message->subject);
    } else if (channel->state == BG_CHANNEL_RETIRING && message->subject) {
        close_channel(carrier);
    } else if (channel->state == BG_CHANNEL_RETIRING) {
        channel->state = BG_CHANNEL_READY;
        channel->yield = channel->yield == BG_YIELD_FOR_PEER ? BG_YIELD_FOR_PEER : BG_YIELD_NO;
        channel->turn_began_at = bg_now();
    }
    carrier->all->wake(carrier);
}

static void check_opening(bg_carrier *carrier)
{
    bool has_workers = carrier->channel.has_own_address && carrier->channel.has_peer_address;
    if (bg_now() - carrier->channel.used_at > (has_workers ? CONNECTING_TIME : MAKING_TIME))
        on_failed(carrier, has_workers ? "UCX did not connect in time"
                                       : "UCX did not make its workers in time");
}

static bg_time longest_stall(const bg_carrier *carrier)
{
    return bg_max(carrier->all->self->peer_timeout, SHORTEST_STALL);
}

/* If chunks wait and nothing moves, while heartbeats show that the peer lives and is not busy, the
 * lane is at fault. Time is counted in beats, so that a paused process is not blamed on UCX. */
bool bg_carrier_has_stalled(bg_carrier *carrier, bg_lane *lane, unsigned *still_beats, bool is_busy)
{
    if (!bg_lane_is_still(lane) || bg_peer_link_is_silent(carrier->link)) {
        *still_beats = 0;
        return false;
    }
    return !carrier->is_peer_busy && !is_busy &&
           ++*still_beats * carrier->link->beat_interval >= longest_stall(carrier);
}

static void check_stall(bg_carrier *carrier, bool is_busy)
{
    struct bg_carrier_channel *channel = &carrier->channel;
    if (!bg_carrier_has_stalled(carrier, channel->handle, &channel->still_beats, is_busy))
        return;
    bg_peer_link_break(carrier->link, "UCX moved nothing over %s for %.3g s",
                       channel->lanes.host_transport, (double)longest_stall(carrier) / BG_SECOND);
    avoid_ucx(carrier->history, carrier->link->problem);
}

/* A channel takes some milliseconds to open, so it is kept longer while it pins and denies nothing.
 */
bg_time bg_carrier_idle_time(const bg_carrier *carrier)
{
    const bg_ucx_lanes *lanes = &carrier->channel.lanes;
    size_t few = lanes->is_shared_memory ? FEW_NEARBY_CHANNELS : FEW_CHANNELS;
    bool is_cheap = !lanes->is_rdma && !lanes->has_cuda_ipc &&
                    carrier->all->num_channels + carrier->all->num_lanes <= few;
    return bg_max(IDLE_TIME, is_cheap ? carrier->all->stay_warm : 0);
}

bool bg_carrier_review(bg_carrier *carrier)
{
    struct bg_carrier_channel *channel = &carrier->channel;
    bool is_busy = has(carrier, BG_WORK_PREPARING) || bg_ucx_is_registering(carrier->all->ucx);
    if (channel->state == BG_CHANNEL_OPENING)
        check_opening(carrier);
    else if (channel->handle)
        check_stall(carrier, is_busy);
    bg_lanes_review(carrier, is_busy);
    bool is_unused = !has(carrier, BG_WORK_BODIES);
    if (is_unused && channel->state == BG_CHANNEL_READY && channel->yield == BG_YIELD_NO &&
        (channel->has_failed || bg_now() - channel->used_at > bg_carrier_idle_time(carrier)))
        retire(carrier);
    /* Whatever made UCX fail may have passed. Only a new link makes both ends try it again. */
    if (is_unused && channel->retry_at && bg_now() > channel->retry_at &&
        !has(carrier, BG_WORK_OFFERS))
        bg_peer_link_break(carrier->link, "trying UCX again");
    return is_busy && carrier->peer->features & BG_PEER_HEEDS_BUSY;
}

void bg_carrier_account(bg_carrier *carrier, const bg_chunk *chunk)
{
    if (!chunk->has_moved) {
        bg_peer_link_break(carrier->link, "the %s connection failed",
                           carrier->channel.state == BG_CHANNEL_DECLINED ? "lane's TLS" : "UCX");
        return;
    }
    carrier->channel.has_moved = true;
    carrier->channel.used_at = bg_now();
    carrier->history->failed_channels = 0;
}

bg_peer_end bg_carrier_end(const bg_carrier *carrier, const bg_mapping *slab)
{
    return (bg_peer_end){
        .memory = bg_is_host(slab->device) ? BG_MEMORY_HOST : BG_MEMORY_DEVICE,
        .can_cuda_ipc = bg_ucx_can_cuda_ipc(carrier->all->ucx, slab),
        .can_rdma = bg_ucx_can_rdma(carrier->all->ucx, slab),
        .requires_direct = carrier->all->require_gpu_direct,
        .compression = carrier->all->compression,
    };
}
