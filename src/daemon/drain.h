/* Draining: the daemon takes no new tables, and finishes those under way. */
#ifndef BG_DAEMON_DRAIN_H
#define BG_DAEMON_DRAIN_H

#include "daemon/daemon.h"

/* The owner zeroes it, and keeps it valid until `done` or bg_drain_cancel. */
typedef struct bg_drain bg_drain;
struct bg_drain {
    /* With NULL once nothing is under way, and else with the reason. Never inside these calls. */
    void (*done)(bg_drain *drain, const barge_error *error);
    /* The rest is private. */
    bg_daemon *daemon;
    bg_link link;
    bg_timer timer;
};

void bg_drain_start(bg_daemon *daemon, bg_drain *drain, bg_time deadline);
/* The daemon goes on draining. Does nothing to a drain that is not waiting. */
void bg_drain_cancel(bg_drain *drain);

/* Due whenever a send or an arrival has ended. */
void bg_drain_recheck(bg_daemon *daemon);

#endif
