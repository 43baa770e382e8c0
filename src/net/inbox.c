#include "net/inbox.h"

/* A lane's next body starts as the one before it ends, so that the link never idles. */
#define LANE_MAX_MOVING 16
#define LANE_LOOKAHEAD (4 * BG_MIB)
#define LONGEST_MARGIN (100 * BG_MILLISECOND)

typedef struct bg_in_lane {
    bg_inbox *inbox;
    bg_list offers, accepted;
    bg_incoming *undecided; /* the first that is not accepted */
    bg_call stepping;
    size_t key_size;
    uint8_t key[];
} lane;

static void step(bg_call *call);

static void wake(lane *queue)
{
    bg_call_soon(queue->inbox->peer->net->loop, &queue->stepping, step);
}

static bg_incoming *after(const bg_incoming *incoming)
{
    return BG_ITEM(incoming->in_lane.next, bg_incoming, in_lane);
}

static void attach(bg_incoming *incoming, bg_peer_session *session, uint64_t ticket, uint64_t cost)
{
    incoming->session = session;
    incoming->ticket = ticket;
    incoming->cost = cost;
    session->receiving.credit_used += cost;
    bg_list_append(&session->receiving.offers, &incoming->in_session);
    bg_map_put(&session->receiving.by_ticket, BG_KEY(ticket), incoming);
}

static void detach(bg_incoming *incoming)
{
    bg_peer_session *session = incoming->session;
    if (!session)
        return;
    session->receiving.credit_used -= incoming->cost;
    bg_list_remove(&incoming->in_session);
    bg_map_remove(&session->receiving.by_ticket, BG_KEY(incoming->ticket));
    incoming->session = NULL;
}

/* Sends a result and keeps it. A refusal is kept too: were it lost with the link, and the offer
 * made again, the transfer could overtake its successors' place in the lane. */
static void answer(bg_incoming *incoming, const bg_peer_result *result)
{
    bg_offer_record *entry = incoming->record;
    if (entry) {
        entry->incoming = NULL;
        entry->status = result->status;
        entry->receipt = result->receipt;
        entry->reason = result->status == BARGE_OK ? NULL : bg_duplicate_text(result->text);
        memcpy(entry->path, incoming->path, sizeof entry->path);
        incoming->record = NULL;
    }
    if (incoming->session)
        bg_peer_session_send(incoming->session, &(bg_peer_message){BG_PEER_RESULT, incoming->ticket,
                                                                   .result = *result});
    detach(incoming);
}

static void free_incoming(bg_incoming *incoming)
{
    lane *queue = incoming->lane;
    bg_net *net = queue->inbox->peer->net;
    if (incoming->phase == BG_INCOMING_ARRIVED && --net->offers_with_owner == 0)
        bg_net_nudge(net);
    if (queue->undecided == incoming)
        queue->undecided = after(incoming);
    bg_call_cancel(&incoming->withdrawing);
    bg_list_remove(&incoming->in_lane);
    free(incoming);
    wake(queue);
}

static void tell_withdrawn(bg_call *call)
{
    bg_incoming *incoming = BG_CONTAINER(call, bg_incoming, withdrawing);
    if (incoming->phase != BG_INCOMING_QUEUED)
        incoming->offer.withdrawn(&incoming->offer);
    free_incoming(incoming);
}

static void withdraw(bg_incoming *incoming)
{
    incoming->is_withdrawn = true;
    bg_offer_record_drop(incoming->lane->inbox, incoming->record);
    detach(incoming);
    bg_list_remove(&incoming->in_line);
    bg_incoming_advanced(incoming);
}

void bg_incoming_fail(bg_incoming *incoming, const barge_error *why)
{
    if (incoming->is_withdrawn)
        return;
    answer(incoming, &(bg_peer_result){why->status, 0, why->message});
    withdraw(incoming);
}

void bg_incoming_advanced(bg_incoming *incoming)
{
    lane *queue = incoming->lane;
    if (incoming->is_withdrawn && !incoming->num_chunks)
        bg_call_soon(queue->inbox->peer->net->loop, &incoming->withdrawing, tell_withdrawn);
    if (incoming->is_withdrawn)
        return;
    if (incoming->is_sent && incoming->landed == incoming->offer.header.size)
        incoming->phase = BG_INCOMING_COMPLETE;
    if (incoming->phase == BG_INCOMING_COMPLETE || queue->accepted.first)
        wake(queue);
}

static bool may_move(const bg_incoming *incoming)
{
    uint64_t ahead = 0;
    size_t count = 0;
    for (bg_link *link = incoming->lane->offers.first; link != &incoming->in_lane;
         link = link->next) {
        const bg_incoming *other = BG_ITEM(link, bg_incoming, in_lane);
        if (other->phase != BG_INCOMING_MOVING)
            continue;
        ahead += other->offer.header.size - other->landed;
        if (++count >= LANE_MAX_MOVING || ahead > LANE_LOOKAHEAD)
            return false;
    }
    return true;
}

/* Does one thing, if there is one. The owner's callbacks may change anything but free the lane. */
static bool advance(lane *queue)
{
    bg_net *net = queue->inbox->peer->net;
    bg_incoming *first = BG_ITEM(queue->offers.first, bg_incoming, in_lane);
    bg_incoming *accepted = BG_ITEM(queue->accepted.first, bg_incoming, in_line);
    bg_incoming *next = queue->undecided;
    if (first && first->phase == BG_INCOMING_COMPLETE && !first->is_withdrawn) {
        first->phase = BG_INCOMING_ARRIVED;
        net->offers_with_owner++;
        first->offer.arrived(&first->offer);
    } else if (accepted && may_move(accepted)) {
        bg_list_remove(&accepted->in_line);
        accepted->phase = BG_INCOMING_MOVING;
        bg_pull_start(accepted);
    } else if (next && next->phase == BG_INCOMING_QUEUED && !next->is_withdrawn && !accepted) {
        /* Room is taken only one body ahead, so a sender that stalls keeps little from others. */
        next->phase = BG_INCOMING_OFFERED;
        net->events.offered(net->events.owner, &next->offer);
    } else {
        return false;
    }
    return true;
}

static void step(bg_call *call)
{
    lane *queue = BG_CONTAINER(call, lane, stepping);
    while (advance(queue))
        continue;
    bg_call_cancel(call);
    if (queue->offers.first)
        return;
    bg_net_let_go(queue->inbox->peer->net);
    free(bg_map_remove(&queue->inbox->lanes, (bg_bytes){queue->key, queue->key_size}));
}

static lane *lane_of(bg_inbox *inbox, bg_bytes key)
{
    lane *queue = bg_map_get(&inbox->lanes, key);
    if (queue)
        return queue;
    queue = bg_alloc(1, sizeof *queue + key.size);
    queue->inbox = inbox;
    queue->key_size = key.size;
    memcpy(queue->key, key.data, key.size);
    bg_map_put(&inbox->lanes, key, queue);
    bg_net_hold(inbox->peer->net);
    return queue;
}

/* Each part starts 8-byte aligned. */
static bg_bytes keep(uint8_t **space, bg_bytes bytes)
{
    bg_bytes copy = {memcpy(*space, bytes.data, bytes.size), bytes.size};
    *space += bg_aligned(bytes.size, 8);
    return copy;
}

static bg_incoming *make_incoming(bg_inbox *inbox, const bg_peer_offer *offer)
{
    bg_incoming *incoming = malloc(sizeof *incoming + bg_peer_offer_cost(offer) -
                                   BG_PEER_OFFER_OVERHEAD + 4 * sizeof(uint64_t));
    if (!incoming)
        return NULL;
    uint8_t *space = incoming->bytes;
    bg_time left = offer->time_left;
    *incoming = (bg_incoming){.lane = lane_of(inbox, offer->lane)};
    incoming->offer = (bg_offer){
        .peer = inbox->peer->name,
        .incarnation = inbox->incarnation,
        .is_same_host = inbox->peer->is_same_host,
        .header = {.kind = offer->kind, .size = offer->size, .device = offer->device},
        .deadline = bg_after(left == BG_NEVER ? left : left - bg_min(left / 8, LONGEST_MARGIN)),
    };
    incoming->offer.header.sequence = keep(&space, offer->lane);
    incoming->offer.header.label = keep(&space, offer->label);
    incoming->offer.header.manifest = keep(&space, offer->manifest);
    incoming->body = keep(&space, offer->body);
    return incoming;
}

static void enqueue(bg_peer_session *session, uint64_t ticket, const bg_peer_offer *offer)
{
    bg_inbox *inbox = session->receiving.inbox;
    bg_incoming *incoming = make_incoming(inbox, offer);
    if (!incoming) {
        bg_peer_session_break(session, "there is no memory for what it offers");
        return;
    }
    incoming->record = bg_offer_record_open(inbox, offer, incoming);
    attach(incoming, session, ticket, bg_peer_offer_cost(offer));
    memcpy(incoming->path, session->is_encrypted ? "tls" : "tcp", sizeof "tcp");
    lane *queue = incoming->lane;
    bg_list_append(&queue->offers, &incoming->in_lane);
    if (!queue->undecided)
        queue->undecided = incoming;
    wake(queue);
}

static void heard_offer(bg_peer_session *session, uint64_t ticket, const bg_peer_offer *offer)
{
    struct bg_receiving *receiving = &session->receiving;
    bg_offer_record *entry = bg_map_get(&receiving->inbox->records_by_id, BG_KEY(offer->id));
    if (bg_map_get(&receiving->by_ticket, BG_KEY(ticket)) ||
        (entry && entry->incoming && entry->incoming->phase != BG_INCOMING_ARRIVED)) {
        bg_peer_session_break(session, "it offered one parcel twice at once");
    } else if (receiving->credit_used + bg_peer_offer_cost(offer) > BG_PEER_MAX_CREDIT) {
        bg_peer_session_break(session, "it offered more than its credit");
    } else if (entry && entry->incoming) {
        entry->round = offer->round;
        detach(entry->incoming);
        attach(entry->incoming, session, ticket, 0);
    } else if (entry && (entry->status == BARGE_OK || entry->round == offer->round)) {
        const char *text = entry->reason ? entry->reason : entry->path;
        bg_peer_result result = {entry->status, entry->receipt, text};
        bg_peer_session_send(session, &(bg_peer_message){BG_PEER_RESULT, ticket, .result = result});
    } else if (!session->net->is_stopping) {
        bg_offer_record_drop(receiving->inbox, entry);
        enqueue(session, ticket, offer);
    }
}

static bool is_hindered(const bg_incoming *incoming, barge_error *why)
{
    bg_incoming *first = incoming->lane->undecided;
    return incoming->phase <= BG_INCOMING_OFFERED && first && first->phase == BG_INCOMING_OFFERED &&
           first->offer.hindrance && first->offer.hindrance(&first->offer, why) != BARGE_OK;
}

static void heard_cancel(bg_peer_session *session, uint64_t ticket, bg_incoming *incoming)
{
    if (incoming && incoming->phase == BG_INCOMING_ARRIVED) {
        /* Its result will follow. The sender needs no credit for it any more. */
        detach(incoming);
        attach(incoming, session, ticket, 0);
        bg_peer_session_signal(session, BG_PEER_HEARTBEAT, 0);
        return;
    }
    barge_error why;
    if (incoming && is_hindered(incoming, &why)) {
        bg_incoming_fail(incoming, &why);
        return;
    }
    if (incoming)
        withdraw(incoming);
    bg_peer_session_signal(session, BG_PEER_WITHDRAWN, ticket);
}

static void heard_progress(bg_incoming *incoming, const bg_peer_message *message)
{
    bg_peer_session *session = incoming->session;
    bool is_pulled = incoming->phase == BG_INCOMING_MOVING && !incoming->body.size;
    if (is_pulled && message->type == BG_PEER_READY && !incoming->is_ready) {
        incoming->is_ready = true;
        incoming->source = message->ready;
        bg_list_append(&session->receiving.pulling, &incoming->in_line);
        bg_pull_soon(session);
    } else if (is_pulled && message->type == BG_PEER_SENT &&
               incoming->pulled == incoming->offer.header.size) {
        incoming->is_sent = true;
        bg_incoming_advanced(incoming);
    } else {
        bg_peer_session_break(session, "it spoke of a body out of turn");
    }
}

void bg_inbox_heard(bg_peer_session *session, const bg_peer_message *message)
{
    bg_inbox *inbox = session->receiving.inbox;
    if (message->type == BG_PEER_OFFER) {
        heard_offer(session, message->subject, &message->offer);
    } else if (message->type == BG_PEER_FORGET) {
        bg_offer_record_drop(inbox, bg_map_get(&inbox->records_by_id, BG_KEY(message->subject)));
    } else if (message->type == BG_PEER_RESUME) {
        bg_offer_records_keep_only(inbox, message->ids);
    } else {
        bg_incoming *incoming = bg_map_get(&session->receiving.by_ticket, BG_KEY(message->subject));
        if (message->type == BG_PEER_CANCEL)
            heard_cancel(session, message->subject, incoming);
        else if (incoming)
            heard_progress(incoming, message);
    }
}

void bg_inbox_withdraw_all(bg_peer_session *session)
{
    BG_LIST_EACH (incoming, &session->receiving.offers, bg_incoming, in_session)
        if (incoming->phase != BG_INCOMING_ARRIVED)
            withdraw(incoming);
}

void bg_inbox_link_down(bg_peer_session *session)
{
    bg_inbox_withdraw_all(session);
    BG_LIST_EACH (incoming, &session->receiving.offers, bg_incoming, in_session)
        detach(incoming);
    bg_pull_link_down(session);
}

void bg_offer_accept(bg_offer *offer, bg_place room)
{
    bg_incoming *incoming = BG_CONTAINER(offer, bg_incoming, offer);
    lane *queue = incoming->lane;
    BG_ASSERT(incoming->phase == BG_INCOMING_OFFERED);
    incoming->phase = BG_INCOMING_ACCEPTED;
    incoming->room = room;
    queue->undecided = after(incoming);
    wake(queue);
    if (incoming->is_withdrawn)
        return;
    uint64_t size = offer->header.size;
    if (size && (!incoming->body.size || !bg_is_host(room.slab->device))) {
        bg_list_append(&queue->accepted, &incoming->in_line);
        return;
    }
    if (size)
        memcpy(room.data, incoming->body.data, size);
    incoming->phase = BG_INCOMING_COMPLETE;
}

void bg_offer_refuse(bg_offer *offer, const barge_error *why)
{
    bg_incoming *incoming = BG_CONTAINER(offer, bg_incoming, offer);
    BG_ASSERT(incoming->phase == BG_INCOMING_OFFERED || incoming->phase == BG_INCOMING_ARRIVED);
    BG_ASSERT(why->status != BARGE_OK);
    answer(incoming, &(bg_peer_result){why->status, 0, why->message});
    free_incoming(incoming);
}

void bg_offer_finish(bg_offer *offer, uint64_t receipt)
{
    bg_incoming *incoming = BG_CONTAINER(offer, bg_incoming, offer);
    bg_peer *peer = incoming->lane->inbox->peer;
    BG_ASSERT(incoming->phase == BG_INCOMING_ARRIVED);
    peer->bytes_received += offer->header.size;
    if (offer->header.size)
        memcpy(peer->path, incoming->path, sizeof peer->path);
    answer(incoming, &(bg_peer_result){BARGE_OK, receipt, incoming->path});
    free_incoming(incoming);
}
