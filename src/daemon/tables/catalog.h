/* Listing and dropping this node's tables, for a client or for a peer. */
#ifndef BG_DAEMON_TABLES_CATALOG_H
#define BG_DAEMON_TABLES_CATALOG_H

#include "daemon/session/service.h"

/* Appends a row for each table that `asked` names, with this node's name in it if `names_node`.
 * Fails if the report has grown too long for a reply. */
barge_status bg_catalog_list(const bg_service *service, const bg_remote_get_label *asked,
                             bool names_node, bg_writer *report, barge_error *err);

/* Whether a report has space left for one more row, and for the frame's own parts. */
bool bg_report_has_space(const bg_writer *report);

/* The owner fills `done`, and keeps it valid until then. */
typedef struct bg_forgetting bg_forgetting;
struct bg_forgetting {
    /* Never inside a call into the store. `error` says why a crash could bring tables back. */
    void (*done)(bg_forgetting *forgetting, const barge_error *error);
    bg_change change; /* private */
};

/* Waits until the disk has forgotten every table that has gone so far. */
void bg_await_forgetting(const bg_service *service, bg_forgetting *forgetting);

/* Drops the tables that `asked` names, and returns how many. */
uint64_t bg_catalog_drop(bg_service *service, const bg_remote_get_label *asked);

#endif
