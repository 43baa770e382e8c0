/* The daemon's reports in Prometheus's text format. Any thread. */
#ifndef BG_DAEMON_ADMIN_METRICS_PAGE_H
#define BG_DAEMON_ADMIN_METRICS_PAGE_H

#include "base/bytes.h"

#include <barge/report.h>

/* Appends every number of both reports, which it borrows. */
void bg_put_metrics_page(bg_writer *page, const barge_report *stats, const barge_report *peers);

#endif
