/* Making a stored table off the loop. Calls and callbacks are on the loop's thread unless they say
 * not. */
#ifndef BG_STORE_BUILD_H
#define BG_STORE_BUILD_H

#include "store/reservation.h"

/* The owner zeroes it, fills the public part, and keeps it valid until `done`. */
typedef struct bg_build bg_build;
struct bg_build {
    bg_reservation reservation; /* the owner sets its device, its deadline and `is_optional` */
    bg_reserved block;
    /* On a worker thread: sets `block.size`. NULL if that is known. */
    barge_status (*plan)(bg_build *build, barge_error *err);
    /* On a worker thread: writes the bytes, on the reservation's device, and appends the manifest.
     * A table that gets no manifest is left unsealed. */
    barge_status (*fill)(bg_build *build, uint8_t *data, bg_writer *manifest, barge_error *err);
    /* Called once, never inside a call into the store, with a pinned table or NULL and `error`. */
    void (*done)(bg_build *build, bg_stored_table *table);
    barge_error error;
    /* The rest is private. */
    bg_store *store;
    bg_job job;
    bg_call call;
    bg_writer manifest;
    bool is_cancelled;
};

void bg_build_start(bg_store *store, bg_build *build);
/* Before `done`: hastens it, with BARGE_INTERRUPTED. */
void bg_build_cancel(bg_build *build);

#endif
