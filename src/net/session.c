/* One connection's life: its messages, its heartbeat and its end. */
#include "base/log.h"
#include "net/inbox.h"
#include "net/outbox.h"

#include <stdarg.h>
#include <stdio.h>

#define GREETING_TIME (5 * BG_SECOND)
#define PARTING_TIME (500 * BG_MILLISECOND)
#define BEATS_PER_TIMEOUT 4
#define SHORTEST_BEAT (5 * BG_MILLISECOND)
#define LONGEST_BEAT (2 * BG_SECOND)

void bg_peer_session_retain(bg_peer_session *session)
{
    session->references++;
}

void bg_peer_session_release(bg_peer_session *session)
{
    if (--session->references)
        return;
    bg_call_cancel(&session->receiving.asking);
    bg_map_clear(&session->sending.by_ticket, NULL);
    bg_map_clear(&session->receiving.by_ticket, NULL);
    bg_net_let_go(session->net);
    free(session);
}

void bg_peer_session_send(bg_peer_session *session, const bg_peer_message *message)
{
    if (session->is_broken)
        return;
    bg_peer_encode(bg_conn_output(session->conn), message);
    /* Nothing waits for this one, so it rides with the next message. */
    if (message->type != BG_PEER_FORGET)
        bg_conn_flush(session->conn);
}

void bg_peer_session_signal(bg_peer_session *session, bg_peer_type type, uint64_t subject)
{
    bg_peer_session_send(session, &(bg_peer_message){.type = type, .subject = subject});
}

/* Anyone can cause this line, so it is seldom written above the debug level. */
static void log_stranger(const bg_peer_session *session)
{
    bg_net *net = session->net;
    bool is_due = bg_now() >= net->next_stranger_warning && !net->is_stopping &&
                  (session->was_refused || session->is_secured) && !session->is_spare;
    if (is_due)
        net->next_stranger_warning = bg_after(10 * BG_SECOND);
    bg_log(is_due ? BG_LOG_WARN : BG_LOG_DEBUG, "peer_refused", "refused a connection from %s: %s",
           session->origin.host, session->problem);
}

void bg_peer_session_end(bg_peer_session *session)
{
    bg_call_cancel(&session->ending);
    bg_timer_stop(&session->timer);
    bg_list_remove(&session->link);
    bg_conn_close(session->conn);
    session->conn = NULL;
    if (session->is_up) {
        bg_carrier_close(session);
        bg_inbox_link_down(session);
        bg_outbox_link_down(session);
        bg_imports_close_if_over(session);
        bg_exports_link_down(session);
    }
    if (session->peer)
        bg_peer_session_ended(session->peer, session);
    else if (!session->is_dialled)
        log_stranger(session);
    bg_peer_session_release(session);
}

static void end_now(bg_call *call)
{
    bg_peer_session_end(BG_CONTAINER(call, bg_peer_session, ending));
}

void bg_peer_session_break(bg_peer_session *session, const char *format, ...)
{
    if (!session->is_broken) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(session->problem, sizeof session->problem, format, arguments);
        va_end(arguments);
    }
    session->is_broken = true;
    if (session->conn)
        bg_call_soon(session->net->loop, &session->ending, end_now);
}

static void on_too_slow(bg_timer *timer)
{
    bg_peer_session_break(BG_CONTAINER(timer, bg_peer_session, timer),
                          "it did not answer within %d s", (int)(GREETING_TIME / BG_SECOND));
}

void bg_peer_session_leave(bg_peer_session *session, const bg_peer_message *last, const char *why)
{
    if (session->is_broken)
        return;
    bg_peer_session_send(session, last);
    snprintf(session->problem, sizeof session->problem, "%s", why);
    session->is_broken = true;
    bg_conn_finish(session->conn);
    bg_timer_start(session->net->loop, &session->timer, bg_after(PARTING_TIME), on_too_slow);
}

/* Silence is counted in beats, not by the clock, so that a pause of this process is not blamed on
 * the peer. */
static void on_beat(bg_timer *timer)
{
    bg_peer_session *session = BG_CONTAINER(timer, bg_peer_session, timer);
    bg_net *net = session->net;
    if (session->quiet_beats++ * session->beat >= net->peer_timeout) {
        bg_peer_session_break(session, "it was silent for %.3g s",
                              (double)net->peer_timeout / BG_SECOND);
        return;
    }
    bg_conn_trim(session->conn);
    bg_peer_session_signal(session, BG_PEER_HEARTBEAT,
                           session->peer->features & BG_PEER_HEEDS_BUSY &&
                               bg_carrier_is_busy(session));
    bg_carrier_review(session);
    bg_timer_start(net->loop, timer, bg_after(session->beat), on_beat);
}

void bg_peer_session_start_beating(bg_peer_session *session, bg_time peer_timeout)
{
    bg_time beat = bg_min(peer_timeout, session->net->peer_timeout) / BEATS_PER_TIMEOUT;
    session->beat = bg_max(bg_min(beat, LONGEST_BEAT), SHORTEST_BEAT);
    bg_timer_start(session->net->loop, &session->timer, bg_after(session->beat), on_beat);
}

bool bg_peer_session_is_silent(const bg_peer_session *session)
{
    return session->is_broken || session->quiet_beats > 2;
}

static void dispatch(bg_peer_session *session, const bg_peer_message *message)
{
    switch (message->type) {
    case BG_PEER_GOODBYE:
        session->has_said_goodbye = true;
        bg_peer_session_break(session, "it has stopped");
        break;
    case BG_PEER_CHANNEL:
    case BG_PEER_CHANNEL_IDLE:
    case BG_PEER_CHANNEL_CLOSED:
        bg_carrier_heard(session, message);
        break;
    case BG_PEER_RESUME:
    case BG_PEER_OFFER:
    case BG_PEER_READY:
    case BG_PEER_SENT:
    case BG_PEER_CANCEL:
    case BG_PEER_FORGET:
        bg_inbox_heard(session, message);
        break;
    case BG_PEER_DATA:
    case BG_PEER_SKIP:
        bg_pull_heard(session, message);
        break;
    case BG_PEER_ACCEPT:
    case BG_PEER_PULL:
    case BG_PEER_RESULT:
    case BG_PEER_WITHDRAWN:
        bg_outbox_heard(session, message);
        break;
    case BG_PEER_SHARE:
    case BG_PEER_RETIRE:
        bg_imports_heard(session, message);
        break;
    case BG_PEER_OPEN:
    case BG_PEER_RETIRED:
        bg_exports_heard(session, message);
        break;
    case BG_PEER_HEARTBEAT:
        session->is_peer_busy = message->subject != 0;
        break;
    default: /* something from a newer version */
        break;
    }
}

static void on_frame(void *owner, bg_bytes frame)
{
    bg_peer_session *session = owner;
    bg_peer_message message;
    barge_error err;
    if (session->is_broken)
        return;
    if (bg_peer_decode(frame, &message, &err) != BARGE_OK)
        bg_peer_session_break(session, "%s", err.message);
    else if (session->is_up)
        dispatch(session, &message);
    else
        bg_hello_heard(session, &message);
}

static void on_heard(void *owner)
{
    bg_peer_session *session = owner;
    session->quiet_beats = 0;
    session->times_heard++;
}

static void on_secured(void *owner)
{
    bg_peer_session *session = owner;
    session->is_secured = true;
    if (session->peer)
        bg_hello_send(session);
}

static void on_broken(void *owner, const char *why, bool was_refused)
{
    bg_peer_session *session = owner;
    session->was_refused = was_refused;
    if (was_refused)
        bg_peer_session_break(session, "its key is different, or it is not a Barge daemon (%s)",
                              why);
    else
        bg_peer_session_break(session, "%s", why);
}

bg_peer_session *bg_peer_session_open(bg_net *net, int fd, bg_peer *peer)
{
    bg_peer_session *session = BG_NEW(bg_peer_session);
    *session =
        (bg_peer_session){.net = net, .peer = peer, .references = 1, .is_dialled = peer != NULL};
    SSL *ssl = peer ? bg_tls_dial(&net->tls, peer->key_attempt) : bg_tls_answer(&net->tls);
    bg_conn_events events = {session, on_secured, on_heard, on_frame, on_broken};
    session->conn = bg_conn_open(net->loop, fd, ssl, BG_PEER_MAX_GREETING, &events);
    bg_timer_start(net->loop, &session->timer, bg_after(GREETING_TIME), on_too_slow);
    bg_net_hold(net);
    return session;
}
