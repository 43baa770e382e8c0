/* The holder's socket, from the client's end: releases go out on it, and notices of retired slabs
 * come in. Any thread. */
#ifndef BG_CLIENT_HOLDER_H
#define BG_CLIENT_HOLDER_H

#include "base/map.h"
#include "ipc/framer.h"

#include <pthread.h>

/* A connection's second socket, on which leases hang. It carries on when the first one breaks. */
typedef struct bg_holder_socket {
    pthread_mutex_t *lock; /* the connection's, which guards the rest */
    bg_framer framer;
    size_t num_tables; /* leased, and not yet released */
    bg_map slabs; /* by id: those that are mapped */
    bg_writer ancestors; /* descriptors of the holders from before each fork, kept open */
    int child_fd; /* during a fork: the child's own holder, or -1 */
    bool has_thread, is_closing;
    pthread_t thread;
    int wake_fd;
} bg_holder_socket;

/* The connection owns it, until the daemon retires the slab. */
typedef struct bg_mapped_slab {
    bg_link link;
    uint64_t id;
    bg_mapping read_only, writable;
} bg_mapped_slab;

/* The daemon ends every lease when this socket ends. So a failed write must not shut it down, as it
 * does other sockets, while this process may still be reading its tables. */
static inline bg_framer bg_holder_socket_framer(int fd)
{
    return (bg_framer){.fd = fd, .hides_failure = true};
}

/* With the lock held: writes what is queued, and leaves to the thread what does not fit. */
void bg_holder_socket_flush(bg_holder_socket *holder);

/* With the lock held: starts the thread that answers the daemon while the program is busy, unless
 * it is running. */
barge_status bg_holder_socket_start_thread(bg_holder_socket *holder, barge_error *err);

/* Without the lock: unmaps the slabs that the daemon has retired so far. */
void bg_holder_socket_unmap_retired(bg_holder_socket *holder);

/* The three steps of a fork, with the lock held. */
void bg_holder_socket_before_fork(bg_holder_socket *holder);
void bg_holder_socket_in_parent(bg_holder_socket *holder);
void bg_holder_socket_in_child(bg_holder_socket *holder);

/* Without the lock, when nothing else refers to the connection. */
void bg_holder_socket_close(bg_holder_socket *holder);

#endif
