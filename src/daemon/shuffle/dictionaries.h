/* Keeping a shuffle's equal dictionaries once. Every group comes with the whole of each of its
 * dictionaries. Those that an earlier group has too are cut out of it, and read from that one. */
#ifndef BG_DAEMON_SHUFFLE_DICTIONARIES_H
#define BG_DAEMON_SHUFFLE_DICTIONARIES_H

#include "store/stored.h"

/* Does that in the background for a group that has arrived, once. The group stays the same table to
 * all who hold it. Groups take turns at `gate`, which starts as zeros and outlives the loop. */
void bg_share_dictionaries(bg_gate *gate, bg_stored_table *group, uint64_t shuffle);

#endif
