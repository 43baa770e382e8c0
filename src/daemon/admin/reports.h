/* What the daemon says of itself. docs/operating.md lists the keys. */
#ifndef BG_DAEMON_ADMIN_REPORTS_H
#define BG_DAEMON_ADMIN_REPORTS_H

#include "daemon/admin/metrics.h"
#include "daemon/admin/refusals.h"
#include "daemon/admin/shuffle_list.h"

/* What the reports read. It outlives the loop. */
typedef struct bg_reports {
    const bg_sessions *sessions;
    const bg_shuffler *shuffler;
    const bg_refusals *refusals;
    bg_remote_gets *remote_gets;
    bg_metrics *metrics; /* or NULL */
    bg_shuffle_listing listing; /* for the metrics */
    bg_time started_at;
} bg_reports;

/* For the metrics endpoint. It borrows `reports`. */
bg_metrics_source bg_reports_source(bg_reports *reports);
/* Stops that endpoint, if there is one. */
void bg_reports_stop(bg_reports *reports);

/* Serves LIST, DESCRIBE, STATS and PEERS. */
barge_status bg_handle_report(const bg_reports *reports, bg_request *request, barge_error *err);

#endif
