/* Named tables across a restart: their spill files, and one index that names them. Both calls block
 * on the disk, so they are made while the loop is not running. */
#ifndef BG_STORE_SAVED_H
#define BG_STORE_SAVED_H

#include "store/names.h"

/* Writes every table of `names`, and deletes every other file. If some cannot be written, the rest
 * are still saved, and the error says how many were lost. */
barge_status bg_save_tables(bg_store *store, const bg_names *names, barge_error *err);

/* Adds what was saved to `names`, still on disk, and deletes what a crash has left. The index goes
 * too, so that a later crash cannot bring back a table that has been received since. A damaged
 * table is restored as one whose every read is BARGE_DATA_LOST. On failure nothing is deleted. */
barge_status bg_restore_tables(bg_store *store, bg_names *names, barge_error *err);

#endif
