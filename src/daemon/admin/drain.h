/* Draining: the daemon takes no new tables, finishes those under way, and hands over its part of
 * each shuffle. */
#ifndef BG_DAEMON_ADMIN_DRAIN_H
#define BG_DAEMON_ADMIN_DRAIN_H

#include "daemon/shuffle/shuffler.h"
#include "daemon/tables/commit.h"

/* Zeros and the first three fields make the set. Its owner stops `check_quiet` at the end. */
typedef struct bg_drains {
    bg_sessions *sessions;
    const bg_commits *commits;
    const bg_shuffler *shuffler;
    bg_list waiting;
    bg_timer check_quiet;
} bg_drains;

/* The owner zeroes it, and keeps it valid until `done` or bg_drain_cancel. */
typedef struct bg_drain bg_drain;
struct bg_drain {
    /* With NULL once nothing is under way, and else with the reason. Never inside these calls. */
    void (*done)(bg_drain *drain, const barge_error *error);
    /* The rest is private. */
    const bg_drains *drains;
    bg_link link;
    bg_timer timer;
};

/* `state` is BG_DRAINING, or BG_EXITING for a drain that cannot be called off. */
void bg_drain_start(bg_drains *drains, bg_drain *drain, bg_service_state state, bg_time deadline);
/* The daemon goes on draining. Does nothing to a drain that is not waiting. */
void bg_drain_cancel(bg_drain *drain);

/* Due whenever the service has gone quiet, or a handover has moved on. */
void bg_drains_recheck(bg_drains *drains);
/* The daemon serves again, and every drain that waits is interrupted. */
barge_status bg_drains_resume(bg_drains *drains, barge_error *err);

barge_status bg_handle_drain(bg_drains *drains, bg_request *request);

#endif
