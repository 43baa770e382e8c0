/* Moving idle tables out of the way: from a GPU to the host if it has room, and else to disk. For
 * this room, on the loop's thread. */
#ifndef BG_STORE_SPILL_H
#define BG_STORE_SPILL_H

#include "file/file.h"
#include "store/item.h"

/* Whether another spill may start, towards freeing `wanted` bytes. */
bool bg_spill_is_wanted(const bg_arena *arena, uint64_t wanted);

/* Starts to move an idle item, unless there is nowhere for it to go. */
bool bg_spill_start(bg_item *item);

/* Writes the item as the numbered file. It is in memory, and stays there meanwhile. Blocks; any
 * thread. */
barge_status bg_item_write(const bg_item *item, uint64_t file, barge_error *err);

#endif
