/* The sends with `keep` that wait for one peer under one name. If the peer is slow, those that it
 * would drop on arrival anyway are superseded instead of sent. */
#ifndef BG_DAEMON_TABLES_BACKLOG_H
#define BG_DAEMON_TABLES_BACKLOG_H

#include "base/map.h"
#include "loop/loop.h"
#include "wire/label.h"

/* Its owner zeroes it, fills the callbacks, and leaves the backlog before freeing it. */
typedef struct bg_queued bg_queued;
struct bg_queued {
    bool (*is_moving)(const bg_queued *queued); /* it is then let through */
    bool (*is_costly)(const bg_queued *queued); /* it then waits less long */
    void (*superseded)(bg_queued *queued); /* it has left. Never inside a call on a backlog */
    /* The rest is private. */
    struct bg_backlog *backlog;
    bg_link link;
    bg_time since;
    uint64_t keep;
};

/* `backlogs` starts as zeros, and is empty again when all have left. Does nothing for a table that
 * must arrive whatever follows it. */
void bg_backlog_join(bg_map *backlogs, uv_loop_t *loop, const char *peer,
                     const bg_table_label *label, bg_queued *queued);
/* Whether it is the oldest of its backlog. */
bool bg_queued_is_first(const bg_queued *queued);
/* Does nothing unless it is in a backlog. */
void bg_backlog_leave(bg_queued *queued, bool was_delivered);

#endif
