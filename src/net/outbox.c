#include "net/outbox.h"

#include "base/text.h"

/* A lane may always have one offer out, so that none waits for another. It may have more while it
 * and the link are within these windows, which bound what the receiver holds for a stalled lane. */
#define LANE_WINDOW BG_MIB
#define LINK_WINDOW (3 * BG_MIB)
/* Beyond this, that one offer goes without its body. */
#define INLINE_WINDOW (4 * BG_MIB)

/* How long a parcel that is given up waits to hear whether it was delivered. */
#define GRACE (500 * BG_MILLISECOND)

typedef struct bg_out_lane {
    bg_link in_ready;
    bg_list waiting;
    size_t num_parcels;
    uint64_t credit_used;
    size_t key_size;
    uint8_t key[];
} lane;

static void offer_all(bg_call *call);

static void wake_lane(bg_peer *peer, lane *queue)
{
    if (!queue->waiting.first)
        return;
    if (!queue->in_ready.list)
        bg_list_append(&peer->outbox.ready_lanes, &queue->in_ready);
    bg_call_soon(peer->net->loop, &peer->outbox.offering, offer_all);
}

static void join_lane(bg_outgoing *outgoing)
{
    bg_map *lanes = &outgoing->peer->outbox.lanes;
    bg_bytes key = outgoing->parcel->envelope.lane;
    key.data = key.size ? key.data : (const uint8_t *)"";
    lane *queue = bg_map_get(lanes, key);
    if (!queue) {
        queue = bg_alloc(1, sizeof *queue + key.size);
        queue->key_size = key.size;
        memcpy(queue->key, key.data, key.size);
        bg_map_put(lanes, key, queue);
    }
    queue->num_parcels++;
    outgoing->lane = queue;
    bg_list_append(&queue->waiting, &outgoing->in_queue);
    wake_lane(outgoing->peer, queue);
}

static void leave_lane(bg_outgoing *outgoing)
{
    lane *queue = outgoing->lane;
    outgoing->lane = NULL;
    if (!queue)
        return;
    if (--queue->num_parcels) {
        wake_lane(outgoing->peer, queue);
        return;
    }
    bg_list_remove(&queue->in_ready);
    free(bg_map_remove(&outgoing->peer->outbox.lanes, (bg_bytes){queue->key, queue->key_size}));
}

static void begin_try(bg_outgoing *outgoing, bg_session *session, uint64_t cost)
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

static void end_try(bg_outgoing *outgoing)
{
    bg_session *session = outgoing->session;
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
        bg_call_soon(session->net->loop, &outgoing->peer->outbox.offering, offer_all);
}

/* Lets the receiver drop its record. Any later try is a new parcel to it. */
static void forget(bg_outgoing *outgoing)
{
    bg_peer *peer = outgoing->peer;
    if (outgoing->is_known && peer->session)
        bg_session_signal(peer->session, BG_PEER_FORGET, outgoing->id);
    outgoing->is_known = false;
    outgoing->doubt = 0;
    outgoing->id = ++peer->outbox.last_id;
}

void bg_outgoing_unpin(bg_outgoing *outgoing)
{
    if (!outgoing->is_pinned)
        return;
    outgoing->is_pinned = false;
    outgoing->parcel->unpin(outgoing->parcel);
}

/* Unpins a body whose try is over, and then reports the outcome or waits for the next try. */
static void finish(bg_call *call)
{
    bg_outgoing *outgoing = BG_CONTAINER(call, bg_outgoing, finishing);
    if (outgoing->num_chunks)
        return;
    bg_outgoing_unpin(outgoing);
    if (!outgoing->is_concluded) {
        wake_lane(outgoing->peer, outgoing->lane);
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
    outgoing->parcel->done(outgoing->parcel, &outcome);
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
        bg_session_break(outgoing->chunk_session, "it has stopped taking data");
}

static void conclude(bg_outgoing *outgoing)
{
    end_try(outgoing);
    leave_lane(outgoing);
    outgoing->is_concluded = true;
    if (!outgoing->doubt)
        forget(outgoing);
    bg_time stuck_at = BG_NEVER;
    if (outgoing->num_chunks)
        stuck_at = bg_session_is_silent(outgoing->chunk_session) ? 0 : bg_after(4 * GRACE);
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
        bg_session_break(outgoing->chunk_session, "it does not answer");
    conclude_unheard(outgoing, "it does not answer");
}

void bg_outgoing_give_up(bg_outgoing *outgoing, const barge_error *why)
{
    if (outgoing->is_concluded || outgoing->error)
        return;
    *error_of(outgoing) = *why;
    bg_peer *peer = outgoing->peer;
    bg_session *session = peer->session;
    if (!session || session->is_broken) {
        conclude_unheard(outgoing, session ? session->problem : peer->problem);
        return;
    }
    if (!outgoing->session && why->status != BARGE_TIMEOUT) {
        conclude(outgoing);
        return;
    }
    /* Even a parcel that was never offered is cancelled: the answer shows that the peer lives. */
    if (!outgoing->session) {
        begin_try(outgoing, session, 0);
        wake_lane(peer, outgoing->lane);
    }
    bg_session_signal(session, BG_PEER_CANCEL, outgoing->ticket);
    outgoing->times_heard = session->times_heard;
    if (bg_session_is_silent(session))
        conclude_unheard(outgoing, "it does not answer");
    else
        bg_timer_start(outgoing->net->loop, &outgoing->timer, bg_after(GRACE), on_grace_over);
}

static void on_deadline(bg_timer *timer)
{
    bg_outgoing *outgoing = BG_CONTAINER(timer, bg_outgoing, timer);
    barge_error why;
    bg_error_set(&why, BARGE_TIMEOUT, "the peer %s did not take the table in time",
                 bg_quote(outgoing->peer->name).text);
    bg_outgoing_give_up(outgoing, &why);
}

static void declare_lost(bg_outgoing *outgoing)
{
    bg_error_set(error_of(outgoing), BARGE_DATA_LOST,
                 "the peer %s restarted before it acknowledged the table, so the outcome is "
                 "unknown: it may have been read there",
                 bg_quote(outgoing->peer->name).text);
    outgoing->doubt = 0;
    conclude(outgoing);
}

/* The owner's `pin` and `unpin` may do anything, even end this parcel or the session. */
static void send_offer(bg_outgoing *outgoing, bg_session *session, bg_peer_offer *offer)
{
    bg_parcel *parcel = outgoing->parcel;
    if (offer->size && offer->size <= BG_PEER_MAX_INLINE &&
        offer->device.type == BARGE_DEVICE_HOST && session->sending.credit_used < INLINE_WINDOW) {
        bg_body body = parcel->pin(parcel);
        outgoing->is_pinned = true;
        if (!body.read && bg_is_host(body.span.slab->device))
            offer->body = (bg_bytes){body.span.data, offer->size};
    }
    if (!outgoing->error && !session->is_broken) {
        begin_try(outgoing, session, bg_peer_offer_cost(offer));
        outgoing->is_offered = outgoing->is_known = true;
        outgoing->is_sent = offer->body.size == offer->size;
        bg_session_send(session,
                        &(bg_peer_message){BG_PEER_OFFER, outgoing->ticket, .offer = *offer});
    }
    bg_outgoing_unpin(outgoing);
}

static bg_peer_offer offer_of(const bg_outgoing *outgoing)
{
    const bg_envelope *envelope = &outgoing->parcel->envelope;
    return (bg_peer_offer){
        .id = outgoing->id,
        .round = outgoing->round,
        .kind = envelope->kind,
        .device = envelope->device,
        .size = envelope->size,
        .time_left = bg_until(outgoing->parcel->deadline),
        .lane = envelope->lane,
        .label = envelope->label,
        .manifest = envelope->manifest,
    };
}

static void offer_all(bg_call *call)
{
    bg_peer *peer = BG_CONTAINER(call, bg_peer, outbox.offering);
    bg_list *ready = &peer->outbox.ready_lanes;
    for (bg_session *session = peer->session; session && !session->is_broken && ready->first;) {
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
            declare_lost(next);
        else if (used + bg_peer_offer_cost(&offer) + BG_PEER_MAX_INLINE > BG_PEER_MAX_CREDIT)
            return;
        else
            send_offer(next, session, &offer);
    }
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
        peer->bytes_sent += outgoing->parcel->envelope.size;
        if (outgoing->parcel->envelope.size)
            memcpy(peer->path, outgoing->path, sizeof peer->path);
    } else if (!outgoing->error || outgoing->error->status == BARGE_TIMEOUT) {
        bg_error_set(error_of(outgoing), result->status, "%s", result->text);
    }
    outgoing->is_sent = false;
    outgoing->doubt = 0;
    conclude(outgoing);
}

void bg_outbox_heard(bg_session *session, const bg_peer_message *message)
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

void bg_outbox_link_up(bg_session *session)
{
    bg_peer *peer = session->peer;
    bg_writer ids = {0};
    BG_LIST_EACH (outgoing, &peer->outbox.parcels, bg_outgoing, in_outbox)
        if (outgoing->is_known)
            bg_put_u64(&ids, outgoing->id);
    bg_session_send(session, &(bg_peer_message){BG_PEER_RESUME, .ids = bg_written(&ids)});
    bg_writer_free(&ids);
    bg_call_soon(peer->net->loop, &peer->outbox.offering, offer_all);
}

void bg_outbox_link_down(bg_session *session)
{
    while (session->sending.tries.last) {
        bg_outgoing *outgoing = BG_ITEM(session->sending.tries.last, bg_outgoing, in_queue);
        outgoing->is_sent &= !session->has_said_goodbye;
        if (outgoing->error) {
            conclude_unheard(outgoing, session->problem);
            continue;
        }
        end_try(outgoing);
        bg_list *waiting = &outgoing->lane->waiting;
        bg_list_insert(waiting, &outgoing->in_queue, waiting->first);
        wake_lane(outgoing->peer, outgoing->lane);
        if (outgoing->is_pinned)
            bg_outgoing_drained(outgoing);
    }
}

static void fail_now(bg_outgoing *outgoing, barge_status status, const char *why)
{
    bg_error_set(error_of(outgoing), status, "cannot send to %s: %s",
                 bg_quote(outgoing->peer->name).text, why);
    if (outgoing->session)
        bg_session_signal(outgoing->session, BG_PEER_CANCEL, outgoing->ticket);
    conclude(outgoing);
}

void bg_outbox_fail_all(bg_peer *peer, barge_status status, const char *why)
{
    BG_LIST_EACH (outgoing, &peer->outbox.parcels, bg_outgoing, in_outbox)
        if (outgoing->is_active && !outgoing->is_concluded)
            fail_now(outgoing, status, why);
}

void bg_outbox_free(bg_peer *peer)
{
    BG_LIST_EACH (outgoing, &peer->outbox.parcels, bg_outgoing, in_outbox) {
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
    const bg_envelope *envelope = &outgoing->parcel->envelope;
    outgoing->is_active = true;
    outgoing->is_concluded = false;
    peer->outbox.num_active++;
    bg_net_hold(net);
    if (net->is_stopping) {
        fail_now(outgoing, BARGE_DAEMON_UNAVAILABLE, "this daemon is stopping");
    } else if (!peer->is_listed && !net->directory) {
        fail_now(outgoing, BARGE_PEER_UNAVAILABLE, "there is no such peer");
    } else if (envelope->lane.size > BG_PEER_MAX_LANE || envelope->label.size > BG_PEER_MAX_PART ||
               envelope->manifest.size > BG_PEER_MAX_PART) {
        fail_now(outgoing, BARGE_INVALID_INPUT, "the table's name or its manifest is too big");
    } else {
        join_lane(outgoing);
        bg_timer_start(net->loop, &outgoing->timer, outgoing->parcel->deadline, on_deadline);
        bg_peer_hurry(peer);
    }
}

void bg_parcel_send(bg_net *net, bg_parcel *parcel)
{
    bg_peer *peer = bg_peer_get(net, parcel->peer);
    bg_outgoing *outgoing = parcel->state = BG_NEW(bg_outgoing);
    outgoing->parcel = parcel;
    outgoing->net = net;
    outgoing->peer = peer;
    outgoing->id = ++peer->outbox.last_id;
    bg_list_append(&peer->outbox.parcels, &outgoing->in_outbox);
    activate(outgoing);
}

void bg_parcel_resend(bg_parcel *parcel)
{
    BG_ASSERT(parcel->state->peer && !parcel->state->is_active);
    parcel->state->round++;
    activate(parcel->state);
}

void bg_parcel_cancel(bg_parcel *parcel)
{
    barge_error why;
    bg_error_set(&why, BARGE_INTERRUPTED, "the send was cancelled");
    if (parcel->state)
        bg_outgoing_give_up(parcel->state, &why);
}

void bg_parcel_release(bg_parcel *parcel)
{
    bg_outgoing *outgoing = parcel->state;
    if (!outgoing)
        return;
    BG_ASSERT(!outgoing->is_active);
    if (outgoing->peer) {
        forget(outgoing);
        bg_list_remove(&outgoing->in_outbox);
        bg_peer_tidy(outgoing->peer);
    }
    free(outgoing);
    parcel->state = NULL;
}
