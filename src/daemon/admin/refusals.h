/* What the daemon tells its operator when it refuses a table for lack of space. */
#ifndef BG_DAEMON_ADMIN_REFUSALS_H
#define BG_DAEMON_ADMIN_REFUSALS_H

#include "daemon/admin/largest.h"

/* Its owner fills `largest` and zeroes the rest. It outlives the store. */
typedef struct bg_refusals {
    bg_largest largest;
    struct bg_limit_refusals {
        uint64_t total, logged;
        bg_time next_log;
    } by_limit[BG_NUM_LIMITS];
    bg_limit last_limit;
    bg_time last_at;
    barge_error last;
} bg_refusals;

/* For the store. It borrows `refusals`. */
bg_refusal_events bg_refusals_events(bg_refusals *refusals);

/* Appends keys to the row of the daemon's stats. */
void bg_refusals_report(const bg_refusals *refusals, bg_writer *out);

#endif
