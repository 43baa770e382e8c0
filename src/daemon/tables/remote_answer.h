/* The side of a remote get that has the table. */
#ifndef BG_DAEMON_TABLES_REMOTE_ANSWER_H
#define BG_DAEMON_TABLES_REMOTE_ANSWER_H

#include "daemon/tables/receive.h"

/* Zeros and the first two make the set. It outlives the loop. */
typedef struct bg_remote_answers {
    bg_service *service;
    /* Appends the rows of this node's shuffles. */
    void (*list_shuffles)(struct bg_remote_answers *answers, const bg_remote_get_label *asked,
                          bg_writer *report);
    bg_list waiting; /* for their tables */
} bg_remote_answers;

/* For the questions. Its owner is the bg_remote_answers. */
extern const bg_offer_handler bg_get_handler;

/* Stops waiting for tables on behalf of a peer's earlier lives, or of all peers if it is NULL. */
void bg_remote_answers_forget(bg_remote_answers *answers, const char *peer, bg_incarnation current);

#endif
