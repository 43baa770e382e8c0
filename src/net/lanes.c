/* Offers a peer's transfers, in order within each lane and within the credit. */
#include "net/outbox.h"

/* A lane may always have one offer out, so that none waits for another. It may have more while it
 * and the link are within these windows, which bound what the receiver holds for a stalled lane. */
#define LANE_WINDOW BG_MIB
#define LINK_WINDOW (3 * BG_MIB)
/* Beyond this, that one offer goes without its body. */
#define INLINE_WINDOW (4 * BG_MIB)

typedef struct bg_out_lane {
    bg_link in_ready;
    bg_list waiting;
    size_t num_transfers;
    uint64_t credit_used;
    size_t key_size;
    uint8_t key[];
} lane;

static void offer_all(bg_call *call);

void bg_lanes_offer_soon(bg_peer *peer)
{
    bg_call_soon(peer->net->loop, &peer->outbox.offering, offer_all);
}

static void wake_lane(bg_peer *peer, lane *queue)
{
    if (!queue->waiting.first)
        return;
    if (!queue->in_ready.list)
        bg_list_append(&peer->outbox.ready_lanes, &queue->in_ready);
    bg_lanes_offer_soon(peer);
}

void bg_lane_join(bg_outgoing *outgoing)
{
    bg_map *lanes = &outgoing->peer->outbox.lanes;
    bg_bytes key = outgoing->transfer->header.sequence;
    key.data = key.size ? key.data : (const uint8_t *)"";
    lane *queue = bg_map_get(lanes, key);
    if (!queue) {
        queue = bg_alloc(1, sizeof *queue + key.size);
        queue->key_size = key.size;
        memcpy(queue->key, key.data, key.size);
        bg_map_put(lanes, key, queue);
    }
    queue->num_transfers++;
    outgoing->lane = queue;
    bg_list_append(&queue->waiting, &outgoing->in_queue);
    wake_lane(outgoing->peer, queue);
}

void bg_lane_leave(bg_outgoing *outgoing)
{
    lane *queue = outgoing->lane;
    outgoing->lane = NULL;
    if (!queue)
        return;
    if (--queue->num_transfers) {
        wake_lane(outgoing->peer, queue);
        return;
    }
    bg_list_remove(&queue->in_ready);
    free(bg_map_remove(&outgoing->peer->outbox.lanes, (bg_bytes){queue->key, queue->key_size}));
}

void bg_try_begin(bg_outgoing *outgoing, bg_peer_session *session, uint64_t cost)
{
    outgoing->session = session;
    outgoing->ticket = ++session->sending.last_ticket;
    outgoing->cost = cost;
    outgoing->pulled = outgoing->pushed = 0;
    session->sending.credit_used += cost;
    outgoing->lane->credit_used += cost;
    bg_list_remove(&outgoing->in_queue);
    bg_list_append(&session->sending.tries, &outgoing->in_queue);
    bg_map_put(&session->sending.by_ticket, BG_KEY(outgoing->ticket), outgoing);
}

void bg_try_end(bg_outgoing *outgoing)
{
    bg_peer_session *session = outgoing->session;
    bg_list_remove(&outgoing->in_queue);
    if (!session)
        return;
    if (outgoing->is_sent)
        outgoing->doubt = outgoing->peer->incarnation;
    session->sending.credit_used -= outgoing->cost;
    outgoing->lane->credit_used -= outgoing->cost;
    bg_map_remove(&session->sending.by_ticket, BG_KEY(outgoing->ticket));
    outgoing->session = NULL;
    outgoing->is_offered = outgoing->is_accepted = outgoing->is_sent = false;
    if (outgoing->peer->outbox.ready_lanes.first)
        bg_lanes_offer_soon(outgoing->peer);
}

void bg_lane_wake(bg_outgoing *outgoing)
{
    wake_lane(outgoing->peer, outgoing->lane);
}

void bg_lane_put_back(bg_outgoing *outgoing)
{
    bg_try_end(outgoing);
    bg_list *waiting = &outgoing->lane->waiting;
    bg_list_insert(waiting, &outgoing->in_queue, waiting->first);
    bg_lane_wake(outgoing);
}

/* The owner's `pin` and `unpin` may do anything, even end this transfer or the session. */
static void send_offer(bg_outgoing *outgoing, bg_peer_session *session, bg_peer_offer *offer)
{
    bg_transfer *transfer = outgoing->transfer;
    if (offer->size && offer->size <= BG_PEER_MAX_INLINE &&
        offer->device.type == BARGE_DEVICE_HOST && session->sending.credit_used < INLINE_WINDOW) {
        bg_body body = transfer->pin(transfer);
        outgoing->is_pinned = true;
        if (!body.read && bg_is_host(body.span.slab->device))
            offer->body = (bg_bytes){body.span.data, offer->size};
    }
    if (!outgoing->error && !session->is_broken) {
        bg_try_begin(outgoing, session, bg_peer_offer_cost(offer));
        outgoing->is_offered = outgoing->is_known = true;
        outgoing->is_sent = offer->body.size == offer->size;
        bg_peer_session_send(session,
                             &(bg_peer_message){BG_PEER_OFFER, outgoing->ticket, .offer = *offer});
    }
    bg_outgoing_unpin(outgoing);
}

static bg_peer_offer offer_of(const bg_outgoing *outgoing)
{
    const bg_transfer_header *header = &outgoing->transfer->header;
    return (bg_peer_offer){
        .id = outgoing->id,
        .round = outgoing->round,
        .kind = header->kind,
        .device = header->device,
        .size = header->size,
        .time_left = bg_until(outgoing->transfer->deadline),
        .lane = header->sequence,
        .label = header->label,
        .manifest = header->manifest,
    };
}

static void offer_all(bg_call *call)
{
    bg_peer *peer = BG_CONTAINER(call, bg_peer, outbox.offering);
    bg_list *ready = &peer->outbox.ready_lanes;
    for (bg_peer_session *session = peer->session;
         session && !session->is_broken && ready->first;) {
        lane *queue = BG_ITEM(ready->first, lane, in_ready);
        bg_outgoing *next = BG_ITEM(queue->waiting.first, bg_outgoing, in_queue);
        uint64_t used = session->sending.credit_used;
        bg_list_remove(&queue->in_ready);
        if (!next || next->is_pinned || queue->credit_used >= LANE_WINDOW ||
            (queue->credit_used && used >= LINK_WINDOW))
            continue;
        bg_list_append(ready, &queue->in_ready);
        bg_peer_offer offer = offer_of(next);
        if (next->doubt && next->doubt != peer->incarnation)
            bg_outgoing_declare_lost(next);
        else if (used + bg_peer_offer_cost(&offer) + BG_PEER_MAX_INLINE > BG_PEER_MAX_CREDIT)
            return;
        else
            send_offer(next, session, &offer);
    }
}
