/* Reading a table through the socket, when the daemon has no memory to share it. Any thread. */
#ifndef BG_CLIENT_READOUT_H
#define BG_CLIENT_READOUT_H

#include "client/caller.h"

/* Makes a writable table in this process's own memory from the reply to fetch `id`, with the rows
 * of `selection` if it names any. The caller releases `*table`. */
barge_status bg_read_out(bg_caller *caller, uint64_t id, const bg_delivery *delivery,
                         const barge_selection *selection, barge_table **table, barge_error *err);

#endif
