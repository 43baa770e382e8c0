/* A list for each key, as the values of a bg_map. A key has a list only while that has items, and a
 * map with no list holds no memory. It owns no item and has no lock. */
#ifndef BG_BASE_LISTS_H
#define BG_BASE_LISTS_H

#include "base/list.h"
#include "base/map.h"

void bg_lists_append(bg_map *lists, bg_bytes key, bg_link *link);
/* Does nothing to a link that is in no list. */
void bg_lists_remove(bg_map *lists, bg_bytes key, bg_link *link);
/* An empty list if the key has none. It lasts until its last item is removed. */
const bg_list *bg_lists_get(const bg_map *lists, bg_bytes key);

#endif
