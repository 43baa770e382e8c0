/* The HTTP endpoint: /metrics and /healthz. Every call and callback is on the loop's thread. */
#ifndef BG_DAEMON_ADMIN_METRICS_H
#define BG_DAEMON_ADMIN_METRICS_H

#include "base/status.h"
#include "daemon/admin/metrics_page.h"

#include <uv.h>

typedef struct bg_metrics bg_metrics;

typedef struct bg_metrics_source {
    void *owner;
    /* One bg_metrics_answer follows, inside the call or later, unless it is asked anew first. */
    void (*ask)(void *owner, bool wants_shuffles);
} bg_metrics_source;

/* Listens on `address`, which is HOST:PORT; port 0 takes a free one. Copies `source`. */
barge_status bg_metrics_start(uv_loop_t *loop, const char *address, const bg_metrics_source *source,
                              bg_metrics **metrics, barge_error *err);
/* Takes over the reports. The daemon is healthy while the stats' `state` is "serving". */
void bg_metrics_answer(bg_metrics *metrics, bg_metrics_reports reports);
/* The bound HOST:PORT; lasts until bg_metrics_stop. */
const char *bg_metrics_address(const bg_metrics *metrics);
/* Closes its handles, and frees it once the loop has run. Accepts NULL. */
void bg_metrics_stop(bg_metrics *metrics);

#endif
