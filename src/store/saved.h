/* Named tables across a restart. Both calls block on the disk, so they are made while the loop is
 * not running. */
#ifndef BG_STORE_SAVED_H
#define BG_STORE_SAVED_H

#include "store/names.h"

/* What a start found of the daemon's last life. */
typedef struct bg_restored {
    uint64_t tables;
    uint64_t lost_tables, lost_sends, lost_shuffles;
} bg_restored;

/* Adds what the index lists to `names`, still on disk, and deletes what else a crash has left. A
 * damaged table is restored as one whose every read is BARGE_DATA_LOST. On failure nothing is
 * deleted. */
barge_status bg_restore_tables(bg_store *store, bg_names *names, bg_restored *restored,
                               barge_error *err);

/* After a restore that worked: deletes every file that the index does not need, and with
 * `adds_tables` first adds the tables that it lacks. If some cannot be written, the rest are still
 * saved, and the error says how many were lost. */
barge_status bg_save_tables(bg_store *store, bg_names *names, bool adds_tables, barge_error *err);

#endif
