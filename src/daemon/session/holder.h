/* Leases, and the socket that they hang on. A holder outlives its session, and ends when every
 * process that had its socket has closed it. */
#ifndef BG_DAEMON_SESSION_HOLDER_H
#define BG_DAEMON_SESSION_HOLDER_H

#include "store/stored.h"

typedef struct bg_holder bg_holder;

/* Zeros and a loop make the set of all holders. */
typedef struct bg_holders {
    uv_loop_t *loop;
    bg_list all;
    size_t num_leases;
} bg_holders;

/* What a holder tells its session. */
typedef struct bg_holder_events {
    void *owner;
    /* The client has let go of the table that came of request `id`. */
    void (*released)(void *owner, uint64_t id);
    /* The socket has closed, and the holder is about to go. */
    void (*ended)(void *owner);
} bg_holder_events;

/* Takes over `fd`, unless it returns NULL. The holder frees itself. */
bg_holder *bg_holder_open(bg_holders *holders, int fd, bg_holder_events events);
/* There will be no more events. */
void bg_holder_detach(bg_holder *holder);
/* Acts on the releases that the client has sent so far. */
void bg_holder_catch_up(bg_holder *holder);
/* When the daemon stops, after the sessions have ended. */
void bg_holders_close(bg_holders *holders);

typedef enum bg_lease_kind {
    BG_LEASE_TO_READ,
    BG_LEASE_TO_COMMIT, /* it lasts for one call of the client */
    BG_LEASE_OF_DRAFT, /* the program has tensors over it, before the commit and perhaps after */
} bg_lease_kind;

/* Takes over the caller's pin. No lease has this id. */
void bg_holder_lease(bg_holder *holder, uint64_t id, bg_stored_table *table, bg_lease_kind kind);
/* Ends a lease that was made to commit, and hands its pin to the caller. */
barge_status bg_holder_take(bg_holder *holder, uint64_t id, bg_stored_table **table,
                            barge_error *err);
/* Borrows the table of a lease of this kind, or gives NULL. */
bg_stored_table *bg_holder_find(const bg_holder *holder, uint64_t id, bg_lease_kind kind);
/* Ends a lease, if there is one. */
void bg_holder_cancel(bg_holder *holder, uint64_t id);
bool bg_holder_has_lease(const bg_holder *holder, uint64_t id);
bool bg_holder_has_leases(const bg_holder *holder);

/* Calls `visit`, which changes nothing, for each lease, with the process that made its holder. That
 * is 0 for one that the daemon cannot see. */
void bg_holders_visit_leases(const bg_holders *holders,
                             void (*visit)(void *arg, pid_t process, const bg_stored_table *table),
                             void *arg);

/* The client is about to map this slab, and must be told when it goes. */
void bg_holder_add_slab(bg_holder *holder, bg_slab *slab);
void bg_holders_retire(bg_holders *holders, bg_slab *slab);

#endif
