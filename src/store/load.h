/* Getting all of a stored table's bytes into memory on a device. Every call and callback is on the
 * loop's thread. */
#ifndef BG_STORE_LOAD_H
#define BG_STORE_LOAD_H

#include "store/stored.h"

typedef struct bg_load bg_load;

typedef struct bg_load_order {
    bg_device *device;
    bool avoid_ipc;
    bg_time deadline;
    bool is_optional; /* as in bg_reservation */
    /* Called once, never inside a call into the store, with the table or its copy, pinned; or with
     * NULL and the reason. The load is gone after that. */
    void (*done)(void *owner, bg_stored_table *table, const barge_error *error);
    void *owner;
} bg_load_order;

/* Whether the table can be used where it is, so that no load is needed. */
bool bg_stored_is_at(const bg_stored_table *table, const bg_device *device, bool avoid_ipc);

/* A spilled table that is wanted at its home moves back there, and any other is copied. Copies the
 * order, and keeps a reference to the table until `done`. */
bg_load *bg_load_start(bg_stored_table *table, const bg_load_order *order);
/* Before `done`: hastens it, with BARGE_INTERRUPTED. */
void bg_load_cancel(bg_load *load);

#endif
