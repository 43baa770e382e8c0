#include "net/transfer/outbox.h"

#include "base/details.h"
#include "base/text.h"

/* How long a transfer that is given up waits to hear whether it was delivered. */
#define GRACE (500 * BG_MILLISECOND)

/* Lets the receiver drop its record. Any later try is a new transfer to it. */
static void forget(bg_outgoing *outgoing)
{
    bg_outbox *outbox = outgoing->outbox;
    if (outgoing->is_known && outbox->sending)
        bg_peer_link_signal(outbox->sending->link, BG_PEER_FORGET, outgoing->id);
    outgoing->is_known = false;
    outgoing->doubt = 0;
    outgoing->id = ++outbox->last_id;
}

void bg_outgoing_unpin(bg_outgoing *outgoing)
{
    if (!outgoing->is_pinned)
        return;
    outgoing->is_pinned = false;
    outgoing->transfer->unpin(outgoing->transfer);
}

/* Unpins a body whose try is over, and then reports the outcome or waits for the next try. */
static void finish(bg_call *call)
{
    bg_outgoing *outgoing = BG_CONTAINER(call, bg_outgoing, finishing);
    if (outgoing->num_chunks)
        return;
    bg_outgoing_unpin(outgoing);
    if (outgoing->phase < BG_OUTGOING_CONCLUDED) {
        bg_sequence_wake(outgoing);
        return;
    }
    bg_outcome outcome;
    outcome.error.status = BARGE_OK;
    outcome.error.message[0] = 0;
    if (outgoing->error)
        outcome.error = *outgoing->error;
    outcome.in_doubt = outgoing->doubt || (outgoing->doubts_earlier_life && outgoing->error);
    BG_CONCERNS(&outcome.error, outcome.error.status, .node = outgoing->outbox->peer->name);
    outcome.had_body = outgoing->had_body;
    outcome.receipt = outgoing->receipt;
    outcome.incarnation = outgoing->delivered_to;
    memcpy(outcome.path, outgoing->path, sizeof outcome.path);
    free(outgoing->error);
    outgoing->error = NULL;
    outgoing->phase = BG_OUTGOING_DONE;
    outgoing->outbox->peer->num_waiting--;
    bg_timer_stop(&outgoing->timer);
    bg_call_cancel(call);
    bg_self_release(outgoing->outbox->self);
    outgoing->transfer->done(outgoing->transfer, &outcome);
}

void bg_outgoing_drained(bg_outgoing *outgoing)
{
    if (!outgoing->sending)
        bg_call_soon(outgoing->outbox->self->loop, &outgoing->finishing, finish);
}

/* UCX cannot cancel a single chunk. If one never ends, the only way to get the body unpinned is to
 * break the link, which closes the channel. */
static void on_stuck(bg_timer *timer)
{
    bg_outgoing *outgoing = BG_CONTAINER(timer, bg_outgoing, timer);
    if (outgoing->num_chunks)
        bg_peer_link_break(outgoing->chunk_sending->link, "it has stopped taking data");
}

static void conclude(bg_outgoing *outgoing)
{
    bg_try_end(outgoing);
    bg_sequence_leave(outgoing);
    outgoing->phase = BG_OUTGOING_CONCLUDED;
    if (!outgoing->doubt)
        forget(outgoing);
    bg_time stuck_at = BG_NEVER;
    if (outgoing->num_chunks)
        stuck_at = bg_peer_link_is_silent(outgoing->chunk_sending->link) ? 0 : bg_after(4 * GRACE);
    bg_timer_start(outgoing->outbox->self->loop, &outgoing->timer, stuck_at, on_stuck);
    bg_outgoing_drained(outgoing);
}

static barge_error *error_of(bg_outgoing *outgoing)
{
    if (!outgoing->error)
        outgoing->error = BG_NEW(barge_error);
    return outgoing->error;
}

/* If the deadline passed and the peer was not heard from, the error blames the peer. */
static void conclude_unheard(bg_outgoing *outgoing, const char *why)
{
    if (outgoing->error->status == BARGE_TIMEOUT)
        bg_error_set(outgoing->error, BARGE_PEER_UNAVAILABLE, "the peer %s is unavailable: %s",
                     bg_quote(outgoing->outbox->peer->name).text, why);
    conclude(outgoing);
}

static void on_grace_over(bg_timer *timer)
{
    bg_outgoing *outgoing = BG_CONTAINER(timer, bg_outgoing, timer);
    if (outgoing->times_heard != outgoing->sending->link->times_heard) {
        conclude(outgoing);
        return;
    }
    if (outgoing->num_chunks)
        bg_peer_link_break(outgoing->chunk_sending->link, "it does not answer");
    conclude_unheard(outgoing, "it does not answer");
}

/* The grace has two halves, so that the link is read at least once even if this process paused. */
static void on_half_grace(bg_timer *timer)
{
    bg_self *self = BG_CONTAINER(timer, bg_outgoing, timer)->outbox->self;
    bg_timer_start(self->loop, timer, bg_after(GRACE / 2), on_grace_over);
}

void bg_outgoing_give_up(bg_outgoing *outgoing, const barge_error *why)
{
    if (outgoing->phase >= BG_OUTGOING_CONCLUDED || outgoing->error)
        return;
    *error_of(outgoing) = *why;
    bg_push_resume(outgoing);
    bg_sending *sending = outgoing->outbox->sending;
    if (!sending || bg_peer_link_is_broken(sending->link)) {
        conclude_unheard(outgoing,
                         sending ? sending->link->problem : outgoing->outbox->peer->problem);
        return;
    }
    if (!outgoing->sending && why->status != BARGE_TIMEOUT) {
        conclude(outgoing);
        return;
    }
    /* Even a transfer that was never offered is cancelled: the answer shows that the peer lives. */
    if (!outgoing->sending) {
        bg_try_begin(outgoing, sending, 0);
        outgoing->phase = BG_OUTGOING_CANCELLED;
        bg_sequence_wake(outgoing);
    }
    bg_peer_link_signal(sending->link, BG_PEER_CANCEL, outgoing->try_number);
    outgoing->times_heard = sending->link->times_heard;
    if (bg_peer_link_is_silent(sending->link))
        conclude_unheard(outgoing, "it does not answer");
    else
        bg_timer_start(outgoing->outbox->self->loop, &outgoing->timer, bg_after(GRACE / 2),
                       on_half_grace);
}

static void on_deadline(bg_timer *timer)
{
    bg_outgoing *outgoing = BG_CONTAINER(timer, bg_outgoing, timer);
    barge_error why;
    bg_error_set(&why, BARGE_TIMEOUT, "the peer %s did not take the table in time",
                 bg_quote(outgoing->outbox->peer->name).text);
    bg_outgoing_give_up(outgoing, &why);
}

void bg_outgoing_declare_lost(bg_outgoing *outgoing)
{
    bg_error_set(error_of(outgoing), BARGE_DATA_LOST,
                 "the peer %s restarted before it acknowledged the table, so the outcome is "
                 "unknown: it may have been read there",
                 bg_quote(outgoing->outbox->peer->name).text);
    outgoing->doubt = 0;
    conclude(outgoing);
}

void bg_outgoing_declare_unsupported(bg_outgoing *outgoing)
{
    bg_error_set(error_of(outgoing), BARGE_UNSUPPORTED,
                 "the daemon of %s is too old for %s; upgrade it",
                 bg_quote(outgoing->outbox->peer->name).text, outgoing->transfer->needs);
    conclude(outgoing);
}

static void heard_result(bg_outgoing *outgoing, const bg_peer_result *result)
{
    bg_peer *peer = outgoing->outbox->peer;
    if (result->status == BARGE_OK) {
        free(outgoing->error);
        outgoing->error = NULL;
        bg_sequence_widen(outgoing);
        outgoing->receipt = result->receipt;
        outgoing->delivered_to = peer->incarnation;
        memcpy(outgoing->path, result->text, strnlen(result->text, BG_PATH_SIZE - 1));
        uint64_t size = outgoing->had_body ? 0 : outgoing->transfer->header.size;
        peer->bytes_sent += size;
        if (size)
            memcpy(peer->path, outgoing->path, sizeof peer->path);
    } else if (!outgoing->error || outgoing->error->status == BARGE_TIMEOUT) {
        bg_error_set(error_of(outgoing), result->status, "%s", result->text);
    }
    outgoing->is_sent = false;
    outgoing->doubt = 0;
    conclude(outgoing);
}

static void heard_withdrawn(bg_outgoing *outgoing)
{
    /* Had an earlier try been delivered, the offer would have been answered with that. */
    if (outgoing->phase >= BG_OUTGOING_OFFERED)
        outgoing->doubt = 0;
    outgoing->is_sent = false;
    if (outgoing->error)
        conclude(outgoing);
    else
        bg_sequence_put_back(outgoing);
}

void bg_outbox_heard(bg_sending *sending, const bg_peer_message *message)
{
    bg_outgoing *outgoing = bg_map_get(&sending->by_try, BG_KEY(message->subject));
    bool is_wanted = outgoing && !outgoing->error && outgoing->phase != BG_OUTGOING_RECALLED;
    if (message->type == BG_PEER_PULL) {
        bg_push_serve(sending, is_wanted ? outgoing : NULL, &message->pull);
    } else if (message->type == BG_PEER_ACCEPT && is_wanted) {
        bg_push_start(outgoing);
    } else if (message->type == BG_PEER_HAS_BODY && is_wanted &&
               outgoing->phase == BG_OUTGOING_OFFERED) {
        outgoing->had_body = outgoing->is_sent = true;
        bg_peer_link_signal(sending->link, BG_PEER_SENT, outgoing->try_number);
    } else if (message->type == BG_PEER_RESULT && outgoing &&
               outgoing->phase >= BG_OUTGOING_OFFERED) {
        heard_result(outgoing, &message->result);
    } else if (message->type == BG_PEER_WAITS && is_wanted) {
        bg_sequence_hold_back(outgoing);
    } else if (message->type == BG_PEER_WITHDRAWN && outgoing && !is_wanted) {
        heard_withdrawn(outgoing);
    }
}

void bg_outbox_link_up(bg_sending *sending, bg_outbox *outbox)
{
    sending->outbox = outbox;
    outbox->sending = sending;
    BG_SCOPED(bg_writer_free) bg_writer ids = {0};
    BG_LIST_EACH (outgoing, &outbox->transfers, bg_outgoing, in_outbox)
        if (outgoing->is_known)
            bg_put_u64(&ids, outgoing->id);
    BG_LINK_SEND(sending->link, BG_PEER_RESUME, .ids = bg_written(&ids));
    bg_sequences_offer_soon(outbox);
}

void bg_outbox_link_down(bg_sending *sending)
{
    while (sending->tries.last) {
        bg_outgoing *outgoing = BG_ITEM(sending->tries.last, bg_outgoing, in_queue);
        outgoing->is_sent &= sending->link->cause != BG_ENDED_BY_GOODBYE;
        if (outgoing->error) {
            conclude_unheard(outgoing, sending->link->problem);
            continue;
        }
        bg_sequence_put_back(outgoing);
        if (outgoing->is_pinned)
            bg_outgoing_drained(outgoing);
    }
    sending->outbox->sending = NULL;
}

static void fail_now(bg_outgoing *outgoing, barge_status status, const char *why)
{
    bg_error_set(error_of(outgoing), status, "cannot send to %s: %s",
                 bg_quote(outgoing->outbox->peer->name).text, why);
    if (outgoing->sending)
        bg_peer_link_signal(outgoing->sending->link, BG_PEER_CANCEL, outgoing->try_number);
    conclude(outgoing);
}

void bg_outbox_fail_all(bg_outbox *outbox, barge_status status, const char *why)
{
    BG_LIST_EACH (outgoing, &outbox->transfers, bg_outgoing, in_outbox)
        if (outgoing->phase < BG_OUTGOING_CONCLUDED)
            fail_now(outgoing, status, why);
}

void bg_outbox_free(bg_outbox *outbox)
{
    BG_LIST_EACH (outgoing, &outbox->transfers, bg_outgoing, in_outbox) {
        bg_list_remove(&outgoing->in_outbox);
        outgoing->outbox = NULL;
    }
    bg_call_cancel(&outbox->offering);
    bg_map_clear(&outbox->sequences, NULL);
}

static void activate(bg_outgoing *outgoing)
{
    bg_self *self = outgoing->outbox->self;
    bg_peer *peer = outgoing->outbox->peer;
    const bg_transfer_header *header = &outgoing->transfer->header;
    outgoing->phase = BG_OUTGOING_WAITING;
    peer->num_waiting++;
    self->num_references++;
    if (self->is_stopping) {
        fail_now(outgoing, BARGE_DAEMON_UNAVAILABLE, "this daemon is stopping");
    } else if (!peer->is_listed && !peer->peers->has_directory) {
        fail_now(outgoing, BARGE_PEER_UNAVAILABLE, "there is no such peer");
    } else if (header->sequence.size > BG_PEER_MAX_SEQUENCE ||
               header->label.size > BG_PEER_MAX_PART || header->manifest.size > BG_PEER_MAX_PART) {
        fail_now(outgoing, BARGE_INVALID_INPUT, "the table's name or its manifest is too big");
    } else {
        bg_sequence_join(outgoing);
        bg_timer_start(self->loop, &outgoing->timer, outgoing->transfer->deadline, on_deadline);
        bg_peer_hurry(peer);
    }
}

void bg_outbox_send(bg_outbox *outbox, bg_transfer *transfer)
{
    bg_outgoing *outgoing = transfer->state = BG_NEW(bg_outgoing);
    outgoing->transfer = transfer;
    outgoing->outbox = outbox;
    outgoing->id = ++outbox->last_id;
    outbox->peer->num_transfers++;
    bg_list_append(&outbox->transfers, &outgoing->in_outbox);
    activate(outgoing);
}

void bg_transfer_resend(bg_transfer *transfer)
{
    BG_ASSERT(transfer->state->outbox && transfer->state->phase == BG_OUTGOING_DONE);
    transfer->state->round++;
    activate(transfer->state);
}

void bg_transfer_advance(bg_transfer *transfer, uint64_t missing)
{
    transfer->missing = missing;
    bg_push_resume(transfer->state);
}

bool bg_transfer_is_moving(const bg_transfer *transfer)
{
    const bg_outgoing *outgoing = transfer->state;
    return outgoing->is_pinned || outgoing->is_sent || outgoing->phase >= BG_OUTGOING_ACCEPTED;
}

uint64_t bg_transfer_bytes_moved(const bg_transfer *transfer)
{
    return bg_transfer_is_moving(transfer) ? transfer->state->pushed : 0;
}

void bg_transfer_cancel(bg_transfer *transfer)
{
    barge_error why;
    bg_error_set(&why, BARGE_INTERRUPTED, "the send was cancelled");
    if (transfer->state)
        bg_outgoing_give_up(transfer->state, &why);
}

void bg_transfer_release(bg_transfer *transfer)
{
    bg_outgoing *outgoing = transfer->state;
    if (!outgoing)
        return;
    BG_ASSERT(outgoing->phase == BG_OUTGOING_DONE);
    if (outgoing->outbox) {
        forget(outgoing);
        bg_list_remove(&outgoing->in_outbox);
        outgoing->outbox->peer->num_transfers--;
        bg_peer_tidy(outgoing->outbox->peer);
    }
    free(outgoing);
    transfer->state = NULL;
}
