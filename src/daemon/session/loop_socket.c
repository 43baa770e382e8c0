#include "daemon/session/loop_socket.h"

#include "base/checked.h"

/* A client that does not read its replies is not listened to either. */
#define MAX_UNSENT (4 * BG_MIB)

static bool is_backed_up(const bg_loop_socket *socket)
{
    return bg_framer_unsent(&socket->framer) > MAX_UNSENT;
}

static void refuse(bg_loop_socket *socket)
{
    socket->framer.is_malformed = socket->framer.has_ended = true;
}

static bool is_listening(const bg_loop_socket *socket)
{
    return !socket->is_closed && !socket->framer.is_malformed;
}

static void handle_ring(bg_loop_socket *socket)
{
    bg_frame frame;
    uint64_t end = bg_ring_end(&socket->ring);
    while (is_listening(socket) && socket->ring.position != end)
        if (!bg_ring_take(&socket->ring, end, &frame) || !socket->events->frame(socket, &frame))
            refuse(socket);
}

static void handle_frames(bg_loop_socket *socket, bool regardless)
{
    bg_frame frame;
    socket->is_reading = true;
    for (bool has_frame = true;
         has_frame && !socket->is_closed && (regardless || !is_backed_up(socket));) {
        has_frame = bg_framer_take(&socket->framer, &frame);
        handle_ring(socket);
        if (has_frame && is_listening(socket) && !socket->events->frame(socket, &frame))
            refuse(socket);
    }
    socket->is_reading = false;
}

void bg_loop_socket_catch_up(bg_loop_socket *socket)
{
    if (socket->is_reading)
        return;
    do
        handle_frames(socket, true);
    while (!socket->is_closed && bg_framer_read(&socket->framer));
    /* This may have used up a wake, and only `serve` asks for the next. */
    if (socket->framer.has_ended || bg_ring_exists(&socket->ring))
        bg_loop_socket_send(socket);
}

void bg_loop_socket_read_ring(bg_loop_socket *socket)
{
    if (socket->is_reading || is_backed_up(socket))
        return;
    socket->is_reading = true;
    handle_ring(socket);
    socket->is_reading = false;
    if (socket->framer.has_ended)
        bg_loop_socket_send(socket);
}

static void polled(uv_poll_t *poll, int status, int events);

static void watch(bg_loop_socket *socket, int events)
{
    if (events == socket->watched)
        return;
    socket->watched = events;
    uv_poll_start(&socket->poll, events, polled);
}

static void serve(bg_loop_socket *socket, bool is_readable)
{
    bg_framer *framer = &socket->framer;
    bg_call_cancel(&socket->flush);
    bg_framer_flush(framer);
    handle_frames(socket, false);
    if (is_readable && !socket->is_closed && !is_backed_up(socket) && bg_framer_read(framer))
        handle_frames(socket, false);
    if (socket->is_closed)
        return;
    if (framer->has_ended && (framer->is_malformed || !is_backed_up(socket))) {
        watch(socket, 0);
        socket->events->ended(socket);
    } else if (!is_backed_up(socket) && !bg_ring_sleep(&socket->ring)) {
        bg_loop_socket_send(socket);
    } else if (!socket->flush.link.list) {
        watch(socket, (is_backed_up(socket) ? 0 : UV_READABLE) |
                          (bg_framer_unsent(framer) ? UV_WRITABLE : 0));
    }
}

static void polled(uv_poll_t *poll, int status, int events)
{
    bg_loop_socket *socket = BG_CONTAINER(poll, bg_loop_socket, poll);
    /* libuv stops watching on an error, as when the client left with replies unread. What it sent
     * before that still counts. */
    if (status < 0) {
        socket->watched = 0;
        bg_framer_flush(&socket->framer);
        bg_loop_socket_catch_up(socket);
        socket->framer.has_ended = true;
    }
    if (!socket->is_closed)
        serve(socket, events & UV_READABLE);
}

bool bg_loop_socket_open(bg_loop_socket *socket, uv_loop_t *loop, int fd,
                         const bg_loop_socket_events *events)
{
    if (uv_poll_init(loop, &socket->poll, fd) != 0)
        return false;
    socket->framer.fd = fd;
    socket->events = events;
    watch(socket, UV_READABLE);
    return true;
}

static void flush(bg_call *call)
{
    serve(BG_CONTAINER(call, bg_loop_socket, flush), false);
}

void bg_loop_socket_send(bg_loop_socket *socket)
{
    if (!socket->is_closed)
        bg_call_soon(socket->poll.loop, &socket->flush, flush);
}

static void closed(uv_handle_t *handle)
{
    bg_loop_socket *socket = BG_CONTAINER((uv_poll_t *)handle, bg_loop_socket, poll);
    bg_framer_free(&socket->framer);
    bg_ring_free(&socket->ring);
    socket->events->closed(socket);
}

void bg_loop_socket_close(bg_loop_socket *socket)
{
    socket->is_closed = true;
    bg_call_cancel(&socket->flush);
    bg_framer_flush(&socket->framer);
    uv_close((uv_handle_t *)&socket->poll, closed);
}
