/* Packing some rows and columns of stored tables into a new one, off the loop. It serves a get of
 * rows, a remote get of a part, and a shuffle's read. Of a table that has spilled it reads only the
 * blocks that it needs. Every call and callback is on the loop's thread. */
#ifndef BG_STORE_SLICER_H
#define BG_STORE_SLICER_H

#include "store/reservation.h"

typedef struct bg_slicer bg_slicer;

typedef struct bg_slice {
    bg_stored_table *table;
    barge_selection selection; /* its columns are borrowed until `done` */
} bg_slice;

typedef struct bg_slicer_order {
    const bg_slice *slices; /* joined in order. Those of a join have rows, and the same columns */
    size_t num_slices;
    const bg_schema *schema; /* of a join, which may have no slices; NULL for a single selection */
    uint64_t estimate; /* of the result's size */
    uint64_t max_bytes; /* 0, or else a join leaves out its last rows in order to fit */
    bg_device *device; /* this and the next four are for the result's reservation */
    bg_sharing sharing;
    const char *destination; /* borrowed until `done` */
    bg_time deadline;
    bool is_optional;
    /* Called once, never inside a call into the store, with a pinned table or with NULL and the
     * reason. The slicer is gone after that. */
    void (*done)(void *owner, bg_stored_table *table, const barge_error *error);
    void *owner;
} bg_slicer_order;

/* Copies the order, and keeps a reference to each table until `done`. */
bg_slicer *bg_slicer_start(bg_store *store, const bg_slicer_order *order);
/* The same for one selection, given an order with no slices and no estimate. */
bg_slicer *bg_slicer_select(bg_stored_table *table, const barge_selection *selection,
                            bg_slicer_order order);
/* The bytes that a selection's columns take in all the rows. The table's size if it is wrong. */
uint64_t bg_slicer_column_bytes(const bg_stored_table *table, const barge_selection *selection);
/* Whether a selection of columns leaves out at least half of the table's bytes. False for one that
 * is wrong. */
bool bg_slicer_sheds_most(const bg_stored_table *table, const barge_selection *selection);
/* Before `done`: hastens it, with BARGE_INTERRUPTED. */
void bg_slicer_cancel(bg_slicer *slicer);

#endif
