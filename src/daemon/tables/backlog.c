#include "daemon/tables/backlog.h"

#include "base/checked.h"

/* A healthy peer gets every version, even if its channel takes a moment to open. */
#define LONG_WAIT BG_SECOND
/* A table that is costly to keep goes as soon as its peer has taken none for this long. It is less
 * than a sender waits before it spills such tables. */
#define PATIENCE (50 * BG_MILLISECOND)
#define MOST_PATIENCE (10 * BG_SECOND)

typedef struct bg_backlog {
    bg_map *backlogs;
    uv_loop_t *loop;
    bg_writer key;
    bg_list queue; /* oldest first */
    uint64_t version; /* the highest */
    bg_time delivered_at;
    /* A producer that is quicker than a round trip would supersede every table before the peer
     * could accept it. So the first in the queue gets longer each time, until one is delivered. */
    bg_time first_since, first_patience;
    bg_timer timer;
    bool is_reviewing;
} bg_backlog;

static void review(bg_timer *timer);

/* That of the newest table that is still to be sent. One that was cancelled, or has failed, will
 * drop nothing at the peer. */
static uint64_t keep_of(const bg_backlog *backlog)
{
    const bg_queued *newest = BG_ITEM(backlog->queue.last, bg_queued, link);
    return newest ? newest->keep : 0;
}

static void settle(bg_backlog *backlog)
{
    if (backlog->is_reviewing)
        return;
    if (backlog->queue.count <= keep_of(backlog))
        bg_timer_stop(&backlog->timer);
    else if (!backlog->timer.schedule)
        bg_timer_start(backlog->loop, &backlog->timer, bg_after(PATIENCE / 2), review);
    if (backlog->queue.count)
        return;
    bg_map_remove(backlog->backlogs, bg_written(&backlog->key));
    bg_writer_free(&backlog->key);
    free(backlog);
}

static bool has_waited_enough(const bg_backlog *backlog, const bg_queued *queued, bg_time now)
{
    return now >= queued->since + LONG_WAIT ||
           (now >= backlog->delivered_at + PATIENCE && queued->is_costly(queued));
}

static void review(bg_timer *timer)
{
    bg_backlog *backlog = BG_CONTAINER(timer, bg_backlog, timer);
    size_t left = backlog->queue.count;
    bg_time now = bg_now();
    bg_link *first = backlog->queue.first;
    const bg_link *spared = now < backlog->first_since + backlog->first_patience ? first : NULL;
    backlog->is_reviewing = true;
    BG_LIST_EACH (queued, &backlog->queue, bg_queued, link) {
        if (left-- <= keep_of(backlog))
            break;
        if (&queued->link == spared || !has_waited_enough(backlog, queued, now) ||
            queued->is_moving(queued))
            continue;
        if (&queued->link == first)
            backlog->first_patience = bg_min(2 * backlog->first_patience, MOST_PATIENCE);
        bg_backlog_leave(queued, false);
        queued->superseded(queued);
    }
    backlog->is_reviewing = false;
    settle(backlog);
}

void bg_backlog_join(bg_map *backlogs, uv_loop_t *loop, const char *peer,
                     const bg_table_label *label, bg_queued *queued)
{
    if (!label->keep || label->terms.is_durable)
        return;
    BG_SCOPED(bg_writer_free) bg_writer key = {0};
    bg_put_text(&key, peer);
    bg_put_text(&key, label->name);
    bg_backlog *backlog = bg_map_get(backlogs, bg_written(&key));
    if (!backlog) {
        backlog = BG_NEW(bg_backlog);
        *backlog = (bg_backlog){.backlogs = backlogs,
                                .loop = loop,
                                .delivered_at = bg_now(),
                                .first_since = bg_now(),
                                .first_patience = PATIENCE};
        bg_put_raw(&backlog->key, key.data, key.size);
        bg_map_put(backlogs, bg_written(&key), backlog);
    }
    /* The peer will refuse a version that does not rise, so that one replaces nothing. */
    if (label->terms.version && label->terms.version <= backlog->version)
        return;
    backlog->version = bg_max(backlog->version, label->terms.version);
    queued->backlog = backlog;
    queued->since = bg_now();
    queued->keep = label->keep;
    bg_list_append(&backlog->queue, &queued->link);
    settle(backlog);
}

bool bg_queued_is_first(const bg_queued *queued)
{
    return !queued->link.previous;
}

void bg_backlog_leave(bg_queued *queued, bool was_delivered)
{
    bg_backlog *backlog = BG_TAKE(queued->backlog);
    if (!backlog)
        return;
    if (backlog->queue.first == &queued->link)
        backlog->first_since = bg_now();
    if (was_delivered) {
        backlog->delivered_at = bg_now();
        backlog->first_patience = PATIENCE;
    }
    bg_list_remove(&queued->link);
    settle(backlog);
}
