/* Accepts connections, and bounds what strangers can cost. */
#include "base/log.h"
#include "base/paths.h"
#include "net/link/descriptors.h"
#include "net/link/peer.h"

#include <errno.h>
#include <unistd.h>

#define MAX_STRANGERS 128
#define ACCEPTS_PER_TURN 16
#define PAUSE (100 * BG_MILLISECOND)

struct bg_peer_listener {
    uv_poll_t poll;
    bg_peers *peers;
    int fd;
    bg_timer pause;
};

static void on_knock(uv_poll_t *poll, int status, int events);

static void resume(bg_timer *timer)
{
    uv_poll_start(&BG_CONTAINER(timer, bg_peer_listener, pause)->poll, UV_READABLE, on_knock);
}

static void admit(bg_peers *peers, int fd, const struct sockaddr_storage *from)
{
    /* The oldest makes way, so that idle connections cannot lock a real peer out. */
    if (peers->strangers.count >= MAX_STRANGERS)
        bg_peer_link_end(BG_ITEM(peers->strangers.first, bg_peer_link, in_strangers),
                         "too many connections have not shown the key");
    bg_peer_link *link = bg_peer_link_open(peers->self, fd, bg_tls_answer(&peers->tls),
                                           &bg_hello_as_listener, peers);
    link->origin = bg_address_of(from);
    bg_list_append(&peers->strangers, &link->in_strangers);
}

static void on_knock(uv_poll_t *poll, int status, int events)
{
    (void)events;
    bg_peer_listener *listener = poll->data;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        struct sockaddr_storage from;
        socklen_t size = sizeof from;
        int fd =
            accept4(listener->fd, (struct sockaddr *)&from, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            admit(listener->peers, fd, &from);
            continue;
        }
        if (status == 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED))
            return;
        /* Out of descriptors, most likely. The socket stays readable, and would spin the loop. */
        bg_log(BG_LOG_DEBUG, "accept_failed", "cannot accept a peer: %s", strerror(errno));
        uv_poll_stop(poll);
        bg_timer_start(poll->loop, &listener->pause, bg_after(PAUSE), resume);
        return;
    }
}

static barge_status listen_on(int fd, struct sockaddr_storage *address, barge_error *err)
{
    char text[BG_ADDRESS_TEXT_SIZE];
    bg_address wanted = bg_address_of(address);
    bg_address_text(&wanted, text);
    socklen_t size = bg_socket_address_size(address);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, (struct sockaddr *)address, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, (struct sockaddr *)address, &size) == 0)
        return BARGE_OK;
    if (errno == EADDRINUSE)
        return bg_explain(err, bg_fail_port_in_use(wanted.port, err), "cannot listen on %s", text);
    return bg_fail_errno(err, "cannot listen on %s", text);
}

barge_status bg_peer_listener_open(bg_peers *peers, struct sockaddr_storage *address,
                                   bg_peer_listener **opened, barge_error *err)
{
    int fd = socket(address->ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    barge_status status = listen_on(fd, address, err);
    if (status != BARGE_OK) {
        bg_close_at(&fd);
        return status;
    }
    bg_peer_listener *listener = *opened = BG_NEW(bg_peer_listener);
    *listener = (bg_peer_listener){.peers = peers, .fd = fd};
    BG_ASSERT(uv_poll_init(peers->self->loop, &listener->poll, fd) == 0);
    listener->poll.data = listener;
    resume(&listener->pause);
    return BARGE_OK;
}

static void free_listener(uv_handle_t *poll)
{
    free(poll->data);
}

void bg_peer_listener_close(bg_peer_listener *listener)
{
    if (!listener)
        return;
    bg_timer_stop(&listener->pause);
    uv_close((uv_handle_t *)&listener->poll, free_listener);
    close(listener->fd);
}
