/* Giving the free pages of host slabs back to the system, so that a table which is held keeps
 * little more than its own bytes. Private to the store, on the loop's thread. */
#ifndef BG_STORE_HOLES_H
#define BG_STORE_HOLES_H

#include "store/arena.h"

/* Starts to punch holes, off the loop, if that can bring a slab for such a block within the cap.
 * Returns whether it did. The arena is woken as each slab is done. */
bool bg_arena_punch_holes(bg_arena *arena, uint64_t size, bg_sharing sharing);

#endif
