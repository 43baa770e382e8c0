/* The shuffles of the whole cluster, from what each node says of them. docs/operating.md lists the
 * keys. Every call and callback is on the loop's thread. */
#ifndef BG_DAEMON_ADMIN_SHUFFLE_LIST_H
#define BG_DAEMON_ADMIN_SHUFFLE_LIST_H

#include "daemon/shuffle/shuffler.h"
#include "daemon/tables/everywhere.h"

/* Appends a row for each shuffle that this node knows, and that has the name, id or prefix. */
void bg_put_own_shuffles(bg_writer *out, const bg_shuffler *shuffler,
                         const bg_remote_get_label *asked);

/* Its owner zeroes it, fills the first two, and keeps it in place until it has cleared it. */
typedef struct bg_shuffle_listing {
    const bg_shuffler *shuffler;
    /* Called once, never inside bg_shuffle_listing_start. `report` is borrowed for the call. */
    void (*done)(struct bg_shuffle_listing *listing, const bg_writer *report);
    /* The rest is private. */
    bg_gathering peers;
    bg_remote_get_label asked; /* it owns the name */
} bg_shuffle_listing;

/* Peers that have not answered within `patience` are left out, and named. `name` may be "". */
void bg_shuffle_listing_start(bg_shuffle_listing *listing, bg_remote_gets *gets, const char *name,
                              bool is_prefix, bg_time patience);
/* Stops one that is under way. It need not have started, and may then start again. */
void bg_shuffle_listing_clear(bg_shuffle_listing *listing);

barge_status bg_handle_list_shuffles(const bg_shuffler *shuffler, bg_remote_gets *gets,
                                     bg_request *request);

#endif
