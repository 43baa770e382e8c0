#include "net/link/link.h"

#include <stdarg.h>
#include <stdio.h>

#define GREETING_TIME (5 * BG_SECOND)
#define PARTING_TIME (500 * BG_MILLISECOND)
#define BEATS_PER_TIMEOUT 4
#define SHORTEST_BEAT (5 * BG_MILLISECOND)
#define LONGEST_BEAT (2 * BG_SECOND)

void bg_peer_link_release(bg_peer_link *link)
{
    if (--link->num_references)
        return;
    if (link->events->freed)
        link->events->freed(link->owner);
    bg_self_release(link->self);
    free(link);
}

void bg_peer_link_send(bg_peer_link *link, const bg_peer_message *message)
{
    if (bg_peer_link_is_broken(link))
        return;
    bg_peer_encode(bg_conn_output(link->conn), message);
    /* Nobody waits for a FORGET, so it can leave with the next message and save a system call. */
    if (message->type != BG_PEER_FORGET)
        bg_conn_flush(link->conn);
}

void bg_peer_link_signal(bg_peer_link *link, bg_peer_type type, uint64_t subject)
{
    bg_peer_link_send(link, &(bg_peer_message){.type = type, .subject = subject});
}

static void end(bg_call *call)
{
    bg_peer_link *link = BG_CONTAINER(call, bg_peer_link, ending);
    bg_call_cancel(call);
    bg_timer_stop(&link->timer);
    bg_list_remove(&link->in_strangers);
    bg_conn_close(link->conn);
    link->state = BG_LINK_ENDED;
    if (link->events->ended)
        link->events->ended(link);
    bg_peer_link_release(link);
}

void bg_peer_link_break(bg_peer_link *link, const char *format, ...)
{
    if (!bg_peer_link_is_broken(link)) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(link->problem, sizeof link->problem, format, arguments);
        va_end(arguments);
        link->cause = link->state == BG_LINK_SECURING ? BG_ENDED_IN_HANDSHAKE : BG_ENDED_OTHERWISE;
        link->state = BG_LINK_BROKEN;
    }
    if (link->state != BG_LINK_ENDED)
        bg_call_soon(link->self->loop, &link->ending, end);
}

void bg_peer_link_end(bg_peer_link *link, const char *why)
{
    bg_peer_link_break(link, "%s", why);
    end(&link->ending);
}

void bg_peer_link_abandon(bg_peer_link *link)
{
    static const bg_peer_link_events unheeded = {0};
    link->events = &unheeded;
    bg_peer_link_break(link, "it is no longer needed");
}

bg_tls_socket bg_peer_link_hand_over(bg_peer_link *link)
{
    bg_tls_socket taken = bg_conn_take_socket(link->conn);
    bg_peer_link_abandon(link);
    end(&link->ending);
    return taken;
}

static void on_too_slow(bg_timer *timer)
{
    bg_peer_link_break(BG_CONTAINER(timer, bg_peer_link, timer), "it did not answer within %d s",
                       (int)(GREETING_TIME / BG_SECOND));
}

void bg_peer_link_leave(bg_peer_link *link, const bg_peer_message *last, const char *why)
{
    if (bg_peer_link_is_broken(link))
        return;
    bg_peer_link_send(link, last);
    bg_peer_link_break(link, "%s", why);
    bg_call_cancel(&link->ending);
    bg_conn_finish(link->conn);
    bg_timer_start(link->self->loop, &link->timer, bg_after(PARTING_TIME), on_too_slow);
}

/* Silence is counted in beats, not by the clock, so that a pause of this process is not blamed on
 * the peer. */
static void on_beat(bg_timer *timer)
{
    bg_peer_link *link = BG_CONTAINER(timer, bg_peer_link, timer);
    bg_self *self = link->self;
    if (link->quiet_beats++ * link->beat_interval >= self->peer_timeout) {
        bg_peer_link_break(link, "it was silent for %.3g s",
                           (double)self->peer_timeout / BG_SECOND);
        return;
    }
    bg_conn_trim(link->conn);
    bg_peer_link_signal(link, BG_PEER_HEARTBEAT, link->events->beat(link));
    bg_timer_start(self->loop, timer, bg_after(link->beat_interval), on_beat);
}

void bg_peer_link_establish(bg_peer_link *link, bg_time their_timeout)
{
    bg_time interval = bg_min(their_timeout, link->self->peer_timeout) / BEATS_PER_TIMEOUT;
    link->state = BG_LINK_UP;
    link->beat_interval = bg_max(bg_min(interval, LONGEST_BEAT), SHORTEST_BEAT);
    bg_conn_set_frame_limit(link->conn, BG_PEER_MAX_FRAME);
    bg_timer_start(link->self->loop, &link->timer, bg_after(link->beat_interval), on_beat);
}

bool bg_peer_link_is_silent(const bg_peer_link *link)
{
    return bg_peer_link_is_broken(link) || link->quiet_beats > 2;
}

static void on_frame(void *owner, bg_bytes frame)
{
    bg_peer_link *link = owner;
    bg_peer_message message;
    barge_error err;
    if (bg_peer_link_is_broken(link))
        return;
    if (bg_peer_decode(frame, &message, &err) != BARGE_OK) {
        bg_peer_link_break(link, "%s", err.message);
    } else if (link->state == BG_LINK_UP && message.type == BG_PEER_GOODBYE) {
        bg_peer_link_break(link, "it has stopped");
        link->cause = BG_ENDED_BY_GOODBYE;
    } else if (link->events->heard) {
        link->events->heard(link, &message);
    }
}

static void on_heard(void *owner)
{
    bg_peer_link *link = owner;
    link->quiet_beats = 0;
    link->times_heard++;
}

static void on_secured(void *owner)
{
    bg_peer_link *link = owner;
    if (bg_peer_link_is_broken(link))
        return;
    link->state = BG_LINK_GREETING;
    if (link->events->secured)
        link->events->secured(link);
}

static void on_broken(void *owner, const char *why, bool was_refused)
{
    bg_peer_link *link = owner;
    if (was_refused) {
        bg_peer_link_break(link, "its key is different, or it is not a Barge daemon (%s)", why);
        link->cause = BG_ENDED_BY_WRONG_KEY;
    } else {
        bg_peer_link_break(link, "%s", why);
    }
}

bg_peer_link *bg_peer_link_open(bg_self *self, int fd, SSL *ssl, const bg_peer_link_events *events,
                                void *owner)
{
    static const bg_conn_events conn_events = {
        .secured = on_secured, .heard = on_heard, .frame = on_frame, .broken = on_broken};
    bg_peer_link *link = BG_NEW(bg_peer_link);
    *link = (bg_peer_link){.self = self, .events = events, .owner = owner, .num_references = 1};
    link->conn = bg_conn_open(self->loop, fd, ssl, BG_PEER_MAX_GREETING, &conn_events, link);
    bg_timer_start(self->loop, &link->timer, bg_after(GREETING_TIME), on_too_slow);
    self->num_references++;
    return link;
}
