/* What the daemon says of itself. docs/operating.md lists the keys. */
#ifndef BG_DAEMON_REPORTS_H
#define BG_DAEMON_REPORTS_H

#include "daemon/daemon.h"

/* For the metrics endpoint. It borrows the daemon. */
bg_metrics_source bg_reports_source(bg_daemon *daemon);

#endif
