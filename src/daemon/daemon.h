/* The daemon's life from start to stop. */
#ifndef BG_DAEMON_DAEMON_H
#define BG_DAEMON_DAEMON_H

#include "daemon/parts.h"

/* Takes over `settings`, restores saved tables, and starts to serve. Whether or not that works, the
 * caller stops `daemon`, runs the loop to its end, and destroys it. */
barge_status bg_daemon_start(bg_daemon *daemon, uv_loop_t *loop, bg_settings *settings,
                             barge_error *err);
/* Applies the peers, keys and logging of `fresh`, which it takes over. */
void bg_daemon_reload(bg_daemon *daemon, bg_settings *fresh);
/* Ends every connection and transfer. */
void bg_daemon_stop(bg_daemon *daemon);
/* With `save`, first writes the named tables for the next start. Those on disk stay anyway. Blocks.
 */
barge_status bg_daemon_destroy(bg_daemon *daemon, bool save, barge_error *err);

#endif
