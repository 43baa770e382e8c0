#include "base/lists.h"

void bg_lists_append(bg_map *lists, bg_bytes key, bg_link *link)
{
    bg_list *list = bg_map_get(lists, key);
    if (!list)
        bg_map_put(lists, key, list = BG_NEW(bg_list));
    bg_list_append(list, link);
}

void bg_lists_remove(bg_map *lists, bg_bytes key, bg_link *link)
{
    const bg_list *list = link->list;
    bg_list_remove(link);
    if (!list || list->count)
        return;
    free(bg_map_remove(lists, key));
    if (!lists->count)
        bg_map_clear(lists, NULL);
}

const bg_list *bg_lists_get(const bg_map *lists, bg_bytes key)
{
    static const bg_list none;
    const bg_list *list = bg_map_get(lists, key);
    return list ? list : &none;
}
