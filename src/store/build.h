/* Making an item off the loop. Calls and callbacks are on the loop's thread unless they say not. */
#ifndef BG_STORE_BUILD_H
#define BG_STORE_BUILD_H

#include "store/room.h"

/* The owner zeroes it, fills the public part, and keeps it valid until `done`. */
typedef struct bg_build bg_build;
struct bg_build {
    bg_need need;
    bg_time deadline; /* for the wait for room */
    /* On a worker thread: sets `need.size`. NULL if that is known. */
    barge_status (*plan)(bg_build *build, barge_error *err);
    /* On a worker thread: writes the bytes, on `need.device`, and appends the manifest. An item
     * that gets no manifest is left unsealed. */
    barge_status (*fill)(bg_build *build, uint8_t *data, bg_writer *manifest, barge_error *err);
    /* Called once, never inside a call into this room, with a pinned item or NULL and `error`. */
    void (*done)(bg_build *build, bg_item *item);
    barge_error error;
    /* The rest is private. */
    bg_store *store;
    bg_room room;
    bg_job job;
    bg_call call;
    bg_item *item;
    bg_writer manifest;
    bool is_cancelled;
};

void bg_build_start(bg_store *store, bg_build *build);
/* Before `done`: hastens it, with BARGE_INTERRUPTED. */
void bg_build_cancel(bg_build *build);

/* Gets an item's bytes into memory on a device. A spilled item that is wanted at its home moves
 * back there, and any other is copied. Zeroed, filled and kept as a build is. */
typedef struct bg_load bg_load;
struct bg_load {
    bg_device *device;
    bool avoid_ipc;
    bg_time deadline;
    /* Called once, never inside a call into this room, with the item or its copy, pinned; or with
     * NULL and `build.error`. */
    void (*done)(bg_load *load, bg_item *item);
    bool is_optional; /* as in bg_need */
    bg_build build;
    /* The rest is private. */
    bg_item *source;
    bg_reading *reading;
    bg_link link;
    bg_call call;
    bool is_building, is_cancelled;
};

/* Whether the item can be used where it is, so that no load is needed. */
bool bg_item_is_at(const bg_item *item, const bg_device *device, bool avoid_ipc);

/* Holds a reference to the item until `done`. */
void bg_load_start(bg_load *load, bg_item *item);
/* Before `done`: hastens it, with BARGE_INTERRUPTED. */
void bg_load_cancel(bg_load *load);

#endif
