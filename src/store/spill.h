/* Moving idle tables out of the way: from a GPU to the host if that has space, and else to disk.
 * All calls are on the loop's thread. */
#ifndef BG_STORE_SPILL_H
#define BG_STORE_SPILL_H

#include "store/stored.h"

/* Starts to move an idle table, unless there is nowhere for it to go. */
bool bg_spill_start(bg_stored_table *table);

#endif
