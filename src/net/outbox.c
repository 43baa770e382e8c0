#include "net/outbox.h"

#include "base/text.h"

/* How long a transfer that is given up waits to hear whether it was delivered. */
#define GRACE (500 * BG_MILLISECOND)

/* Lets the receiver drop its record. Any later try is a new transfer to it. */
static void forget(bg_outgoing *outgoing)
{
    bg_peer *peer = outgoing->peer;
    if (outgoing->is_known && peer->session)
        bg_peer_session_signal(peer->session, BG_PEER_FORGET, outgoing->id);
    outgoing->is_known = false;
    outgoing->doubt = 0;
    outgoing->id = ++peer->outbox.last_id;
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
    if (!outgoing->is_concluded) {
        bg_lane_wake(outgoing);
        return;
    }
    bg_outcome outcome;
    outcome.error.status = BARGE_OK;
    outcome.error.message[0] = 0;
    if (outgoing->error)
        outcome.error = *outgoing->error;
    outcome.in_doubt = outgoing->doubt != 0;
    outcome.receipt = outgoing->receipt;
    outcome.incarnation = outgoing->delivered_to;
    memcpy(outcome.path, outgoing->path, sizeof outcome.path);
    free(outgoing->error);
    outgoing->error = NULL;
    outgoing->is_active = false;
    outgoing->peer->outbox.num_active--;
    bg_timer_stop(&outgoing->timer);
    bg_call_cancel(call);
    bg_net_let_go(outgoing->net);
    outgoing->transfer->done(outgoing->transfer, &outcome);
}

void bg_outgoing_drained(bg_outgoing *outgoing)
{
    if (!outgoing->session)
        bg_call_soon(outgoing->net->loop, &outgoing->finishing, finish);
}

/* UCX cannot take one chunk back. Only the end of its channel frees the body. */
static void on_stuck(bg_timer *timer)
{
    bg_outgoing *outgoing = BG_CONTAINER(timer, bg_outgoing, timer);
    if (outgoing->num_chunks)
        bg_peer_session_break(outgoing->chunk_session, "it has stopped taking data");
}

static void conclude(bg_outgoing *outgoing)
{
    bg_try_end(outgoing);
    bg_lane_leave(outgoing);
    outgoing->is_concluded = true;
    if (!outgoing->doubt)
        forget(outgoing);
    bg_time stuck_at = BG_NEVER;
    if (outgoing->num_chunks)
        stuck_at = bg_peer_session_is_silent(outgoing->chunk_session) ? 0 : bg_after(4 * GRACE);
    bg_timer_start(outgoing->net->loop, &outgoing->timer, stuck_at, on_stuck);
    bg_outgoing_drained(outgoing);
}

static barge_error *error_of(bg_outgoing *outgoing)
{
    if (!outgoing->error)
        outgoing->error = BG_NEW(barge_error);
    return outgoing->error;
}

/* A deadline that passes without a word from the peer is the peer's fault. */
static void conclude_unheard(bg_outgoing *outgoing, const char *why)
{
    if (outgoing->error->status == BARGE_TIMEOUT)
        bg_error_set(outgoing->error, BARGE_PEER_UNAVAILABLE, "the peer %s is unavailable: %s",
                     bg_quote(outgoing->peer->name).text, why);
    conclude(outgoing);
}

static void on_grace_over(bg_timer *timer)
{
    bg_outgoing *outgoing = BG_CONTAINER(timer, bg_outgoing, timer);
    if (outgoing->times_heard != outgoing->session->times_heard) {
        conclude(outgoing);
        return;
    }
    if (outgoing->num_chunks)
        bg_peer_session_break(outgoing->chunk_session, "it does not answer");
    conclude_unheard(outgoing, "it does not answer");
}

/* The grace has two halves, so that the link is read at least once even if this process paused. */
static void on_half_grace(bg_timer *timer)
{
    bg_net *net = BG_CONTAINER(timer, bg_outgoing, timer)->net;
    bg_timer_start(net->loop, timer, bg_after(GRACE / 2), on_grace_over);
}

void bg_outgoing_give_up(bg_outgoing *outgoing, const barge_error *why)
{
    if (outgoing->is_concluded || outgoing->error)
        return;
    *error_of(outgoing) = *why;
    bg_peer *peer = outgoing->peer;
    bg_peer_session *session = peer->session;
    if (!session || session->is_broken) {
        conclude_unheard(outgoing, session ? session->problem : peer->problem);
        return;
    }
    if (!outgoing->session && why->status != BARGE_TIMEOUT) {
        conclude(outgoing);
        return;
    }
    /* Even a transfer that was never offered is cancelled: the answer shows that the peer lives. */
    if (!outgoing->session) {
        bg_try_begin(outgoing, session, 0);
        bg_lane_wake(outgoing);
    }
    bg_peer_session_signal(session, BG_PEER_CANCEL, outgoing->ticket);
    outgoing->times_heard = session->times_heard;
    if (bg_peer_session_is_silent(session))
        conclude_unheard(outgoing, "it does not answer");
    else
        bg_timer_start(outgoing->net->loop, &outgoing->timer, bg_after(GRACE / 2), on_half_grace);
}

static void on_deadline(bg_timer *timer)
{
    bg_outgoing *outgoing = BG_CONTAINER(timer, bg_outgoing, timer);
    barge_error why;
    bg_error_set(&why, BARGE_TIMEOUT, "the peer %s did not take the table in time",
                 bg_quote(outgoing->peer->name).text);
    bg_outgoing_give_up(outgoing, &why);
}

void bg_outgoing_declare_lost(bg_outgoing *outgoing)
{
    bg_error_set(error_of(outgoing), BARGE_DATA_LOST,
                 "the peer %s restarted before it acknowledged the table, so the outcome is "
                 "unknown: it may have been read there",
                 bg_quote(outgoing->peer->name).text);
    outgoing->doubt = 0;
    conclude(outgoing);
}

static void heard_result(bg_outgoing *outgoing, const bg_peer_result *result)
{
    bg_peer *peer = outgoing->peer;
    if (result->status == BARGE_OK) {
        free(outgoing->error);
        outgoing->error = NULL;
        outgoing->receipt = result->receipt;
        outgoing->delivered_to = peer->incarnation;
        memcpy(outgoing->path, result->text, strnlen(result->text, BG_PATH_SIZE - 1));
        peer->bytes_sent += outgoing->transfer->header.size;
        if (outgoing->transfer->header.size)
            memcpy(peer->path, outgoing->path, sizeof peer->path);
    } else if (!outgoing->error || outgoing->error->status == BARGE_TIMEOUT) {
        bg_error_set(error_of(outgoing), result->status, "%s", result->text);
    }
    outgoing->is_sent = false;
    outgoing->doubt = 0;
    conclude(outgoing);
}

void bg_outbox_heard(bg_peer_session *session, const bg_peer_message *message)
{
    bg_outgoing *outgoing = bg_map_get(&session->sending.by_ticket, BG_KEY(message->subject));
    bool is_wanted = outgoing && !outgoing->error;
    if (message->type == BG_PEER_PULL) {
        bg_push_serve(session, is_wanted ? outgoing : NULL, &message->pull);
    } else if (message->type == BG_PEER_ACCEPT && is_wanted) {
        bg_push_start(outgoing);
    } else if (message->type == BG_PEER_RESULT && outgoing && outgoing->is_offered) {
        heard_result(outgoing, &message->result);
    } else if (message->type == BG_PEER_WITHDRAWN && outgoing && outgoing->error) {
        /* Had an earlier try been delivered, the offer would have been answered with that. */
        if (outgoing->is_offered)
            outgoing->doubt = 0;
        outgoing->is_sent = false;
        conclude(outgoing);
    }
}

void bg_outbox_link_up(bg_peer_session *session)
{
    bg_peer *peer = session->peer;
    bg_writer ids = {0};
    BG_LIST_EACH (outgoing, &peer->outbox.transfers, bg_outgoing, in_outbox)
        if (outgoing->is_known)
            bg_put_u64(&ids, outgoing->id);
    bg_peer_session_send(session, &(bg_peer_message){BG_PEER_RESUME, .ids = bg_written(&ids)});
    bg_writer_free(&ids);
    bg_lanes_offer_soon(peer);
}

void bg_outbox_link_down(bg_peer_session *session)
{
    while (session->sending.tries.last) {
        bg_outgoing *outgoing = BG_ITEM(session->sending.tries.last, bg_outgoing, in_queue);
        outgoing->is_sent &= !session->has_said_goodbye;
        if (outgoing->error) {
            conclude_unheard(outgoing, session->problem);
            continue;
        }
        bg_lane_put_back(outgoing);
        if (outgoing->is_pinned)
            bg_outgoing_drained(outgoing);
    }
}

static void fail_now(bg_outgoing *outgoing, barge_status status, const char *why)
{
    bg_error_set(error_of(outgoing), status, "cannot send to %s: %s",
                 bg_quote(outgoing->peer->name).text, why);
    if (outgoing->session)
        bg_peer_session_signal(outgoing->session, BG_PEER_CANCEL, outgoing->ticket);
    conclude(outgoing);
}

void bg_outbox_fail_all(bg_peer *peer, barge_status status, const char *why)
{
    BG_LIST_EACH (outgoing, &peer->outbox.transfers, bg_outgoing, in_outbox)
        if (outgoing->is_active && !outgoing->is_concluded)
            fail_now(outgoing, status, why);
}

void bg_outbox_free(bg_peer *peer)
{
    BG_LIST_EACH (outgoing, &peer->outbox.transfers, bg_outgoing, in_outbox) {
        bg_list_remove(&outgoing->in_outbox);
        outgoing->peer = NULL;
    }
    bg_call_cancel(&peer->outbox.offering);
    bg_map_clear(&peer->outbox.lanes, NULL);
}

static void activate(bg_outgoing *outgoing)
{
    bg_net *net = outgoing->net;
    bg_peer *peer = outgoing->peer;
    const bg_transfer_header *header = &outgoing->transfer->header;
    outgoing->is_active = true;
    outgoing->is_concluded = false;
    peer->outbox.num_active++;
    bg_net_hold(net);
    if (net->is_stopping) {
        fail_now(outgoing, BARGE_DAEMON_UNAVAILABLE, "this daemon is stopping");
    } else if (!peer->is_listed && !net->directory) {
        fail_now(outgoing, BARGE_PEER_UNAVAILABLE, "there is no such peer");
    } else if (header->sequence.size > BG_PEER_MAX_LANE || header->label.size > BG_PEER_MAX_PART ||
               header->manifest.size > BG_PEER_MAX_PART) {
        fail_now(outgoing, BARGE_INVALID_INPUT, "the table's name or its manifest is too big");
    } else {
        bg_lane_join(outgoing);
        bg_timer_start(net->loop, &outgoing->timer, outgoing->transfer->deadline, on_deadline);
        bg_peer_hurry(peer);
    }
}

void bg_transfer_send(bg_net *net, bg_transfer *transfer)
{
    bg_peer *peer = bg_peer_get(net, transfer->peer);
    bg_outgoing *outgoing = transfer->state = BG_NEW(bg_outgoing);
    outgoing->transfer = transfer;
    outgoing->net = net;
    outgoing->peer = peer;
    outgoing->id = ++peer->outbox.last_id;
    bg_list_append(&peer->outbox.transfers, &outgoing->in_outbox);
    activate(outgoing);
}

void bg_transfer_resend(bg_transfer *transfer)
{
    BG_ASSERT(transfer->state->peer && !transfer->state->is_active);
    transfer->state->round++;
    activate(transfer->state);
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
    BG_ASSERT(!outgoing->is_active);
    if (outgoing->peer) {
        forget(outgoing);
        bg_list_remove(&outgoing->in_outbox);
        bg_peer_tidy(outgoing->peer);
    }
    free(outgoing);
    transfer->state = NULL;
}
