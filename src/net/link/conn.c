#include "net/link/conn.h"

#include "base/checked.h"
#include "base/paths.h"
#include "net/link/address.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <pthread.h>
#include <unistd.h>

/* The bytes that one connection may encrypt or decrypt before others get a turn. */
#define TURN (256 * BG_KIB)
#define SEAL_STEP (128 * BG_KIB)
#define RECORD_SIZE (16 * BG_KIB)
/* Far above what the protocol's windows allow: only a peer that asks and never reads gets here. */
#define MAX_OUTPUT (512 * BG_MIB)

/* A buffer whose first `taken` bytes have been used. */
typedef struct fifo {
    bg_writer bytes;
    size_t taken;
} fifo;

struct bg_conn {
    uv_poll_t poll;
    int fd, watched;
    SSL *ssl;
    const bg_conn_events *events;
    void *owner;
    fifo input, output, sealed;
    size_t frame_limit;
    bg_call reading, writing;
    int read_error;
    enum { SECURING, OPEN, FINISHING, OVER } state;
    bool is_drained; /* the last read was short, so another would only be told to wait */
};

static bg_bytes waiting_in(const fifo *queue)
{
    size_t size = queue->bytes.size - queue->taken;
    return bg_bytes_at(size ? queue->bytes.data + queue->taken : NULL, size);
}

static void take(fifo *queue, size_t size)
{
    queue->taken += size;
    bg_bytes rest = waiting_in(queue);
    if (rest.size > queue->taken / 2)
        return;
    if (rest.size)
        memmove(queue->bytes.data, rest.data, rest.size);
    queue->bytes.size = rest.size;
    queue->taken = 0;
}

/* OpenSSL reads the socket directly, but writes to `sealed`, so that many records share a send. */
static int bio_write(BIO *bio, const char *bytes, int size)
{
    bg_put_raw(&((bg_conn *)BIO_get_data(bio))->sealed.bytes, bytes, (size_t)size);
    return size;
}

static int bio_read(BIO *bio, char *bytes, int size)
{
    bg_conn *conn = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    ssize_t got = conn->is_drained ? -1 : recv(conn->fd, bytes, (size_t)size, 0);
    if (got < 0 && (conn->is_drained || errno == EAGAIN || errno == EINTR))
        BIO_set_retry_read(bio);
    else if (got <= 0)
        conn->read_error = got < 0 ? errno : ESHUTDOWN;
    conn->is_drained = got < size;
    return (int)got;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *bio_method;

static void make_bio_method(void)
{
    bio_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "barge");
    BG_ASSERT(bio_method != NULL);
    BIO_meth_set_write(bio_method, bio_write);
    BIO_meth_set_read(bio_method, bio_read);
    BIO_meth_set_ctrl(bio_method, bio_control);
}

static void fall_silent(bg_conn *conn)
{
    conn->state = OVER;
    uv_poll_stop(&conn->poll);
    bg_call_cancel(&conn->reading);
    bg_call_cancel(&conn->writing);
}

static void report(bg_conn *conn, const char *why, bool was_refused)
{
    fall_silent(conn);
    conn->events->broken(conn->owner, why, was_refused);
}

static void report_tls(bg_conn *conn)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    bg_bytes alert = waiting_in(&conn->sealed);
    if (conn->state == SECURING && !conn->read_error && alert.size)
        send(conn->fd, alert.data, alert.size, MSG_NOSIGNAL);
    if (conn->read_error == ESHUTDOWN)
        report(conn, "it closed the connection", false);
    else if (conn->read_error)
        report(conn, strerror(conn->read_error), false);
    else
        report(conn, reason ? reason : "TLS failed", conn->state == SECURING);
}

static void on_poll(uv_poll_t *poll, int status, int events);

static void watch(bg_conn *conn, int events)
{
    if (conn->watched != events)
        uv_poll_start(&conn->poll, events, on_poll);
    conn->watched = events;
}

static void write_some(bg_call *call)
{
    bg_conn *conn = BG_CONTAINER(call, bg_conn, writing);
    for (size_t done = 0; done < TURN;) {
        bg_bytes plain = waiting_in(&conn->output);
        if (plain.size > MAX_OUTPUT) {
            report(conn, "it does not read what it asks for", false);
            return;
        }
        if (conn->state != SECURING && plain.size && !waiting_in(&conn->sealed).size) {
            int size = (int)bg_min(plain.size, SEAL_STEP);
            if (SSL_write(conn->ssl, plain.data, size) != size) {
                report_tls(conn);
                return;
            }
            take(&conn->output, (size_t)size);
        }
        bg_bytes sealed = waiting_in(&conn->sealed);
        if (sealed.size == 0)
            break;
        ssize_t sent = send(conn->fd, sealed.data, sealed.size, MSG_NOSIGNAL);
        /* The peer has gone, but its last words may still be unread. So the bytes are dropped,
         * and the end is reported when reading reaches it. */
        if (sent < 0 && (errno == EPIPE || errno == ECONNRESET))
            sent = (ssize_t)sealed.size;
        if (sent < 0 && errno != EAGAIN && errno != EINTR) {
            report(conn, strerror(errno), false);
            return;
        }
        take(&conn->sealed, sent < 0 ? 0 : (size_t)sent);
        if (sent != (ssize_t)sealed.size)
            break;
        done += sealed.size;
    }
    bool has_more = conn->sealed.bytes.size || (conn->state != SECURING && conn->output.bytes.size);
    watch(conn, UV_READABLE | (has_more ? UV_WRITABLE : 0));
    if (conn->state == FINISHING && !has_more)
        shutdown(conn->fd, SHUT_WR);
}

static void deliver_frames(bg_conn *conn)
{
    bg_reader reader = bg_read(waiting_in(&conn->input));
    size_t used = 0;
    while (conn->state != OVER && reader.left >= sizeof(uint32_t)) {
        uint32_t size = bg_get_u32(&reader);
        if (size > conn->frame_limit) {
            report(conn, "it sent a message that is too big", false);
            return;
        }
        if (size > reader.left)
            break;
        bg_bytes frame = bg_get_raw(&reader, size);
        used += sizeof size + size;
        if (conn->state == OPEN)
            conn->events->frame(conn->owner, frame);
    }
    take(&conn->input, used);
}

static bool shake_hands(bg_conn *conn)
{
    int result = SSL_do_handshake(conn->ssl);
    if (result != 1 && SSL_get_error(conn->ssl, result) != SSL_ERROR_WANT_READ) {
        report_tls(conn);
        return false;
    }
    bg_conn_flush(conn);
    if (result != 1)
        return false;
    if (!SSL_session_reused(conn->ssl)) {
        report(conn, "it did not use the key", true);
        return false;
    }
    conn->state = OPEN;
    conn->events->secured(conn->owner);
    return true;
}

static void read_some(bg_call *call)
{
    bg_conn *conn = BG_CONTAINER(call, bg_conn, reading);
    if (conn->state == SECURING && !shake_hands(conn))
        return;
    for (size_t done = 0; conn->state != OVER;) {
        if (done >= TURN) {
            /* Stop reading the socket, which will signal again. The loop goes on, because nothing
             * would signal for the bytes that OpenSSL has already read from it. */
            conn->is_drained = true;
        }
        uint8_t *space = bg_put_space(&conn->input.bytes, RECORD_SIZE);
        int got = SSL_read(conn->ssl, space, RECORD_SIZE);
        conn->input.bytes.size -= RECORD_SIZE - (got > 0 ? (size_t)got : 0);
        if (got <= 0) {
            if (SSL_get_error(conn->ssl, got) != SSL_ERROR_WANT_READ)
                report_tls(conn);
            return;
        }
        if (done == 0)
            conn->events->heard(conn->owner);
        done += (size_t)got;
        deliver_frames(conn);
    }
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    bg_conn *conn = poll->data;
    if (status < 0) {
        /* libuv has stopped watching. Reading finds what came last, and then the cause. */
        conn->watched = 0;
        watch(conn, UV_READABLE);
    }
    if (status < 0 || events & UV_READABLE) {
        conn->is_drained = false;
        read_some(&conn->reading);
    }
    if (events & UV_WRITABLE && conn->state != OVER)
        write_some(&conn->writing);
}

bg_conn *bg_conn_open(uv_loop_t *loop, int fd, SSL *ssl, size_t frame_limit,
                      const bg_conn_events *events, void *owner)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_bio_method);
    bg_conn *conn = BG_NEW(bg_conn);
    *conn = (bg_conn){
        .fd = fd, .ssl = ssl, .events = events, .owner = owner, .frame_limit = frame_limit};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    BIO *bio = BIO_new(bio_method);
    BG_ASSERT(bio != NULL && uv_poll_init(loop, &conn->poll, fd) == 0);
    BIO_set_data(bio, conn);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    conn->poll.data = conn;
    watch(conn, UV_READABLE);
    if (!SSL_is_server(ssl))
        bg_call_soon(loop, &conn->reading, read_some);
    return conn;
}

static void free_conn(uv_handle_t *poll)
{
    bg_conn *conn = poll->data;
    SSL_free(conn->ssl);
    bg_writer_free(&conn->input.bytes);
    bg_writer_free(&conn->output.bytes);
    bg_writer_free(&conn->sealed.bytes);
    free(conn);
}

void bg_conn_close(bg_conn *conn)
{
    fall_silent(conn);
    uv_close((uv_handle_t *)&conn->poll, free_conn);
    bg_close_at(&conn->fd);
}

bg_tls_socket bg_conn_take_socket(bg_conn *conn)
{
    bg_tls_socket taken = {.ssl = BG_TAKE(conn->ssl), .fd = conn->fd};
    conn->fd = -1;
    return taken;
}

bool bg_conn_has_dialled(const bg_conn *conn, struct sockaddr_storage *address)
{
    socklen_t size = sizeof *address;
    return !SSL_is_server(conn->ssl) &&
           getpeername(conn->fd, (struct sockaddr *)address, &size) == 0;
}

bool bg_conn_is_local(const bg_conn *conn)
{
    struct sockaddr_storage own = {0}, other = {0};
    socklen_t own_size = sizeof own, other_size = sizeof other;
    if (getsockname(conn->fd, (struct sockaddr *)&own, &own_size) != 0 ||
        getpeername(conn->fd, (struct sockaddr *)&other, &other_size) != 0)
        return false;
    return bg_is_loopback(&other) ||
           strcmp(bg_address_of(&own).host, bg_address_of(&other).host) == 0;
}

void bg_conn_set_frame_limit(bg_conn *conn, size_t limit)
{
    conn->frame_limit = limit;
}

bg_writer *bg_conn_output(bg_conn *conn)
{
    return &conn->output.bytes;
}

void bg_conn_flush(bg_conn *conn)
{
    /* A client that waits for a table gets it before its sender gets the result. */
    if (conn->state != OVER)
        bg_call_last(conn->poll.loop, &conn->writing, write_some);
}

void bg_conn_finish(bg_conn *conn)
{
    if (conn->state == OPEN)
        conn->state = FINISHING;
    bg_conn_flush(conn);
}

void bg_conn_trim(bg_conn *conn)
{
    fifo *queues[] = {&conn->input, &conn->output, &conn->sealed};
    for (size_t i = 0; i < 3; i++)
        if (queues[i]->bytes.size == 0)
            bg_writer_free(&queues[i]->bytes);
}
