/* Asking every peer one question, and the requests to list and to drop tables, on this node or on
 * it and all its peers. */
#ifndef BG_DAEMON_TABLES_EVERYWHERE_H
#define BG_DAEMON_TABLES_EVERYWHERE_H

#include "daemon/session/session.h"
#include "daemon/tables/remote_get.h"

typedef struct bg_peer_answer {
    char *peer;
    barge_error error; /* its status is BARGE_OK unless the peer has failed */
    uint64_t number; /* as `version` in bg_answer_label */
    bg_writer report;
    /* The rest is private. */
    struct bg_gathering *gathering;
    bg_remote_get *get; /* NULL once it has answered */
} bg_peer_answer;

/* Its owner zeroes it, fills the first two, and keeps it in place until it has cleared it. */
typedef struct bg_gathering {
    /* Called once, never inside bg_gathering_start, when `answers` are all there. */
    void (*done)(struct bg_gathering *gathering);
    bool is_hasty; /* it asks no peer that is down, and gives no grace after the timeout */
    bg_peer_answer *answers; /* in the order of the peers */
    size_t num_answers;
    /* The rest is private. */
    size_t num_unanswered;
    bg_timer timer;
} bg_gathering;

/* It copies `asked`, and borrows its name until it is cleared. */
void bg_gathering_start(bg_gathering *gathering, bg_remote_gets *gets,
                        const bg_remote_get_label *asked);
/* Frees the answers, and stops waiting for any that are missing. It need not have started. */
void bg_gathering_clear(bg_gathering *gathering);

barge_status bg_handle_list_or_drop(bg_remote_gets *gets, bg_request *request, barge_error *err);

#endif
