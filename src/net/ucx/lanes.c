/* The extra TCP connections on which large bodies travel, so that several threads move them and
 * small bodies do not queue behind them. A receiver opens them, and they carry chunks only to it.
 * They are never needed: a body takes the channel or the link while it has none. */
#include "base/log.h"
#include "base/text.h"
#include "net/link/tls_lane.h"
#include "net/ucx/carrier.h"

#define OPENING_TIME (15 * BG_SECOND)
/* Before lanes are opened again: after the peer has declined or closed one, and after a failure. */
#define DECLINED_TIME BG_SECOND
#define AVOID_TIME (60 * BG_SECOND)

typedef struct extra_lane {
    bg_link link; /* in its carrier, until it begins to close */
    bg_carrier *carrier;
    uint64_t id;
    bool receives, by_ucx;
    enum { ASKED, CONNECTING, READY } state;
    bg_lane *lane; /* a TLS one has none until it is ready */
    bg_peer_link *dialling;
    unsigned key_attempt; /* of that */
    bg_time used_at;
    unsigned still_beats;
} extra_lane;

static extra_lane *find(const bg_carrier *carrier, uint64_t id)
{
    BG_LIST_EACH (extra, &carrier->lanes, extra_lane, link)
        if (extra->id == id)
            return extra;
    return NULL;
}

static void on_closed(void *owner)
{
    extra_lane *extra = owner;
    extra->carrier->all->num_lanes--;
    bg_peer_link_release(extra->carrier->link);
    free(extra);
}

static void close_here(extra_lane *extra)
{
    bg_list_remove(&extra->link);
    if (extra->dialling)
        bg_peer_link_abandon(extra->dialling);
    if (extra->lane)
        bg_lane_close(extra->lane);
    else
        on_closed(extra);
}

static void close_at_both_ends(extra_lane *extra)
{
    bg_peer_link_signal(extra->carrier->link, BG_PEER_LANE_CLOSE, extra->id);
    close_here(extra);
}

static void avoid(bg_carrier *carrier, bg_time span)
{
    carrier->history->no_lanes_until = bg_max(carrier->history->no_lanes_until, bg_after(span));
}

/* An unused lane also fails when the peer closes it or stops, which is no fault. One with chunks
 * gives them back unmoved, and that breaks the link. */
static void on_failed(void *owner, const char *why)
{
    extra_lane *extra = owner;
    bg_carrier *carrier = extra->carrier;
    if (extra->state != READY || extra->lane->num_chunks) {
        avoid(carrier, AVOID_TIME);
        bg_log(BG_LOG_INFO, "lane_failed", "a lane to %s failed: %s",
               bg_quote(carrier->peer->name).text, why);
    }
    close_at_both_ends(extra);
}

static void announce(void *owner, bg_bytes address)
{
    const extra_lane *extra = owner;
    BG_LINK_SEND(extra->carrier->link, extra->receives ? BG_PEER_LANE_OPEN : BG_PEER_LANE_ANSWER,
                 .subject = extra->id, .channel.address = address);
}

static void on_connected(void *owner)
{
    extra_lane *extra = owner;
    extra->state = READY;
    extra->used_at = bg_now();
}

static const bg_lane_events events = {
    .made = announce, .connected = on_connected, .failed = on_failed, .closed = on_closed};

/* Lanes are not taken back for a peer that needs a channel, so they leave most of them alone. */
static bool has_room(const bg_carriers *all)
{
    return all->num_channels + all->num_lanes + 1 < all->max_channels / 2;
}

/* When an endpoint with cuda_ipc ends, UCX closes every slab of that peer, even those from which
 * another endpoint is copying. So such a channel must be the only one. */
static bool may_open(const bg_carrier *carrier, bool by_ucx)
{
    return has_room(carrier->all) && !(by_ucx && carrier->channel.lanes.has_cuda_ipc);
}

static extra_lane *open_lane(bg_carrier *carrier, uint64_t id, bool receives, bool by_ucx)
{
    bg_carriers *all = carrier->all;
    extra_lane *extra = BG_NEW(extra_lane);
    *extra = (extra_lane){
        .carrier = carrier, .id = id, .receives = receives, .by_ucx = by_ucx, .used_at = bg_now()};
    bg_list_append(&carrier->lanes, &extra->link);
    carrier->link->num_references++;
    all->num_lanes++;
    if (by_ucx)
        extra->lane = bg_ucx_channel_open(all->self->loop, all->ucx, false, &events, extra);
    else
        announce(extra, (bg_bytes){0});
    return extra;
}

void bg_lanes_open(bg_carrier *carrier, bool by_ucx)
{
    bg_carriers *all = carrier->all;
    if (!(carrier->peer->features & BG_PEER_OPENS_LANES) ||
        bg_now() < carrier->history->no_lanes_until)
        return;
    size_t count = 0;
    BG_LIST_EACH (extra, &carrier->lanes, extra_lane, link)
        count += extra->receives && extra->by_ucx == by_ucx;
    for (; count < all->tcp_lanes && may_open(carrier, by_ucx); count++) {
        /* Both ends choose numbers, and a pull gives 0 for no lane. */
        uint64_t id = (all->self->incarnation + ++all->last_lane) << 1 | 1;
        open_lane(carrier, id, true, by_ucx);
    }
}

static void on_dial_secured(bg_peer_link *link)
{
    bg_peer_link_signal(link, BG_PEER_LANE_JOIN, ((extra_lane *)link->owner)->id);
}

static void on_dial_ended(bg_peer_link *link)
{
    extra_lane *extra = link->owner;
    extra->dialling = NULL;
    /* Lanes are refused together, and must not each turn to the next key. */
    if (link->cause == BG_ENDED_BY_WRONG_KEY)
        extra->carrier->peer->key_attempt = extra->key_attempt + 1;
    on_failed(extra, link->problem);
}

/* A TLS lane is dialled as its link was, since the other end may be unable to. */
static void connect_to(extra_lane *extra, bg_bytes address)
{
    static const bg_peer_link_events dial_events = {.secured = on_dial_secured,
                                                    .ended = on_dial_ended};
    bg_carrier *carrier = extra->carrier;
    struct sockaddr_storage to;
    extra->state = CONNECTING;
    extra->key_attempt = carrier->peer->key_attempt;
    if (extra->by_ucx)
        bg_ucx_channel_connect(extra->lane, address);
    else if (bg_conn_has_dialled(carrier->link->conn, &to) &&
             !(extra->dialling = bg_peer_dial(carrier->peer, &to, &dial_events, extra)))
        on_failed(extra, "it cannot be dialled");
}

static void start_on_tls(extra_lane *extra, bg_peer_link *connection)
{
    extra->dialling = NULL;
    extra->lane =
        bg_tls_lane_open(extra->carrier->all->self->loop, bg_peer_link_hand_over(connection),
                         extra->receives, &events, extra);
    on_connected(extra);
}

void bg_lanes_joined(bg_carriers *all, bg_peer_link *connection, uint64_t id)
{
    BG_LIST_EACH (carrier, &all->linked, bg_carrier, in_linked) {
        extra_lane *extra = find(carrier, id);
        if (extra && extra->state == CONNECTING && !extra->by_ucx && !extra->dialling) {
            start_on_tls(extra, connection);
            bg_peer_link_signal(carrier->link, BG_PEER_LANE_JOIN, id);
            return;
        }
    }
    bg_peer_link_abandon(connection);
}

static void heard_open(bg_carrier *carrier, uint64_t id, bg_bytes address)
{
    /* A channel shows that both ends may use UCX, and set it up alike. */
    if (may_open(carrier, address.size) && !carrier->all->self->is_stopping &&
        (!address.size || carrier->channel.has_peer_address))
        connect_to(open_lane(carrier, id, false, address.size), address);
    else
        bg_peer_link_signal(carrier->link, BG_PEER_LANE_CLOSE, id);
}

void bg_lanes_heard(bg_carrier *carrier, const bg_peer_message *message)
{
    extra_lane *extra = find(carrier, message->subject);
    if (!extra) {
        if (message->type == BG_PEER_LANE_OPEN)
            heard_open(carrier, message->subject, message->channel.address);
    } else if (message->type == BG_PEER_LANE_CLOSE) {
        if (extra->receives)
            avoid(carrier, DECLINED_TIME);
        close_here(extra);
    } else if (message->type == BG_PEER_LANE_ANSWER && extra->state == ASKED &&
               extra->by_ucx == (message->channel.address.size != 0)) {
        connect_to(extra, message->channel.address);
    } else if (message->type == BG_PEER_LANE_JOIN && extra->dialling) {
        if (extra->dialling->state == BG_LINK_GREETING)
            start_on_tls(extra, extra->dialling);
        else
            on_failed(extra, "its connection broke");
    } else {
        bg_peer_link_break(carrier->link, "it spoke of a lane out of turn");
    }
}

size_t bg_lanes_count_ready(const bg_carrier *carrier, bool by_ucx)
{
    size_t count = 0;
    BG_LIST_EACH (extra, &carrier->lanes, extra_lane, link)
        count += extra->receives && extra->by_ucx == by_ucx && extra->state == READY;
    return count;
}

uint64_t bg_lanes_choose(bg_carrier *carrier, bool by_ucx)
{
    extra_lane *best = NULL;
    BG_LIST_EACH (extra, &carrier->lanes, extra_lane, link)
        if (extra->receives && extra->by_ucx == by_ucx && extra->state == READY &&
            (!best || extra->lane->num_chunks < best->lane->num_chunks))
            best = extra;
    if (!best)
        return 0;
    best->used_at = bg_now();
    return best->id;
}

bg_lane *bg_lanes_find(const bg_carrier *carrier, uint64_t id, bool receives)
{
    const extra_lane *extra = find(carrier, id);
    return extra && extra->receives == receives ? extra->lane : NULL;
}

void bg_lanes_review(bg_carrier *carrier, bool is_busy)
{
    BG_LIST_EACH (extra, &carrier->lanes, extra_lane, link) {
        bg_time unused = bg_now() - extra->used_at;
        if (extra->state != READY) {
            if (unused > OPENING_TIME)
                on_failed(extra, "it did not connect in time");
        } else if (extra->receives && extra->lane->num_chunks) {
            extra->used_at = bg_now();
            if (bg_carrier_has_stalled(carrier, extra->lane, &extra->still_beats, is_busy))
                on_failed(extra, "it moves nothing");
        } else if (extra->receives && unused > bg_carrier_idle_time(carrier)) {
            close_at_both_ends(extra);
        } else {
            extra->still_beats = 0;
        }
    }
}

void bg_lanes_link_down(bg_carrier *carrier)
{
    BG_LIST_EACH (extra, &carrier->lanes, extra_lane, link)
        close_here(extra);
}
