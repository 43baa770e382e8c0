/* Telling systemd, or whatever else sets NOTIFY_SOCKET, how the daemon is. */
#ifndef BG_DAEMON_SUPERVISOR_H
#define BG_DAEMON_SUPERVISOR_H

#include "loop/loop.h"

/* Sends one message of the sd_notify protocol, if anyone listens. It never blocks. Any thread. */
void bg_supervisor_notify(const char *state);

/* Zeroed by its owner, who stops `timer` at the end. */
typedef struct bg_watchdog {
    bg_timer timer;
    uv_loop_t *loop;
    bg_time period;
} bg_watchdog;

/* If WATCHDOG_USEC asks for it, reports from the loop that it is still turning. */
void bg_watchdog_start(bg_watchdog *watchdog, uv_loop_t *loop);

#endif
