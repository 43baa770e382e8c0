/* The holder's socket, from the client's end: releases go out on it, and notices of retired slabs
 * come in. For this room; any thread. */
#ifndef BG_CLIENT_HOLD_H
#define BG_CLIENT_HOLD_H

#include "client/connection.h"

/* The connection owns it, until the daemon retires the slab. */
typedef struct bg_mapped_slab {
    bg_link link;
    uint64_t id;
    bg_mapping read_only, writable;
} bg_mapped_slab;

/* The end of this socket ends every lease, so nothing but its closing may signal one. */
static inline bg_channel bg_hold_channel(int fd)
{
    return (bg_channel){.fd = fd, .hides_failure = true};
}

/* With the lock held: writes what is queued, and leaves to the thread what does not fit. */
void bg_hold_flush(bg_connection *connection);

/* With the lock held: starts the thread that answers the daemon while the program is busy, unless
 * it is running. */
barge_status bg_hold_start_thread(bg_connection *connection, barge_error *err);

/* Without the lock: unmaps the slabs that the daemon has retired so far. */
void bg_hold_unmap_retired(bg_connection *connection);

/* The three steps of a fork, with the lock held. */
void bg_hold_before_fork(bg_connection *connection);
void bg_hold_in_parent(bg_connection *connection);
void bg_hold_in_child(bg_connection *connection);

/* Without the lock, when nothing else refers to the connection. */
void bg_hold_close(bg_connection *connection);

#endif
