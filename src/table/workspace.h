/* Growing host arrays that last for one pack. Large ones come from the pool, because malloc would
 * return their pages to the kernel at every free, and the page faults of the next pack would cost
 * more than filling them. Any thread. */
#ifndef BG_TABLE_WORKSPACE_H
#define BG_TABLE_WORKSPACE_H

#include "base/status.h"

/* As bg_reserve. The caller gives the array to bg_workspace_free. */
barge_status bg_workspace_reserve(void *items, size_t *capacity, size_t needed, size_t size,
                                  barge_error *err);

/* Takes the capacity that bg_workspace_reserve set. Accepts NULL. */
void bg_workspace_free(void *items, size_t capacity, size_t size);

#endif
