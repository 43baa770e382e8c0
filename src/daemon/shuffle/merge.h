/* Answering a read: the slicer joins a partition's pieces into one table. */
#ifndef BG_DAEMON_SHUFFLE_MERGE_H
#define BG_DAEMON_SHUFFLE_MERGE_H

#include "daemon/session/service.h"
#include "shuffle/node.h"

/* The order's bodies are stored tables. The merge is in the list `merges` until it has answered. */
void bg_merge_start(bg_list *merges, bg_service *service, bg_shuffle_node *node,
                    const bg_shuffle_order *order);
/* None of them uses its node after this. They free themselves as the loop runs. */
void bg_merges_stop(bg_list *merges);

#endif
