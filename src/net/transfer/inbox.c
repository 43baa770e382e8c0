#include "net/transfer/inbox.h"

#include <stdio.h>

/* A sequence's next body starts as the one before it ends, so that the link never idles. */
#define SEQUENCE_MAX_MOVING 16
#define SEQUENCE_LOOKAHEAD (4 * BG_MIB)
#define LONGEST_MARGIN (100 * BG_MILLISECOND)

typedef struct bg_in_sequence {
    bg_inbox *inbox;
    bg_list offers, accepted;
    bg_list aside; /* offers that have arrived, and that the next do not wait for */
    bg_incoming *undecided; /* the first that is not accepted */
    bg_call stepping;
    size_t key_size;
    uint8_t key[];
} sequence;

static void step(bg_call *call);

static void wake(sequence *queue)
{
    bg_call_soon(queue->inbox->receiver->self->loop, &queue->stepping, step);
}

static bg_incoming *after(const bg_incoming *incoming)
{
    return BG_ITEM(incoming->in_sequence.next, bg_incoming, in_sequence);
}

/* Sends a result, and records it in case the link loses it. That goes for a refusal too: otherwise
 * the offer, made again on the next link, could be delivered after later ones of its sequence. */
static void answer(bg_incoming *incoming, const bg_peer_result *result)
{
    bg_offer_record *entry = incoming->record;
    if (entry) {
        entry->incoming = NULL;
        entry->result = *result;
        entry->result.text = result->status == BARGE_OK ? strcpy(entry->path, incoming->path)
                                                        : bg_duplicate_text(result->text);
        incoming->record = NULL;
    }
    if (incoming->receiving)
        BG_LINK_SEND(incoming->receiving->link, BG_PEER_RESULT, .subject = incoming->try_number,
                     .result = *result);
    bg_incoming_detach(incoming);
}

static void free_incoming(bg_incoming *incoming)
{
    sequence *queue = incoming->sequence;
    bg_net_receiver *receiver = queue->inbox->receiver;
    if (incoming->phase == BG_INCOMING_ARRIVED && --receiver->num_arrived == 0)
        bg_self_nudge(receiver->self);
    if (queue->undecided == incoming)
        queue->undecided = after(incoming);
    bg_call_cancel(&incoming->withdrawing);
    bg_list_remove(&incoming->in_sequence);
    free((void *)incoming->body.data);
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
    bg_offer_record_drop(incoming->sequence->inbox, incoming->record);
    bg_incoming_detach(incoming);
    bg_incoming_advanced(incoming);
}

void bg_incoming_fail(bg_incoming *incoming, const barge_error *why)
{
    if (incoming->is_withdrawn)
        return;
    answer(incoming, &(bg_peer_result){.status = why->status, .text = why->message});
    withdraw(incoming);
}

void bg_incoming_advanced(bg_incoming *incoming)
{
    sequence *queue = incoming->sequence;
    if (incoming->is_withdrawn && !incoming->num_chunks)
        bg_call_soon(queue->inbox->receiver->self->loop, &incoming->withdrawing, tell_withdrawn);
    if (incoming->is_withdrawn)
        return;
    if (incoming->is_sent && incoming->landed == incoming->offer.header.size) {
        incoming->phase = BG_INCOMING_COMPLETE;
        bg_list_remove(&incoming->in_begun);
    }
    if (incoming->phase == BG_INCOMING_COMPLETE || queue->accepted.first)
        wake(queue);
}

static bool may_move(const bg_incoming *incoming)
{
    uint64_t ahead = 0;
    size_t count = 0;
    for (bg_link *link = incoming->sequence->offers.first; link != &incoming->in_sequence;
         link = link->next) {
        const bg_incoming *other = BG_ITEM(link, bg_incoming, in_sequence);
        if (other->phase != BG_INCOMING_MOVING)
            continue;
        ahead += other->offer.header.size - other->landed;
        if (++count >= SEQUENCE_MAX_MOVING || ahead > SEQUENCE_LOOKAHEAD)
            return false;
    }
    return true;
}

/* Does one thing, if there is one. The owner's callbacks never free the sequence. */
static bool advance(sequence *queue)
{
    bg_net_receiver *receiver = queue->inbox->receiver;
    bg_incoming *first = BG_ITEM(queue->offers.first, bg_incoming, in_sequence);
    bg_incoming *accepted = BG_ITEM(queue->accepted.first, bg_incoming, in_line);
    bg_incoming *next = queue->undecided;
    if (first && first->phase == BG_INCOMING_COMPLETE && !first->is_withdrawn) {
        first->phase = BG_INCOMING_ARRIVED;
        receiver->num_arrived++;
        first->offer.arrived(&first->offer);
    } else if (accepted && may_move(accepted)) {
        bg_list_remove(&accepted->in_line);
        accepted->phase = BG_INCOMING_MOVING;
        bg_pull_start(accepted);
    } else if (next && next->phase == BG_INCOMING_QUEUED && !next->is_withdrawn && !accepted) {
        /* An offer is made only when no accepted one still waits to move. So a sender that stalls
         * holds just one reservation beyond its moving bodies, and others can have the rest. */
        next->phase = BG_INCOMING_OFFERED;
        receiver->offered(receiver->owner, &next->offer);
        if (queue->undecided == next && !next->is_withdrawn)
            bg_incoming_waits(next);
    } else {
        return false;
    }
    return true;
}

static void step(bg_call *call)
{
    sequence *queue = BG_CONTAINER(call, sequence, stepping);
    while (advance(queue))
        continue;
    bg_call_cancel(call);
    if (queue->offers.first || queue->aside.first)
        return;
    bg_self_release(queue->inbox->receiver->self);
    free(bg_map_remove(&queue->inbox->sequences, bg_bytes_at(queue->key, queue->key_size)));
}

static sequence *sequence_of(bg_inbox *inbox, bg_bytes key)
{
    sequence *queue = bg_map_get(&inbox->sequences, key);
    if (queue)
        return queue;
    queue = bg_alloc(1, sizeof *queue + key.size);
    queue->inbox = inbox;
    queue->key_size = key.size;
    memcpy(queue->key, key.data, key.size);
    bg_map_put(&inbox->sequences, key, queue);
    inbox->receiver->self->num_references++;
    return queue;
}

/* Each part starts 8-byte aligned. */
static bg_bytes keep(uint8_t **space, bg_bytes bytes)
{
    bg_bytes copy = bg_bytes_at(memcpy(*space, bytes.data, bytes.size), bytes.size);
    *space += bg_aligned(bytes.size, 8);
    return copy;
}

static bg_incoming *make_incoming(bg_inbox *inbox, const bg_peer_offer *offer)
{
    const bg_transfer_header *header = &offer->header;
    bg_incoming *incoming = malloc(sizeof *incoming + header->sequence.size + header->label.size +
                                   header->manifest.size + 3 * sizeof(uint64_t));
    if (!incoming)
        return NULL;
    uint8_t *space = incoming->bytes;
    bg_time left = offer->time_left;
    *incoming = (bg_incoming){.sequence = sequence_of(inbox, offer->header.sequence)};
    incoming->offer = (bg_offer){
        .peer = inbox->peer->name,
        .incarnation = inbox->incarnation,
        .is_same_host = inbox->peer->is_same_host,
        .header = offer->header,
        .deadline = bg_after(left == BG_NEVER ? left : left - bg_min(left / 8, LONGEST_MARGIN)),
    };
    incoming->offer.header.sequence = keep(&space, offer->header.sequence);
    incoming->offer.header.label = keep(&space, offer->header.label);
    incoming->offer.header.manifest = keep(&space, offer->header.manifest);
    if (offer->body.size)
        incoming->body = bg_duplicate_bytes(offer->body);
    return incoming;
}

static void enqueue(bg_receiving *receiving, uint64_t try_number, const bg_peer_offer *offer)
{
    bg_inbox *inbox = receiving->inbox;
    bg_incoming *incoming = make_incoming(inbox, offer);
    if (!incoming) {
        bg_peer_link_break(receiving->link, "there is no memory for what it offers");
        return;
    }
    incoming->record = bg_offer_record_open(inbox, offer, incoming);
    bg_incoming_attach(incoming, receiving, try_number, bg_peer_offer_cost(offer));
    memcpy(incoming->path, receiving->carrier->is_encrypted ? "tls" : "tcp", sizeof "tcp");
    sequence *queue = incoming->sequence;
    bg_list_append(&queue->offers, &incoming->in_sequence);
    if (!queue->undecided)
        queue->undecided = incoming;
    wake(queue);
}

static void heard_offer(bg_receiving *receiving, uint64_t try_number, const bg_peer_offer *offer)
{
    bg_offer_record *entry = bg_map_get(&receiving->inbox->records_by_id, BG_KEY(offer->id));
    if (bg_map_get(&receiving->by_try, BG_KEY(try_number)) ||
        (entry && entry->incoming && entry->incoming->phase != BG_INCOMING_ARRIVED)) {
        bg_peer_link_break(receiving->link, "it offered one transfer twice at once");
    } else if (receiving->credit_used + bg_peer_offer_cost(offer) > BG_PEER_MAX_CREDIT) {
        bg_peer_link_break(receiving->link, "it offered more than its credit");
    } else if (entry && entry->incoming) {
        entry->round = offer->round;
        bg_incoming_detach(entry->incoming);
        bg_incoming_attach(entry->incoming, receiving, try_number, 0);
    } else if (entry && (entry->result.status == BARGE_OK || entry->round == offer->round)) {
        BG_LINK_SEND(receiving->link, BG_PEER_RESULT, .subject = try_number,
                     .result = entry->result);
    } else if (!receiving->link->self->is_stopping) {
        bg_offer_record_drop(receiving->inbox, entry);
        enqueue(receiving, try_number, offer);
    }
}

static bool is_hindered(const bg_incoming *incoming, barge_error *why)
{
    bg_incoming *first = incoming->sequence->undecided;
    return incoming->phase <= BG_INCOMING_OFFERED && first && first->phase == BG_INCOMING_OFFERED &&
           first->offer.hindrance && first->offer.hindrance(&first->offer, why) != BARGE_OK;
}

/* A RECALL is a CANCEL whose transfer will be offered again, so it is never refused. */
static void heard_cancel(bg_receiving *receiving, const bg_peer_message *message,
                         bg_incoming *incoming)
{
    uint64_t try_number = message->subject;
    if (incoming && incoming->phase == BG_INCOMING_ARRIVED) {
        /* It is too late to withdraw, and the result will follow. The sender may stop waiting and
         * reuse the credit, so that is freed here. The heartbeat shows that this daemon lives. */
        bg_incoming_detach(incoming);
        bg_incoming_attach(incoming, receiving, try_number, 0);
        bg_peer_link_signal(receiving->link, BG_PEER_HEARTBEAT, 0);
        return;
    }
    barge_error why;
    if (incoming && message->type == BG_PEER_CANCEL && is_hindered(incoming, &why)) {
        bg_incoming_fail(incoming, &why);
        return;
    }
    if (incoming)
        withdraw(incoming);
    bg_peer_link_signal(receiving->link, BG_PEER_WITHDRAWN, try_number);
}

static void heard_progress(bg_incoming *incoming, const bg_peer_message *message)
{
    bg_receiving *receiving = incoming->receiving;
    bool is_pulled = incoming->phase == BG_INCOMING_MOVING && !incoming->body.size;
    if (is_pulled && message->type == BG_PEER_READY && !incoming->is_ready &&
        !incoming->is_filled) {
        incoming->is_ready = true;
        incoming->source = message->ready;
        bg_pull_join(incoming);
    } else if (is_pulled && message->type == BG_PEER_SENT &&
               incoming->pulled == incoming->offer.header.size) {
        incoming->is_sent = true;
        bg_incoming_advanced(incoming);
    } else {
        bg_peer_link_break(receiving->link, "it spoke of a body out of turn");
    }
}

void bg_inbox_heard(bg_receiving *receiving, const bg_peer_message *message)
{
    bg_inbox *inbox = receiving->inbox;
    if (message->type == BG_PEER_OFFER) {
        heard_offer(receiving, message->subject, &message->offer);
    } else if (message->type == BG_PEER_FORGET) {
        bg_offer_record_drop(inbox, bg_map_get(&inbox->records_by_id, BG_KEY(message->subject)));
    } else if (message->type == BG_PEER_RESUME) {
        bg_offer_records_keep_only(inbox, message->ids);
    } else {
        bg_incoming *incoming = bg_map_get(&receiving->by_try, BG_KEY(message->subject));
        if (message->type == BG_PEER_CANCEL || message->type == BG_PEER_RECALL)
            heard_cancel(receiving, message, incoming);
        else if (incoming)
            heard_progress(incoming, message);
    }
}

void bg_inbox_withdraw_all(bg_receiving *receiving)
{
    BG_LIST_EACH (incoming, &receiving->offers, bg_incoming, in_receiving)
        if (incoming->phase != BG_INCOMING_ARRIVED)
            withdraw(incoming);
}

void bg_inbox_link_down(bg_receiving *receiving)
{
    bg_inbox_withdraw_all(receiving);
    BG_LIST_EACH (incoming, &receiving->offers, bg_incoming, in_receiving)
        bg_incoming_detach(incoming);
    bg_pull_link_down(receiving);
}

void bg_offer_accept(bg_offer *offer, bg_place place)
{
    bg_incoming *incoming = BG_CONTAINER(offer, bg_incoming, offer);
    sequence *queue = incoming->sequence;
    BG_ASSERT(incoming->phase == BG_INCOMING_OFFERED);
    incoming->phase = BG_INCOMING_ACCEPTED;
    incoming->place = place;
    bg_list_remove(&incoming->in_line);
    queue->undecided = after(incoming);
    wake(queue);
    if (incoming->is_withdrawn)
        return;
    uint64_t size = offer->header.size;
    if (size && (!incoming->body.size || !bg_is_host(place.slab->device))) {
        bg_list_append(&queue->accepted, &incoming->in_line);
        return;
    }
    if (size)
        memcpy(place.data, incoming->body.data, size);
    incoming->phase = BG_INCOMING_COMPLETE;
}

void bg_offer_accept_filled(bg_offer *offer, bg_place place, const char *path)
{
    bg_incoming *incoming = BG_CONTAINER(offer, bg_incoming, offer);
    incoming->is_filled = true;
    incoming->body.size = 0;
    snprintf(incoming->path, sizeof incoming->path, "%s", path);
    bg_offer_accept(offer, place);
}

uint64_t bg_offer_bytes_moved(const bg_offer *offer)
{
    return BG_CONTAINER(offer, const bg_incoming, offer)->landed;
}

const char *bg_offer_path(const bg_offer *offer)
{
    return BG_CONTAINER(offer, const bg_incoming, offer)->path;
}

void bg_offer_refuse(bg_offer *offer, const barge_error *why)
{
    bg_incoming *incoming = BG_CONTAINER(offer, bg_incoming, offer);
    BG_ASSERT(incoming->phase == BG_INCOMING_OFFERED || incoming->phase == BG_INCOMING_ARRIVED);
    BG_ASSERT(why->status != BARGE_OK);
    answer(incoming, &(bg_peer_result){.status = why->status, .text = why->message});
    free_incoming(incoming);
}

void bg_offer_step_aside(bg_offer *offer)
{
    bg_incoming *incoming = BG_CONTAINER(offer, bg_incoming, offer);
    BG_ASSERT(incoming->phase == BG_INCOMING_ARRIVED);
    bg_list_remove(&incoming->in_sequence);
    bg_list_append(&incoming->sequence->aside, &incoming->in_sequence);
    wake(incoming->sequence);
}

void bg_offer_finish(bg_offer *offer, uint64_t receipt)
{
    bg_incoming *incoming = BG_CONTAINER(offer, bg_incoming, offer);
    bg_peer *peer = incoming->sequence->inbox->peer;
    BG_ASSERT(incoming->phase == BG_INCOMING_ARRIVED);
    peer->bytes_received += incoming->is_filled ? 0 : offer->header.size;
    if (offer->header.size && !incoming->is_filled)
        memcpy(peer->path, incoming->path, sizeof peer->path);
    answer(incoming, &(bg_peer_result){.receipt = receipt, .text = incoming->path});
    free_incoming(incoming);
}
