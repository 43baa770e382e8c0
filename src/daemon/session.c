#include "daemon/session.h"

#include "base/log.h"
#include "daemon/holder.h"
#include "daemon/requests.h"

#include <sys/socket.h>
#include <unistd.h>

#define GREETING_TIME (10 * BG_SECOND)
/* Rings lie outside the memory caps. These take 16 MiB. */
#define MAX_RINGS 64

barge_status bg_request_check(const bg_request *request, barge_error *err)
{
    return request->in.failed ? bg_fail(err, BARGE_INVALID_INPUT, "the request is malformed")
                              : BARGE_OK;
}

bg_writer *bg_reply_begin(bg_session *session, uint64_t id)
{
    bg_writer *out = bg_channel_begin(&session->port.channel, BG_MESSAGE_REPLY, id);
    bg_put_status(out, NULL);
    return out;
}

void bg_reply_end(bg_session *session)
{
    bg_channel_end(&session->port.channel, NULL, 0);
    bg_port_send(&session->port);
}

void bg_reply(bg_session *session, uint64_t id, const barge_error *error)
{
    if (!session)
        return;
    bg_put_status(bg_channel_begin(&session->port.channel, BG_MESSAGE_REPLY, id), error);
    bg_reply_end(session);
}

void bg_op_begin(bg_op *op, bg_session *session, uint64_t id, void (*abandoned)(bg_op *op))
{
    *op = (bg_op){session, id, abandoned};
    bg_map_put(&session->ops, BG_KEY(id), op);
    bg_list_append(&session->op_list, &op->link);
}

void bg_op_end(bg_op *op)
{
    if (!op->session)
        return;
    bg_map_remove(&op->session->ops, BG_KEY(op->id));
    bg_list_remove(&op->link);
    op->session = NULL;
}

bg_op *bg_op_find(const bg_session *session, uint64_t id, void (*abandoned)(bg_op *op))
{
    bg_op *op = bg_map_get(&session->ops, BG_KEY(id));
    return op && op->abandoned == abandoned ? op : NULL;
}

static void abandon(bg_op *op)
{
    bg_op_end(op);
    op->abandoned(op);
}

barge_status bg_handle_cancel(bg_request *request, barge_error *err)
{
    (void)err;
    /* The lease goes first, so that the table's next receiver finds it unshared. */
    bg_holder_cancel(request->session->holder, request->id);
    bg_op *op = bg_map_get(&request->session->ops, BG_KEY(request->id));
    if (op)
        abandon(op);
    return BARGE_OK;
}

static size_t count_rings(const bg_daemon *daemon)
{
    size_t count = 0;
    BG_LIST_EACH (session, &daemon->sessions, bg_session, link)
        count += bg_ring_exists(&session->port.ring);
    return count;
}

barge_status bg_handle_ring(bg_request *request, barge_error *err)
{
    bg_port *port = &request->session->port;
    if (bg_ring_exists(&port->ring) || count_rings(request->daemon) >= MAX_RINGS)
        return bg_fail(err, BARGE_NO_SPACE, "the daemon has no ring to spare");
    int fd;
    BG_TRY(bg_ring_create(&port->ring, &fd, err));
    bg_reply_begin(request->session, request->id);
    bg_channel_end(&port->channel, &fd, 1);
    bg_port_send(port);
    return BARGE_OK;
}

static barge_status greet(bg_request *request, barge_error *err)
{
    bg_session *session = request->session;
    bg_frame *frame = request->frame;
    bg_greeting theirs = bg_get_greeting(&request->in);
    request->in.failed |= frame->type != BG_MESSAGE_HELLO;
    BG_TRY(bg_request_check(request, err));
    BG_TRY(bg_check_greetings(theirs, BG_OWN_GREETING, err));
    if (frame->lost_fds)
        return bg_fail(err, BARGE_DAEMON_UNAVAILABLE, "%s", BG_OUT_OF_DESCRIPTORS);
    if (frame->num_fds == 1)
        session->holder = bg_holder_open(request->daemon, session, frame->fds[0]);
    if (!session->holder)
        return bg_fail(err, BARGE_INVALID_INPUT, "the greeting carries no socket for leases");
    frame->fds[0] = -1;
    bg_timer_stop(&session->greeting_timer);
    bg_writer *out = bg_reply_begin(session, request->id);
    bg_put_greeting(out);
    bg_put_text(out, request->daemon->settings.name);
    bg_put_u8(out, request->daemon->settings.pack);
    bg_reply_end(session);
    return BARGE_OK;
}

static barge_status dispatch(bg_request *request, barge_error *err)
{
    bg_session *session = request->session;
    uint16_t type = request->frame->type;
    if (type == BG_MESSAGE_WAKE)
        return BARGE_OK;
    bool is_notice = type == BG_MESSAGE_CANCEL || type == BG_MESSAGE_CONFIRM;
    request->in.failed = !is_notice && (bg_map_get(&session->ops, BG_KEY(request->id)) ||
                                        bg_holder_has_lease(session->holder, request->id));
    BG_TRY(bg_request_check(request, err));
    bg_handler *handler = bg_handler_of(type);
    if (!handler)
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "the daemon is Barge %s, which does not know request %u; upgrade it",
                       BARGE_VERSION, type);
    return handler(request, err);
}

static bool handle_frame(bg_port *port, bg_frame *frame)
{
    bg_session *session = BG_CONTAINER(port, bg_session, port);
    bg_request request = {session->daemon, session, frame->id, bg_read(frame->payload), frame};
    barge_error error;
    if ((session->holder ? dispatch : greet)(&request, &error) != BARGE_OK)
        bg_reply(session, frame->id, &error);
    return !request.in.failed && session->holder;
}

void bg_session_close(bg_session *session)
{
    /* From here on the client's writes fail, so it knows which of them count. */
    bg_ring_seal(&session->port.ring);
    shutdown(session->port.channel.fd, SHUT_RD);
    bg_port_catch_up(&session->port);
    /* What was just read may have asked for a ring. */
    bg_ring_seal(&session->port.ring);
    if (session->port.channel.is_malformed)
        bg_log(BG_LOG_WARN, "client_refused", "a client sent a message that cannot be served");
    if (session->holder)
        bg_holder_catch_up(session->holder);
    /* Newest first, so that a table which one op gives back is not handed to a later one. */
    while (session->op_list.last)
        abandon(BG_ITEM(session->op_list.last, bg_op, link));
    if (session->holder)
        bg_holder_detach(session->holder);
    bg_timer_stop(&session->greeting_timer);
    bg_list_remove(&session->link);
    bg_port_close(&session->port);
}

static void input_ended(bg_port *port)
{
    bg_session_close(BG_CONTAINER(port, bg_session, port));
}

static void port_closed(bg_port *port)
{
    bg_session *session = BG_CONTAINER(port, bg_session, port);
    bg_map_clear(&session->ops, NULL);
    free(session);
}

static void greeting_is_late(bg_timer *timer)
{
    bg_session *session = BG_CONTAINER(timer, bg_session, greeting_timer);
    bg_port_catch_up(&session->port);
    if (!session->holder)
        bg_session_close(session);
}

void bg_session_accept(bg_daemon *daemon, int fd)
{
    static const bg_port_events events = {handle_frame, input_ended, port_closed};
    bg_session *session = BG_NEW(bg_session);
    if (!bg_port_open(&session->port, daemon->loop, fd, &events)) {
        close(fd);
        free(session);
        return;
    }
    session->daemon = daemon;
    bg_list_append(&daemon->sessions, &session->link);
    bg_timer_start(daemon->loop, &session->greeting_timer, bg_after(GREETING_TIME),
                   greeting_is_late);
}
