/* A channel on the loop. What is queued on it in one turn of the loop leaves in one write. */
#ifndef BG_DAEMON_PORT_H
#define BG_DAEMON_PORT_H

#include "ipc/ring.h"
#include "loop/loop.h"

typedef struct bg_port bg_port;

typedef struct bg_port_events {
    /* Returns false for a frame that is malformed, which ends the input. */
    bool (*frame)(bg_port *port, bg_frame *frame);
    /* The input has ended and every frame is handled. The owner closes the port, now or never. */
    void (*ended)(bg_port *port);
    /* After bg_port_close: the owner may free it. */
    void (*closed)(bg_port *port);
} bg_port_events;

struct bg_port {
    bg_channel channel;
    /* The owner may make one. Its frames come before any that the socket brings later. */
    bg_ring ring;
    /* The rest is private. */
    const bg_port_events *events;
    uv_poll_t poll;
    int watched;
    bg_call flush;
    bool is_reading, is_closed;
};

/* Takes over `fd`, unless it returns false. `port` is zeroed, and `events` is static. */
bool bg_port_open(bg_port *port, uv_loop_t *loop, int fd, const bg_port_events *events);
/* Due after a frame is queued on the channel. */
void bg_port_send(bg_port *port);
/* Handles every frame that has come so far. It does not call `ended`. */
void bg_port_catch_up(bg_port *port);
void bg_port_close(bg_port *port);

#endif
