/* Getting an item, or a part of it packed anew, into memory on a device. */
#ifndef BG_DAEMON_EXTRACT_H
#define BG_DAEMON_EXTRACT_H

#include "store/build.h"

typedef struct bg_extract bg_extract;

typedef struct bg_extract_order {
    bg_device *device;
    bool avoid_ipc;
    const barge_selection *selection; /* NULL for all of it; valid until `done` */
    bg_time deadline;
    /* Called once, never inside these calls, with a pinned item or with NULL and the reason. The
     * extract is gone by then. */
    void (*done)(void *owner, bg_item *item, const barge_error *error);
    void *owner;
    bool is_optional; /* as in bg_need */
} bg_extract_order;

/* Holds a reference to the item until `done`. */
bg_extract *bg_extract_start(bg_item *item, const bg_extract_order *order);
/* Before `done`: hastens it, with BARGE_INTERRUPTED. */
void bg_extract_cancel(bg_extract *extract);

#endif
