/* The requests that hand the daemon a finished table to send, and the credit that lets a client
 * send small ones without waiting for a reply. */
#ifndef BG_DAEMON_TABLES_COMMIT_H
#define BG_DAEMON_TABLES_COMMIT_H

#include "daemon/tables/send.h"

/* Zeros are an empty queue. It outlives the loop. */
typedef struct bg_commits {
    /* By name, the tables that their clients believe sent: those that wait for memory, and those
     * that must not overtake them. */
    bg_map lines;
    bg_sends sends;
    bg_time credit_until; /* by when every table that was sent on credit has been written */
} bg_commits;

barge_status bg_handle_commit(bg_commits *commits, bg_request *request, barge_error *err);
/* These two let a table's first chunks leave before its commit. The daemon may ignore them. */
barge_status bg_handle_send_early(bg_commits *commits, bg_request *request);
barge_status bg_handle_packed(bg_request *request);
barge_status bg_handle_send_inline(bg_commits *commits, bg_request *request, barge_error *err);

#endif
