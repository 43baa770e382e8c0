/* Frames over TLS on one socket. Every call and callback is on the loop's thread. */
#ifndef BG_NET_LINK_CONN_H
#define BG_NET_LINK_CONN_H

#include "loop/loop.h"
#include "net/link/tls.h"

typedef struct bg_conn bg_conn;

/* None runs inside a call on the connection, or after bg_conn_close. */
typedef struct bg_conn_events {
    void (*secured)(void *owner);
    void (*heard)(void *owner); /* some bytes came, perhaps less than a frame */
    void (*frame)(void *owner, bg_bytes frame); /* borrowed for the call */
    /* The last event. `was_refused` means that the TLS handshake itself failed. */
    void (*broken)(void *owner, const char *why, bool was_refused);
} bg_conn_events;

/* Takes `ssl` and `fd`, a non-blocking socket that is connected or connecting. `events`
 * lasts as long as the connection. */
bg_conn *bg_conn_open(uv_loop_t *loop, int fd, SSL *ssl, size_t frame_limit,
                      const bg_conn_events *events, void *owner);
void bg_conn_close(bg_conn *conn);

/* A connected socket whose handshake is done. Its holder frees the one and closes the other. */
typedef struct bg_tls_socket {
    SSL *ssl; /* it needs a new BIO */
    int fd;
} bg_tls_socket;

/* After `secured`, and with nothing unsent or unread. The caller must close `conn` before it uses
 * the socket. */
bg_tls_socket bg_conn_take_socket(bg_conn *conn);

void bg_conn_set_frame_limit(bg_conn *conn, size_t limit);

/* Whether it is on loopback, or has one address at both ends. */
bool bg_conn_is_local(const bg_conn *conn);

/* Whether this end dialled it, and if so what. */
bool bg_conn_has_dialled(const bg_conn *conn, struct sockaddr_storage *address);

/* Where to append whole frames. They leave together, some time after bg_conn_flush. */
bg_writer *bg_conn_output(bg_conn *conn);
void bg_conn_flush(bg_conn *conn);

/* After `secured`: sends what has been appended, and then the end of the stream. Frames that still
 * come are dropped, and `broken` follows when the other side closes. */
void bg_conn_finish(bg_conn *conn);

/* Frees the buffers that are empty. */
void bg_conn_trim(bg_conn *conn);

#endif
