/* Offers a peer's transfers, in order within each sequence and within the credit. */
#include "net/transfer/outbox.h"

/* A sequence may always have one offer out, so that none waits for another. It may have more while
 * it and the link are within these windows, which bound what the receiver holds for a stalled
 * sequence. */
#define SEQUENCE_WINDOW BG_MIB
#define LINK_WINDOW (3 * BG_MIB)
/* Once a link's offers cost this much, only a tiny body travels inside its offer. */
#define INLINE_WINDOW (4 * BG_MIB)

typedef struct bg_out_sequence {
    bg_link in_ready;
    bg_list waiting, offered;
    size_t num_transfers, num_recalled;
    uint64_t credit_used;
    /* It closes when offers are recalled, and opens by what is delivered. So a slow receiver is
     * sent no more in vain than it takes. */
    uint64_t window;
} sequence;

static void offer_all(bg_call *call);

void bg_sequences_offer_soon(bg_outbox *outbox)
{
    bg_call_soon(outbox->self->loop, &outbox->offering, offer_all);
}

void bg_sequence_wake(bg_outgoing *outgoing)
{
    sequence *queue = outgoing->sequence;
    if (!queue->waiting.first)
        return;
    if (!queue->in_ready.list)
        bg_list_append(&outgoing->outbox->ready_sequences, &queue->in_ready);
    bg_sequences_offer_soon(outgoing->outbox);
}

static bg_bytes key_of(const bg_outgoing *outgoing)
{
    bg_bytes key = outgoing->transfer->header.sequence;
    return key.size ? key : bg_text_bytes("");
}

void bg_sequence_join(bg_outgoing *outgoing)
{
    bg_map *sequences = &outgoing->outbox->sequences;
    bg_bytes key = key_of(outgoing);
    sequence *queue = bg_map_get(sequences, key);
    if (!queue) {
        bg_map_put(sequences, key, queue = BG_NEW(sequence));
        queue->window = SEQUENCE_WINDOW;
    }
    queue->num_transfers++;
    outgoing->sequence = queue;
    bg_list_append(&queue->waiting, &outgoing->in_queue);
    bg_sequence_wake(outgoing);
}

void bg_sequence_leave(bg_outgoing *outgoing)
{
    sequence *queue = outgoing->sequence;
    if (queue && --queue->num_transfers) {
        bg_sequence_wake(outgoing);
    } else if (queue) {
        bg_list_remove(&queue->in_ready);
        free(bg_map_remove(&outgoing->outbox->sequences, key_of(outgoing)));
    }
    outgoing->sequence = NULL;
}

void bg_try_begin(bg_outgoing *outgoing, bg_sending *sending, uint64_t cost)
{
    outgoing->sending = sending;
    outgoing->try_number = ++sending->last_try;
    outgoing->cost = cost;
    outgoing->pulled = outgoing->pushed = 0;
    outgoing->is_tail_pulled = false;
    outgoing->had_body = false;
    sending->credit_used += cost;
    outgoing->sequence->credit_used += cost;
    bg_list_remove(&outgoing->in_queue);
    bg_list_append(&sending->tries, &outgoing->in_queue);
    bg_map_put(&sending->by_try, BG_KEY(outgoing->try_number), outgoing);
}

void bg_try_end(bg_outgoing *outgoing)
{
    bg_sending *sending = outgoing->sending;
    bg_list_remove(&outgoing->in_queue);
    if (!sending)
        return;
    if (outgoing->is_sent)
        outgoing->doubt = outgoing->outbox->peer->incarnation;
    sending->credit_used -= outgoing->cost;
    outgoing->sequence->credit_used -= outgoing->cost;
    outgoing->sequence->num_recalled -= outgoing->phase == BG_OUTGOING_RECALLED;
    bg_list_remove(&outgoing->in_offered);
    bg_map_remove(&sending->by_try, BG_KEY(outgoing->try_number));
    outgoing->sending = NULL;
    bg_push_resume(outgoing);
    outgoing->phase = BG_OUTGOING_WAITING;
    outgoing->is_sent = false;
    if (outgoing->outbox->ready_sequences.first)
        bg_sequences_offer_soon(outgoing->outbox);
}

void bg_sequence_put_back(bg_outgoing *outgoing)
{
    bg_try_end(outgoing);
    bg_list *waiting = &outgoing->sequence->waiting;
    bg_list_insert(waiting, &outgoing->in_queue, waiting->first);
    bg_sequence_wake(outgoing);
}

/* The wait may end while the recalls travel. They go last first, so that none of those which are
 * withdrawn is overtaken, and each that comes back belongs at the front of the line. */
void bg_sequence_hold_back(bg_outgoing *waiting)
{
    sequence *queue = waiting->sequence;
    bg_sending *sending = waiting->sending;
    for (bg_link *link = queue->offered.last; link != &waiting->in_offered; link = link->previous) {
        bg_outgoing *behind = BG_ITEM(link, bg_outgoing, in_offered);
        if (behind->phase != BG_OUTGOING_OFFERED || behind->error)
            continue;
        behind->phase = BG_OUTGOING_RECALLED;
        queue->num_recalled++;
        bg_peer_link_signal(sending->link, BG_PEER_RECALL, behind->try_number);
    }
    sending->credit_used -= waiting->cost;
    queue->credit_used -= waiting->cost;
    waiting->cost = queue->window = 0;
    bg_sequences_offer_soon(waiting->outbox);
}

void bg_sequence_widen(const bg_outgoing *delivered)
{
    sequence *queue = delivered->sequence;
    queue->window = bg_min(queue->window + delivered->cost, SEQUENCE_WINDOW);
}

static bool may_offer(const sequence *queue, const bg_sending *sending)
{
    return !queue->offered.count || (!queue->num_recalled && queue->credit_used < queue->window &&
                                     sending->credit_used < LINK_WINDOW);
}

/* The owner's `pin` and `unpin` may do anything, even end this transfer or the link. */
static void send_offer(bg_outgoing *outgoing, bg_sending *sending, bg_peer_offer *offer)
{
    bg_transfer *transfer = outgoing->transfer;
    uint64_t size = offer->header.size;
    uint64_t most = sending->credit_used < INLINE_WINDOW ? BG_PEER_MAX_INLINE : BG_PEER_TINY_BODY;
    if (size && size <= most && offer->header.device.type == BARGE_DEVICE_HOST) {
        bg_body body = transfer->pin(transfer);
        outgoing->is_pinned = true;
        if (!body.read && bg_is_host(body.span.slab->device))
            offer->body = bg_bytes_at(body.span.data, size);
    }
    if (!outgoing->error && !bg_peer_link_is_broken(sending->link)) {
        bg_try_begin(outgoing, sending, bg_peer_offer_cost(offer));
        bg_list_append(&outgoing->sequence->offered, &outgoing->in_offered);
        outgoing->phase = BG_OUTGOING_OFFERED;
        outgoing->is_known = true;
        outgoing->is_sent = offer->body.size == size;
        BG_LINK_SEND(sending->link, BG_PEER_OFFER, .subject = outgoing->try_number,
                     .offer = *offer);
    }
    bg_outgoing_unpin(outgoing);
}

static void offer_all(bg_call *call)
{
    bg_outbox *outbox = BG_CONTAINER(call, bg_outbox, offering);
    bg_list *ready = &outbox->ready_sequences;
    for (bg_sending *sending = outbox->sending;
         sending && !bg_peer_link_is_broken(sending->link) && ready->first;) {
        sequence *queue = BG_ITEM(ready->first, sequence, in_ready);
        bg_outgoing *next = BG_ITEM(queue->waiting.first, bg_outgoing, in_queue);
        uint64_t used = sending->credit_used;
        bg_list_remove(&queue->in_ready);
        if (!next || next->is_pinned || !may_offer(queue, sending))
            continue;
        bg_list_append(ready, &queue->in_ready);
        bg_peer_offer offer = {.id = next->id,
                               .round = next->round,
                               .time_left = bg_until(next->transfer->deadline),
                               .header = next->transfer->header};
        bool has_restarted = next->doubt && next->doubt != outbox->peer->incarnation;
        next->doubts_earlier_life |= has_restarted && next->transfer->outlasts_restart;
        if (next->transfer->features & ~outbox->peer->features)
            bg_outgoing_declare_unsupported(next);
        else if (has_restarted && !next->transfer->outlasts_restart)
            bg_outgoing_declare_lost(next);
        else if (used + bg_peer_offer_cost(&offer) + BG_PEER_MAX_INLINE > BG_PEER_MAX_CREDIT)
            return;
        else
            send_offer(next, sending, &offer);
    }
}
