/* Who has most of what a limit covers: names, shuffles, peers that tables wait for, and leases. */
#ifndef BG_DAEMON_ADMIN_LARGEST_H
#define BG_DAEMON_ADMIN_LARGEST_H

#include "daemon/session/session.h"
#include "daemon/shuffle/shuffler.h"

/* Its owner fills the first two, zeroes the rest, and clears it at the end. */
typedef struct bg_largest {
    const bg_sessions *sessions;
    const bg_shuffler *shuffler;
    bg_map answers; /* by arena and limit */
} bg_largest;

/* Up to three of them with their figures, or "". It lasts until the next call. Finding them visits
 * every table, so an answer is given again for a time that grows with their number. */
const char *bg_largest_text(bg_largest *largest, const bg_arena *arena, bg_limit limit);
void bg_largest_clear(bg_largest *largest);

#endif
