/* One process's connection to one life of the daemon. It outlives its client while tables or
 * tickets refer to it. Any thread; `lock` guards all that can change. */
#ifndef BG_CLIENT_CONNECTION_H
#define BG_CLIENT_CONNECTION_H

#include "client/holder.h"
#include "ipc/marks.h"
#include "ipc/ring.h"

#include <stdatomic.h>

/* Lets small tables for one peer be sent without waiting for a reply. */
typedef struct bg_credit {
    uint64_t bytes;
    bg_time until;
    bg_time abandoned_at; /* the last send that was given up */
    char peer[256];
} bg_credit;

typedef struct bg_connection {
    atomic_size_t references;
    atomic_uint_least64_t last_id;
    atomic_bool has_ended;
    atomic_bool avoids_ipc; /* an IPC handle has failed to open */
    bg_marks_file *_Atomic marks; /* mapped by the first recv that needs it */
    bg_link link;
    char *socket;
    /* These three are fixed once the greeting is over. */
    char *daemon_name;
    barge_packer packer;
    uint64_t features; /* the daemon's */

    pthread_mutex_t lock;
    pthread_cond_t changed; /* for all who wait for something other than a reply */
    bg_framer framer;
    bool has_reader; /* a thread is reading for all who wait */
    bool is_inherited; /* this process is a forked child of the one that connected */
    bg_list replies; /* that are awaited */
    bg_map replies_by_id;
    size_t num_asleep; /* threads that await one of those */
    bg_list started_waits; /* of started calls, for something other than a reply */
    uint64_t stalled_at; /* the bytes written when a cancel last waited in vain to be sent */
    bg_map tickets; /* by id */
    bg_credit credit;
    uint64_t num_covered; /* sends that had credit */
    bg_ring ring; /* through which they go, once there is one */
    bg_writer encoded; /* the last of them */
    bg_holder_socket holder;
} bg_connection;

/* Takes over both descriptors. The caller releases the result. */
bg_connection *bg_connection_create(const char *socket, int fd, int holder_fd);
bg_connection *bg_connection_retain(bg_connection *connection);
/* Accepts NULL. */
void bg_connection_release(bg_connection *connection);

/* Says why a connection that has ended is of no more use. */
barge_status bg_connection_fail(const bg_connection *connection, barge_error *err);

/* Its waits are timed by bg_now's clock. */
void bg_condition_init(pthread_cond_t *condition);

/* One lock for the whole process, which a fork takes too. Hold it briefly, and before any other. */
void bg_connections_lock(void);
void bg_connections_unlock(void);

#endif
