/* A client's socket, framed and served by the loop. What is queued on it in one turn of the loop
 * leaves in one write. */
#ifndef BG_DAEMON_SESSION_LOOP_SOCKET_H
#define BG_DAEMON_SESSION_LOOP_SOCKET_H

#include "ipc/ring.h"
#include "loop/loop.h"

typedef struct bg_loop_socket bg_loop_socket;

typedef struct bg_loop_socket_events {
    /* Returns false for a frame that is malformed, which ends the input. */
    bool (*frame)(bg_loop_socket *socket, bg_frame *frame);
    /* The input has ended and every frame is handled. The owner closes the socket, now or never. */
    void (*ended)(bg_loop_socket *socket);
    /* After bg_loop_socket_close: the owner may free it. */
    void (*closed)(bg_loop_socket *socket);
} bg_loop_socket_events;

struct bg_loop_socket {
    bg_framer framer;
    /* The owner may make one. Its frames come before any that the socket brings later. */
    bg_ring ring;
    /* The rest is private. */
    const bg_loop_socket_events *events;
    uv_poll_t poll;
    int watched;
    bg_call flush;
    bool is_reading, is_closed;
};

/* Takes over `fd`, unless it returns false. `socket` is zeroed, and `events` is static. */
bool bg_loop_socket_open(bg_loop_socket *socket, uv_loop_t *loop, int fd,
                         const bg_loop_socket_events *events);
/* Due after a frame is queued on the framer. */
void bg_loop_socket_send(bg_loop_socket *socket);
/* Handles every frame that has come so far. It does not call `ended`. */
void bg_loop_socket_catch_up(bg_loop_socket *socket);
/* The same for the ring alone, which takes no system call. */
void bg_loop_socket_read_ring(bg_loop_socket *socket);
void bg_loop_socket_close(bg_loop_socket *socket);

#endif
