/* What carries a session's chunks: a UCX channel that the two ends open when a body first needs it
 * and close when it idles, or else the link itself. */
#include "net/inbox.h"

#include <stdio.h>

/* Until both ends have a worker. Each may wait for its turn, and workers are made one at a time. */
#define MAKING_TIME (120 * BG_SECOND)
#define CONNECTING_TIME (15 * BG_SECOND)
#define IDLE_TIME (20 * BG_SECOND)
/* A channel may be still for peer_timeout, but for at least this: an older peer never says it is
 * busy. */
#define SHORTEST_STALL (5 * BG_SECOND)
/* One failure may be the peer's death. This many in a row mean that UCX cannot get through. */
#define MAX_BARREN_CHANNELS 2
#define AVOID_TIME (60 * BG_SECOND)

void bg_carrier_close(bg_peer_session *session)
{
    struct bg_carrier *carrier = &session->carrier;
    if (carrier->channel)
        bg_ucx_channel_close(carrier->channel);
    bg_list_remove(&carrier->in_turns);
    free((void *)carrier->early_address.data);
    *carrier = (struct bg_carrier){.state = BG_CARRIER_NONE};
}

static bool has_chunks(const bg_peer_session *session)
{
    return session->receiving.num_chunks || session->sending.num_chunks ||
           bg_imports_are_opening(session);
}

bool bg_carrier_is_unused(const bg_peer_session *session)
{
    return !session->receiving.pulling.count && !has_chunks(session);
}

static void fall_back(bg_peer_session *session, const char *why)
{
    bg_fallback_note(session->peer, BG_FALLBACK_UCX, why);
    bg_carrier_close(session);
    session->carrier.state = BG_CARRIER_LINK;
    session->carrier.retry_at = bg_after(AVOID_TIME);
    bg_pull_soon(session);
}

void bg_carrier_decline(bg_peer_session *session, const char *why)
{
    bg_peer_session_send(session, &(bg_peer_message){BG_PEER_CHANNEL, .channel.problem = why});
    fall_back(session, why);
}

static void avoid_ucx(bg_peer *peer, const char *why)
{
    peer->avoid_ucx_until = bg_after(AVOID_TIME);
    snprintf(peer->ucx_problem, sizeof peer->ucx_problem,
             "%.400s; is a NIC down, or a firewall in the way of UCX's ports?", why);
}

static void on_made(void *owner, bg_bytes address)
{
    bg_peer_session *session = owner;
    session->carrier.has_own_address = true;
    session->carrier.used_at = bg_now();
    bg_peer_session_send(session, &(bg_peer_message){BG_PEER_CHANNEL, .channel = {address, ""}});
}

static const char *why_no_shared_memory(const bg_peer_session *session)
{
    if (!session->peer->is_same_host || !bg_ucx_has_nearby(session->net->ucx))
        return "";
    if (!session->is_same_namespace)
        return "it is on this host, but in another network namespace";
    if (bg_ucx_channel_context(session->carrier.channel) == session->net->ucx)
        return "other peers on this host have all the channels that get shared memory";
    return "it is on this host, but in another IPC namespace, or it offers no shared memory";
}

static void note_slow_lanes(bg_peer_session *session)
{
    const bg_ucx_lanes *lanes = &session->carrier.lanes;
    bool is_slow = !lanes->is_rdma && !lanes->is_shared_memory;
    bg_fallback_note(session->peer, BG_FALLBACK_RDMA,
                     is_slow ? bg_ucx_why_no_rdma(session->net->ucx) : "");
    bg_fallback_note(session->peer, BG_FALLBACK_SHARED_MEMORY,
                     is_slow ? why_no_shared_memory(session) : "");
}

static void on_connected(void *owner, const bg_ucx_lanes *lanes)
{
    bg_peer_session *session = owner;
    session->carrier.state = BG_CARRIER_READY;
    session->carrier.lanes = *lanes;
    session->carrier.used_at = session->carrier.turn_began_at = bg_now();
    note_slow_lanes(session);
    bg_pull_soon(session);
}

static void on_failed(void *owner, const char *why)
{
    bg_peer_session *session = owner;
    struct bg_carrier *carrier = &session->carrier;
    bg_peer *peer = session->peer;
    carrier->has_failed = true;
    if (!carrier->has_own_address) {
        bg_carrier_decline(session, why);
    } else if (carrier->state != BG_CARRIER_RETIRING && !session->is_broken) {
        if (!carrier->has_moved && ++peer->barren_channels >= MAX_BARREN_CHANNELS)
            avoid_ucx(peer, why);
        /* Without chunks nothing is lost yet, and a goodbye may be about to explain it. */
        if (carrier->state == BG_CARRIER_OPENING || !bg_carrier_is_unused(session))
            bg_peer_session_break(session, "%s", why);
    }
}

static void on_closed(void *owner)
{
    bg_peer_session *session = owner;
    bg_peer *peer = session->peer;
    session->num_channels--;
    bg_imports_close_if_over(session);
    peer->num_channels--;
    session->net->channels.count--;
    if (peer->session)
        bg_pull_soon(peer->session);
    bg_peer_session_release(session);
}

static void connect_to(struct bg_carrier *carrier, bg_bytes address)
{
    carrier->has_peer_address = true;
    carrier->used_at = bg_now();
    bg_ucx_channel_connect(carrier->channel, address);
}

void bg_carrier_open(bg_peer_session *session)
{
    struct bg_carrier *carrier = &session->carrier;
    bg_net *net = session->net;
    bg_ucx_channel_events events = {session, on_made, on_connected, on_failed, on_closed};
    bg_peer_session_retain(session);
    session->num_channels++;
    session->peer->num_channels++;
    net->channels.count++;
    bg_list_remove(&carrier->in_turns);
    bg_list_append(&net->channels.holding, &carrier->in_turns);
    /* Shared memory wakes its reader through a socket that only one network namespace can reach. */
    bool is_nearby = session->peer->is_same_host && session->is_same_namespace;
    carrier->channel = bg_ucx_channel_open(net->loop, net->ucx, is_nearby, &events);
    carrier->state = BG_CARRIER_OPENING;
    carrier->used_at = bg_now();
    if (carrier->early_address.data)
        connect_to(carrier, carrier->early_address);
}

static void ask_for_channel(bg_peer_session *session)
{
    if (bg_now() < session->peer->avoid_ucx_until)
        bg_carrier_decline(session, session->peer->ucx_problem);
    else
        bg_turns_wait(session);
}

bool bg_carrier_prepare(bg_peer_session *session)
{
    struct bg_carrier *carrier = &session->carrier;
    if (carrier->state == BG_CARRIER_NONE)
        ask_for_channel(session);
    if (carrier->state == BG_CARRIER_READY && carrier->has_failed)
        bg_peer_session_break(session, "the UCX connection failed");
    return !session->is_broken &&
           (carrier->state == BG_CARRIER_READY || carrier->state == BG_CARRIER_LINK);
}

static void heard_address(bg_peer_session *session, const bg_peer_channel *heard)
{
    struct bg_carrier *carrier = &session->carrier;
    bg_bytes address = heard->address;
    if (carrier->has_peer_address || carrier->early_address.data) {
        bg_peer_session_break(session, "it opened a second UCX channel");
    } else if (carrier->state == BG_CARRIER_LINK) {
        return;
    } else if (address.size == 0) {
        fall_back(session, heard->problem[0] ? heard->problem : "it cannot use UCX");
    } else if (carrier->state == BG_CARRIER_OPENING) {
        connect_to(carrier, address);
    } else {
        carrier->early_address = (bg_bytes){bg_duplicate(address.data, address.size), address.size};
        if (carrier->state == BG_CARRIER_NONE)
            ask_for_channel(session);
    }
}

static void answer_idle(bg_peer_session *session, bool agrees)
{
    bg_peer_session_signal(session, BG_PEER_CHANNEL_CLOSED, agrees);
    if (agrees)
        bg_carrier_close(session);
}

static void retire(bg_peer_session *session)
{
    session->carrier.state = BG_CARRIER_RETIRING;
    bg_peer_session_signal(session, BG_PEER_CHANNEL_IDLE,
                           session->carrier.is_yielding &&
                               session->peer->features & BG_PEER_YIELDS_CHANNELS);
}

void bg_carrier_yield(bg_peer_session *session)
{
    struct bg_carrier *carrier = &session->carrier;
    if (carrier->state == BG_CARRIER_OPENING || bg_pull_has_begun(session) ||
        bg_imports_are_opening(session))
        return;
    if (carrier->owes_answer && !has_chunks(session)) {
        answer_idle(session, true);
        bg_pull_soon(session);
    } else if (!carrier->owes_answer && carrier->state == BG_CARRIER_READY) {
        retire(session);
    }
}

static void heard_idle(bg_peer_session *session, bool is_needed)
{
    struct bg_carrier *carrier = &session->carrier;
    if (is_needed && carrier->has_peer_address) {
        carrier->is_yielding = carrier->owes_answer = true;
        bg_turns_review_soon(session->net);
        return;
    }
    bool is_open = carrier->state == BG_CARRIER_READY || carrier->state == BG_CARRIER_RETIRING;
    answer_idle(session, is_open && bg_carrier_is_unused(session));
}

void bg_carrier_heard(bg_peer_session *session, const bg_peer_message *message)
{
    struct bg_carrier *carrier = &session->carrier;
    bool is_retiring = carrier->state == BG_CARRIER_RETIRING;
    if (message->type == BG_PEER_CHANNEL) {
        heard_address(session, &message->channel);
    } else if (message->type == BG_PEER_CHANNEL_IDLE) {
        heard_idle(session, message->subject);
    } else if (is_retiring && message->subject) {
        bg_carrier_close(session);
    } else if (is_retiring) {
        carrier->state = BG_CARRIER_READY;
        carrier->is_yielding = carrier->owes_answer;
        carrier->turn_began_at = bg_now();
    }
    bg_pull_soon(session);
}

static void check_opening(bg_peer_session *session)
{
    const struct bg_carrier *carrier = &session->carrier;
    bool has_workers = carrier->has_own_address && carrier->has_peer_address;
    if (bg_now() - carrier->used_at > (has_workers ? CONNECTING_TIME : MAKING_TIME))
        on_failed(session, has_workers ? "UCX did not connect in time"
                                       : "UCX did not make its workers in time");
}

bool bg_carrier_is_busy(const bg_peer_session *session)
{
    return session->sending.num_preparing || bg_ucx_is_registering(session->net->ucx);
}

/* The link shows that the peer lives, so the fault is the channel's. This counts in beats, so that
 * a pause of either process is not blamed on UCX. */
static void check_stall(bg_peer_session *session)
{
    struct bg_carrier *carrier = &session->carrier;
    if (!bg_ucx_channel_is_still(carrier->channel) || bg_peer_session_is_silent(session)) {
        carrier->still_beats = 0;
        return;
    }
    if (session->is_peer_busy || bg_carrier_is_busy(session))
        return;
    bg_time limit = bg_max(session->net->peer_timeout, SHORTEST_STALL);
    if (++carrier->still_beats * session->beat < limit)
        return;
    char why[BG_PROBLEM_SIZE];
    snprintf(why, sizeof why, "UCX moved nothing over %s for %.3g s", carrier->lanes.host_transport,
             (double)limit / BG_SECOND);
    avoid_ucx(session->peer, why);
    bg_peer_session_break(session, "%s", why);
}

void bg_carrier_review(bg_peer_session *session)
{
    struct bg_carrier *carrier = &session->carrier;
    if (carrier->state == BG_CARRIER_OPENING)
        check_opening(session);
    else if (carrier->channel)
        check_stall(session);
    if (!bg_carrier_is_unused(session))
        return;
    if (carrier->state == BG_CARRIER_READY && !carrier->is_yielding &&
        (carrier->has_failed || bg_now() - carrier->used_at > IDLE_TIME))
        retire(session);
    /* What kept UCX away may have passed. A new link starts both ends afresh. */
    if (carrier->retry_at && bg_now() > carrier->retry_at && !session->sending.tries.count &&
        !session->receiving.offers.count)
        bg_peer_session_break(session, "trying UCX again");
}

void bg_carrier_account(bg_peer_session *session, const bg_cargo *cargo)
{
    if (!cargo->has_moved) {
        bg_peer_session_break(session, "the UCX connection failed");
        return;
    }
    session->carrier.has_moved = true;
    session->carrier.used_at = bg_now();
    session->peer->barren_channels = 0;
}

bg_peer_end bg_carrier_end(const bg_net *net, const bg_mapping *slab)
{
    return (bg_peer_end){
        .memory = bg_is_host(slab->device) ? BG_MEMORY_HOST : BG_MEMORY_DEVICE,
        .can_cuda_ipc = bg_ucx_can_cuda_ipc(net->ucx, slab),
        .can_rdma = bg_ucx_can_rdma(net->ucx, slab),
        .requires_direct = net->require_gpu_direct,
    };
}
