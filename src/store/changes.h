/* Changes to the index, made off the loop and in order. All that gather while one commit runs share
 * the next. Every call and callback is on the loop's thread. */
#ifndef BG_STORE_CHANGES_H
#define BG_STORE_CHANGES_H

#include "loop/loop.h"
#include "store/index.h"

/* Zeros and the first two make an empty queue. It outlives the loop. */
typedef struct bg_changes {
    uv_loop_t *loop;
    bg_index *index;
    bool is_stopping; /* a removal that fails is no longer tried again by itself */
    uint64_t num_syncs;
    size_t num_removals; /* of entries, that are not yet committed */
    bg_list unhindered; /* that have no removal to wait for */
    bg_call release;
    bg_list waiting, committing;
    bg_list overdue; /* removals that have failed */
    bg_call start;
    bg_job job;
    bg_timer retry;
    barge_error error; /* of the last commit */
} bg_changes;

/* Borrows the change until its `done`, which never runs inside this call. A removal is tried until
 * it succeeds, and so gets no error. */
void bg_changes_add(bg_changes *changes, bg_change *change);

/* Like adding a change of nothing, but it waits only if an entry is yet to be removed. */
void bg_changes_await_removals(bg_changes *changes, bg_change *change);

/* Once the loop has ended: commits `more`, whose `done` is not called, after the overdue removals.
 * Blocks. */
barge_status bg_changes_finish(bg_changes *changes, bg_list *more, barge_error *err);

#endif
