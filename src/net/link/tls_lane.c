#include "net/link/tls_lane.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* So many bytes of records share a system call. */
#define SEND_BUFFER (128 * BG_KIB)

typedef struct tls_lane {
    bg_lane lane;
    bg_tls_socket socket;
    bool receives;
} tls_lane;

static bool check(tls_lane *self, bool holds)
{
    if (!holds)
        bg_lane_fail(&self->lane, "the TLS connection failed",
                     errno ? strerror(errno) : "it was closed or damaged");
    return holds;
}

/* The thread blocks in the socket, and `interrupt` ends that. */
static bool take_over(tls_lane *self)
{
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, NULL);
    int fd = self->socket.fd;
    BIO *in = BIO_new_socket(fd, BIO_NOCLOSE), *out = BIO_new_socket(fd, BIO_NOCLOSE);
    BIO *buffer = BIO_new(BIO_f_buffer());
    BG_ASSERT(in && out && buffer);
    SSL_set_bio(self->socket.ssl, in, BIO_push(buffer, out));
    return check(self, fcntl(fd, F_SETFL, 0) == 0 &&
                           (self->receives || BIO_set_write_buffer_size(buffer, SEND_BUFFER) > 0));
}

static bool read_all(tls_lane *self, void *to, size_t size)
{
    for (size_t done = 0, got; done < size; done += got) {
        errno = 0;
        got = 0;
        int result = SSL_read_ex(self->socket.ssl, (uint8_t *)to + done, size - done, &got);
        if (!check(self, result || SSL_get_error(self->socket.ssl, 0) == SSL_ERROR_WANT_READ))
            return false;
        atomic_store_explicit(&self->lane.has_stirred, true, memory_order_relaxed);
    }
    return true;
}

static void receive_chunks(tls_lane *self)
{
    for (bg_peer_lane_header header; read_all(self, &header, sizeof header);) {
        bg_chunk *chunk = bg_lane_claim(&self->lane, header.chunk, header.size);
        if (!chunk) {
            bg_lane_fail(&self->lane, "TLS brought a chunk", "it was not asked for");
            return;
        }
        chunk->has_moved = read_all(self, chunk->data, chunk->size);
        bg_lane_finish(&self->lane, chunk);
        if (self->lane.has_failed)
            return;
    }
}

static bool write_all(tls_lane *self, const void *from, size_t size)
{
    SSL *ssl = self->socket.ssl;
    size_t written;
    errno = 0;
    while (!SSL_write_ex(ssl, from, size, &written))
        if (!check(self, SSL_get_error(ssl, 0) == SSL_ERROR_WANT_WRITE))
            return false;
    return true;
}

static bool flush(tls_lane *self)
{
    BIO *out = SSL_get_wbio(self->socket.ssl);
    while (BIO_flush(out) <= 0)
        if (!check(self, BIO_should_retry(out)))
            return false;
    return true;
}

/* NULL when the lane is to close. */
static bg_chunk *await_chunk(bg_lane *lane)
{
    for (;;) {
        atomic_store(&lane->has_orders, false);
        pthread_mutex_lock(&lane->lock);
        bool is_closing = lane->shared.is_closing;
        bg_chunk *chunk = is_closing ? NULL : BG_ITEM(lane->shared.to_send.first, bg_chunk, link);
        if (chunk)
            bg_list_remove(&chunk->link);
        pthread_mutex_unlock(&lane->lock);
        if (chunk || is_closing)
            return chunk;
        eventfd_t rings;
        poll(&(struct pollfd){.fd = lane->bell, .events = POLLIN}, 1, -1);
        eventfd_read(lane->bell, &rings);
    }
}

static void send_chunks(tls_lane *self)
{
    for (bg_chunk *chunk; !self->lane.has_failed && (chunk = await_chunk(&self->lane));) {
        bg_peer_lane_header header = {.chunk = chunk->header, .size = chunk->size};
        chunk->has_moved = write_all(self, &header, sizeof header) &&
                           write_all(self, chunk->data, chunk->size) && flush(self);
        bg_lane_finish(&self->lane, chunk);
    }
}

static void run(bg_lane *lane)
{
    tls_lane *self = BG_CONTAINER(lane, tls_lane, lane);
    if (take_over(self))
        (self->receives ? receive_chunks : send_chunks)(self);
    /* Freeing it may try to write, which only this thread can do without a signal. */
    shutdown(self->socket.fd, SHUT_RDWR);
    SSL_free(BG_TAKE(self->socket.ssl));
}

static void interrupt(bg_lane *lane)
{
    shutdown(BG_CONTAINER(lane, tls_lane, lane)->socket.fd, SHUT_RDWR);
}

static void release(bg_lane *lane)
{
    tls_lane *self = BG_CONTAINER(lane, tls_lane, lane);
    SSL_free(self->socket.ssl);
    close(self->socket.fd);
}

bg_lane *bg_tls_lane_open(uv_loop_t *loop, bg_tls_socket socket, bool receives,
                          const bg_lane_events *events, void *owner)
{
    static const bg_lane_kind kind = {
        .thread_name = "barge-tls", .run = run, .interrupt = interrupt, .release = release};
    tls_lane *self = BG_NEW(tls_lane);
    *self = (tls_lane){.lane = {.kind = &kind, .events = events, .owner = owner},
                       .socket = socket,
                       .receives = receives};
    bg_lane_start(loop, &self->lane);
    return &self->lane;
}
