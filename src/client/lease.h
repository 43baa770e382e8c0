/* The daemon's memory as a client reaches it. Any thread. */
#ifndef BG_CLIENT_LEASE_H
#define BG_CLIENT_LEASE_H

#include "client/caller.h"

/* Where a client may write a table. The lease ends when a request commits it, or by
 * bg_query_cancel, which is also due after a commit that failed. */
typedef struct bg_leased_block {
    bg_block_request wanted; /* the caller sets only these two. Its peer may be NULL */
    bool is_draft; /* the program will hold tensors over it */
    uint64_t lease;
    uint8_t *data; /* NULL if the size is 0 */
} bg_leased_block;

/* Waits for all of the blocks on `device`, and maps them. On failure it holds none. */
barge_status bg_lease_blocks(bg_caller *caller, bg_device *device, bg_leased_block *blocks,
                             size_t count, barge_error *err);

/* For a request that asks for a table on `device`, which may be NULL or BARGE_DEVICE_ANY. */
bg_placement bg_placement_on(const bg_caller *caller, const bg_device *device);
barge_status bg_placement_for(const bg_caller *caller, barge_device device, bg_placement *placement,
                              barge_error *err);

/* Makes a table of the delivery in `query`'s results. It is writable if that is
 * asked for and the bytes are private. On failure the request is cancelled, and if `*try_again`
 * is set, it will succeed with a new placement. The caller releases `*table`. */
barge_status bg_open_delivery(bg_caller *caller, bg_query *query, bool writable,
                              barge_table **table, bool *try_again, barge_error *err);

/* What keeps a table's bytes in place. The table owns it. */
typedef struct bg_lease {
    bg_connection *connection;
    uint64_t id;
    void (*release_storage)(void *owner); /* of a table in this process's own memory */
    void *storage_owner;
    double timeout; /* for its acknowledgement */
    atomic_bool is_acknowledged;
} bg_lease;

/* The daemon will hear of lease `id` when the table, which is not yet shared, is released. */
void bg_table_attach_lease(barge_table *table, bg_connection *connection, uint64_t id);
/* NULL unless one is attached. */
bg_lease *bg_table_lease(const barge_table *table);

#endif
