/* The one way to take memory for tables. Every call and callback is on the loop's thread. */
#ifndef BG_STORE_RESERVATION_H
#define BG_STORE_RESERVATION_H

#include "store/stored.h"

/* One block of a reservation. */
typedef struct bg_reserved {
    uint64_t size;
    bg_sharing sharing;
    const char *destination; /* the peer that the table is for, or NULL; see store/outbound.h */
    /* Or NULL: a table that has its memory, and which the owner has pinned. It then only waits
     * until `size` more bytes may be outbound, and is itself the result. */
    bg_stored_table *held;
    bg_stored_table *table; /* on success: pinned, and the owner takes over the pin */
    bg_block *taken; /* private */
} bg_reserved;

/* Gets all of its blocks or none, and holds none while it waits for others to free memory. So two
 * reservations never wait for each other. Large ones for one destination are served in order.
 *
 * The owner zeroes it, fills the public part, and keeps it and all that it points to valid until
 * `done` or bg_reservation_cancel. After either, it can be started again. */
typedef struct bg_reservation bg_reservation;
struct bg_reservation {
    bg_device *device; /* one of the store's */
    bg_reserved *blocks;
    size_t num_blocks;
    bg_time deadline;
    /* Its owner has another way. It is refused as soon as no memory is being freed for it, and that
     * is not reported. */
    bool is_optional;
    /* `error` is NULL after success. */
    void (*done)(bg_reservation *reservation, const barge_error *error);
    /* The rest is private. */
    bg_store *store;
    bg_arena *arena;
    uint64_t size;
    bg_time waiting_since;
    bg_link link;
    barge_error *error;
};

/* If the memory is free, calls `done` at once and returns false. Otherwise returns true, and grows,
 * spills and waits as needed; `done` then never runs inside a call into the store. */
bool bg_reservation_start(bg_store *store, bg_reservation *reservation);
/* `done` will not be called. Returns false, and does nothing, unless the reservation waits. */
bool bg_reservation_cancel(bg_reservation *reservation);

/* For an owner that gives up: BARGE_NO_SPACE, which counts as a refusal, if the reservation waits
 * and no memory is being freed. */
barge_status bg_reservation_hindrance(const bg_reservation *reservation, barge_error *err);

#endif
