/* The daemon's reports in Prometheus's text format. Any thread. */
#ifndef BG_DAEMON_ADMIN_METRICS_PAGE_H
#define BG_DAEMON_ADMIN_METRICS_PAGE_H

#include "base/bytes.h"

#include <barge/report.h>

/* As barge_stats, barge_peers and barge_list_shuffles give them. */
typedef struct bg_metrics_reports {
    barge_report *stats, *peers, *shuffles;
} bg_metrics_reports;

/* Appends their numbers, and borrows them. Keys that end in "_total" are counters. */
void bg_put_metrics_page(bg_writer *page, const bg_metrics_reports *reports);

#endif
