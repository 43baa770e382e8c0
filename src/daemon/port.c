#include "daemon/port.h"

#include "base/checked.h"

/* A client that does not read its replies is not listened to either. */
#define MAX_UNSENT (4 * BG_MIB)

static bool is_backed_up(const bg_port *port)
{
    return bg_channel_unsent(&port->channel) > MAX_UNSENT;
}

static void refuse(bg_port *port)
{
    port->channel.is_malformed = port->channel.has_ended = true;
}

static bool is_listening(const bg_port *port)
{
    return !port->is_closed && !port->channel.is_malformed;
}

static void handle_ring(bg_port *port)
{
    bg_frame frame;
    uint64_t end = bg_ring_end(&port->ring);
    while (is_listening(port) && port->ring.position != end)
        if (!bg_ring_take(&port->ring, end, &frame) || !port->events->frame(port, &frame))
            refuse(port);
}

static void handle_frames(bg_port *port, bool regardless)
{
    bg_frame frame;
    port->is_reading = true;
    for (bool has_frame = true;
         has_frame && !port->is_closed && (regardless || !is_backed_up(port));) {
        has_frame = bg_channel_take(&port->channel, &frame);
        handle_ring(port);
        if (has_frame && is_listening(port) && !port->events->frame(port, &frame))
            refuse(port);
    }
    port->is_reading = false;
}

void bg_port_catch_up(bg_port *port)
{
    if (port->is_reading)
        return;
    do
        handle_frames(port, true);
    while (!port->is_closed && bg_channel_read(&port->channel));
    /* This may have used up a wake, and only `serve` asks for the next. */
    if (port->channel.has_ended || bg_ring_exists(&port->ring))
        bg_port_send(port);
}

static void polled(uv_poll_t *poll, int status, int events);

static void watch(bg_port *port, int events)
{
    if (events == port->watched)
        return;
    port->watched = events;
    uv_poll_start(&port->poll, events, polled);
}

static void serve(bg_port *port, bool is_readable)
{
    bg_channel *channel = &port->channel;
    bg_call_cancel(&port->flush);
    bg_channel_flush(channel);
    handle_frames(port, false);
    if (is_readable && !port->is_closed && !is_backed_up(port) && bg_channel_read(channel))
        handle_frames(port, false);
    if (port->is_closed)
        return;
    if (channel->has_ended && (channel->is_malformed || !is_backed_up(port))) {
        watch(port, 0);
        port->events->ended(port);
    } else if (!is_backed_up(port) && !bg_ring_sleep(&port->ring)) {
        bg_port_send(port);
    } else if (!port->flush.link.list) {
        watch(port, (is_backed_up(port) ? 0 : UV_READABLE) |
                        (bg_channel_unsent(channel) ? UV_WRITABLE : 0));
    }
}

static void polled(uv_poll_t *poll, int status, int events)
{
    bg_port *port = BG_CONTAINER(poll, bg_port, poll);
    /* libuv stops watching on an error, as when the client left with replies unread. What it sent
     * before that still counts. */
    if (status < 0) {
        port->watched = 0;
        bg_channel_flush(&port->channel);
        bg_port_catch_up(port);
        port->channel.has_ended = true;
    }
    if (!port->is_closed)
        serve(port, events & UV_READABLE);
}

bool bg_port_open(bg_port *port, uv_loop_t *loop, int fd, const bg_port_events *events)
{
    if (uv_poll_init(loop, &port->poll, fd) != 0)
        return false;
    port->channel.fd = fd;
    port->events = events;
    watch(port, UV_READABLE);
    return true;
}

static void flush(bg_call *call)
{
    serve(BG_CONTAINER(call, bg_port, flush), false);
}

void bg_port_send(bg_port *port)
{
    if (!port->is_closed)
        bg_call_soon(port->poll.loop, &port->flush, flush);
}

static void closed(uv_handle_t *handle)
{
    bg_port *port = BG_CONTAINER((uv_poll_t *)handle, bg_port, poll);
    bg_channel_free(&port->channel);
    bg_ring_free(&port->ring);
    port->events->closed(port);
}

void bg_port_close(bg_port *port)
{
    port->is_closed = true;
    bg_call_cancel(&port->flush);
    bg_channel_flush(&port->channel);
    uv_close((uv_handle_t *)&port->poll, closed);
}
