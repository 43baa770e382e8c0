/* A get from another node: one transfer asks, and another brings the table or the reason why not.
 */
#ifndef BG_DAEMON_PULL_H
#define BG_DAEMON_PULL_H

#include "daemon/shipment.h"

typedef struct bg_pull bg_pull;

/* `item` is borrowed, or NULL with `error`. */
typedef void bg_pull_done(void *owner, bg_item *item, uint64_t version, const barge_error *error);

/* Copies `request`. `device` may be NULL. `done` is called once, never inside this call, unless the
 * pull is cancelled. The pull frees itself. */
bg_pull *bg_pull_ask(bg_daemon *daemon, const bg_fetch_request *request, bg_device *device,
                     bg_pull_done *done, void *owner);
void bg_pull_cancel(bg_pull *pull);

/* Each stops waiting for tables on behalf of peers: of one that has since restarted, or of all. */
void bg_pulls_forget_earlier_lives(bg_daemon *daemon, const char *peer, bg_incarnation current);
void bg_pulls_stop_serving(bg_daemon *daemon);

extern const bg_receiver bg_pull_receiver, bg_pulled_receiver;

/* A pull's two transfers have a lane to themselves, which no table's name can be. */
typedef struct bg_pull_lane {
    uint64_t zero, id;
} bg_pull_lane;

/* How long after the get's own timeout its answer may still come. */
#define BG_PULL_GRACE (750 * BG_MILLISECOND)

/* The timeout of a get with BG_PULL_GRACE added, as a deadline. */
bg_time bg_pull_deadline(const bg_fetch_request *request);

#endif
