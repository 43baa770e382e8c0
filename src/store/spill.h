/* Moving idle tables out of the way: from a GPU to the host if it has room, and else to disk. For
 * this room, on the loop's thread. */
#ifndef BG_STORE_SPILL_H
#define BG_STORE_SPILL_H

#include "interop/file.h"
#include "store/item.h"

/* Whether another spill may start, towards freeing `wanted` bytes. */
bool bg_spill_is_wanted(const bg_arena *arena, uint64_t wanted);

/* Starts to move an idle item, unless there is nowhere for it to go. */
bool bg_spill_start(bg_item *item);

/* What a file of the item holds. The item is in memory, and stays there while that is in use. */
bg_file_contents bg_item_contents(const bg_item *item);

#endif
