/* Moving idle tables out of the way: from a GPU to the host if that has space, and else to disk.
 * All calls are on the loop's thread. */
#ifndef BG_STORE_SPILL_H
#define BG_STORE_SPILL_H

#include "file/file.h"
#include "store/stored.h"

/* Starts to move an idle table, unless there is nowhere for it to go. */
bool bg_spill_start(bg_stored_table *table);

/* Writes the table as the numbered file. It is in memory, and stays there meanwhile. Blocks; any
 * thread. */
barge_status bg_stored_write(const bg_stored_table *table, uint64_t file, barge_error *err);

#endif
