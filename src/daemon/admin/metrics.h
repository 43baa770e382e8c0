/* The HTTP endpoint: /metrics and /healthz. Every call and callback is on the loop's thread. */
#ifndef BG_DAEMON_ADMIN_METRICS_H
#define BG_DAEMON_ADMIN_METRICS_H

#include "base/status.h"

#include <barge/report.h>
#include <uv.h>

typedef struct bg_metrics bg_metrics;

typedef struct bg_metrics_source {
    void *owner;
    /* Reports as barge_stats and barge_peers give them, which the endpoint frees. The daemon is
     * healthy while the stats' `state` is "serving". Keys that end in "_total" are counters. */
    barge_report *(*stats)(void *owner);
    barge_report *(*peers)(void *owner);
} bg_metrics_source;

/* Listens on `address`, which is HOST:PORT; port 0 takes a free one. Copies `source`. */
barge_status bg_metrics_start(uv_loop_t *loop, const char *address, const bg_metrics_source *source,
                              bg_metrics **metrics, barge_error *err);
/* The bound HOST:PORT; lasts until bg_metrics_stop. */
const char *bg_metrics_address(const bg_metrics *metrics);
/* Closes its handles, and frees it once the loop has run. Accepts NULL. */
void bg_metrics_stop(bg_metrics *metrics);

#endif
