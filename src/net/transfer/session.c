#include "net/transfer/session.h"

static bool has_work(const bg_carrier *carrier, bg_carrier_work work)
{
    const bg_peer_session *session = carrier->link->owner;
    switch (work) {
    case BG_WORK_OFFERS:
        return session->sending.tries.count || session->receiving.offers.count;
    case BG_WORK_BODIES:
        return bg_pull_has_bodies(&session->receiving) || has_work(carrier, BG_WORK_CHUNKS);
    case BG_WORK_CHUNKS:
        return bg_pull_count_chunks(&session->receiving) || session->sending.num_chunks ||
               bg_imports_are_opening(carrier);
    case BG_WORK_BEGUN:
        return session->receiving.begun.count || bg_pull_count_chunks(&session->receiving) ||
               bg_imports_are_opening(carrier);
    default:
        return session->sending.num_preparing;
    }
}

static void wake(bg_carrier *carrier)
{
    bg_pull_retry_paths(&BG_CONTAINER(carrier, bg_peer_session, carrier)->receiving);
}

static void on_message(bg_peer_link *link, const bg_peer_message *message)
{
    bg_peer_session *session = link->owner;
    uint8_t type = message->type;
    /* A type that is not named here comes from a newer version, and is ignored. */
    if (type == BG_PEER_DATA || type == BG_PEER_SKIP)
        bg_pull_heard(&session->receiving, message);
    else if ((type >= BG_PEER_RESUME && type <= BG_PEER_FORGET) || type == BG_PEER_RECALL)
        bg_inbox_heard(&session->receiving, message);
    else if ((type >= BG_PEER_ACCEPT && type <= BG_PEER_WITHDRAWN) || type == BG_PEER_WAITS ||
             type == BG_PEER_HAS_BODY)
        bg_outbox_heard(&session->sending, message);
    else if (type == BG_PEER_SHARE || type == BG_PEER_RETIRE)
        bg_imports_heard(&session->carrier, message);
    else if (type == BG_PEER_OPEN || type == BG_PEER_RETIRED)
        bg_exports_heard(&session->carrier, message);
    else if (type == BG_PEER_HEARTBEAT)
        session->carrier.is_peer_busy = message->subject != 0;
    else if (type >= BG_PEER_CHANNEL && type <= BG_PEER_CHANNEL_CLOSED)
        bg_carrier_heard(&session->carrier, message);
    else if (type >= BG_PEER_LANE_OPEN && type <= BG_PEER_LANE_CLOSE)
        bg_lanes_heard(&session->carrier, message);
}

static bool on_beat(bg_peer_link *link)
{
    bg_peer_session *session = link->owner;
    bool is_busy = bg_carrier_review(&session->carrier);
    if (session->carrier.channel.still_beats)
        bg_pull_check_devices(&session->receiving);
    return is_busy;
}

static void tell_daemon(bg_peer *peer)
{
    const bg_net *net = BG_CONTAINER(peer->peers, bg_net, peers);
    if (net->peer_changed)
        net->peer_changed(net->receiver.owner, peer->name, peer->incarnation, peer->link != NULL);
}

static void on_ended(bg_peer_link *link)
{
    bg_peer_session *session = link->owner;
    bg_carrier_link_down(&session->carrier);
    bg_inbox_link_down(&session->receiving);
    bg_outbox_link_down(&session->sending);
    bg_imports_close_if_over(&session->carrier);
    bg_exports_link_down(&session->carrier);
    bg_peer_unlinked(session->carrier.peer);
    tell_daemon(session->carrier.peer);
}

static void free_session(void *owner)
{
    bg_peer_session *session = owner;
    bg_call_cancel(&session->receiving.asking);
    bg_timer_stop(&session->receiving.relieving);
    bg_map_clear(&session->sending.by_try, NULL);
    bg_map_clear(&session->receiving.by_try, NULL);
    free(session);
}

static void on_linked(bg_peer *peer, const bg_peer_hello *hello)
{
    static const bg_peer_link_events events = {
        .heard = on_message, .beat = on_beat, .ended = on_ended, .freed = free_session};
    bg_net *net = BG_CONTAINER(peer->peers, bg_net, peers);
    bg_peer_state *state = bg_peer_state_of(peer);
    bg_peer_link *link = peer->link;
    bg_peer_session *session = link->owner = BG_NEW(bg_peer_session);
    link->events = &events;
    *session = (bg_peer_session){
        .carrier = {.all = &net->carriers, .peer = peer, .history = &state->history, .link = link},
        .sending = {.link = link, .carrier = &session->carrier, .staging = &net->outbound},
        .receiving = {.link = link,
                      .carrier = &session->carrier,
                      .staging = &net->inbound,
                      .intake = &state->intake},
    };
    bg_carrier_link_up(&session->carrier, hello);
    bg_inbox_link_up(&session->receiving, &net->receiver, &state->inboxes);
    bg_outbox_link_up(&session->sending, &state->outbox);
    tell_daemon(peer);
}

static void on_joined(bg_peers *peers, bg_peer_link *connection, uint64_t lane)
{
    bg_lanes_joined(&BG_CONTAINER(peers, bg_net, peers)->carriers, connection, lane);
}

static bg_peer *make_peer(bg_peers *peers)
{
    bg_peer_state *state = BG_NEW(bg_peer_state);
    state->outbox = (bg_outbox){.self = peers->self, .peer = &state->peer};
    strcpy(state->peer.path, peers->ucx_terms[0] ? "tcp" : "tls");
    return &state->peer;
}

static void free_peer(bg_peer *peer)
{
    bg_outbox_free(&bg_peer_state_of(peer)->outbox);
    bg_inbox_free_all(&bg_peer_state_of(peer)->inboxes);
    free(bg_peer_state_of(peer));
}

void bg_peer_sessions_connect(bg_net *net)
{
    static const bg_peers_events events = {
        .make = make_peer, .free = free_peer, .linked = on_linked, .joined = on_joined};
    net->peers.events = &events;
    net->peers.ucx_terms = bg_ucx_terms(net->carriers.ucx);
    net->carriers.has = has_work;
    net->carriers.wake = wake;
    net->outbound = net->inbound = (bg_staging){.self = &net->self, .ucx = net->carriers.ucx};
}
