/* The daemon as the sum of its parts. Each part owns its state, and knows only those below it. */
#ifndef BG_DAEMON_PARTS_H
#define BG_DAEMON_PARTS_H

#include "daemon/admin/drain.h"
#include "daemon/admin/reports.h"
#include "daemon/session/listener.h"
#include "daemon/tables/remote_answer.h"
#include "daemon/tables/remote_get.h"

typedef struct bg_daemon {
    bg_service service;
    bg_listener *listener;
    bg_sessions sessions;
    bg_commits commits;
    bg_receiver receiver;
    bg_relays relays;
    bg_remote_gets remote_gets;
    bg_remote_answers remote_answers;
    bg_shuffler shuffler;
    bg_drains drains;
    bg_refusals refusals;
    bg_reports reports;
} bg_daemon;

#endif
